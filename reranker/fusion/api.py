"""`fuse()`: fusion of lists that the caller already holds."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from reranker.errors import InputError
from reranker.fusion.frames import frame_results, is_frame
from reranker.fusion.lists import RankedList, check_weights, merge
from reranker.fusion.methods import METHODS
from reranker.fusion.ranking import Hit, Ranking
from reranker.identity.rules import DEFAULT_IDENTITY, Identity


def fuse(
    lists: Mapping[str, Iterable[Any]],
    method: str = "auto",
    weights: Mapping[str, float] | None = None,
    *,
    identity: Identity = DEFAULT_IDENTITY,
    repeats: bool = False,
) -> Ranking:
    """Fuses each engine's ranked list into one.

    Args:
        lists: each engine's name and its results, best first. They are keys (URLs or ids), `(key, score)` pairs,
            dicts with a `url` and perhaps a `score`, hits, or the rows of a data frame. A `{key: score}` dict ranks
            as a TREC run does. Scores that only rise down a list are taken as distances.
        method: the formula, as in "rrf" or "combsum(norm=zscore)".
        weights: engines' weights. The default is 1, and 0 leaves an engine out.
        identity: the rules that decide which results are the same.
        repeats: whether every copy of a result in a list votes, or only the best.

    Returns:
        The hits, best first.
    """
    if not isinstance(lists, Mapping) or not all(isinstance(name, str) for name in lists):
        raise InputError("`lists` must map each engine's name to its results: for whole runs, use fuse_runs()")
    if weights:
        check_weights(weights, lists)
    ranked = {name: ranked_list(name, results) for name, results in lists.items()}
    return Ranking(merge(ranked, identity, weights or {}, repeats), METHODS.parse(method))


def in_run_order(scores: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """Keys and their scores as trec_eval ranks them: by score, then by descending key."""
    return sorted(scores.items(), key=lambda pair: (float(pair[1]), str(pair[0])), reverse=True)


def ranked_list(engine: str, results: Any) -> RankedList:
    """One engine's results, in any form that `fuse` takes."""
    try:
        if not isinstance(results, list):
            results = _as_list(engine, results)
        if _all_text(results):
            return RankedList(results)
        if set(map(type, results)) == {tuple}:
            keys, scores = zip(*results, strict=True)
            if _all_text(keys) and None not in scores:
                return RankedList(keys, scores=list(map(float, scores)), source=lambda at: _row(results[at]))
        rows = list(map(_row, results))
        urls = [_key(row["url"]) for row in rows]
        numbers = [None if row.get("score") is None else float(row["score"]) for row in rows]
    except InputError:
        raise
    except (TypeError, ValueError, KeyError):
        raise InputError(
            f"cannot read the results of {engine!r}: give a list of keys, of (key, score) pairs or of dicts with a url"
        ) from None
    return RankedList(urls, scores=numbers, source=rows.__getitem__)


def _as_list(engine: str, results: Any) -> list[Any]:
    if is_frame(results):
        return frame_results(results, f"the data frame of {engine!r}")
    if isinstance(results, str | bytes | Set):
        raise TypeError
    is_series_of_scores = hasattr(results, "items") and getattr(getattr(results, "dtype", None), "kind", "") == "f"
    if isinstance(results, Mapping) or is_series_of_scores:
        return in_run_order(results)
    return list(getattr(results, "hits", results))


def _key(url: Any) -> str:
    is_missing = url is None or url != url  # NaN
    return "" if is_missing else str(url)


def _all_text(results: Iterable[Any]) -> bool:
    try:
        "".join(results)  # many times faster than a type check of each
    except TypeError:
        return False
    return True


def _row(result: Any) -> dict[str, Any]:
    if isinstance(result, tuple | list):
        key, score = result
        return {"url": key, "score": score}
    if isinstance(result, Hit):
        return result.source | {"url": result.url, "score": result.score}
    return dict(result) if isinstance(result, Mapping) else {"url": result}
