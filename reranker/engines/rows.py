"""The hits of a live search as columns: each one's key, engine and score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reranker.cluster.messages import RawHit
from reranker.dsl.grammar import Json
from reranker.engines.engine import Engine
from reranker.engines.group import EngineGroup
from reranker.errors import ClusterError
from reranker.fusion.lists import field_values
from reranker.identity.rules import Identity
from reranker.identity.urls import absolute

_ENOUGH_TO_TELL = 100  # results with no key, after which the key is likely wrong


@dataclass(slots=True)
class Rows:
    hits: Sequence[Any]  # each a RawHit, or each a dict
    keys: list[str]
    scores: list[float | None]
    sort_values: list[Any]
    owners: Sequence[Engine]  # empty if the group has one engine
    first: Engine
    groups: list[str] | None = None  # the value that the caller collapses each hit on

    def handle(self, row: int) -> tuple[str, str]:
        """What a hit can be asked for by again: its index, and its doc value or else its id."""
        hit = self.hits[row]
        if isinstance(hit, RawHit):
            return hit.index, hit.fields.values[0]  # type: ignore[union-attr]
        return hit["_index"], hit.get("_id", "")

    def source(self, row: int) -> Json:
        hit = self.hits[row]
        return {} if isinstance(hit, RawHit) else hit.get("_source", {})

    def count_pages(self, identity: Identity) -> int:
        if self.groups or self.first.settings.key is False:
            return len(self.keys)
        labels = list(map(identity.label, self.keys))
        distinct = set(labels)
        return len(distinct) + (labels.count("") - 1 if "" in distinct else 0)

    def scores_and_boosted(
        self, boosts: Mapping[str, float], are_boosted: bool
    ) -> tuple[list[float | None], list[float | None]]:
        """Each hit's own score, and that times its engine's boost. The cluster has given one of the two."""
        if not boosts or None in self.scores:
            return self.scores, self.scores
        factors = [boosts.get(owner.name, 1) for owner in self.owners or [self.first] * len(self.keys)]
        pairs: Any = zip(self.scores, factors, strict=True)
        if are_boosted:
            return [score / factor for score, factor in pairs], self.scores
        return self.scores, [score * factor for score, factor in pairs]

    def problem(self, group: EngineGroup, has_more: bool) -> ClusterError | None:
        """A mapping does not always show whether the key is right."""
        if group.key_values or len(self.keys) < (_ENOUGH_TO_TELL if has_more else 1) or any(self.keys):
            return None
        key = self.first.key.path
        return ClusterError(f"none of its results has a {key!r}, so they merge with nothing: check the key")


def read_rows(group: EngineGroup, hits: Sequence[Any], keys: list[str] | None, collapse: Any) -> Rows:
    """`keys` is given where each hit is a RawHit."""
    are_raw = keys is not None
    owners: list[Engine] = []
    if len(group.engines) > 1:
        try:
            owners = [group.owners[hit.index if are_raw else hit["_index"]] for hit in hits]
        except KeyError:
            raise ClusterError("an alias has moved to another index", 503) from None
    each_owner = owners or [group.first] * len(hits)
    if keys is not None:
        rows = Rows(hits, keys, [hit.score for hit in hits], [hit.sort for hit in hits], owners, group.first)
    else:
        keys = list(map(_key, each_owner, hits))
        scores = [hit.get("_score") for hit in hits]
        rows = Rows(hits, keys, scores, [hit.get("sort") for hit in hits], owners, group.first)
    if group.has_own_keys:
        rows.keys = list(map(_placed, each_owner, keys))
    if isinstance(collapse, dict):
        rows.groups = [repr(hit.get("fields", {}).get(collapse.get("field"))) for hit in hits]
    return rows


def _key(engine: Engine, hit: Json) -> str:
    key = engine.key
    if key.path == "_id":
        return str(hit.get("_id", ""))
    value = hit.get("_source", {}).get(key.path)
    if isinstance(value, str):
        return value
    values = [value for path in key.paths for value in field_values(hit.get("_source"), path)]
    value = next(iter(values or hit.get("fields", {}).get(key.values, ())), None)
    if value is None or isinstance(value, dict):
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _placed(engine: Engine, key: str) -> str:
    base = engine.settings.base_url
    return absolute(base, key) if base and key else key
