"""The default search, against the one request that the cluster would take alone."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from itertools import cycle, islice

import numpy as np

from benchmarks import baselines, invented, layouts, relevance
from benchmarks.bench import Bench
from benchmarks.measuring import RERANKER, get, in_turn, server, shown, under_load
from benchmarks.speed import row
from reranker import Reranker
from reranker.models.embedding import load_embedder

Rows = Iterator[tuple[str, ...]]


def _check(reranker: Reranker, texts: list[str]) -> None:
    """One request for all engines gives the scores of the plain path, which asks each and fuses the lists."""
    for topic in reranker.run(dict(enumerate(texts)), depth=10):
        scores = [hit.score for hit in reranker.search(topic.text).hits]
        assert np.allclose(scores, topic.ranking.scores(10), rtol=1e-4), topic.text


def _default(bench: Bench, work: str, indices: str, count: int) -> Rows:
    with Reranker(bench.url, indices, timeout=30) as reranker:
        _check(reranker, bench.queries(20))
        ways = {"theirs": lambda text: baselines.one_request(bench.url, indices, text), "ours": reranker.search}
        in_turn(ways, bench.queries(4 * count))
        seconds = in_turn(ways, bench.queries(count))
        yield row(work, seconds["theirs"], seconds["ours"], "new queries; most words were counted before")
        unseen = [" ".join(invented.WORDS[[2000 + n, 100 + n % 1900]]) for n in range(count)]
        seconds = in_turn(ways, unseen)
        yield row(work, seconds["theirs"], seconds["ours"], "each query has a word that was never counted")


def eight(bench: Bench) -> Rows:
    return _default(bench, "8 live indices", ",".join(bench.live), 2000)


def many(bench: Bench) -> Rows:
    for count in (100, 500):
        yield from _default(bench, f"{count} live indices", bench.small_indices(count), 40_000 // count)
        bench.delete("small")


def wrapper(bench: Bench) -> Rows:
    indices = ",".join(bench.live)
    environment = os.environ | {"BASELINE_CLUSTER": bench.url, "BASELINE_INDICES": indices}
    uvicorn = sys.executable, "-m", "uvicorn", "--factory", "benchmarks.baselines:app", "--no-access-log"
    with (
        server(*uvicorn, env=environment) as (theirs, _),
        server(*RERANKER, "serve", "--indices", indices, "--cluster", bench.url) as (ours, _),
        Reranker(bench.url, indices) as reranker,
    ):
        with closing(HTTPConnection("127.0.0.1", ours)) as connection:
            for text in bench.queries(20):
                served = [hit["_source"] for hit in json.loads(get(connection, text)[1])["hits"]["hits"]]
                assert served == [hit.source for hit in reranker.search(text).hits]
        for port in (theirs, ours):
            under_load(port, bench.queries(3000))
        rounds = [[under_load(port, bench.queries(800)) for port in (theirs, ours)] for _ in range(4)]
    rates, tails = [], []
    for own in zip(*rounds, strict=True):
        latencies = [latency for _, each in own for latency in each]
        rates.append(len(latencies) / sum(seconds for seconds, _ in own))
        tails.append(shown(float(np.percentile(latencies, 99))))
    figures = (f"{rate:.0f} a second" for rate in rates)
    yield "the wrapper, 16 clients", *figures, f"{rates[1] / rates[0]:.2f}x", f"p99 {tails[0]} against {tails[1]}"


def hybrid(bench: Bench) -> Rows:
    """The cluster needs the neural-search plugin. Both sides get each query's vector ready made."""
    embedder, texts = load_embedder(None), list(layouts.read("scifact").queries.values())
    vectors = {text: embedder.embed_query(text, float("inf")) for text in texts}

    class ReadyMade:
        def embed_query(self, text: str, deadline: float) -> list[float]:
            return vectors[text]

    for shards in (3, 1):
        index = relevance.hybrid_index(bench, "scifact", shards)
        bench.settle("hybrid")
        with Reranker(bench.url, timeout=30, config=relevance.hybrid_config(index)) as reranker:
            reranker.engines()
            reranker.pipeline.embedders.get = lambda _: ReadyMade()
            _check_hybrid(reranker, texts[:20])
            ways = {
                "theirs": lambda text, index=index: baselines.hybrid(bench.url, index, text, vectors[text], "rrf"),
                "ours": reranker.search,
            }
            in_turn(ways, islice(cycle(texts[:149]), 3000))
            seconds = in_turn(ways, islice(cycle(texts[149:]), 2 * len(texts[149:])))
        yield row(
            f"words and vectors, {shards} shard{'s' * (shards > 1)}; `hybrid`", seconds["theirs"], seconds["ours"]
        )


def _check_hybrid(reranker: Reranker, texts: list[str]) -> None:
    for topic in reranker.run(dict(enumerate(texts)), depth=100):
        assert [hit.source["url"] for hit in reranker.search(topic.text).hits] == list(topic.ranking.doc_ids(10))


_COLUMNS = ("work", "the cluster alone", "reranker", "ratio", "notes")
TABLES = {"cluster": (_COLUMNS, (eight, wrapper, many)), "hybrid-speed": (_COLUMNS, (hybrid,))}
