"""Warnings about input that can be read, but is probably not what its author meant."""

import logging
import re
import unicodedata
from collections.abc import Iterable
from itertools import chain

from reranker.errors import some
from reranker.identity.urls import is_opaque

_ROUNDED = re.compile(r"\d(?:[.,]\d+)?[Ee]\+\d\d+")
_FLOAT = re.compile(r"\d+\.0")
_PADDING = re.compile(r"(?<!\d)0+(?=\d)|(?<=\d)\.0$")
log = logging.getLogger("reranker")


def check_query_ids(source: object, queries: Iterable[str]) -> None:
    """Warns of ids such as `1` and `001`, or `1` and `1.0`, which are different queries to us."""
    queries = list(dict.fromkeys(queries))
    check_ids(source, queries)
    first: dict[str, str] = {}
    for query in queries:
        other = first.setdefault(_PADDING.sub("", unicodedata.normalize("NFKC", query)), query)
        if other != query:
            message = "the query ids %r and %r in %s count as different queries: if they are one, write its id one way"
            log.warning(message, other, query, source)
            return


def is_rounded(id_: str) -> bool:
    """Whether an id is a long number as a spreadsheet shows it, such as 1.23457E+16."""
    return "+" in id_ and _ROUNDED.fullmatch(id_) is not None


def check_ids(source: object, ids: Iterable[str]) -> None:
    """Warns of ids that a spreadsheet or a data frame took for numbers, and changed."""
    ids = iter(ids)
    first = next(ids, "")
    if _FLOAT.fullmatch(first):  # A column is converted as a whole, so its first id tells.
        log.warning("the id %s in %s is not the same as %s: export its column as text", first, source, first[:-2])
    for id_ in chain([first], ids):
        if is_rounded(id_):
            message = "the id %s in %s looks like a long number that a spreadsheet rounded: export its column as text"
            log.warning(message, id_, source)
            return


def check_links(source: object, links: Iterable[str]) -> None:
    """Warns of links that hide their target. `source` is the file or engine that they came from."""
    count = sum("/goto?" in link and is_opaque(link) for link in links)
    if count:
        log.warning(
            "%s has Google's /goto?url= links (%d), which cannot be unwrapped and so merge with nothing: "
            "collect those pages again, or replace the links with their targets",
            source,
            count,
        )


def warn_scores_against_ranks(source: object, queries: Iterable[str], used: str) -> None:
    """`used` says which of the two decides the order."""
    queries = list(dict.fromkeys(queries))
    if queries:
        log.warning(
            "%s has scores that run against its ranks (query %s), and the %s decide the order: "
            "if the scores are distances, negate them",
            source,
            some(queries, 3),
            used,
        )
