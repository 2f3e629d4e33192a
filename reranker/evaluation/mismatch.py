"""Says why a run does not meet its judgments. Usually the same ids are written in two ways."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass


def _without_zeros(id_: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", id_)


def _without_prefix(id_: str) -> str:
    """`MB001`, `q1` and `1` all give `1`. A site or a path is no prefix: its page 1 is not another's."""
    return _without_zeros(re.sub(r"^[^\d/]+(?=\d)", "", id_))


# From the smallest difference: how it is described, and what removes it.
_DIFFERENCES: dict[str, Callable[[str], str]] = {
    "spaces or quotes": lambda id_: id_.strip(" \t\xa0'\""),
    "letter case": str.casefold,
    "leading zeros": _without_zeros,
    "a decimal point": lambda id_: re.sub(r"\.0+$", "", id_),
    "a prefix": _without_prefix,
    "a file ending": lambda id_: re.sub(r"\.[A-Za-z]{2,4}$", "", id_),
}


@dataclass(frozen=True)
class NearMiss:
    """An id of the run and an id of the qrels that look like the same one."""

    in_run: str
    in_qrels: str
    difference: str

    def __str__(self) -> str:
        return (
            f"it has {self.in_run!r} where the qrels have {self.in_qrels!r}, which differ only in {self.difference}: "
            "write the ids the same way in both"
        )


def fits_elsewhere(tops: Mapping[str, Sequence[str]], judged: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Queries whose top was mostly judged for another query, and far less for their own; each with that other query."""
    queries_of: dict[str, list[str]] = {}
    for query, docs in judged.items():
        for doc in docs:
            queries_of.setdefault(doc, []).append(query)
    others = {}
    for query, top in tops.items():
        counts = Counter(other for doc in top for other in queries_of.get(doc, ()))
        for other, count in counts.most_common(1):
            if 2 * count > len(top) and count > 2 * counts[query]:
                others[query] = other
    return others


def near_miss(in_run: Iterable[str], in_qrels: Iterable[str]) -> NearMiss | None:
    """The first pair that looks alike. Give only the ids that have no exact match."""
    in_run, in_qrels = list(in_run), list(in_qrels)
    for difference, simplified in _DIFFERENCES.items():
        judged = {simplified(id_): id_ for id_ in in_qrels}
        for id_ in in_run:
            if simplified(id_) in judged:
                return NearMiss(id_, judged[simplified(id_)], difference)
    return None
