"""A connection to one cluster, and the one place where the client library's errors become ours."""

import json
import re
import time
from contextlib import suppress
from copy import copy
from math import inf, isfinite
from threading import Event
from typing import Any, Self
from urllib.parse import quote

import msgspec
import opensearchpy

from reranker.cluster.clients import Client, build_client
from reranker.cluster.direct import DirectConnection, Limits, too_large
from reranker.cluster.threads import reset_after_fork
from reranker.config import ClusterConfig
from reranker.errors import ClusterError, DeadlineExceeded, InputError

LONGEST_PATH = 3000  # a node takes request lines of 4 kB
_GATEWAY_ERRORS = (502, 503, 504)


class Cluster:
    def __init__(self, source: Client | ClusterConfig | str | list[str]) -> None:
        if isinstance(source, str | list):
            source = ClusterConfig(source)
        self._owned: list[Client] = []
        self._headers: dict[str, str] = {}
        self._traits = {"is_elastic": False}  # shared with each caller's view
        self._largest_reply = inf
        self.forwards = False  # whether the wrapper searches it with each caller's credentials
        if isinstance(source, ClusterConfig):
            self._client = build_client(source)
            self._owned.append(self._client)
            self.forwards = source.forward_credentials
            if self.forwards:
                anonymous = ClusterConfig(source.url, source.ca_certs, verify_certs=source.verify_certs)
                self._owned.append(build_client(anonymous))
        elif isinstance(source, Client):
            self._client = source
        else:
            raise InputError("`client` must be a URL or an opensearchpy.OpenSearch (not the async one)")
        reset_after_fork(self)

    @property
    def is_elastic(self) -> bool:
        """Whether its replies say that it is Elasticsearch. They do so from version 7.14."""
        return self._traits["is_elastic"]

    @property
    def keeps_deadline(self) -> bool:
        """Whether a request now is sure to end in time, so that it needs no thread of its own."""
        connections = self._client.transport.connection_pool.connections
        return all(isinstance(own, DirectConnection) and own.is_open for own in connections)

    def limited(self, largest_reply: int) -> Self:
        """This cluster, with replies of more bytes than that refused."""
        view = copy(self)
        view._largest_reply = largest_reply
        return view

    def after_fork(self) -> None:
        """Processes that share a socket read each other's replies. A closed client opens new sockets when used."""
        for client in {self._client, *self._owned}:
            client.close()

    def for_caller(self, authorization: str) -> Self:
        """This cluster as a caller sees it: with their credentials and none of ours, if it is marked for that."""
        if not self.forwards:
            return self
        view = copy(self)
        view._client = self._owned[1]
        view._headers = {"authorization": authorization}
        return view

    def close(self) -> None:
        for client in self._owned:
            client.close()

    def json(self, method: str, path: str, body: Any = None, timeout: float = 60, **params: Any) -> Any:
        data = None if body is None else msgspec.json.encode(body)
        return decode(self.request(method, path, data, timeout, **params), Any)

    def request(
        self,
        method: str,
        path: str,
        body: bytes | None,
        timeout: float,
        cancelled: Event | None = None,
        /,
        **params: Any,
    ) -> str | bytes:
        """Tries each host in turn. The transport's own retries would overrun `timeout`, so this goes below them."""
        transport = self._client.transport
        limits = Limits(time.monotonic() + timeout, self._largest_reply, cancelled)
        kind = "application/x-ndjson" if path.endswith(("_msearch", "_bulk")) else "application/json"
        headers = self._headers | {"content-type": kind}
        tries_left = len(transport.hosts) + 1  # one more, for a kept connection that the node has closed
        if path == "/_search/scroll":
            tries_left = 1  # a second try could skip a batch
        while True:
            connection: Any = transport.get_connection()
            tries_left -= 1
            try:
                about, reply = _exchange(connection, method, path, params, body, headers, limits)
            except opensearchpy.ConnectionTimeout:
                raise DeadlineExceeded from None
            except opensearchpy.TransportError as error:
                if _is_down(error):
                    transport.connection_pool.mark_dead(connection)
                if not (_is_down(error) and tries_left):
                    raise _translated(error, connection.host) from None
            else:
                transport.connection_pool.mark_live(connection)
                self._traits["is_elastic"] = "X-Elastic-Product" in about
                return reply


def _exchange(
    connection: Any, method: str, path: str, params: Any, body: bytes | None, headers: Any, limits: Limits
) -> tuple[Any, str | bytes]:
    if isinstance(connection, DirectConnection):
        return connection.exchange(method, path, params, body, headers, limits)
    left = limits.deadline - time.monotonic()
    if left <= 0:
        raise DeadlineExceeded
    _, about, reply = connection.perform_request(method, path, params, body, timeout=left, headers=headers)
    if len(reply) > limits.largest_reply:
        raise too_large(limits.largest_reply)
    return about, reply


def decode(reply: str | bytes | msgspec.Raw, kind: Any) -> Any:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(reply, type=kind)
    try:  # OpenSearch keeps half an emoji, or 1e999, as it came. One such document must not fail a search.
        text = reply if isinstance(reply, str) else bytes(reply)
        value = json.loads(text, parse_float=lambda number: float(number) if isfinite(float(number)) else number)
        return msgspec.json.decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"), type=kind)
    except msgspec.ValidationError as error:
        raise ClusterError(f"the reply cannot be read ({error}): check the query and the cluster's URL", 502) from None
    except (ValueError, msgspec.DecodeError):
        raise ClusterError("the reply is not OpenSearch's: check the cluster's URL and path prefix", 502) from None


def path(*names: str) -> str:
    return "".join("/" + quote(name, safe=",*") for name in names)


def reason(error: Any) -> str:
    """The cause in one of OpenSearch's error objects, which "all shards failed" hides."""
    if not isinstance(error, dict):
        return str(error)
    if error.get("failed_shards"):
        return reason(error["failed_shards"][0].get("reason"))
    deepest = error
    while isinstance(deepest.get("caused_by"), dict):
        deepest = deepest["caused_by"]
    reasons = dict.fromkeys(str(part["reason"]) for part in (error, deepest) if part.get("reason"))
    return " ".join(": ".join([str(error.get("type")), *reasons]).split())[:500]


def cluster_error(error: Any, status: int) -> ClusterError:
    """Ours for one of OpenSearch's error objects."""
    if not isinstance(error, dict):
        return ClusterError(str(error), status)
    root = next(iter(error.get("root_cause") or ()), error)
    return ClusterError(reason(error), status, error.get("type", ""), root.get("type", ""), error)


def _is_down(error: opensearchpy.TransportError) -> bool:
    if isinstance(error, opensearchpy.ConnectionError):
        return True
    return error.status_code in _GATEWAY_ERRORS and error.error != "search_phase_execution_exception"


def _translated(error: opensearchpy.TransportError, host: str) -> ClusterError:
    if isinstance(error, opensearchpy.SSLError):
        why = re.search(r"\[SSL: \w+\] ([^(]*)", str(error))
        detail = f" ({why[1].strip()})" if why else ""
        fix = "check ca_certs and client_cert in the config, or use http:// if the cluster has no TLS"
        return ClusterError(f"TLS with {host} failed{detail}: {fix}")
    if isinstance(error, opensearchpy.ConnectionError):
        return ClusterError(f"cannot reach the cluster at {host}: check that it is running, and the URL")
    status = int(error.status_code)
    if status == 401:  # the reply may quote the credentials
        return ClusterError(
            f"the cluster at {host} refused the credentials (401): check them", status, "security_exception"
        )
    if isinstance(error.info, dict) and isinstance(error.info.get("error"), dict):
        return cluster_error(error.info["error"], status)
    message = f"the cluster at {host} answered HTTP {status}: check its URL and our permissions"
    return ClusterError(message, status, reply=error.info)
