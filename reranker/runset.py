"""Run files and result files as engines: what `fuse`, `tune`, `overlap` and `index` work on."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from reranker.config import Config, EngineConfig
from reranker.errors import InputError
from reranker.formats.checks import check_query_ids
from reranker.formats.pages import Page, Query, same_query
from reranker.formats.results import Reading
from reranker.formats.sources import Runs, read_sources
from reranker.fusion.lists import Table, check_weights, merge
from reranker.identity.rules import Identity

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
        twice = self._runs.keys() & self._pages.keys()
        if twice:
            raise InputError(f"two engines are named {min(twice)!r}: rename the run file")
        self.engines = sorted([*self._runs, *self._pages])
        if not self.engines:
            raise InputError("there are no runs: give at least one")
        of_pages = (page.query_id for pages in self._pages.values() for page in pages if page.query_id)
        check_query_ids("the runs", chain(*(run.spans for run in self._runs.values()), of_pages))

    @property
    def may_have_texts(self) -> bool:
        """Whether a query can have a text of its own. In a TREC run it has only an id."""
        return bool(self._pages)

    def runs(self) -> dict[str, dict[str, Sequence[str]]]:
        """Each engine's document ids for each query, with the engines in the order of the files."""
        runs: dict[str, dict[str, Any]] = {name: {} for name in self._in_file_order}
        for name, run in self._runs.items():
            runs[name] = {query: run.ranked(query)[0] for query in run.spans}
        if not self._pages:
            return runs
        for query, pages in self.queries().items():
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
        ids = self._ids_by_text([page for _, page in pages])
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
            raise InputError(f"the file of {min(met[None, ''])} does not say what its query was: pass `query`")
        return {
            Query(query_id, next((page.query for page in lists.values() if page.query), "")): lists
            for (query_id, _), lists in sorted(met.items(), key=lambda item: _id_order(item[0][0] or ""))
        }

    def tables(self, config: Config) -> Iterator[tuple[Query, Table]]:
        """Each query's votes, under the config's weights, depths, keys and identity rules."""
        return ((query, table) for (query,), table in self.shared_tables(config, may_share=False))

    def shared_tables(self, config: Config, may_share: bool) -> Iterator[tuple[list[Query], Table]]:
        """As `tables`, but many queries of run files may share one: see `Votes.query`."""
        weights, identity = config.all_weights(), config.identity.build()
        check_weights(weights, self.engines)
        if not any(weights.get(name, 1) for name in self.engines):
            raise InputError("every engine has weight 0: give one a weight")
        settings = {name: config.engines.get(name, EngineConfig()) for name in self.engines}
        has_own_keys = any(own.key is not None or own.base_url for own in settings.values())
        if identity.only_urls and not has_own_keys and not self._pages:
            yield from self._run_tables(config, identity, may_share)
            return
        queries = self.queries()
        keys = {name: self._key(name, config, queries) for name in self.engines}
        for query, pages in queries.items():
            lists = {name: page.ranked(config.depth_of(name), keys[name]) for name, page in pages.items()}
            for name, ranked in lists.items():
                ranked.place(settings[name].base_url, private=settings[name].key is False)
            yield [query], merge(lists, identity, weights, config.repeats)

    def _ids_by_text(self, pages: list[Page]) -> dict[str, set[str | None]]:
        ids: dict[str, set[str | None]] = {}
        texts: dict[str, str] = {}
        for page in pages:
            if not (page.query and page.query_id):
                continue
            text = same_query(page.query)
            ids.setdefault(text, set()).add(page.query_id)
            if page.query != self._reading.topics.get(page.query_id):
                other = texts.setdefault(page.query_id, text)
                if other != text:
                    raise InputError(f"query {page.query_id} is both {other!r} and {text!r}: fix one, or drop a column")
        for query_id, text in self._reading.topics.items():
            ids.setdefault(same_query(text), {query_id})
        return ids

    def _key(self, engine: str, config: Config, queries: dict[Query, dict[str, Page]]) -> str:
        """The column by which an engine's results are the same as others'."""
        own = config.engines.get(engine, EngineConfig()).key
        key = own if isinstance(own, str) else config.key or "url"
        if key == "url":
            return key
        pages = (lists[engine] for lists in queries.values() if engine in lists)
        if any(key.split(".")[0] in page.columns() for page in pages):
            return key
        if engine in self._runs:
            return "url"  # A run has only its ids.
        raise InputError(f"the results of {engine} have no {key!r} column: choose another `key`")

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

    def _run_tables(self, config: Config, identity: Identity, may_share: bool) -> Iterator[tuple[list[Query], Table]]:
        from reranker.run_tables import RunTables

        weights = config.all_weights()
        runs = {name: self._runs[name] for name in self.engines if weights.get(name, 1)}
        queries = sorted({query for run in runs.values() for query in run.spans}, key=_id_order)
        for ids, table in RunTables(runs, config, identity, may_share).of(queries):
            yield [Query(id_, self._reading.topics.get(id_, "")) for id_ in ids], table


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
