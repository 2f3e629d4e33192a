"""Asks search APIs for each topic, and records their pages."""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Lock
from typing import NamedTuple

from reranker.errors import InputError
from reranker.formats.pages import Page, same_query
from reranker.indexing.api import Api
from reranker.indexing.api_client import ApiError, QuotaError
from reranker.indexing.recording import Recorder
from reranker.indexing.writing import Progress

_MOST_FAILURES_IN_A_ROW = 3
log = logging.getLogger("reranker")


class Collected(NamedTuple):
    recorded: int
    present: int
    failed: int


def collect(
    apis: Mapping[str, Api], topics: Mapping[str, str], recorder: Recorder, *, replace: bool, progress: Progress
) -> dict[str, Collected]:
    """Stores each page as it arrives, and does not ask for stored pages, so a second run resumes the first.

    Args:
        apis: The APIs, by engine name. They are asked at the same time.
        topics: Each topic's text, by id.
        recorder: Stores the pages of these engines.
        replace: Ask for stored pages too, and overwrite them.
        progress: Is told how many more pages are done.
    """
    ids = _ids_by_text(topics)
    stopping, writing = Event(), Lock()

    def collect_one(name: str) -> Collected:
        missing = list(ids) if replace else recorder.missing(name, ids)
        present, recorded = len(ids) - len(missing), 0
        progress(present)
        for page in _pages(name, apis[name], {text: ids[text] for text in missing}, stopping):
            with writing:
                recorder.record({name: [page]}, replace=replace, progress=progress)
            recorded += 1
        return Collected(recorded, present, failed=len(missing) - recorded)

    with ThreadPoolExecutor(min(len(apis), 16)) as pool:
        try:
            outcomes = dict(zip(apis, pool.map(collect_one, apis), strict=True))
        finally:
            stopping.set()
    recorder.refresh()
    return outcomes


def _ids_by_text(topics: Mapping[str, str]) -> dict[str, str]:
    owners: dict[str, str] = {}
    for id_, text in topics.items():
        other = owners.setdefault(same_query(text), id_)
        if other != id_:
            raise InputError(f"topics {other} and {id_} are both {text!r} and would share a page: remove one")
    return {text: id_ for id_, text in topics.items()}


def _pages(name: str, api: Api, ids: Mapping[str, str], stopping: Event) -> Iterator[Page]:
    """The pages that the API gives. A failure is logged, and an API that keeps failing is asked no more."""
    failures_in_a_row = 0
    for text, id_ in ids.items():
        if stopping.is_set() or failures_in_a_row == _MOST_FAILURES_IN_A_ROW:
            return
        try:
            page = api.page(text, id_, stopping)
        except ApiError as error:
            log.warning("%s failed on %r: %s", name, text, error)
            if isinstance(error, QuotaError):
                return
            failures_in_a_row += 1
        else:
            failures_in_a_row = 0
            yield page
