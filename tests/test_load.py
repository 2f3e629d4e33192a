"""Overload, stalled clients, workers, and clusters that are down or stuck.

A node cannot be made to hold up one index, or to fall silent, so a relay in front of a real one does that.
"""

import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Event, Semaphore
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
import requests
from support import eventually, free_port, http_server, relay, urls

from reranker import Reranker, SearchError


@pytest.fixture(scope="module")
def indices(shared_space):
    shared_space.ranked("one", "a")
    shared_space.ranked("two", "b")
    return shared_space


@pytest.fixture
def gate(indices):
    """A relay that calls `gate.hold(text)` for each request, with its path and body."""

    def answer(request):
        own.hold(request.path + request.body.decode())
        return relay(request, indices.url)

    with http_server(answer) as server:
        own = SimpleNamespace(url=server.url, seen=server.seen, hold=lambda _: None, over=Event())
        own.engines = "--indices", indices.all, "--cluster", server.url
        yield own
        own.over.set()


def connect(url, data):
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port))
    connection.settimeout(2)
    with suppress(OSError):
        connection.sendall(data)
    return connection


def post(path, body, length=None):
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length or len(body)}\r\n\r\n"
    return head.encode() + body


def test_one_callers_slow_query_takes_no_engine_from_another(gate, indices):
    gate.hold = lambda text: "slow" in text and "-two" in text and gate.over.wait(5)
    reranker = Reranker(gate.url, indices.all, timeout=1, method="rrf")
    assert list(reranker.search("x slow").failures) == [indices("two")]
    asked = len(gate.seen)
    assert "left out" in reranker.search("x slow").failures[indices("two")]
    assert not any(b"slow" in own.body and "-two" in own.path for own in gate.seen[asked:])
    assert reranker.search("x").failures == {}


@pytest.mark.parametrize("method", ["auto", "rrf"])
def test_a_stuck_index_costs_only_its_own_votes_and_comes_back(gate, indices, method):
    reranker = Reranker(gate.url, indices.all, timeout=1, method=method)
    reranker.engines()
    gate.hold = lambda text: "-two" in text and gate.over.wait(5)
    words = (f"x new{number}" for number in range(10_000))

    def is_left_out():
        results = reranker.search(next(words))
        assert (urls(results.hits), list(results.failures)) == (["a"], [indices("two")])
        return "left out" in results.failures[indices("two")]

    eventually(is_left_out)
    gate.over.set()
    eventually(lambda: not reranker.search(next(words)).failures)


def test_searches_at_once_all_answer_after_a_time_out_has_passed(gate, indices):
    reranker = Reranker(gate.url, indices.all, timeout=0.6)
    gate.hold = lambda text: '"x"' in text and gate.over.wait(5)
    with pytest.raises(SearchError):
        reranker.search("x")
    gate.over.set()
    with ThreadPoolExecutor() as pool:
        assert [urls(own.hits) for own in pool.map(reranker.search, "xx")] == [[*"ab"]] * 2


def test_overload_is_answered_with_429_and_passes(gate, serve):
    url, cluster = serve(*gate.engines, "--timeout", 2).url, Semaphore(1)

    def busy(text):
        if "collapse" in text:
            with cluster:  # which so answers ten searches a second
                time.sleep(0.1)

    def client(number):
        stop = time.monotonic() + 3
        while time.monotonic() < stop:
            reply = requests.get(f"{url}/_search", params={"text": f"x w{number}"})
            replies.append((reply.status_code, reply.headers.get("retry-after"), reply.json().get("timed_out")))

    gate.hold, replies = busy, []
    with ThreadPoolExecutor(60) as pool:
        list(pool.map(client, range(60)))
    whole, refused = replies.count((200, None, False)), replies.count((429, "1", None))
    assert whole and refused
    eventually(lambda: requests.get(f"{url}/_search?q=x").json().get("timed_out") is False)


def test_a_client_that_goes_away_stops_its_msearch(gate, serve):
    server = serve(*gate.engines)
    gate.hold = lambda _: time.sleep(0.1)
    with connect(server.url, post("/_msearch", b'{}\n{"query":{"match":{"text":"x"}}}\n' * 100)):
        eventually(lambda: sum(b"collapse" in request.body for request in gate.seen) > 4)
    eventually(lambda: "'/_msearch' 499" in server.log())
    assert sum(b"collapse" in request.body for request in gate.seen) < 30


def test_sigterm_during_a_long_msearch_gives_whole_json(gate, serve):
    server = serve(*gate.engines)
    gate.hold = lambda _: time.sleep(0.5)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(requests.post, f"{server.url}/_msearch", data="{}\n{}\n" * 100)
        eventually(lambda: any(b"collapse" in request.body for request in gate.seen))
        server.process.terminate()
        statuses = [item["status"] for item in reply.result().json()["responses"]]
    assert (len(statuses), statuses[0], statuses[-1], server.process.wait(10)) == (100, 200, 503, 0)


def test_memory_is_bounded_and_small_searches_succeed_while_clients_stall(space, serve):
    space.index(
        "large",
        [{"url": f"u{n}", "text": "x", "blob": "y" * 50_000} for n in range(100)],
        {"url": {"type": "keyword"}, "blob": {"type": "keyword", "index": False, "doc_values": False}},
    )
    server = serve(*space.engines, "--timeout", 10)
    with ExitStack() as stack:
        for _ in range(150):
            stack.enter_context(connect(server.url, post("/_search", b" " * 3_900_000, 4_000_000)))
        for _ in range(40):
            stack.enter_context(connect(server.url, post("/_search", b'{"size":100}')))
        for _ in range(20):
            assert len(requests.post(f"{server.url}/_search", json={"size": 2}).json()["hits"]["hits"]) == 2
            assert psutil.Process(server.process.pid).memory_info().rss < 300e6
        with (
            connect(server.url, b"GET / HTTP/1.1\r\nendless: " + b"a" * 1_000_000) as endless,
            suppress(ConnectionError),
        ):
            assert endless.recv(1) == b""


def test_a_reply_that_is_too_large_is_refused(space, serve):
    blob = {"url": {"type": "keyword"}, "blob": {"type": "keyword", "index": False, "doc_values": False}}
    space.index("large", [{"url": f"u{n}", "blob": "y" * 1_000_000} for n in range(40)], blob)
    url = serve(*space.engines, "--timeout", 30).url
    refused = requests.post(f"{url}/_search", json={"size": 40})
    assert refused.status_code == 413 and "fewer" in refused.text
    with connect(url, post("/_search", b'{"size":20}')) as stalled:
        stalled.settimeout(30)
        assert stalled.recv(12) == b"HTTP/1.1 200"
        assert requests.post(f"{url}/_search", json={"size": 1, "_source": False}).ok
    assert len(space.reranker().search({"match_all": {}}, 40).hits) == 40


def test_a_silent_cluster_is_unhealthy_and_stays_timed_out(gate, serve, spawn):
    url = serve(*gate.engines, "--timeout", 0.5).url
    assert requests.get(f"{url}/_health").ok
    gate.hold = lambda _: gate.over.wait(60)
    eventually(lambda: requests.get(f"{url}/_health").status_code == 503)
    assert {requests.get(f"{url}/_search?q=x").status_code for _ in range(4)} == {504}
    asked = len(gate.seen)
    process = spawn("engines", "--indices", "interrupted", "--cluster", gate.url, stderr=subprocess.PIPE)
    eventually(lambda: any("interrupted" in request.path for request in gate.seen[asked:]), 30)
    process.send_signal(signal.SIGINT)
    assert process.wait(5) == 130
    gate.over.set()
    eventually(lambda: requests.get(f"{url}/_health").ok and requests.get(f"{url}/_search?q=x").ok)


def test_it_starts_while_the_cluster_is_down_and_recovers(indices, serve):
    port = free_port()
    server = serve("--indices", indices.all, "--cluster", f"http://127.0.0.1:{port}")
    assert "cannot reach" in server.log()
    assert [requests.get(f"{server.url}/{path}").status_code for path in ("_health", "_search")] == [503, 503]
    with http_server(lambda request: relay(request, indices.url), port):
        eventually(lambda: requests.get(f"{server.url}/_health").ok)
        assert requests.get(f"{server.url}/_search?q=x").json()["hits"]["total"]["value"] == 2


def test_a_misspelt_section_is_never_served_past_its_filter(indices, serve, write):
    """Even when the cluster was down at the start, so that the mistake could not show then."""
    port = free_port()
    config = write("c.toml", f'indices = "{indices.all}"\n[engines.{indices("noe")}]\nfilter = {{ match_none = {{}} }}')
    url = serve("--config", config, "--cluster", f"http://127.0.0.1:{port}").url
    with http_server(lambda request: relay(request, indices.url), port):
        eventually(lambda: "needs a fix" in requests.get(f"{url}/_search").text)
        assert requests.get(f"{url}/_health").status_code == 503


def test_workers_share_metrics_and_ids_and_are_replaced(indices, serve):
    server = serve(*indices.engines, "--workers", 2)
    parent = psutil.Process(server.process.pid)
    eventually(lambda: len(parent.children()) == 2)
    first = requests.get(f"{server.url}/_search?scroll=1m&size=1").json()
    for worker in parent.children():
        worker.kill()
    second = requests.post(f"{server.url}/_search/scroll", json={"scroll_id": first["_scroll_id"]}).json()
    assert {own["hits"]["hits"][0]["_source"]["url"] for own in (first, second)} == {"a", "b"}
    with ThreadPoolExecutor(8) as pool:
        assert all(reply.ok for reply in pool.map(requests.get, [f"{server.url}/_count"] * 40))
    counted = 'reranker_request_seconds_count{route="count",status="200"} 40'
    eventually(lambda: counted in requests.get(f"{server.url}/_metrics").text)
    workers = parent.children()
    server.process.terminate()
    assert server.process.wait(10) == 0 and not any(worker.is_running() for worker in workers)
