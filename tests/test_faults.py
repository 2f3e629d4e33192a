"""Faults on real nodes. Tests that harm a node or change its settings get one of their own."""

import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import requests
from opensearchpy import OpenSearch, Urllib3HttpConnection
from support import Space, eventually, free_port, fresh_node, http_server, urls

from reranker import Reranker
from reranker.indexing import writing


@pytest.fixture(scope="module")
def node():
    small = {"thread_pool.write.size": "1", "thread_pool.write.queue_size": "1", "http.port": str(free_port())}
    with fresh_node("faults", small) as own:
        yield own


@pytest.fixture
def harmed(node):
    with Space(node.start()) as own:
        yield own


def results(queries, title="old", engines="ab"):
    rows = (f"{e},q{q},u{n},{title} {q} {n}\n" for e in engines for q in range(queries) for n in range(10))
    return "engine,query,url,title\n" + "".join(rows)


def has_documents(space):
    def written():
        return space.client.indices.stats(index=space.all)["_all"]["total"].get("indexing", {}).get("index_total")

    return eventually(written, 60)


@pytest.mark.parametrize("command", ["index", "load"])
def test_killed_halfway_then_run_again_equals_a_clean_run(space, spawn, cli, write, command):
    documents = "\n".join(json.dumps({"id": n, "text": f"w{n % 97} w{n % 13} " * 20}) for n in range(30_000))
    file, name = (
        (write("a.csv", results(30_000, engines="a")), "a")
        if command == "index"
        else (write("d.jsonl", documents), "bm25")
    )
    process = spawn(command, file, *space.into)
    has_documents(space)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    if command == "load":
        cli("search", "w1", *space.engines, fails="not fully loaded")
    cli(command, file, *space.into)
    with Space(space.url) as clean:
        cli(command, file, *clean.into)
        assert space.contents(name) == clean.contents(name)
        assert urls(space.reranker().search("w1 w5").hits) == urls(clean.reranker().search("w1 w5").hits)


def test_collect_killed_halfway_resumes(space, spawn, cli, write):
    def answer(request):
        if len(server.seen) == 4:
            process.kill()
        return 200, {"results": [request.path]}, {}

    with http_server(answer) as server:
        config = write("c.toml", f'[collect.web]\npreset = "searxng"\nurl = "{server.url}"\nrate = 1000')
        command = "collect", write("topics", "".join(f"{n}\tq{n}\n" for n in range(8))), *space.into, "--config", config
        process = spawn(*command)
        assert process.wait(60) == -signal.SIGKILL
        cli(*command)
    assert len(server.seen) == 8 + 1  # the request that was under way
    assert sorted(page["url"] for page in space.contents("web").values()) == [
        [f"/?q=q{n}&format=json"] for n in range(8)
    ]


def test_searches_during_a_reindex_see_whole_pages(space, cli, write):
    files = {title: write(f"{title}.csv", results(50, title, "a")) for title in ("old", "new")}
    cli("index", files["old"], *space.into)
    reranker, done, seen = space.reranker(), threading.Event(), set()

    def watch():
        while not done.is_set():
            seen.add(tuple(hit.source["title"].split()[0] for hit in reranker.search("q7").hits))

    with ThreadPoolExecutor() as pool:
        watching = pool.submit(watch)
        try:
            for title in ["new", "old"] * 5:
                cli("index", files[title], *space.into, "--replace")
        finally:
            done.set()
        watching.result()
    assert seen == {("old",) * 10, ("new",) * 10}


def test_bulk_rejections_are_retried(harmed, cli, write, monkeypatch):
    monkeypatch.setattr(writing, "BULK_BYTES", 200_000)
    cli("index", write("r.csv", results(300, engines="abcd")), *harmed.into)
    (stats,) = harmed.client.nodes.stats(metric="thread_pool")["nodes"].values()
    assert stats["thread_pool"]["write"]["rejected"] > 0
    assert [len(harmed.contents(engine)) for engine in "abcd"] == [300] * 4


@pytest.mark.parametrize("block", ["write", "read_only_allow_delete"])
def test_a_read_only_index_is_clearly_refused(space, cli, write, block):
    cli("index", write("r.csv", results(1)), *space.into)
    space.client.indices.put_settings(index=space.all, body={f"index.blocks.{block}": True})
    cli("index", write("r.csv", results(2)), *space.into, fails="read-only")
    assert len(space.reranker().search("q0").hits) == 10


@contextmanager
def setting(space, name, value):
    space.client.cluster.put_settings(body={"transient": {name: value}})
    try:
        yield
    finally:
        space.client.cluster.put_settings(body={"transient": {name: None}})


def test_the_shard_limit_is_clearly_refused_and_leaves_nothing(harmed, cli, write):
    with setting(harmed, "cluster.max_shards_per_node", 3):
        cli("index", write("r.csv", results(1, engines="abcdef")), *harmed.into, fails="max_shards_per_node")
    assert harmed.names() == []


def test_the_wrapper_recovers_when_the_node_restarts(harmed, node, serve):
    harmed.ranked("one", "a")
    url = serve(*harmed.engines).url
    node.stop()
    assert requests.get(f"{url}/_search?q=x").status_code == 503
    eventually(lambda: requests.get(f"{url}/_health").status_code == 503)
    node.start()
    eventually(lambda: requests.get(f"{url}/_search?q=x").json().get("hits", {}).get("hits"))
    eventually(lambda: requests.get(f"{url}/_health").ok)


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_command_leaves_the_output_as_it_was(spawn, write, interruption):
    lines = (f"{query} Q0 d{doc} 0 {doc * (query + 7) % 101} r\n" for query in range(2000) for doc in range(50))
    run, output = write("a.run", "".join(lines)), write("out/fused.run", "before")
    process = spawn("fuse", run, "--method", "condorcet", "-o", output, stderr=subprocess.PIPE)
    eventually(lambda: len(list(output.parent.iterdir())) > 1, 60)
    process.send_signal(interruption)
    assert "Traceback" not in process.communicate()[1] and process.returncode
    assert output.read_text() == "before"
    assert interruption == signal.SIGKILL or list(output.parent.iterdir()) == [output]


def test_no_page_repeats_when_an_engine_fails_past_the_depth(space):
    one, two = space.ranked("one", "pqrs"), space.ranked("two", "abcpd")

    class ClosesAnIndexMeanwhile(Urllib3HttpConnection):
        def perform_request(self, method, url, params=None, body=None, *others, **options):
            if b'"size":9' not in (body or b""):  # the second round
                return super().perform_request(method, url, params, body, *others, **options)
            space.client.indices.close(index=one)
            try:
                return super().perform_request(method, url, params, body, *others, **options)
            finally:
                space.client.indices.open(index=one)

    client = OpenSearch(space.url, connection_class=ClosesAnIndexMeanwhile)
    with closing(client), Reranker(client, [one, two], method="rrf", depth=2, timeout=60) as reranker:
        results = reranker.search("x")
    assert list(results.failures) == [one]
    assert urls(results.hits)[:4] == [*"apbq"] and sorted(urls(results.hits)) == [*"abcdpqr"]
