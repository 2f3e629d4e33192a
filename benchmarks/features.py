"""Each feature through each interface that has it, on a small and a large input, beside the cluster alone."""

import asyncio
import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from math import inf
from statistics import mean
from typing import Any

from benchmarks import baselines, invented
from benchmarks.bench import Bench
from benchmarks.measuring import RERANKER, in_turn, process, server, shown, timed
from benchmarks.models import TINYBERT
from reranker import Reranker
from reranker.config import Config, RerankConfig
from reranker.models.reranking import load_scorer

Rows = Iterator[tuple[str, ...]]
Json = dict[str, Any]
BODIES: dict[str, Json] = {
    "a plain search": {},
    "a sort by field": {"sort": [{"url": "asc"}]},
    "hits 500 to 510": {"from": 500},
    "a page of 500 hits": {"size": 500},
    "a facet": {"aggs": {"sites": {"terms": {"field": "url"}}}},
    "highlights": {"highlight": {"fields": {"text": {}}}},
}


def _row(work: str, size: str, seconds: dict[str, float]) -> tuple[str, ...]:
    ratio = seconds["theirs"] / seconds.get("python", seconds.get("command"))
    times = (shown(seconds[way]) if way in seconds else "" for way in ("theirs", "python", "http", "command"))
    return work, size, *times, f"{ratio:.2f}x"


@contextmanager
def _over_http(*options: Any) -> Iterator[Callable[..., bytes]]:
    with server(*RERANKER, "serve", *options) as (port, _), closing(HTTPConnection("127.0.0.1", port)) as connection:

        def search(text: str, **body: Any) -> bytes:
            connection.request("POST", "/_search", json.dumps(body | {"ext": {"fusion": {"text": text}}}).encode())
            reply = connection.getresponse().read()
            assert b'"failures":{}' in reply
            return reply

        yield search


def _searches(bench: Bench, size: str, indices: str, count: int) -> Rows:
    where = "--indices", indices, "--cluster", bench.url, "--timeout", 30
    alone = partial(baselines.one_request, bench.url, indices)
    with _over_http(*where) as http, Reranker(bench.url, indices, timeout=30) as reranker, asyncio.Runner() as runner:
        for work, body in BODIES.items():
            options = {name.replace("from", "from_"): value for name, value in body.items()}
            ways = {"theirs": partial(alone, **body), "python": partial(reranker.search, **options)}
            ways["http"] = partial(http, **body)
            (text,) = bench.queries(1)
            served = [hit["_source"] for hit in json.loads(ways["http"](text))["hits"]["hits"]]
            assert served == [hit.source for hit in ways["python"](text).hits]
            assert len(served) == len(ways["theirs"](text)["hits"]["hits"])
            in_turn(ways, bench.queries(2 * count))
            seconds = in_turn(ways, bench.queries(count))
            if body.keys() <= {"from", "size"}:
                flags = (f"--{name}={value}" for name, value in body.items())
                seconds["command"] = process(*RERANKER, "search", text, *where, *flags, times=3).seconds
            yield _row(work, size, seconds)
        ways = {"theirs": alone, "python": lambda text: runner.run(reranker.asearch(text))}
        yield _row("`asearch`", size, in_turn(ways, bench.queries(2 * count)))


def searches(bench: Bench) -> Rows:
    yield from _searches(bench, "8 indices", ",".join(bench.live), 600)
    yield from _searches(bench, "100 indices", bench.small_indices(100), 150)
    bench.delete("small")


def reranking(bench: Bench) -> Rows:
    """The baseline gives the cluster's hits to the same model, so the ratio shows what the steps around it cost."""
    indices, scorer = ",".join(bench.live), load_scorer(TINYBERT)

    def alone(top: int, text: str) -> None:
        hits = baselines.one_request(bench.url, indices, text, size=top)["hits"]["hits"]
        scorer.score(text, ["{title} {text}".format(**hit["_source"]) for hit in hits], inf)

    for top in (10, 100):
        file = bench.folder / "rerank.toml"
        file.write_text(f'timeout = 30\n[rerank]\nmodel = "{TINYBERT}"\ntop = {top}')
        where = "--indices", indices, "--cluster", bench.url, "--config", file
        config = Config(timeout=30, rerank=RerankConfig(TINYBERT, top=top))
        with _over_http(*where) as http, Reranker(bench.url, indices, config=config) as reranker:
            (text,) = bench.queries(1)
            assert all(hit.rerank_score is not None for hit in reranker.search(text).hits)
            seconds = in_turn(
                {"theirs": partial(alone, top), "python": reranker.search, "http": http}, bench.queries(60)
            )
        seconds["command"] = process(*RERANKER, "search", text, *where, times=3).seconds
        yield _row("reranking with TinyBERT", f"top {top}", seconds)


def live_eval(bench: Bench) -> Rows:
    """The baseline is a loop that sends the cluster one request for each row of the table, and takes P@10."""
    indices = ",".join(bench.live)
    rows = {"opensearch": (indices, "query_then_fetch"), "opensearch-dfs": (indices, "dfs_query_then_fetch")}
    rows |= {name: (name, "query_then_fetch") for name in bench.live}

    def links(row: str, text: str) -> list[str]:
        index, search_type = rows[row]
        reply = baselines.one_request(bench.url, index, text, search_type, _source=["url"], track_total_hits=False)
        return [hit["_source"]["url"] for hit in reply["hits"]["hits"]]

    def loop(relevant: dict[str, list[str]]) -> dict[str, float]:
        return {row: mean(len({*links(row, text)} & {*own}) / 10 for text, own in relevant.items()) for row in rows}

    for count in (50, 1000):
        relevant = {text: links("opensearch-dfs", text)[:5] for text in bench.queries(count)}
        topics, qrels = invented.write_topics(bench.folder / "topics.tsv", list(relevant)), bench.folder / "qrels.txt"
        qrels.write_text("".join(f"{id_} 0 {link} 1\n" for id_, own in enumerate(relevant.values()) for link in own))
        where = "--indices", indices, "--cluster", bench.url
        ours = process(*RERANKER, "eval", qrels, "--topics", topics, *where, "-m", "P@10", "--json")
        theirs, precisions = timed(loop, relevant)
        assert all(abs(json.loads(ours.out)[row]["P@10"] - precisions[row]) < 0.01 for row in rows)  # ties may differ
        yield _row("live `eval`, 8 indices", f"{count:,} topics", {"theirs": theirs, "command": ours.seconds})


_COLUMNS = ("work", "input", "the cluster alone", "in Python", "over HTTP", "as a command", "ratio")
TABLES = {"features": (_COLUMNS, (searches, reranking, live_eval))}
