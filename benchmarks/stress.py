"""Overload, stalled clients and forked workers, on loopback. Each part is bounded in time."""

import asyncio
import json
import os
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from threading import Thread
from typing import Any
from urllib.parse import quote

import psutil
from opensearchpy import helpers

from benchmarks import baselines
from benchmarks.bench import Bench
from benchmarks.measuring import RERANKER, server
from reranker import Reranker

Rows = Iterator[tuple[str, ...]]
SECONDS = 8
TENANTS = ("north", "east", "south", "west")


def _request(path: str, body: bytes = b"", length: int | None = None) -> bytes:
    return f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length or len(body)}\r\n\r\n".encode() + body


async def _load(port: int, queries: Iterator[str], clients: int) -> Counter[str]:
    """Each client asks again as soon as it has an answer, even after a 429."""
    outcomes, stop = Counter[str](), time.monotonic() + SECONDS

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while time.monotonic() < stop:
            writer.write(_request(f"/_search?text={quote(next(queries))}"))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
            is_whole = head[9:12] == b"200" and b"engine_failure" not in body
            if time.monotonic() < stop:
                outcomes["whole" if is_whole else "429" if head[9:12] == b"429" else "other"] += 1
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return outcomes


def _overload(bench: Bench, indices: str, count: int) -> Rows:
    queries = iter(bench.queries(60_000) * 5)
    with server(*RERANKER, "serve", "--indices", indices, "--cluster", bench.url) as (port, _):
        for _ in range(2):
            asyncio.run(_load(port, queries, 4))
        peak = max(asyncio.run(_load(port, queries, clients))["whole"] for clients in (4, 16))
        for clients in (32, 128, 320, 1280):  # 2, 8, 20 and 80 times as many as reach the peak
            seen = asyncio.run(_load(port, queries, clients))
            figures = f"{seen['whole'] / SECONDS:.1f} whole answers a second, {seen['whole'] / peak:.0%} of the peak"
            yield f"{count} indices, {clients:,} clients", f"{figures}; {seen['429']:,} refused, {seen['other']} failed"


def few_indices(bench: Bench) -> Rows:
    return _overload(bench, ",".join(bench.live[:4]), 4)


def many_indices(bench: Bench) -> Rows:
    yield from _overload(bench, bench.small_indices(520), 520)
    bench.delete("small")


def memory(bench: Bench) -> Rows:
    client, index = baselines.client(bench.url), f"{bench.prefix}-large"
    mappings = {"dynamic": False, "properties": {"url": {"type": "keyword"}}}
    client.indices.create(index=index, body={"mappings": mappings})
    helpers.bulk(client, ({"url": f"u{n}", "blob": "y" * 50_000} for n in range(100)), index=index, refresh=True)

    def stall(port: int, data: bytes, count: int) -> None:
        with ExitStack() as stack:
            for _ in range(count):
                connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 1))
                with suppress(OSError):
                    connection.sendall(data)
            time.sleep(SECONDS)

    def msearch(port: int) -> None:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/_msearch", b'{}\n{"size":100}\n' * 100)
            assert connection.getresponse().read().count(b'"blob"') == 100 * 100

    for work, trouble in {
        "150 half-sent bodies": lambda port: stall(port, _request("/_search", b" " * 3_900_000, 4_000_000), 150),
        "80 clients that do not read": lambda port: stall(port, _request("/_search", b'{"size":100}'), 80),
        "one `_msearch` of 100 x 100 hits of 50 kB": msearch,
    }.items():
        with server(*RERANKER, "serve", "--indices", index, "--cluster", bench.url) as (port, pid):
            (thread := Thread(target=trouble, args=(port,))).start()
            statuses, most = Counter[int](), 0
            while thread.is_alive():
                most = max(most, psutil.Process(pid).memory_info().rss)
                statuses[_get(port, "/_search?size=2")[0]] += 1
                time.sleep(0.02)
        yield work, f"{most / 1e6:.0f} MB at most; {statuses[200]} of {statuses.total()} small searches succeeded"


def _get(port: int, path: str) -> tuple[int, bytes]:
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()


def tenant_app() -> Any:
    """A WSGI app that searches once before gunicorn forks it."""
    url = os.environ["TENANT_CLUSTER"]
    client = baselines.client(url) if os.environ["TENANT_CLIENT"] == "own" else url
    reranker = Reranker(client, os.environ["TENANT_INDEX"])
    reranker.search("x")

    def app(environ: dict[str, str], start: Any) -> list[bytes]:
        hits = reranker.search("x", filter={"term": {"tenant": environ["QUERY_STRING"]}}).hits
        start("200 OK", [])
        return [json.dumps([hit.source["tenant"] for hit in hits]).encode()]

    return app


def forks(bench: Bench) -> Rows:
    index = f"{bench.prefix}-tenants"
    documents = ({"url": f"{tenant}/{n}", "tenant": tenant, "text": "x"} for tenant in TENANTS for n in range(2))
    helpers.bulk(baselines.client(bench.url), documents, index=index, refresh=True)
    gunicorn = sys.executable, "-m", "gunicorn", "--preload", "--workers", 4, "benchmarks.stress:tenant_app()"
    for client, label in {"ours": "a URL", "own": "the caller's own client"}.items():
        environment = os.environ | {"TENANT_CLUSTER": bench.url, "TENANT_INDEX": index, "TENANT_CLIENT": client}
        with (
            server(*gunicorn, port_flag="--bind=127.0.0.1:", env=environment) as (port, _),
            ThreadPoolExecutor(8) as pool,
        ):
            asked = TENANTS * 2500
            replies = pool.map(lambda tenant, port=port: _get(port, f"/?{tenant}")[1], asked)
            wrong = sum(reply != json.dumps([own] * 2).encode() for own, reply in zip(asked, replies, strict=True))
        yield f"gunicorn `--preload`, 4 workers, {label}", f"{wrong} wrong of {len(asked):,}"


TABLES = {"stress": (("work", "outcome"), (few_indices, many_indices, memory, forks))}
