"""For `auto`: judges how well each engine suits the query, as a factor for its scores."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from threading import Lock
from time import monotonic

from reranker.cluster.messages import encode
from reranker.cluster.threads import reset_after_fork
from reranker.dsl.grammar import Json
from reranker.engines.live import LiveEngine
from reranker.engines.term_counts import DROPPED, MOST_FIELDS, TermCounts
from reranker.errors import DeadlineExceeded
from reranker.formats.pages import LONGEST_QUERY
from reranker.fusion.resource_selection import Counts, idf_correction, pooled, suitability
from reranker.search.merge import can_merge, merged_sources
from reranker.search.state import GLOBAL_IDF, SearchState

MOST_WORDS = 64
_LONGEST_WORD = 64  # characters
_WORD = re.compile(r"\w+(?:['.]\w+)*")
_SHARE = 0.2  # of the time that is left
_PAUSE = 3.0  # seconds without counting, after the cluster was too slow for it
_MOST_COUNTS = 400_000  # about 50 MB
_USUAL_LENGTH = 80.0  # distinct words in a document, where no engine may tell


@dataclass
class _View:
    """The counts of some engines, for one choice of fields, filters and caller."""

    members: list[TermCounts]
    measuring: Lock = field(default_factory=Lock)
    paused_until: float = 0.0


class Weigher:
    def __init__(self) -> None:
        self._forget()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._forget()  # a view's lock may be held

    def _forget(self) -> None:
        self._views: dict[tuple[object, ...], _View] = {}
        self._size = 0

    def weigh(self, search: SearchState) -> None:
        """Where counts cannot be had, the cluster's own shared idf is the next best thing."""
        lists = search.engine_set.word_lists
        if not lists or _ignores_words(search.request.dsl):
            return
        found = _WORD.findall(search.words.text[:LONGEST_QUERY].lower())
        words = [word for word in dict.fromkeys(found) if len(word) <= _LONGEST_WORD][:MOST_WORDS]
        for engines in lists if words else ():
            view = self._view(search, engines)
            members = self._counted(search, view, words)
            if len(members) > 1:
                _judge(search, members, words)
            elif len(view.members) > 1:
                search.search_type = GLOBAL_IDF

    def _view(self, search: SearchState, engines: tuple[LiveEngine, ...]) -> _View:
        request, fields = search.request, search.words.fields
        key = engines, sha256(search.caller.id + encode(fields, request.filters)).digest()
        if self._size > _MOST_COUNTS:
            self._forget()
        view = self._views.get(key)
        if view is None:
            members = []
            for engine in engines:
                filters = engine.all_filters(request)
                has_hidden = bool(filters) or engine.is_filtered or search.caller.clusters[engine.cluster].forwards
                members.append(TermCounts(engine, engine.searched_fields(fields)[:MOST_FIELDS], filters, has_hidden))
            view = self._views[key] = _View([own for own in members if own.fields])
            self._size += 10 * len(engines) + len(encode(request.filters)) // 5
        return view

    def _counted(self, search: SearchState, view: _View, words: list[str]) -> list[TermCounts]:
        """The members that have documents and know all the words, after asking those that did not."""
        now, asked = monotonic(), set(words)
        if len(view.members) < 2:
            return []
        members = view.members
        if search.alone or search.errors:
            members = [own for own in members if own.engine.name not in (*search.alone, *search.errors)]
        lacking = [own for own in members if now >= own.stale_at or not own.counts.keys() >= asked]
        if lacking and now >= view.paused_until:
            self._count(search, view, lacking, words)
        return [own for own in members if own.documents and own.counts.keys() >= asked]

    def _count(self, search: SearchState, view: _View, members: list[TermCounts], words: list[str]) -> None:
        deadline = search.after(_SHARE)
        is_stale = any(monotonic() >= own.stale_at for own in members)
        # One search at a time measures the engines, and the others then find that done.
        if is_stale and not view.measuring.acquire(timeout=max(deadline - monotonic(), 0)):
            return
        try:
            tasks = {at: (own.engine.cluster, own.update(words)) for at, own in enumerate(members)}
            outcomes = search.executor(tasks, may_split=False).run(deadline)
        finally:
            if is_stale:
                view.measuring.release()
        self._size += len(members) * len(words)
        is_late = any(isinstance(outcome, DeadlineExceeded) for outcome in outcomes.values())
        if is_late and search.timeout >= search.config.timeout:  # a caller in a hurry changes nothing for others
            view.paused_until = monotonic() + _PAUSE


def _ignores_words(query: Json | None) -> bool:
    """Whether a function, such as a page's popularity, takes the place of the words' score."""
    match query:
        case {"function_score": {"boost_mode": "replace"} as options} | {"script_score": dict(options)}:
            scoring = [value for name, value in options.items() if name != "query"]
            return not re.search(r"\b_score\b", str(scoring))
    return False


def _judge(search: SearchState, members: Sequence[TermCounts], words: list[str]) -> None:
    columns = {word: [own.counts.get(word, DROPPED) for own in members] for word in words}
    telling = {word: counts for word, counts in columns.items() if DROPPED not in counts and any(counts)}
    if not telling:
        return
    indices = _as_counts(members, telling)
    whole = pooled(indices)
    suitabilities = suitability(indices, whole)
    # These counts only suggest the idf that the cluster uses. One request for all engines can share the real one.
    is_one_scattered_collection = min(suitabilities) == 1 and any(own.has_small_shards for own in members)
    is_rough = is_one_scattered_collection or any(own.has_hidden for own in members)
    if is_rough and can_merge(search) and len(merged_sources(search)) == 1:
        search.search_type = GLOBAL_IDF
    is_even = GLOBAL_IDF in (search.search_type, search.request.url_params.get("search_type"))
    for own, index, suits in zip(members, indices, suitabilities, strict=True):
        correction = 1.0 if is_even else idf_correction(index, whole)
        search.factors[own.engine.name] = suits * correction
        if search.request.explain:
            search.selection[own.engine.name] = {
                "factor": suits * correction,
                "suitability": suits,
                "idf_correction": correction,
                "documents": index.documents,
                "with_word": dict(zip(telling, index.with_word, strict=True)),
            }


def _as_counts(members: Sequence[TermCounts], by_word: dict[str, list[int]]) -> list[Counts]:
    """Occurrences judge long pages better, but can be used only if every engine knows them."""
    knows_occurrences = all(own.total_words for own in members)
    lengths = [own.length for own in members if own.length]
    usual_length = sum(lengths) / len(lengths) if lengths else _USUAL_LENGTH
    indices = []
    for own, counts in zip(members, zip(*by_word.values(), strict=True), strict=True):
        documents = max(own.documents, *counts)
        if knows_occurrences:
            occurrences = [own.occurrences.get(word, count) for word, count in zip(by_word, counts, strict=True)]
            indices.append(Counts(counts, documents, occurrences, own.total_words or documents))
        else:
            indices.append(Counts(counts, documents, counts, documents * (own.length or usual_length)))
    return indices
