"""Reads bodies and writes replies within limits of size and time, so that no client can hold on to memory."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect, Request
from starlette.types import Send

from reranker.errors import InputError
from reranker.server.capacity import Capacity
from reranker.server.refusals import Refusal

LARGEST_BODY = 4 << 20  # bytes, compressed or not
STALL_SECONDS = 10.0
SLOWEST_READER = 200_000  # bytes a second
_CHUNK = 64 << 10
_BODY_BYTES = 16 << 20  # for all bodies up to a chunk, and as much for all larger ones


class BodyReader:
    def __init__(self) -> None:
        self._small, self._large = Capacity(_BODY_BYTES), Capacity(_BODY_BYTES)

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytes]:
        """The body, which counts against the budget until the block ends."""
        declared = request.headers.get("content-length")
        if declared is None and "transfer-encoding" not in request.headers and request.method in ("GET", "HEAD"):
            yield b""
            return
        held: list[tuple[Capacity, int]] = []
        data = bytearray()

        def hold(size: int, total: int) -> None:
            if total > LARGEST_BODY:
                raise Refusal(413, f"the body is over {LARGEST_BODY >> 20} MB: send less")
            capacity = self._small if total <= _CHUNK else self._large
            if size == total <= _CHUNK:  # a small body that came in one piece keeps nobody waiting
                return
            if not capacity.try_take(size):
                raise Refusal(429, "too many large requests are under way: try again shortly")
            held.append((capacity, size))

        try:
            hold(0, int(declared or 0))
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    async for chunk in request.stream():
                        hold(len(chunk), max(len(data) + len(chunk), int(declared or 0)))
                        data += chunk
            except TimeoutError:
                raise Refusal(408, f"the body did not arrive within {STALL_SECONDS:.0f} seconds") from None
            encoding = request.headers.get("content-encoding", "identity").lower()
            if encoding != "identity" and data:
                data = bytearray(_decompressed(data, encoding))
                hold(len(data), len(data))
            yield bytes(data)
        finally:
            data.clear()  # an error's traceback would keep it while the refusal waits
            for capacity, size in held:
                capacity.give_back(size)


async def send_part(send: Send, data: bytes, is_last: bool) -> None:
    """A server waits for the client only between writes, so a large reply goes in small ones."""
    if len(data) <= _CHUNK and is_last:
        await send({"type": "http.response.body", "body": data})
        return
    deadline = asyncio.get_running_loop().time() + STALL_SECONDS + len(data) / SLOWEST_READER
    try:
        for chunk, is_end in _chunks(data):
            async with asyncio.timeout_at(min(deadline, asyncio.get_running_loop().time() + STALL_SECONDS)):
                await send({"type": "http.response.body", "body": chunk, "more_body": not (is_last and is_end)})
    except TimeoutError:
        raise ClientDisconnect from None


def _chunks(data: bytes) -> Iterator[tuple[bytes, bool]]:
    for start in range(0, len(data), _CHUNK):
        yield data[start : start + _CHUNK], start + _CHUNK >= len(data)


def _decompressed(data: bytearray, encoding: str) -> bytes:
    """At most one byte past the limit."""
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or deflate
    try:
        plain = decompressor.decompress(data, LARGEST_BODY + 1)
    except zlib.error:
        plain = b""
    if len(plain) <= LARGEST_BODY and (not decompressor.eof or decompressor.unused_data):
        raise InputError(f"the body is not one whole {encoding[:20]} stream: send it plain or as gzip")
    return plain
