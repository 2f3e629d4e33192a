"""Creating our indices and filling them. Nothing here touches an index that we did not create."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import msgspec

from reranker.cluster.connection import Cluster, decode, path, reason
from reranker.cluster.discovery import resolve_indices
from reranker.cluster.mappings import stamp_of, too_new
from reranker.cluster.messages import Get, encode, send
from reranker.engines.query import Json
from reranker.errors import ClusterError, InputError
from reranker.prefetch import prefetch_map

Document = tuple[str, str, Any]  # index, id, source
Progress = Callable[[int], None]  # is told how many more are done

BULK_BYTES = 4 << 20
LARGEST_DOCUMENT = 90 << 20  # a node takes requests of 100 MB
RETRIES = 8
_TIMEOUT = 300.0


@dataclass(frozen=True)
class Layout:
    """Where new indices go, and how they are spread."""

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

    def settings(self) -> Json:
        copies = {"auto_expand_replicas": "0-1"} if self.replicas is None else {"number_of_replicas": self.replicas}
        return {"number_of_shards": self.shards, **copies}


def existing(cluster: Cluster, indices: Mapping[str, str], kind: str) -> dict[str, Json]:
    """The stamps of those engines' indices that exist. Refuses any that is not that engine's own."""
    found = resolve_indices(cluster, list(indices.values()), _TIMEOUT)
    stamps = {}
    for engine, index in indices.items():
        if index not in found:
            continue
        stamps[engine] = about = stamp_of(found[index].mappings.get(index, {}))
        if not about:
            raise InputError(f"{index} exists and reranker did not create it: choose another prefix")
        if problem := too_new(index, about):
            raise InputError(problem)
        if (about["kind"], about["engine"]) != (kind, engine):
            holder = f"the {about['kind']} engine {about['engine']!r}"
            raise InputError(f"{index} holds {holder}, not the {kind} engine {engine!r}: choose another prefix")
    return stamps


def create(cluster: Cluster, bodies: Mapping[str, Json], layout: Layout) -> None:
    """Creates all of the indices or none."""
    created: list[str] = []

    def create_one(index: str) -> None:
        body = bodies[index] | {"settings": bodies[index].get("settings", {}) | layout.settings()}
        cluster.json("PUT", path(index), body, _TIMEOUT)
        created.append(index)

    try:
        with ThreadPoolExecutor(16) as pool:  # the cluster starts shards in batches
            list(pool.map(create_one, bodies))
    except ClusterError as error:
        for index in created:
            cluster.json("DELETE", path(index))
        mend = "delete indices or raise cluster.max_shards_per_node" if "shards" in str(error) else "nothing changed"
        raise ClusterError(f"cannot create the indices ({error}): {mend}", error.status) from None


def stored(cluster: Cluster, documents: Iterable[Document]) -> Iterator[tuple[Document, msgspec.Raw]]:
    """Each document, with the source that the cluster has under its id. That is empty if there is none."""
    for chunk in _chunks(documents):
        sources = send(cluster, [Get(index, id_) for (index, id_, _), _ in chunk], _TIMEOUT)
        for (document, _), source in zip(chunk, sources, strict=True):
            if isinstance(source, ClusterError):
                raise ClusterError(f"cannot read {document[0]} ({source}): nothing changed", source.status)
            yield document, source


def write(cluster: Cluster, documents: Iterable[Document], progress: Progress) -> None:
    """Two requests are under way while the next is encoded. Each document is replaced whole or not at all."""
    chunks = ([lines for _, lines in chunk] for chunk in _chunks(documents))
    for count in prefetch_map(lambda items: _bulk(cluster, items), chunks, lead=2, threads=2):
        progress(count)


def refresh(cluster: Cluster, indices: Sequence[str]) -> None:
    for start in range(0, len(indices), 12):  # names of 255 bytes, in a request line of 4 kB
        cluster.json("POST", path(",".join(indices[start : start + 12]), "_refresh"), None, _TIMEOUT)


def _chunks(documents: Iterable[Document]) -> Iterator[list[tuple[Document, bytes]]]:
    chunk: list[tuple[Document, bytes]] = []
    size = 0
    for index, id_, source in documents:
        lines = encode({"index": {"_index": index, "_id": id_}}, source)
        if len(lines) > LARGEST_DOCUMENT:
            raise InputError(f"a document for {index} is over {LARGEST_DOCUMENT >> 20} MB: shorten it")
        chunk.append(((index, id_, source), lines))
        if (size := size + len(lines)) >= BULK_BYTES or len(chunk) >= 5000:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _bulk(cluster: Cluster, items: list[bytes]) -> int:
    """A busy cluster rejects a request, or single items of it, with 429. Those go again after a growing pause."""
    count = len(items)
    for attempt in range(RETRIES + 1):
        time.sleep(attempt and min(0.1 * 2**attempt, 10))
        try:
            wanted = "items.*.error,items.*.status"
            reply = cluster.request("POST", "/_bulk", b"".join(items), _TIMEOUT, filter_path=wanted)
        except ClusterError as error:
            if error.status != 429:
                raise ClusterError(f"writing stopped ({error}); run the command again", error.status) from None
            why = str(error)
            continue
        outcomes = [item["index"] for item in decode(reply, Any)["items"]]
        failed = [(lines, outcome) for lines, outcome in zip(items, outcomes, strict=True) if "error" in outcome]
        if not failed:
            return count
        for _, outcome in failed:
            why = reason(outcome["error"])
            if "cluster_block" in why:  # a full disk also answers 429, and waiting does not help
                raise ClusterError(f"an index is read-only ({why}): lift the block, then run the command again", 403)
            if outcome["status"] not in (429, 503):
                raise ClusterError(f"the cluster refused a document ({why}): mend it and run again", outcome["status"])
        items = [lines for lines, _ in failed]
    raise ClusterError(f"the cluster stays too busy to write ({why}): run the command again later", 429)
