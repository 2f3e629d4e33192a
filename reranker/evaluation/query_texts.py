"""A graded pool has each query's text beside its id. The text shows whether an id still means the same query."""

import logging
from collections.abc import Mapping, Sequence
from itertools import cycle

from reranker.errors import InputError, some
from reranker.formats.pages import Query, same_query

log = logging.getLogger(__name__)


def renumbered(judged: Sequence[Query], topics: Mapping[str, str]) -> dict[Query, str]:
    """The id of each judged query among topics that are only numbered by their place.

    Args:
        judged: Each id and text that the judgments have.
        topics: The text of each number.
    """
    numbers: dict[str, list[str]] = {}
    for number, text in topics.items():
        numbers.setdefault(same_query(text), []).append(number)
    if judged and not any(same_query(query.text) in numbers for query in judged):
        raise InputError(
            f"the topics have no ids, and no query's text in common with the qrels, which have {judged[0].text!r}: "
            "use the same texts in both, or give the topics ids"
        )
    in_turn = {text: cycle(own) for text, own in numbers.items()}  # a list may have a query several times
    ids = {}
    for query in judged:
        text = same_query(query.text)
        ids[query] = next(in_turn[text]) if text in in_turn else repr(text)  # in quotes, it cannot be a number
        ids.setdefault(Query(query.id, ""), ids[query])  # for rows with only an id, above the first with its text
    return ids


def check_texts(judged: Sequence[Query], asked: Mapping[str, str]) -> None:
    """Refuses a text that has moved to another id. Warns of one that is only worded differently.

    Args:
        judged: Each id and text that the judgments have.
        asked: The text of each id in the topics or the results.
    """
    changed = [own for own in judged if own.key in asked and same_query(asked[own.key]) != same_query(own.text)]
    if not changed:
        return
    asked_ids = {same_query(text): id_ for id_, text in asked.items()}
    judged_ids = {same_query(query.text): query.key for query in judged}

    def difference(query: Query) -> str:
        return f"query {query.key} is {asked[query.key]!r}, but the qrels have {query.text!r} for it"

    for query in changed:
        others = {asked_ids.get(same_query(query.text)), judged_ids.get(same_query(asked[query.key]))}
        other = min(filter(None, others - {query.key}), default=None)
        if other:
            raise InputError(
                f"{difference(query)}, and one of these texts is that of query {other}: use the same ids in both"
            )
    log.warning(
        "%s: the grades count, so check that each of these ids is still the same query: %s",
        difference(changed[0]),
        some(dict.fromkeys(query.key for query in changed)),
    )


def warn_of_shared_ids(judged: Sequence[Query]) -> None:
    """Pools of two versions of a list may have been joined."""
    first: dict[str, str] = {}
    shared = [own.key for own in judged if first.setdefault(own.key, same_query(own.text)) != same_query(own.text)]
    if shared:
        log.warning(
            "the qrels have several texts for one id (%s), and mix their grades: give each query its own id",
            some(dict.fromkeys(shared)),
        )
