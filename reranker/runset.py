"""Run files and result files as engines: what `fuse`, `tune`, `overlap` and `index` work on."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import replace

from reranker.config import Config, EngineConfig
from reranker.errors import InputError
from reranker.formats.pages import Page, Query, same_query
from reranker.formats.results import Reading
from reranker.formats.sources import Runs, read_sources
from reranker.fusion.lists import Table, check_weights, merge
from reranker.fusion.votes import Ints, Votes
from reranker.prefetch import prefetch_map

if TYPE_CHECKING:
    from reranker.formats.runs import Run


class RunSet:
    """Every engine in some runs, with its answer to each query.

    Args:
        runs: a list of runs, or a dict from a name to each. A run is a path, a data frame, or a dict from each query
            to `{document: score}` or to a ranked list. In a list, a file goes by its name, and any other run is
            called `run1`, `run2`, ... by its place.
        reading: how to read result files.
    """

    def __init__(self, runs: Runs, reading: Reading | None = None) -> None:
        self._reading = reading or Reading()
        self._runs: dict[str, Run] = {}
        self._pages: dict[str, list[Page]] = {}
        self._in_file_order: dict[str, None] = {}
        for engines in read_sources(runs, self._reading):
            for name, results in engines.items():
                self._add(name, results)
        if twice := self._runs.keys() & self._pages.keys():
            raise InputError(f"two engines are named {min(twice)!r}: rename the run file")
        self.engines = sorted([*self._runs, *self._pages])

    def runs(self) -> dict[str, dict[str, Sequence[str]]]:
        """Each engine's document ids for each query, with the engines in the order of the files."""
        runs: dict[str, dict[str, Any]] = {name: {} for name in self._in_file_order}
        for name, run in self._runs.items():
            runs[name] = {query: run.ranked(query)[0] for query in run.spans}
        for query, pages in self.queries().items() if self._pages else ():
            for name in pages.keys() - self._runs.keys():
                runs[name][query.key] = pages[name].ranked().doc_ids(name)
        return runs

    def pages(self) -> dict[str, list[Page]]:
        """Each engine's pages, with a query's text wherever any of the files has it."""
        pages: dict[str, list[Page]] = {name: [] for name in self.engines}
        for query, lists in self.queries().items():
            for name, page in lists.items():
                pages[name].append(page if page.query else replace(page, query=query.text))
        return pages

    def queries(self) -> dict[Query, dict[str, Page]]:
        """Each query's page from each engine. Queries meet by id, or by text where a file has no ids."""
        engines = self._pages | {name: self._with_text(run) for name, run in self._runs.items()}
        pages = [(name, page) for name in self.engines for page in engines[name]]
        ids: dict[str, set[str | None]] = {}
        texts: dict[str, str] = {}
        for _, page in pages:
            if page.query and page.query_id:
                ids.setdefault(text := same_query(page.query), set()).add(page.query_id)
                is_own = page.query != self._reading.topics.get(page.query_id)
                if is_own and (other := texts.setdefault(page.query_id, text)) != text:
                    raise InputError(
                        f"query {page.query_id} is both {other!r} and {text!r}: mend one, or drop a column"
                    )
        for query_id, text in self._reading.topics.items():
            ids.setdefault(same_query(text), {query_id})
        known = {page.query_id for _, page in pages}
        met: dict[tuple[str | None, str], dict[str, Page]] = {}
        for name, page in pages:
            if page.query_id is None:
                found = ids.get(same_query(page.query)) or {page.query if page.query in known else None}
                if len(found) > 1:
                    raise InputError(f"the query {page.query!r} has several ids: give {name} a query_id column")
                page = replace(page, query_id=min(found, key=str))
            lists = met.setdefault((page.query_id, "" if page.query_id else same_query(page.query)), {})
            lists[name] = _joined(name, lists[name], page) if name in lists else page
        if (None, "") in met and len(met) > 1:
            raise InputError(f"the file of {min(met[None, ''])} does not say what its query was: pass --query")
        return {
            Query(query_id, next((page.query for page in lists.values() if page.query), "")): lists
            for (query_id, _), lists in sorted(met.items(), key=lambda item: _id_order(item[0][0] or ""))
        }

    def tables(self, config: Config) -> Iterator[tuple[Query, Table]]:
        """Each query's votes, under the config's weights, depths, keys and identity rules."""
        weights, identity = config.all_weights(), config.identity.build()
        check_weights(weights, self.engines)
        if not any(weights.get(name, 1) for name in self.engines):
            raise InputError("every engine has weight 0: give one a weight")
        settings = {name: config.engines.get(name, EngineConfig()) for name in self.engines}
        is_plain = identity.only_urls and not any(s.key is not None or s.base_url for s in settings.values())
        if is_plain and not self._pages and not any(run.has_urls for run in self._runs.values()):
            yield from self._run_tables(config)
            return
        queries = self.queries()
        keys = {name: s.key if isinstance(s.key, str) else config.key or "url" for name, s in settings.items()}
        for name, key in keys.items():
            own = (lists[name] for lists in queries.values() if name in lists)
            if key != "url" and not any(key.split(".")[0] in page.columns() for page in own):
                if name not in self._runs:
                    raise InputError(f"the results of {name} have no {key!r} column: choose another key")
                keys[name] = "url"
        for query, pages in queries.items():
            lists = {name: page.ranked(config.depth_of(name), keys[name]) for name, page in pages.items()}
            for name, ranked in lists.items():
                ranked.place(settings[name].base_url, private=settings[name].key is False)
            yield query, merge(lists, identity, weights, config.repeats)

    def _add(self, name: str, results: "Run | list[Page]") -> None:
        self._in_file_order[name] = None
        if isinstance(results, list):
            self._pages.setdefault(name, []).extend(results)
        elif self._reading.engine:
            self._pages.setdefault(name, []).extend(self._with_text(results))
        else:
            self._runs[name] = results

    def _with_text(self, run: "Run") -> list[Page]:
        return [replace(page, query=self._reading.topics.get(page.query_id or "", "")) for page in run.pages()]

    def _run_tables(self, config: Config) -> Iterator[tuple[Query, Table]]:
        """Where ids are compared exactly, polars can number them without a Python string for each."""
        import polars as pl

        from reranker.formats.runs import numbered

        weights = config.all_weights()
        runs = {name: self._runs[name] for name in self.engines if weights.get(name, 1)}

        def table(query: str) -> tuple[Query, Table]:
            names = [name for name, run in runs.items() if query in run.spans]
            docs, scores = zip(*(runs[name].ranked(query, config.depth_of(name)) for name in names), strict=True)
            keys: Any = pl.concat(docs, rechunk=True)
            lengths = list(map(len, scores))
            votes = Votes(
                names,
                np.array([weights.get(name, 1) for name in names], np.float64),
                numbered(keys),
                np.arange(len(names)).repeat(lengths),
                np.concatenate([np.arange(1, length + 1) for length in lengths]),
                np.concatenate(scores),
                config.repeats,
            )
            return Query(query, self._reading.topics.get(query, "")), _RunTable(votes, keys, lengths, ())

        queries = sorted({query for run in runs.values() for query in run.spans}, key=_id_order)
        return prefetch_map(table, queries, lead=16)


class _RunTable(Table):
    def doc_ids(self, rows: Ints) -> Sequence[str]:
        return self.keys[rows]  # type: ignore[call-overload, no-any-return]  # a polars Series


def _id_order(query_id: str) -> tuple[str, str]:
    """As topics are listed: 9 before 10, and q9 before q10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), query_id), query_id


def _joined(engine: str, first: Page, second: Page) -> Page:
    """One engine's results for one query, from two places: the same page twice, or two parts of one page."""
    if replace(first, query="") == replace(second, query=""):
        return first
    if set(first.rank) & set(second.rank):
        query = first.query or first.query_id
        raise InputError(f"{engine} has two different pages for {query!r}: leave one out, or rename its engine")
    rows = [page.row(at) for page in (first, second) for at in range(len(page.url))]
    rows = [{name: value for name, value in row.items() if name not in ("query", "query_id")} for row in rows]
    return Page.of(first.query or second.query, first.query_id, rows)
