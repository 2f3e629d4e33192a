"""The second stage: a model reads the top of the list, and its scores are mixed with the first stage's."""

from collections.abc import Callable, Sequence
from time import monotonic

from reranker.config import RerankConfig
from reranker.engines.engine import Engine
from reranker.errors import ClusterError, RerankerError
from reranker.fusion.lists import field_values
from reranker.fusion.ranking import Ranking
from reranker.models.mixing import mix
from reranker.models.passages import best_passage
from reranker.models.reranking import load_scorer
from reranker.search.fetch import fetch
from reranker.search.fuse import Voted, pages_of
from reranker.search.state import Page, SearchState

SHARE = 0.4  # of the timeout, which the first stage leaves for the model
_TITLE_LENGTH = 200  # characters. Shorter fields are always read, before the best passage of the others.

ScoringFunction = Callable[[str, list[str]], Sequence[float]]


class SecondStage:
    def __init__(self, settings: RerankConfig, function: ScoringFunction | None = None) -> None:
        self.top = settings.top
        self._settings = settings
        self._scorer = (
            load_scorer(function) if function else load_scorer(settings.model, settings.url, settings.api_key)
        )

    def applies(self, search: SearchState) -> bool:
        request = search.request
        if request.rerank is False or request.is_sorted_by_field or (search.is_baseline and not request.rerank):
            return False
        return bool(search.words.text)

    def fields(self, engines: Sequence[Engine]) -> list[str]:
        return self._settings.fields or list(dict.fromkeys(name for own in engines for name in own.rerank_fields()))

    def rerank(self, search: SearchState, pages: Sequence[Page]) -> list[Page]:
        """Reorders the top, which the pages must begin with. If the model fails or is late, they stay as they are."""
        top, query = pages[: self.top], search.words.text
        if not top:
            return []
        fields = self.fields(list({page.copies[0][0].owner(page.copies[0][1]) for page in top}))
        passages = [self._passage(query, page, fields) for page in top]
        try:
            scores = self._scorer.score(query, passages, search.after(0.9))
        except RerankerError as error:
            search.errors["rerank"] = error
            return list(pages)
        mixed = mix(scores, [page.hit.score for page in top], self._settings.weight)
        mixed += top[-1].hit.score - mixed.min()  # so that scores go on falling past the top
        for page, passage, score, total in zip(top, passages, scores, mixed.tolist(), strict=True):
            page.hit.passage, page.hit.rerank_score, page.hit.score = passage, score, total
        return [*sorted(top, key=lambda page: -page.hit.score), *pages[self.top :]]

    def reranked(self, search: SearchState, ranking: Ranking, voted: Voted) -> Ranking:
        """A whole ranking with its top reordered, for a run."""
        search.started = monotonic()  # the topic may have waited for others
        pages = pages_of(ranking, range(min(self.top, len(ranking))), voted)
        if not fetch(search, pages):
            search.errors["rerank"] = ClusterError("its documents could not be read, or have changed")
            return ranking
        self.rerank(search, pages)
        return ranking.rescored([page.hit.score for page in pages])

    def _passage(self, query: str, page: Page, all_fields: list[str]) -> str:
        result, row = page.copies[0]
        texts = _texts(page, self.fields([result.owner(row)])) or _texts(page, sorted(all_fields))
        if not self._settings.fields:  # a mapping lists fields by name, and a title should come first
            texts.sort(key=len)
        title = texts.pop(0) if len(texts) > 1 and len(texts[0]) <= _TITLE_LENGTH else ""
        return f"{title} {best_passage(query, ' '.join(texts))}".strip()


def _texts(page: Page, fields: Sequence[str]) -> list[str]:
    values = (field_values(page.hit.source, name) for name in fields)
    texts = (" ".join(value for value in own if isinstance(value, str)) for own in values)
    return [text for text in texts if text and text != page.hit.url]
