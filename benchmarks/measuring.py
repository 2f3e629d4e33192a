"""Clocks, processes and load."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from statistics import median
from typing import Any, NamedTuple
from urllib.parse import urlencode

# A child's peak memory starts at its parent's size, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
RERANKER = (sys.executable, "-m", "reranker")


class Process(NamedTuple):
    seconds: float
    megabytes: float
    out: str


def process(*command: Any, times: int = 1) -> Process:
    """The run of median time."""
    runs = []
    for _ in range(times):
        done = subprocess.run([sys.executable, "-c", _LAUNCHER, *map(str, command)], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        out, _, last = done.stdout.rstrip().rpartition("\n")
        seconds, peak = map(float, last.split())
        runs.append(Process(seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024), out))
    return sorted(runs)[times // 2]


def reference_python() -> str:
    """The peers need PyTorch and other versions of our libraries, so they have an interpreter of their own."""
    peers = "sentence-transformers, rerankers, flashrank, onnx and pyterrier-alpha"
    return os.environ.get("RERANKER_REFERENCE_PYTHON") or sys.exit(f"set RERANKER_REFERENCE_PYTHON to one with {peers}")


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def in_turn(ways: Mapping[str, Callable[[Any], Any]], inputs: Iterable[Any], streak: int = 1) -> dict[str, float]:
    """Each way's median seconds. They take turns, and no two get the same input, so none warms a cache for another."""
    names = list(ways)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for turn, item in enumerate(inputs):
        name = names[turn // streak % len(names)]
        seconds[name].append(timed(ways[name], item)[0])
    return {name: median(own) for name, own in seconds.items()}


def shown(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def server(*command: Any, port_flag: str = "--port=", **options: Any) -> Iterator[tuple[int, int]]:
    """Gives the port and the process id."""
    port = free_port()
    with subprocess.Popen([*map(str, command), f"{port_flag}{port}"], stderr=subprocess.DEVNULL, **options) as child:
        try:
            while child.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield port, child.pid
        finally:
            child.terminate()


def get(connection: HTTPConnection, query: str, method: str = "", **params: Any) -> tuple[int, bytes]:
    body = method and json.dumps({"ext": {"fusion": {"method": method}}}).encode()
    connection.request("GET", f"/_search?{urlencode({'text': query, **params})}", body or None)
    response = connection.getresponse()
    return response.status, response.read()


def under_load(port: int, queries: Sequence[str], clients: int = 16, method: str = "") -> tuple[float, list[float]]:
    """The seconds for all queries, and for each."""
    waiting = iter(queries)

    def client(_: int) -> list[float]:
        latencies = []
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for query in waiting:
                seconds, (status, body) = timed(get, connection, query, method)
                assert status == 200 and b"engine_failure" not in body, body[:500]
                latencies.append(seconds)
        return latencies

    with ThreadPoolExecutor(clients) as pool:
        seconds, each = timed(lambda: list(pool.map(client, range(clients))))
    return seconds, [latency for own in each for latency in own]
