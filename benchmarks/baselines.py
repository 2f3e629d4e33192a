"""What a good engineer would write without reranker. These compare URLs as strings, which is less work than ours."""

import csv
import os
from collections.abc import Iterable
from functools import cache
from heapq import nlargest
from pathlib import Path
from typing import Any

import msgspec
from opensearchpy import JSONSerializer, OpenSearch, helpers
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

FIELDS = ["title", "text"]
Fused = tuple[dict[str, float], list[dict[str, Any]]]  # every result's score, and the top documents


class FastJson(JSONSerializer):
    """The JSON library that reranker uses, in place of the client's slower default."""

    def loads(self, s: str) -> Any:
        return msgspec.json.decode(s)

    def dumps(self, data: Any) -> Any:
        return data if isinstance(data, str | bytes) else msgspec.json.encode(data).decode()


@cache
def client(url: str) -> OpenSearch:
    return OpenSearch(url, serializer=FastJson(), pool_maxsize=32, timeout=300)


def rrf(lists: Iterable[Iterable[str]]) -> dict[str, float]:
    scores: dict[str, float] = {}
    for keys in lists:
        for rank, key in enumerate(keys, 61):
            scores[key] = scores.get(key, 0) + 1 / rank
    return scores


def top(scores: dict[str, float], size: int = 10) -> list[str]:
    return nlargest(size, scores, key=scores.__getitem__)


def fused(url: str, indices: list[str], body: dict[str, Any]) -> Fused:
    lines = [line for index in indices for line in ({"index": index}, body | {"track_total_hits": False})]
    lists = [
        [hit["_source"] for hit in reply["hits"]["hits"]] for reply in client(url).msearch(body=lines)["responses"]
    ]
    sources = {source["url"]: source for own in lists for source in own}
    scores = rrf([source["url"] for source in own] for own in lists)
    return scores, [sources[key] for key in top(scores)]


def live(url: str, indices: list[str], query: str, **options: Any) -> Fused:
    return fused(url, indices, {"query": {"multi_match": {"query": query, "fields": FIELDS}}, "size": 100, **options})


def one_request(url: str, indices: str, query: str, search_type: str = "dfs_query_then_fetch", **options: Any) -> Any:
    """What the cluster does alone: one search of all the indices, with each URL once."""
    body = {"query": {"multi_match": {"query": query, "lenient": True}}, "collapse": {"field": "url"}}
    return client(url).search(index=indices, body=body | options, search_type=search_type)


@cache
def _hybrid_pipeline(url: str, kind: str) -> str:
    processors = {
        "rrf": {"score-ranker-processor": {"combination": {"technique": "rrf"}}},
        "min-max": {"normalization-processor": {"normalization": {"technique": "min_max"}}},
    }
    body = {"phase_results_processors": [processors[kind]]}
    client(url).transport.perform_request("PUT", f"/_search/pipeline/benchmark-{kind}", body=body)
    return f"benchmark-{kind}"


def hybrid(url: str, index: str, query: str, vector: list[float], kind: str) -> list[dict[str, Any]]:
    """OpenSearch's own query for words and vectors, with 100 of each."""
    parts = [{"multi_match": {"query": query, "fields": FIELDS}}, {"knn": {"vector": {"vector": vector, "k": 100}}}]
    body = {"query": {"hybrid": {"queries": parts, "pagination_depth": 100}}, "_source": {"excludes": ["vector"]}}
    reply = client(url).search(index=index, body=body, search_pipeline=_hybrid_pipeline(url, kind))
    return [hit["_source"] for hit in reply["hits"]["hits"]][:10]


def recorded(url: str, indices: list[str], query: str, **options: Any) -> Fused:
    return fused(url, indices, {"query": {"term": {"query": query}}, "sort": ["rank"], "size": 100, **options})


def index(url: str, file: Path, prefix: str, engines: int) -> list[str]:
    """A document for each result, with the same fields searchable as in a recorded engine."""
    words = {"type": "text", "index_options": "freqs"}
    fields = {"query": {"type": "keyword"}, "rank": {"type": "integer"}, "title": words, "snippet": words}
    body = {"settings": {"number_of_replicas": 0}, "mappings": {"dynamic": False, "properties": fields}}
    names = [f"{prefix}-e{engine:03}" for engine in range(engines)]
    for name in names:
        client(url).indices.create(index=name, body=body)
    with file.open(newline="") as rows:
        actions = ({"_index": f"{prefix}-{row.pop('engine')}", "_source": row} for row in csv.DictReader(rows))
        helpers.bulk(client(url), actions, chunk_size=5000)
    client(url).indices.refresh(index=f"{prefix}-*")
    return names


def app() -> Starlette:
    url, indices = os.environ["BASELINE_CLUSTER"], os.environ["BASELINE_INDICES"]

    def search(request: Request) -> Response:
        return Response(msgspec.json.encode(one_request(url, indices, request.query_params["text"])))

    return Starlette(routes=[Route("/_search", search)])


RANX_FUSE = """
import sys, ranx
runs = [ranx.Run.from_file(path, kind="trec") for path in sys.argv[2:]]
ranx.fuse(runs, norm=None, method="rrf").save(sys.argv[1], kind="trec")
"""

PYTERRIER_FUSE = """
import sys, pyterrier, pyterrier_alpha
runs = [pyterrier.io.read_results(path).assign(query="") for path in sys.argv[2:]]
# Its ranks count from 0, so k is one more.
pyterrier.io.write_results(pyterrier_alpha.fusion.rr_fusion(*runs, k=61, num_results=10**9), sys.argv[1])
"""
