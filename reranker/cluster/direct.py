"""The connection of the clients that we build ourselves, on the standard library's HTTP client.

opensearch-py's own can neither be cancelled nor limit a reply's size, and takes twice the processor time.
"""

import ssl
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from math import inf
from threading import Event
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import urlencode

import opensearchpy
from urllib3.util import wait_for_read

from reranker.errors import Cancelled, ClusterError

CONNECTIONS = 128  # kept for each host
_CHECK_EVERY = 0.1  # seconds between looks at whether the caller still waits
_PIECE = 1 << 20

Signer = Callable[[str, str, bytes | None], Mapping[str, str]]  # from a method, URL and body to headers


class Limits(NamedTuple):
    deadline: float
    largest_reply: float = inf  # bytes
    cancelled: Event | None = None


class DirectConnection(opensearchpy.Connection):
    """To one host. It raises opensearch-py's errors, as a caller's own client does."""

    def __init__(self, tls: ssl.SSLContext | None = None, signer: Signer | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._tls, self._signer = tls, signer
        self._idle: deque[HTTPConnection] = deque()

    @property
    def is_open(self) -> bool:
        """Whether a request can start without looking up a name, which no timeout covers."""
        return bool(self._idle) and not self._signer

    def exchange(
        self, method: str, path: str, params: Mapping[str, Any], body: bytes | None, headers: Any, limits: Limits
    ) -> tuple[Any, bytes]:
        """The reply's headers and body. A request that is given up closes its socket, so the cluster cancels it."""
        url = self.url_prefix + path + (f"?{urlencode(params)}" if params else "")
        headers = self.headers | headers
        if self._signer:
            headers |= self._signer(method, self.host + url, body)
        http = self._take()
        try:
            _connect(http, limits.deadline)
            with suppress(BrokenPipeError):  # the server may have refused the body before reading it all
                http.request(method, url, body, headers)
            _await_reply(http, limits)
            socket, response = http.sock, http.getresponse()
            data = _read(response, socket, limits)
        except BaseException as error:
            http.close()
            raise _as_transport_error(error) from None
        if len(self._idle) < CONNECTIONS and not response.will_close:
            self._idle.append(http)
        if not 200 <= response.status < 300:
            self._raise_error(response.status, data.decode(errors="replace"), response.getheader("content-type"))
        return response.headers, data

    def close(self) -> None:
        idle, self._idle = self._idle, deque()
        for http in idle:
            http.close()

    def _take(self) -> HTTPConnection:
        while True:
            try:
                http = self._idle.pop()
            except IndexError:
                break
            if not wait_for_read(http.sock, 0):  # which an idle socket is only once the other side has closed it
                return http
            http.close()
        if self.use_ssl:
            return HTTPSConnection(self.hostname, self.port, context=self._tls)
        return HTTPConnection(self.hostname, self.port)


def too_large(limit: float) -> ClusterError:
    message = f"the cluster's reply is over {int(limit) >> 20} MB: ask for fewer hits, fields or buckets"
    return ClusterError(message, 413, "content_too_long_exception")


def _left(deadline: float) -> float:
    left = deadline - monotonic()
    if left <= 0:
        raise TimeoutError
    return left


def _connect(http: HTTPConnection, deadline: float) -> None:
    http.timeout = _left(deadline)
    if http.sock:
        http.sock.settimeout(http.timeout)
        return
    try:
        http.connect()
    except TimeoutError:
        raise ConnectionAbortedError from None  # so that the host is marked as down


def _await_reply(http: HTTPConnection, limits: Limits) -> None:
    while limits.cancelled and not wait_for_read(http.sock, min(_left(limits.deadline), _CHECK_EVERY)):
        if limits.cancelled.is_set():
            raise Cancelled("the caller has gone")
    http.sock.settimeout(_left(limits.deadline))


def _read(response: HTTPResponse, socket: Any, limits: Limits) -> bytes:
    """Piece by piece, so that a reply which trickles in still keeps the deadline."""
    pieces, size = [], 0
    while not response.isclosed() and response.length != 0:
        if max(size, response.length or 0) > limits.largest_reply:
            raise too_large(limits.largest_reply)
        socket.settimeout(_left(limits.deadline))
        pieces.append(response.read1(_PIECE))
        size += len(pieces[-1])
    if response.length:
        raise ConnectionResetError
    response.close()
    return b"".join(pieces)


def _as_transport_error(error: BaseException) -> BaseException:
    if isinstance(error, TimeoutError):
        return opensearchpy.ConnectionTimeout("TIMEOUT", str(error), error)
    if isinstance(error, ssl.SSLError):
        return opensearchpy.SSLError("N/A", str(error), error)
    if isinstance(error, OSError | HTTPException):
        return opensearchpy.ConnectionError("N/A", str(error), error)
    return error
