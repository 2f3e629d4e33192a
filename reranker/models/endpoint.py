"""A model service's URL: JSON in and out, within a deadline, with no secret in any error."""

import json
import re
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
import requests
from requests.adapters import HTTPAdapter

from reranker.cluster.threads import Workers, reset_after_fork
from reranker.config import from_environment, secret
from reranker.errors import InputError, ModelError
from reranker.models.parallel import seconds_left, too_late

Reply = TypeVar("Reply")
_CONNECTIONS = 64
_MAX_REPLY_BYTES = 64 * 2**20
_MAX_SOCKET_WAIT = 600
_SHORTEST_SECRET = 8  # in a URL's query string, which also has values such as "1"


class ServiceError(ModelError):
    """A service that is down or refuses. `status` is its HTTP status, or 0 if it gave none. `reply` is its text."""

    def __init__(self, message: str, status: int = 0, reply: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reply = reply


class Endpoint:
    """One route of a service.

    Args:
        url: The route's URL. It may use `${VARIABLE}`.
        route: What to add to a base URL, which is one that ends in a version such as `/v1`.
        api_key: `${VARIABLE}`, for the variable that holds a bearer token.
    """

    def __init__(self, url: str, route: str, api_key: str | None) -> None:
        try:
            parts = urlsplit(from_environment(url).strip())
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except InputError:
            raise
        except ValueError:
            is_valid = False
        if not is_valid:  # not quoted: it may hold a password
            raise InputError(f"a model's `url` is not valid: write it as https://host/v1/{route}")
        if re.search(r"/v\d+/?$", parts.path):
            parts = parts._replace(path=f"{parts.path.rstrip('/')}/{route}")
        self._url = parts.geturl()
        self._key = secret("api_key", api_key) if api_key else ""
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(
                "a model's `api_key` has a line break or a character that is not ASCII: check the variable"
            )
        in_query = [value for _, value in parse_qsl(parts.query) if len(value) >= _SHORTEST_SECRET]
        self._secrets = [text for text in (self._key, unquote(parts.password or ""), *in_query) if text]
        self.name = f"the model service at {parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self.workers = Workers(_CONNECTIONS)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        """Processes that share a socket read each other's replies."""
        self._session = requests.Session()
        self._session.mount(self._url.partition(":")[0] + "://", HTTPAdapter(pool_maxsize=_CONNECTIONS))
        if self._key:
            self._session.auth = self._authorize  # a plain header would lose to an entry in .netrc

    def post(self, body: dict[str, Any], shape: type[Reply], deadline: float) -> Reply:
        """The reply to `body`. A slow reply can outlast the deadline, so call this from one of `workers`."""
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")  # JSON can hold half an emoji
        status, reply = self._exchange(content, deadline)
        if status != 200:
            raise self._refusal(status, reply.decode(errors="replace"))
        try:
            return msgspec.json.decode(reply, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ModelError(f"the reply of {self.name} cannot be read ({error}): check the path in `url`") from None

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _exchange(self, content: bytes, deadline: float) -> tuple[int, bytes]:
        try:
            with suppress(requests.ConnectionError):  # the service may have just closed a kept connection
                return self._send(content, deadline)
            return self._send(content, deadline)
        except requests.Timeout:
            raise too_late() from None
        except requests.exceptions.SSLError:
            raise ModelError(f"TLS with {self.name} failed: check `url`, or set REQUESTS_CA_BUNDLE") from None
        except (OSError, ValueError):  # not chained: these quote the whole URL
            raise ServiceError(f"cannot reach {self.name}: check that it is running, and `url`") from None

    def _send(self, content: bytes, deadline: float) -> tuple[int, bytes]:
        response = self._session.post(
            self._url,
            data=content,
            headers={"Content-Type": "application/json"},
            timeout=min(seconds_left(deadline), _MAX_SOCKET_WAIT),
            allow_redirects=False,
            stream=True,
        )
        reply = bytearray()
        with response:
            for chunk in response.iter_content(2**16):
                reply += chunk
                seconds_left(deadline)
                if len(reply) > _MAX_REPLY_BYTES:
                    raise ModelError(f"the reply of {self.name} is over {_MAX_REPLY_BYTES >> 20} MB: check `url`")
        return response.status_code, bytes(reply)

    def _refusal(self, status: int, reply: str) -> ServiceError:
        if status in (401, 403):  # the reply may quote a part of the key
            return ServiceError(f"{self.name} refused the credentials ({status}): check `api_key`", status)
        if 300 <= status < 400:
            return ServiceError(
                f"{self.name} redirects ({status}), which is not followed: give the final `url`", status
            )
        for text in self._secrets:
            reply = reply.replace(text, "***").replace(text.replace("/", r"\/"), "***")
        excerpt = " ".join(reply[:1000].split())[:200] or "no text"
        return ServiceError(f"{self.name} answered HTTP {status} ({excerpt}): check `url` and `model`", status, reply)
