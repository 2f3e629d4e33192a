"""Writes documents in bulk, and reads them back.

Each request names one index, in its URL. A cluster that guards its indices by URL refuses index names in a body
(`rest.action.multi.allow_explicit_index: false`).
"""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from reranker.cluster.connection import Cluster, decode, path, reason
from reranker.cluster.messages import encode
from reranker.errors import ClusterError, InputError
from reranker.indexing.indices import TIMEOUT
from reranker.prefetch import prefetch_map

Document = tuple[str, str, Any]  # index, id, source
Progress = Callable[[int], None]  # is told how many more are done

BULK_BYTES = 4 << 20
BULK_DOCUMENTS = 5000
LARGEST_DOCUMENT = 90 << 20  # a node takes requests of 100 MB
RETRIES = 8
CONCURRENT_REQUESTS = 3  # a request to one shard keeps only one of the node's threads busy


class _Batch(NamedTuple):
    """Documents of one index, each with its two lines of a bulk request."""

    target: str
    documents: list[Document]
    lines: list[bytes]


class _Stored(msgspec.Struct, gc=False):
    source: msgspec.Raw = msgspec.field(name="_source", default=msgspec.Raw())
    error: Any = None


class _MultiGetReply(msgspec.Struct):
    docs: list[_Stored]


def stored(cluster: Cluster, documents: Iterable[Document]) -> Iterator[tuple[Document, msgspec.Raw]]:
    """Each of `documents`, with the source that the cluster has under its id. That is empty if there is none."""
    for batch in _batches(documents):
        body = msgspec.json.encode({"ids": [id_ for _, id_, _ in batch.documents]})
        reply = decode(cluster.request("POST", path(batch.target, "_mget"), body, TIMEOUT), _MultiGetReply)
        for document, found in zip(batch.documents, reply.docs, strict=True):
            if found.error:
                raise ClusterError(f"cannot read {batch.target} ({reason(found.error)}): nothing changed", 503)
            yield document, found.source


def write(cluster: Cluster, documents: Iterable[Document], progress: Progress) -> None:
    """Stores `documents`, each whole or not at all, and tells `progress`. Encodes while the cluster works."""

    def write_batch(batch: _Batch) -> int:
        _bulk(cluster, batch.target, batch.lines)
        return len(batch.lines)

    for count in prefetch_map(write_batch, _batches(documents), lead=CONCURRENT_REQUESTS, threads=CONCURRENT_REQUESTS):
        progress(count)


def _batches(documents: Iterable[Document]) -> Iterator[_Batch]:
    """The limits hold for all open batches together, so memory does not grow with the number of indices."""
    batches: dict[str, _Batch] = {}
    size = count = 0
    for document in documents:
        index, id_, source = document
        lines = encode({"index": {"_id": id_}}, source)
        if len(lines) > LARGEST_DOCUMENT:
            raise InputError(f"a document for {index} is over {LARGEST_DOCUMENT >> 20} MB: shorten it")
        if index not in batches:
            batches[index] = _Batch(index, [], [])
        batches[index].documents.append(document)
        batches[index].lines.append(lines)
        size += len(lines)
        count += 1
        if size >= BULK_BYTES or count >= BULK_DOCUMENTS:
            yield from batches.values()
            batches, size, count = {}, 0, 0
    yield from batches.values()


def _bulk(cluster: Cluster, index: str, items: list[bytes]) -> None:
    """A busy cluster rejects a request, or single items of it, with 429. Those go again after a growing pause."""
    for attempt in range(RETRIES + 1):
        if attempt:
            time.sleep(min(0.1 * 2**attempt, 10))
        items, why = _try_bulk(cluster, index, items)
        if not items:
            return
    raise ClusterError(f"the cluster stays too busy to write ({why}): run the command again later", 429)


def _try_bulk(cluster: Cluster, index: str, items: list[bytes]) -> tuple[list[bytes], str]:
    """Returns the items to send again, and why."""
    try:
        wanted = "items.*.error,items.*.status"
        reply = cluster.request("POST", path(index, "_bulk"), b"".join(items), TIMEOUT, filter_path=wanted)
    except ClusterError as error:
        if error.status == 429:
            return items, str(error)
        raise ClusterError(f"writing stopped ({error}): run the command again", error.status) from None
    rejected, why = [], ""
    for lines, item in zip(items, decode(reply, Any)["items"], strict=True):
        status, failure = item["index"]["status"], item["index"].get("error")
        if not failure:
            continue
        why = reason(failure)
        if failure.get("type") == "cluster_block_exception":  # a full disk also answers 429, and waiting does not help
            raise ClusterError(f"{index} is read-only ({why}): remove the block, then run the command again", 403)
        if status not in (429, 503):
            raise ClusterError(f"the cluster refused a document ({why}): fix that, then run the command again", status)
        rejected.append(lines)
    return rejected, why
