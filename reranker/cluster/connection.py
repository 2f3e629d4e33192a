"""A connection to one cluster, and the one place where the client library's errors become ours."""

import json
import re
import time
from base64 import b64encode
from contextlib import suppress
from copy import copy
from math import isfinite
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote, urlsplit

import msgspec
import opensearchpy

from reranker.cluster.threads import reset_after_fork
from reranker.config import ClusterConfig, from_environment, secret
from reranker.errors import ClusterError, DeadlineExceeded, InputError, needs_extra

Client = opensearchpy.OpenSearch
CONNECTIONS = 128  # kept for each host. The client's default is one.
_GATEWAY_ERRORS = (502, 503, 504)


class Cluster:
    def __init__(self, source: Client | ClusterConfig | str | list[str]) -> None:
        if isinstance(source, str | list):
            source = ClusterConfig(source)
        self._client: Client = _client(source) if isinstance(source, ClusterConfig) else source
        if not isinstance(self._client, Client):
            raise InputError("the client must be a URL or an opensearchpy.OpenSearch (not the async one)")
        self._owned = [self._client] if isinstance(source, ClusterConfig) else []
        self._headers: dict[str, str] = {}
        self.forwards = isinstance(source, ClusterConfig) and source.forward_credentials
        if isinstance(source, ClusterConfig) and self.forwards:
            self._owned.append(_client(ClusterConfig(source.url, source.ca_certs, verify_certs=source.verify_certs)))
        reset_after_fork(self)

    def after_fork(self) -> None:
        """Processes that share a socket read each other's replies. A closed client opens new sockets when used."""
        for client in (self._client, *self._owned):
            client.close()

    def for_caller(self, authorization: str) -> Self:
        """This cluster as a caller sees it: with their credentials and none of ours, if it is marked for that."""
        if not self.forwards:
            return self
        view = copy(self)
        view._client, view._headers = self._owned[1], {"authorization": authorization}
        return view

    def close(self) -> None:
        for client in self._owned:
            client.close()

    def json(self, method: str, path: str, body: Any = None, timeout: float = 60, **params: Any) -> Any:
        data = None if body is None else msgspec.json.encode(body)
        return decode(self.request(method, path, data, timeout, **params), Any)

    def request(self, method: str, path: str, body: bytes | None, timeout: float, **params: Any) -> str:
        """Tries each host in turn. The transport's own retries would overrun `timeout`, so this goes below them."""
        transport, deadline = self._client.transport, time.monotonic() + timeout
        kind = "application/x-ndjson" if path.endswith(("_msearch", "_bulk")) else "application/json"
        headers = self._headers | {"content-type": kind}
        tries_left = len(transport.hosts) + 1  # one more, for a kept connection that the node has closed
        while True:
            connection: Any = transport.get_connection()
            tries_left -= 1
            try:
                if (left := deadline - time.monotonic()) <= 0:
                    raise DeadlineExceeded("no answer in time", 504)
                reply: str = connection.perform_request(method, path, params, body, timeout=left, headers=headers)[2]
            except opensearchpy.ConnectionTimeout:
                raise DeadlineExceeded("no answer in time", 504) from None
            except opensearchpy.TransportError as error:
                is_down = isinstance(error, opensearchpy.ConnectionError) or error.status_code in _GATEWAY_ERRORS
                if is_down:
                    transport.connection_pool.mark_dead(connection)
                if not (is_down and tries_left):
                    raise _translated(error, connection.host) from None
            else:
                transport.connection_pool.mark_live(connection)
                return reply


def decode(reply: str | msgspec.Raw, kind: Any) -> Any:
    with suppress(msgspec.DecodeError):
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


def _translated(error: opensearchpy.TransportError, host: str) -> ClusterError:
    if isinstance(error, opensearchpy.SSLError):
        why = re.search(r"\[SSL: \w+\] ([^(]*)", str(error))
        detail = f" ({why[1].strip()})" if why else ""
        return ClusterError(f"TLS with {host} failed{detail}: check ca_certs and client_cert in the config")
    if isinstance(error, opensearchpy.ConnectionError):
        return ClusterError(f"cannot reach the cluster at {host}: check that it is running, and the URL")
    status = int(error.status_code)
    if status == 401:  # the reply may quote the credentials
        return ClusterError(f"the cluster at {host} refused the credentials (401): check them", status)
    if isinstance(error.info, dict) and isinstance(error.info.get("error"), dict):
        return ClusterError(reason(error.info["error"]), status)
    return ClusterError(f"the cluster at {host} answered HTTP {status}: check its URL and our permissions", status)


def _client(config: ClusterConfig) -> Client:
    urls = [config.url] if isinstance(config.url, str) else config.url
    hosts = [_host(url.strip()) for text in urls for url in re.split(r",(?=\s*https?://)", from_environment(text))]
    if not hosts:
        raise InputError("a cluster has no url: give it one")
    options: dict[str, Any] = {"verify_certs": config.verify_certs}
    for name in ("ca_certs", "client_cert", "client_key"):
        if file := getattr(config, name):
            options[name] = from_environment(file)
            if not Path(options[name]).is_file():
                raise InputError(f"{name} names {options[name]}, which is not a file: check the path")
    if sum(bool(way) for way in (config.username, config.token, config.api_key, config.aws_region)) > 1:
        raise InputError("a cluster has several kinds of credentials: keep one of username, token, api_key, aws_region")
    if bool(config.username) != bool(config.password):
        raise InputError("a cluster has only one of username and password: give both")
    if config.username and config.password:
        options["headers"] = _basic(from_environment(config.username), secret("password", config.password))
    elif config.token:
        options["headers"] = {"authorization": f"Bearer {secret('token', config.token)}"}
    elif config.api_key:
        options["headers"] = {"authorization": f"ApiKey {secret('api_key', config.api_key)}"}
    elif config.aws_region:
        options["http_auth"] = _aws_signer(config.aws_region, config.aws_service)
    if not options.get("headers", {}).get("authorization", "").isprintable():
        raise InputError("a cluster's token or API key has a line break in it: check the variable")
    return Client(hosts, pool_maxsize=CONNECTIONS, **options)


def _host(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
        port = parts.port or (443 if parts.scheme == "https" else 9200)  # as opensearch-py reads a URL
    except ValueError:  # not quoted: it may hold a password
        raise InputError("the cluster's URL is not valid: write it as https://host:9200") from None
    host = {"host": parts.hostname, "port": port, "use_ssl": parts.scheme == "https", "url_prefix": parts.path}
    return host | (
        {"headers": _basic(unquote(parts.username), unquote(parts.password or ""))} if parts.username else {}
    )


def _basic(username: str, password: str) -> dict[str, str]:
    return {"authorization": "Basic " + b64encode(f"{username}:{password}".encode()).decode()}


def _aws_signer(region: str, service: str) -> Any:
    with needs_extra("aws"):
        import botocore.session
    credentials = botocore.session.get_session().get_credentials()
    if credentials is None:
        raise InputError("there are no AWS credentials: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret")
    return opensearchpy.Urllib3AWSV4SignerAuth(credentials, region, service)
