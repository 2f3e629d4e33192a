"""The requests that engines make, their replies, and how many of a kind travel as one."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from threading import Event
from types import MappingProxyType
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct, field

from reranker.cluster.connection import LONGEST_PATH, Cluster, cluster_error, decode, path, reason
from reranker.dsl.grammar import Json, only, without
from reranker.errors import ClusterError, DeadlineExceeded, InputError

T = TypeVar("T")
_NO_PARAMS: Mapping[str, str] = MappingProxyType({})
# The URL parameters that the header of a search in `_msearch` takes too.
_HEADER_PARAMS = {"preference", "routing", "search_type", "request_cache", "allow_no_indices", "ignore_unavailable"}


class Search(NamedTuple):
    target: str  # empty for a search of a point in time
    body: Json
    params: Mapping[str, str] = _NO_PARAMS
    key_field: str | None = None  # if set, hits are decoded as `RawHit`, with the doc values of this field
    is_combined: bool = False  # it is for several engines, and its task splits it if it is late


class Get(NamedTuple):
    target: str
    id: str


class TermVectors(NamedTuple):
    target: str
    options: Json


class Call(NamedTuple):
    """Any other request."""

    method: str
    path: str
    body: Json | None = None
    params: Mapping[str, str] = _NO_PARAMS


Request = Search | Get | TermVectors | Call
# Yields requests, is sent their replies, and returns its result. So one engine's steps read in order, while the
# same step of many engines goes to the cluster as one request.
Task = Generator[Request, Any, T]


class RawHit(Struct, Generic[T], gc=False):
    """A hit without its document. With a dict for each, collecting garbage took twice as long as decoding."""

    score: float | None = field(name="_score", default=None)
    fields: T | None = None  # its `values` are those of the key field
    index: str = field(name="_index", default="")
    id: str = field(name="_id", default="")
    sort: tuple[Any, ...] | None = None


class Total(Struct, frozen=True, gc=False):
    value: int
    relation: str = "eq"


class _Hits(Struct, Generic[T]):
    hits: list[T] = []
    total: Total | None = None
    max_score: float | None = None


class SearchResponse(Struct, Generic[T]):
    status: int = 200
    error: Any = None
    timed_out: bool = False
    shards: Json = field(name="_shards", default_factory=dict)
    found: _Hits[T] = field(name="hits", default_factory=_Hits)
    aggregations: Json | None = None
    suggest: Json | None = None
    scroll_id: str | None = field(name="_scroll_id", default=None)
    pit_id: str | None = None
    terminated_early: bool | None = None
    profile: Any = None
    phase_took: Any = None
    processor_results: Any = None
    ext: Json | None = None

    @property
    def hits(self) -> list[T]:
        return self.found.hits

    @property
    def problem(self) -> ClusterError | None:
        """Why the reply may be incomplete."""
        if not self.shards.get("failed"):
            return DeadlineExceeded("timed out: some results are missing") if self.timed_out else None
        failure: Json = next(iter(self.shards.get("failures", ())), {})
        cause = failure.get("reason") or {"type": "no_shard_available_action_exception"}
        message = f"{self.shards['failed']} of {self.shards.get('total')} shards failed: {reason(cause)}"
        return ClusterError(message, 503, cause.get("type", ""))

    def extras(self) -> Json:
        """What else the cluster said about this one request."""
        names = ("terminated_early", "profile", "phase_took", "processor_results", "ext")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


class _Token(Struct, gc=False):
    start_offset: int = 0


class _Term(Struct, gc=False):
    doc_freq: int = 0
    ttf: int = 0
    tokens: tuple[_Token, ...] = ()


class TermVector(Struct, gc=False):
    terms: dict[str, _Term] = {}
    field_statistics: dict[str, int] | None = None


class _Document(Struct, gc=False):
    term_vectors: dict[str, TermVector] = {}  # by field
    source: msgspec.Raw = field(name="_source", default=msgspec.Raw())  # empty where there is no such document
    error: Any = None


class _MultiSearchResponse(Struct, Generic[T]):
    responses: list[T]


class _MultiGetResponse(Struct):
    docs: list[_Document]


def just(request: Request) -> Task[Any]:
    return (yield request)


def can_share(request: Request) -> bool:
    """Whether it can travel in one request with others of its kind."""
    if isinstance(request, Search):
        return request.params.keys() <= _HEADER_PARAMS
    return not isinstance(request, Call)


class Sender(NamedTuple):
    """Sends requests of one kind. Each gets its reply, or a ClusterError: these APIs fail item by item."""

    cluster: Cluster
    timeout: float  # seconds to wait for the reply
    work_time: float | None = None  # seconds after which the cluster should stop a search. By default the same.
    cancelled: Event | None = None

    def send(self, requests: Sequence[Any]) -> list[Any]:
        first = requests[0]
        if isinstance(first, Search):
            return self._search(requests)
        if isinstance(first, Call):
            body = None if first.body is None else encode(first.body)
            return [decode(self._request(first.method, first.path, body, first.params), Any)]
        if isinstance(first, Get):
            reply = self._by_document("_mget", [(target, {"_id": id_}) for target, id_ in requests])
            return [item_error(doc.error) if doc.error else doc.source for doc in decode(reply, _MultiGetResponse).docs]
        docs = decode(self._by_document("_mtermvectors", requests), _MultiGetResponse).docs
        return [item_error(doc.error) if doc.error else doc.term_vectors for doc in docs]

    def _request(self, method: str, url: str, body: bytes | None, params: Mapping[str, str]) -> str | bytes:
        return self.cluster.request(method, url, body, self.timeout, self.cancelled, **params)

    def _by_document(self, endpoint: str, items: Sequence[tuple[str, Json]]) -> str | bytes:
        """One index goes in the URL, because a cluster can be set to refuse names in the body."""
        if len({target for target, _ in items}) == 1:
            return self._request("POST", path(items[0][0], endpoint), encode({"docs": [doc for _, doc in items]}), {})
        docs = [{"_index": target, **doc} for target, doc in items]
        return self._request("POST", path(endpoint), encode({"docs": docs}), {})

    def _search(self, searches: Sequence[Search]) -> list[Any]:
        limit = {"timeout": f"{max(int((self.work_time or self.timeout) * 1000), 1)}ms"}
        first = searches[0]
        url = _search_path(first.target)
        if len(searches) == 1 and len(url) <= LONGEST_PATH:
            return [_response(self._request("POST", url, encode(first.body | limit), first.params), first)]
        lines = []
        for search in searches:
            header = only(search.params, _HEADER_PARAMS)
            lines += [{"index": search.target, **header} if search.target else header, search.body | limit]
        params = without(first.params, _HEADER_PARAMS)
        reply = self._request("POST", "/_msearch", encode(*lines), params)
        if all(search.key_field == first.key_field for search in searches):
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # in one pass, unless some item is odd
                responses = _multi_decoder(first.key_field).decode(reply).responses
                return [cluster_error(own.error, own.status) if own.error else own for own in responses]
        return list(map(_response, decode(reply, _MultiSearchResponse[msgspec.Raw]).responses, searches))


@lru_cache(1024)
def _search_path(target: str) -> str:
    return path(target, "_search") if target else "/_search"


def item_error(error: Json) -> ClusterError:
    """The APIs that read documents give no status with an item's error."""
    statuses = {"index_not_found_exception": 404, "index_closed_exception": 400, "security_exception": 403}
    statuses |= {"routing_missing_exception": 400, "illegal_argument_exception": 400}
    statuses |= {"version_conflict_engine_exception": 409}
    return cluster_error(error, statuses.get(error.get("type", ""), 503))


def _response(item: str | bytes | msgspec.Raw, search: Search) -> Any:
    try:
        reply = decode(item, _response_type(search.key_field))
    except ClusterError as error:
        return error
    return cluster_error(reply.error, reply.status) if reply.error else reply


@lru_cache(1024)
def _response_type(key_field: str | None) -> Any:
    if key_field is None:
        return SearchResponse[Json]
    values = msgspec.defstruct("Values", [("values", tuple[str, ...], ())], rename={"values": key_field}, gc=False)
    return SearchResponse[RawHit[values]]  # type: ignore[valid-type]


@lru_cache(1024)
def _multi_decoder(key_field: str | None) -> msgspec.json.Decoder[Any]:
    response: Any = _response_type(key_field)
    return msgspec.json.Decoder(_MultiSearchResponse[response])


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # vectors come as numpy arrays
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise InputError(f"a {type(value).__name__} cannot be sent as JSON: convert it first")


_ENCODER = msgspec.json.Encoder(enc_hook=_plain)


def encode(*lines: Any) -> bytes:
    try:
        return _ENCODER.encode_lines(lines)
    except (UnicodeEncodeError, RecursionError):
        raise InputError("the query is not valid Unicode, or nests too deep: check it") from None
