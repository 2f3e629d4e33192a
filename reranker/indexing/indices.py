"""Names, creates and refreshes our indices. Nothing here touches an index that we did not create."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from reranker.cluster.connection import Cluster, path
from reranker.cluster.discovery import resolve_indices
from reranker.cluster.mappings import stamp_of, too_new
from reranker.dsl.grammar import Json
from reranker.errors import ClusterError, InputError

TIMEOUT = 300.0
_SHARD_LIMIT = re.compile(r"maximum .*shards open")  # the cluster's words: this error has no type of its own
log = logging.getLogger("reranker")


@dataclass(frozen=True)
class Layout:
    """Where new indices go, and how they are spread.

    Args:
        prefix: An engine's index is PREFIX-ENGINE.
        shards: The primary shards of each index.
        replicas: Default: one where there is a second node, or else what the cluster requires.
    """

    prefix: str
    shards: int = 1
    replicas: int | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^\W_][\w.-]*", self.prefix) or self.prefix != self.prefix.lower():
            raise InputError(f"the prefix {self.prefix!r} cannot start an index's name: use a-z, 0-9, '-' and '_'")

    def indices(self, engines: Iterable[str]) -> dict[str, str]:
        """Each engine's index."""
        owners: dict[str, str] = {}
        for engine in engines:
            index = self.prefix + "-" + re.sub(r"[^\w.-]+", "-", engine.lower()).strip("-")
            if len(index.encode()) > 255:
                raise InputError(f"the name of the engine {engine[:40]!r} is too long for an index: shorten it")
            if owners.setdefault(index, engine) != engine:
                raise InputError(f"the engines {owners[index]!r} and {engine!r} would share {index}: rename one")
        return {engine: index for index, engine in owners.items()}

    def settings_to_try(self) -> list[Json]:
        """Index settings, best first. Each keeps what the user chose; only our own defaults give way."""
        shards = {"number_of_shards": self.shards}
        if self.replicas is not None:
            return [shards | {"number_of_replicas": self.replicas}]
        return [
            shards | {"auto_expand_replicas": "0-1"},
            shards | {"auto_expand_replicas": "0-2"},  # a cluster that balances three zones wants a copy in each
            shards if self.shards > 1 else {},  # Elastic Serverless refuses both settings
        ]


def existing(cluster: Cluster, indices: Mapping[str, str], kind: str) -> dict[str, Json]:
    """The stamps of the engines whose `indices` exist. Refuses an index that is not that engine's, of this `kind`."""
    found = resolve_indices(cluster, list(indices.values()), TIMEOUT)
    stamps = {}
    for engine, index in indices.items():
        if index not in found:
            continue
        stamps[engine] = about = stamp_of(found[index].mappings.get(index, {}))
        if not about:
            raise InputError(f"{index} exists and reranker did not create it: choose another `prefix`")
        if problem := too_new(index, about):
            raise InputError(problem)
        if (about["kind"], about["engine"]) != (kind, engine):
            holder = f"the {about['kind']} engine {about['engine']!r}"
            raise InputError(f"{index} holds {holder}, not the {kind} engine {engine!r}: choose another `prefix`")
    return stamps


def create(cluster: Cluster, bodies: Mapping[str, Json], layout: Layout) -> None:
    """Creates all of the indices or none. `bodies` has each one's mappings and settings, by name."""
    created: list[str] = []

    def create_one(index: str) -> None:
        _create(cluster, index, bodies[index], layout)
        created.append(index)

    try:
        with ThreadPoolExecutor(16) as pool:  # the cluster starts shards in batches
            list(pool.map(create_one, bodies))
    except ClusterError as error:
        for index in created:
            cluster.json("DELETE", path(index))
        raise ClusterError(f"cannot create the indices ({error}): {_fix(error)}", error.status) from None


def refresh(cluster: Cluster, indices: Sequence[str]) -> None:
    """Makes what was written to `indices` searchable now, where the cluster can."""
    for start in range(0, len(indices), 12):  # names of 255 bytes, in a request line of 4 kB
        names = ",".join(indices[start : start + 12])
        try:
            cluster.json("POST", path(names, "_refresh"), timeout=TIMEOUT, ignore_unavailable="true")
        except ClusterError as error:
            if error.status != 404:
                raise
            # A missing index is ignored, so it is the API that is missing, as on Amazon OpenSearch Serverless.
            log.warning("this cluster has no refresh API, so new data may take a minute to show in searches")
            return


def _create(cluster: Cluster, index: str, body: Json, layout: Layout) -> None:
    *preferred, last = (body | {"settings": body.get("settings", {}) | own} for own in layout.settings_to_try())
    for attempt in preferred:
        try:
            cluster.json("PUT", path(index), attempt, TIMEOUT)
            return
        except ClusterError as error:
            if error.status != 400 or _SHARD_LIMIT.search(str(error)):
                raise
    cluster.json("PUT", path(index), last, TIMEOUT)


def _fix(error: ClusterError) -> str:
    if _SHARD_LIMIT.search(str(error)):
        return "delete indices or raise cluster.max_shards_per_node"
    if re.search("number_of_(shards|replicas)|awareness", str(error)):
        return "change `shards` or `replicas`, or leave them out"
    return "nothing changed"
