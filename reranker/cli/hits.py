"""A page of hits, as a table for people."""

import shutil
import sys

from rich import box
from rich.console import Console
from rich.style import Style
from rich.table import Table
from rich.text import Text

from reranker.cli.terminal import counted, plain, say
from reranker.fusion.ranking import Hit
from reranker.identity.urls import is_url
from reranker.search.results import Results

_MOST_COLUMNS = 5  # with more engines, the ranks share one column
_LONGEST_TITLE = 90  # characters


def warn(results: Results) -> None:
    for engine, why in results.failures.items():
        say(f"warning: {engine} failed: {why}")
    if results.by_text:
        say("no engine has recorded this query, so results are ranked by their titles and snippets")


def print_hits(results: Results, start: int = 0) -> None:
    engines = list(results.weights)
    has_columns = len(engines) <= _MOST_COLUMNS and sum(map(len, engines)) <= 40
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("#", justify="right", style="dim")
    table.add_column("result", overflow="fold")
    table.add_column("score", justify="right", no_wrap=True)
    for name in engines if has_columns else ["ranks"]:
        table.add_column(Text(plain(name)), justify="right" if has_columns else "left", overflow="fold", max_width=40)
    for place, hit in enumerate(results.hits, start + 1):
        if has_columns:
            ranks = [str(hit.ranks.get(name, "·")) for name in engines]
        else:
            best_first = sorted(hit.ranks, key=hit.ranks.__getitem__)
            ranks = [", ".join(f"{plain(name)} #{hit.ranks[name]}" for name in best_first)]
        table.add_row(str(place), _described(hit), f"{hit.score:.4f}", *map(Text, ranks))
    width = None if sys.stdout.isatty() else max(shutil.get_terminal_size().columns, 200)
    console = Console(width=width, highlight=False)
    if results.hits:
        console.print(table)
    shown = f"{start + 1}-{start + len(results.hits)} of " if results.hits else ""
    total = ("" if results.is_total_exact else "at least ") + counted(results.total, "result")
    console.print(Text(f"{shown}{total} from {counted(len(engines), 'engine')}, by {results.method}", "dim"))
    for engine, judged in results.selection.items():
        words = ", ".join(f"{word} {count:,}" for word, count in judged["with_word"].items())
        line = f"{engine}: scores times {judged['factor']:.2f}. Of {counted(judged['documents'], 'document')}: {words}"
        console.print(Text(plain(line), "dim"))


def _described(hit: Hit) -> Text:
    names = ("title", "name", "snippet", "text")
    title = " ".join(plain(next((hit.source[name] for name in names if hit.source.get(name)), "")).split())
    link = plain(hit.url) or "(no link)"
    if len(title) > _LONGEST_TITLE:
        title = title[:_LONGEST_TITLE] + "…"
    lines = [Text(title, "bold")] if title else []
    lines.append(Text(link, Style(color="cyan", link=link if is_url(link) else None)))
    return Text("\n").join([*lines, *(Text(f"= {plain(other)}", "dim") for other in hit.links[:3])])
