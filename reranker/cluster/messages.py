"""The requests that engines make, and how many of a kind travel as one."""

from collections.abc import Generator, Sequence
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field

from reranker.cluster.connection import Cluster, decode, reason
from reranker.errors import ClusterError, InputError

T = TypeVar("T")


class Search(NamedTuple):
    header: dict[str, Any]
    body: dict[str, Any]


class Get(NamedTuple):
    target: str
    id: str


class Call(NamedTuple):
    """Any other request. It travels alone."""

    path: str
    body: dict[str, Any]
    params: dict[str, str]


Request = Search | Get | Call
# Yields requests, is sent their replies, and returns its result. So one engine's steps read in order, while the
# same step of many engines goes to the cluster as one request.
Task = Generator[Request, Any, T]


class RawHit(Struct, Generic[T], gc=False):
    score: float | None = field(name="_score", default=None)
    fields: T | None = None  # its `values` are those of the one doc values field that was asked for
    id: str | None = field(name="_id", default=None)
    index: str | None = field(name="_index", default=None)
    source: dict[str, Any] | None = field(name="_source", default=None)
    highlight: dict[str, list[str]] | None = None
    matched_queries: Any = None


class _Hits(Struct, Generic[T]):
    hits: list[RawHit[T]] = []
    total: Any = None


class SearchResponse(Struct, Generic[T]):
    status: int = 200
    error: Any = None
    timed_out: bool = False
    shards: dict[str, Any] = field(name="_shards", default_factory=dict)
    found: _Hits[T] = field(name="hits", default_factory=_Hits)

    @property
    def hits(self) -> list[RawHit[T]]:
        return self.found.hits

    @property
    def problem(self) -> str | None:
        """Why the hits may be incomplete."""
        if failed := self.shards.get("failed"):
            causes = [reason(failure.get("reason")) for failure in self.shards.get("failures", [])] or ["not available"]
            return f"{failed} of {self.shards.get('total')} shards failed: {causes[0]}"
        return "timed out: some results are missing" if self.timed_out else None


class _Got(Struct, gc=False):
    source: msgspec.Raw = field(name="_source", default=msgspec.Raw())  # empty where there is no such document
    found: bool = False
    error: Any = None


class _SearchReplies(Struct):
    responses: list[msgspec.Raw]


class _GetReplies(Struct):
    docs: list[_Got]


def send(cluster: Cluster, requests: Sequence[Any], timeout: float) -> list[Any]:
    """Sends requests of one kind. Each gets its reply, or a ClusterError: these APIs fail item by item."""
    first = requests[0]
    if isinstance(first, Call):
        return [cluster.json("POST", first.path, first.body, timeout, **first.params)]
    if isinstance(first, Get):
        body = msgspec.json.encode({"docs": [{"_index": target, "_id": id_} for target, id_ in requests]})
        docs = decode(cluster.request("POST", "/_mget", body, timeout), _GetReplies).docs
        return [ClusterError(reason(doc.error), 503) if doc.error else doc.source for doc in docs]
    limit = {"timeout": f"{max(int(timeout * 1000), 1)}ms"}  # stops work that nobody waits for, where a node can
    body = encode(*(line for header, search in requests for line in (header, search | limit)))
    items = decode(cluster.request("POST", "/_msearch", body, timeout), _SearchReplies).responses
    kinds = (_searched(*search.get("docvalue_fields", ())) for _, search in requests)
    return list(map(_reply, items, kinds))


def _reply(item: msgspec.Raw, kind: Any) -> Any:
    try:
        reply = decode(item, kind)
    except ClusterError as error:
        return error
    return ClusterError(reason(reply.error), reply.status) if reply.error else reply


@lru_cache(1024)
def _searched(doc_values: str = "values") -> Any:
    """With a dict and a list for each hit, collecting garbage took twice as long as decoding."""
    values = msgspec.defstruct("Values", [("values", tuple[str, ...], ())], rename={"values": doc_values}, gc=False)
    return SearchResponse[values]  # type: ignore[valid-type]


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # vectors come as numpy arrays
        return value.tolist()
    raise InputError(f"a {type(value).__name__} cannot be sent as JSON: convert it first")


_ENCODER = msgspec.json.Encoder(enc_hook=_plain)


def encode(*lines: Any) -> bytes:
    try:
        return _ENCODER.encode_lines(lines)
    except (UnicodeEncodeError, RecursionError):
        raise InputError("the query is not valid Unicode, or nests too deep: check it") from None
