"""Builds a client from a cluster's settings: its hosts, TLS and credentials."""

import re
import ssl
from base64 import b64encode
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import opensearchpy

from reranker.cluster.direct import DirectConnection
from reranker.config import ClusterConfig, from_environment, secret
from reranker.errors import InputError, needs_extra

Client = opensearchpy.OpenSearch


def build_client(config: ClusterConfig) -> Client:
    urls = [config.url] if isinstance(config.url, str) else config.url
    hosts = [_host(url.strip()) for text in urls for url in re.split(r",(?=\s*https?://)", from_environment(text))]
    if not hosts:
        raise InputError("a cluster has no url: give it one")
    tls = _tls(config, is_needed=any(host["use_ssl"] for host in hosts))
    return Client(hosts, connection_class=DirectConnection, tls=tls, **_credentials(config))


def _tls(config: ClusterConfig, is_needed: bool) -> ssl.SSLContext | None:
    files = {}
    for name in ("ca_certs", "client_cert", "client_key"):
        if file := getattr(config, name):
            files[name] = from_environment(file)
            if not Path(files[name]).is_file():
                raise InputError(f"{name} names {files[name]}, which is not a file: check the path")
    if not is_needed:
        return None
    try:
        trusted = files.get("ca_certs") or opensearchpy.Connection.default_ca_certs()
        is_folder = bool(trusted) and Path(str(trusted)).is_dir()
        context = ssl.create_default_context(**{"capath" if is_folder else "cafile": trusted})  # type: ignore[arg-type]
        if "client_cert" in files:
            context.load_cert_chain(files["client_cert"], files.get("client_key"))
    except ssl.SSLError as error:
        raise InputError(f"cannot read ca_certs, client_cert or client_key ({error.reason}): give PEM files") from None
    if not config.verify_certs:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _credentials(config: ClusterConfig) -> dict[str, Any]:
    if sum(bool(way) for way in (config.username, config.token, config.api_key, config.aws_region)) > 1:
        raise InputError("a cluster has several kinds of credentials: keep one of username, token, api_key, aws_region")
    if bool(config.username) != bool(config.password):
        raise InputError("a cluster has only one of username and password: give both")
    if config.aws_region:
        return {"signer": _aws_signer(config.aws_region, config.aws_service)}
    if config.username and config.password:
        return {"headers": _basic(from_environment(config.username), secret("password", config.password))}
    if config.token:
        authorization = f"Bearer {secret('token', config.token)}"
    elif config.api_key:
        authorization = f"ApiKey {secret('api_key', config.api_key)}"
    else:
        return {}
    if not authorization.isprintable():
        raise InputError("a cluster's token or API key has a line break in it: check the variable")
    return {"headers": {"authorization": authorization}}


def _host(url: str) -> dict[str, Any]:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
        port = parts.port or (443 if parts.scheme == "https" else 9200)  # as opensearch-py reads a URL
    except ValueError:  # not quoted: it may hold a password
        raise InputError("the cluster's URL is not valid: write it as https://host:9200") from None
    host: dict[str, Any] = {
        "host": parts.hostname,
        "port": port,
        "use_ssl": parts.scheme == "https",
        "url_prefix": parts.path,
    }
    if parts.username:
        host["headers"] = _basic(unquote(parts.username), unquote(parts.password or ""))
    return host


def _basic(username: str, password: str) -> dict[str, str]:
    return {"authorization": "Basic " + b64encode(f"{username}:{password}".encode()).decode()}


def _aws_signer(region: str, service: str) -> Any:
    with needs_extra("aws"):
        import botocore.session
    credentials = botocore.session.get_session().get_credentials()
    if credentials is None:
        raise InputError("there are no AWS credentials: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret")
    return opensearchpy.Urllib3AWSV4SignerAuth(credentials, region, service)
