"""Highlights for recorded results, which the cluster stores page by page and so cannot mark one by one."""

import html
import re
from collections.abc import Iterator

from reranker.dsl.grammar import Json, as_list
from reranker.errors import InputError
from reranker.identity.content import words
from reranker.patterns import matches

_OPTIONS = {"fields", "pre_tags", "post_tags", "encoder", "number_of_fragments", "fragment_size"}


def check_highlight(options: Json) -> None:
    unknown = {*options, *(name for _, own in _fields(options) for name in own)} - _OPTIONS
    if unknown:
        raise InputError(f"[{min(unknown)}] in [highlight] is not supported with recorded engines: remove it")


def highlight(row: Json, text: str, options: Json) -> dict[str, list[str]]:
    """Titles and snippets are short, so each is one fragment."""
    asked, marked = set(words(text)), {}
    for pattern, field_options in _fields(options):
        own = options | field_options
        before = as_list(own.get("pre_tags") or "<em>")[0]
        after = as_list(own.get("post_tags") or "</em>")[0]
        escape = html.escape if own.get("encoder") == "html" else str
        for name in (name for name in ("title", "snippet") if matches(pattern, name)):
            parts = [(escape(part), part.casefold() in asked) for part in re.split(r"(\w+)", row.get(name, ""))]
            if any(is_match for _, is_match in parts):
                marked[name] = ["".join(f"{before}{part}{after}" if is_match else part for part, is_match in parts)]
    return marked


def _fields(options: Json) -> Iterator[tuple[str, Json]]:
    for group in as_list(options.get("fields")):
        if not isinstance(group, dict) or not all(isinstance(own, dict) for own in group.values()):
            raise InputError("[highlight] must give [fields] as an object of objects")
        yield from group.items()
