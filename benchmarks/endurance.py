"""Three nodes and two wrappers under load for ten minutes. Halfway through, the cluster's manager node is killed."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import psutil

from benchmarks import baselines, invented
from benchmarks.bench import Bench, node
from benchmarks.measuring import RERANKER, free_port, get, process, server
from reranker.local_node import LocalNode

MINUTES = 10
CLIENTS = 8


def three_nodes(stack: ExitStack, name: str) -> dict[str, LocalNode]:
    ports = {f"{name}-{number}": free_port() for number in range(3)}
    shared = {
        "cluster.name": name,
        "discovery.type": "",
        "discovery.seed_hosts": ",".join(f"127.0.0.1:{port}" for port in ports.values()),
        "cluster.initial_cluster_manager_nodes": ",".join(ports),
    }
    settings = {own: shared | {"node.name": own, "transport.port": str(port)} for own, port in ports.items()}
    nodes = {own: stack.enter_context(node(own, settings[own])) for own in ports}
    with ThreadPoolExecutor() as pool:
        list(pool.map(LocalNode.start, nodes.values()))
    return nodes


def pages_tile(ports: list[int], query: str) -> bool:
    """Pages asked of the wrappers in turn add up to the list that one request gives."""

    def page(port: int, start: int, size: int) -> list[str]:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            reply = json.loads(get(connection, query, size=size, **{"from": start})[1])
        return [hit["_fusion"]["url"] for hit in reply["hits"]["hits"]]

    return [url for n in range(6) for url in page(ports[n % 2], 10 * n, 10)] == page(ports[0], 0, 60)


def endurance(bench: Bench) -> Iterator[tuple[str, ...]]:
    with ExitStack() as stack:
        os.environ["RERANKER_HEAP"] = "1g"
        nodes = three_nodes(stack, bench.prefix)
        hosts = [str(own.url()) for own in nodes.values()]
        cluster, texts = ("--cluster", ",".join(hosts)), bench.queries(2000)
        results = invented.write_csv(bench.folder / "results.csv", invented.results(4, texts))
        process(*RERANKER, "index", results, "--prefix", f"{bench.prefix}-rec", "--shards", 2, *cluster)
        live = Bench(ExitStack(), hosts[0]).live
        client = baselines.client(hosts[0])
        client.cluster.health(wait_for_status="green", wait_for_nodes=3)
        indices = ",".join([*live, f"{bench.prefix}-rec-*"])
        ports, pids = zip(
            *(stack.enter_context(server(*RERANKER, "serve", "--indices", indices, *cluster)) for _ in "ab"),
            strict=True,
        )

        def ask(number: int, until: float) -> Counter[str]:
            outcomes = Counter[str]()
            with closing(HTTPConnection("127.0.0.1", ports[number % 2])) as connection:
                while time.monotonic() < until:
                    status, body = get(connection, texts[(number * 251 + outcomes.total()) % len(texts)])
                    outcomes["failed" if status != 200 else "partial" if b"engine_failure" in body else "whole"] += 1
            return outcomes

        with ThreadPoolExecutor(CLIENTS) as pool:
            for minute in range(1, MINUTES + 1):
                running = pool.map(ask, range(CLIENTS), [time.monotonic() + 60] * CLIENTS)
                tiled = sum(pages_tile(list(ports), query) for query in bench.queries(10))
                if is_fatal := minute == MINUTES // 2 + 1:
                    manager = client.cluster.state(metric="nodes,cluster_manager_node")
                    nodes[manager["nodes"][manager["cluster_manager_node"]]["name"]].process().kill()
                outcomes = sum(running, Counter[str]())
                memory = ", ".join(f"{psutil.Process(pid).memory_info().rss / 1e6:.0f}" for pid in pids)
                counts = (f"{outcomes[kind]:,}" for kind in ("whole", "partial", "failed"))
                yield f"{minute}{', node killed' * is_fatal}", *counts, f"{tiled}/10", memory


TABLES = {"endurance": (("minute", "whole", "partial", "failed", "pages tile", "wrappers' MB"), (endurance,))}
