"""One HTTP request and its reply."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from time import monotonic
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from reranker.server.filter_path import filter_reply
from reranker.server.streams import send_part

_WATCH_AFTER = 0.05  # seconds
_HEADERS = [
    (b"x-elastic-product", b"Elasticsearch"),  # Elastic's clients talk to no server without it
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"),
    (b"referrer-policy", b"no-referrer"),
]
_BY_STATUS = {401: [(b"www-authenticate", b'Basic realm="reranker"')], 429: [(b"retry-after", b"1")]}
_NO_PROMPT = [(b"www-authenticate", b'Bearer realm="reranker"')]  # for Basic, a browser would hide the page


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.request = Request(scope, receive)
        self.params: dict[str, Any] = dict(self.request.query_params) if scope["query_string"] else {}
        self.filter_path: str = self.params.get("filter_path", "")
        self.authorization = self.request.headers.get("authorization", "")
        self.started = monotonic()
        self.cancelled = Event()
        self.status = 0  # until the reply has begun
        self.note = ""  # for the log
        self.send = send

    async def begin(self, status: int, kind: str = "application/json", length: int | None = None) -> None:
        self.status = status
        is_hint = status == 401 and kind.startswith("text/html")
        by_status = _NO_PROMPT if is_hint else _BY_STATUS.get(status, [])
        headers = [(b"content-type", kind.encode()), *_HEADERS, *by_status]
        if length is not None:
            headers.append((b"content-length", b"%d" % length))
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def reply(self, body: bytes, status: int = 200, kind: str = "application/json") -> None:
        await self.begin(status, kind, len(body))
        await send_part(self.send, b"" if self.request.method == "HEAD" else body, is_last=True)

    def encoded(self, value: Any, is_error: bool = False) -> bytes:
        if self.filter_path and not is_error:
            value = filter_reply(value, self.filter_path)
        body = msgspec.json.encode(value)
        return msgspec.json.format(body) + b"\n" if self.params.get("pretty", "false") != "false" else body

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Sets `cancelled` if the client leaves. Most requests end before it is worth a task to watch for that."""
        tasks: list[asyncio.Task[None]] = []
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_WATCH_AFTER, lambda: tasks.append(loop.create_task(self._cancel_on_disconnect())))
        try:
            yield
        finally:
            timer.cancel()
            for task in tasks:
                task.cancel()

    async def _cancel_on_disconnect(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        self.cancelled.set()
