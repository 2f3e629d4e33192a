"""nDCG@10 through a cluster, beside what that cluster does alone. RERANKER_DATA names the folder of the collections."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache
from statistics import mean
from typing import Any

import ir_measures

from benchmarks import baselines, layouts
from benchmarks.bench import Bench
from benchmarks.layouts import COLLECTIONS
from reranker import Reranker
from reranker.config import Config, EngineConfig, RerankConfig, VectorConfig
from reranker.models.embedding import DEFAULT_MODEL, load_embedder

Rows = Iterator[tuple[str, ...]]
Ranker = Callable[[str, str], list[str]]  # from a collection and a query to links
LAYOUTS = ("subjects", "schemas", "copies", "dated")
HYBRID_COLLECTIONS = ("cranfield", "cisi", "med", "scifact")
FORMS: dict[str, Callable[[str], Any]] = {
    "plain text": lambda text: text,
    "`bool`": lambda text: {"bool": {"must": _words(text), "filter": {"exists": {"field": "url"}}}},
    "`query_string`": lambda text: {"query_string": {"query": re.sub(r"[^\w'.]+", " ", text.lower())}},
}


def _words(text: str) -> dict[str, Any]:
    return {"multi_match": {"query": text, "lenient": True}}


def ndcg(name: str, queries: Mapping[str, str], rank: Ranker) -> float:
    """Each page counts once."""
    pages = {id_: [link.partition("#")[0] for link in rank(name, text)] for id_, text in queries.items()}
    run = {id_: {link: -float(rank) for rank, link in enumerate(dict.fromkeys(own))} for id_, own in pages.items()}
    qrels = {id_: layouts.read(name).qrels[id_] for id_ in queries}
    return ir_measures.calc_aggregate([ir_measures.nDCG @ 10], qrels, run)[ir_measures.nDCG @ 10]


def by_collection(rank: Ranker) -> list[float]:
    return [ndcg(name, layouts.read(name).sample(), rank) for name in COLLECTIONS]


def hits(reranker: Reranker, query: Any, **options: Any) -> list[str]:
    results = reranker.search(query, **options)
    assert not results.failures, results.failures
    return [hit.url for hit in results.hits]


def _layout(bench: Bench, layout: str, shards: int, forms: list[str]) -> Rows:
    client = baselines.client(bench.url)
    indices = layouts.build(client, f"{bench.prefix}-{layout}{shards}", layout, shards)

    def alone(search_type: str, only_own: bool = False) -> Ranker:
        def rank(name: str, text: str) -> list[str]:
            own = [index for index in indices[name] if f"-{name}-0" in index] if only_own else indices[name]
            body = {"query": _words(text), "size": 60, "_source": ["url"]}
            reply = client.search(index=own, body=body, search_type=search_type)
            return [hit["_source"]["url"] for hit in reply["hits"]["hits"]]

        return rank

    theirs = [alone("query_then_fetch"), alone("dfs_query_then_fetch")]
    figures = [f"{mean(by_collection(rank)):.3f}" for rank in theirs]
    right = "" if layout == "dated" else f"{mean(by_collection(alone('query_then_fetch', only_own=True))):.3f}"
    with ExitStack() as stack:
        ours = {name: stack.enter_context(Reranker(bench.url, indices[name], timeout=60)) for name in COLLECTIONS}
        rrf = mean(by_collection(lambda name, text: hits(ours[name], text, method="rrf")))
        for form in forms:
            auto = mean(by_collection(lambda name, text, form=form: hits(ours[name], FORMS[form](text))))
            yield layout, str(shards), form, *figures, f"{rrf:.3f}", f"{auto:.4f}", right
    bench.delete(f"{layout}{shards}")


def one_shard(bench: Bench) -> Rows:
    for layout in LAYOUTS:
        yield from _layout(bench, layout, 1, list(FORMS))


def three_shards(bench: Bench) -> Rows:
    for layout in LAYOUTS:
        yield from _layout(bench, layout, 3, ["plain text"])


def _second_stage(bench: Bench, model: str) -> Rows:
    indices = layouts.build(baselines.client(bench.url), f"{bench.prefix}-stage", "subjects")[COLLECTIONS[0]]
    with Reranker(bench.url, indices, timeout=120, config=Config(rerank=RerankConfig(model))) as reranker:
        for label, rerank in (("`auto`", False), (model, True)):
            figures = by_collection(lambda _, text, rerank=rerank: hits(reranker, text, rerank=rerank))
            yield label, *(f"{figure:.3f}" for figure in figures), f"{mean(figures):.4f}"
    bench.delete("stage")


def tinybert(bench: Bench) -> Rows:
    return _second_stage(bench, "cross-encoder/ms-marco-TinyBERT-L2-v2")


def minilm(bench: Bench) -> Rows:
    return _second_stage(bench, "cross-encoder/ms-marco-MiniLM-L6-v2")


@cache
def _embedded(name: str) -> list[dict[str, Any]]:
    documents = layouts.read(name).documents
    vectors = load_embedder(None).embed_documents([f"{own['title']} {own['text']}".strip() for own in documents])
    return [own | {"vector": vector} for own, vector in zip(documents, vectors.tolist(), strict=True)]


def hybrid_index(bench: Bench, name: str, shards: int = 1) -> str:
    method = {"name": "hnsw", "engine": "lucene", "space_type": "cosinesimil"}
    properties = layouts.PROPERTIES | {"vector": {"type": "knn_vector", "dimension": 384, "method": method}}
    index = f"{bench.prefix}-hybrid-{name}-{shards}"
    return layouts.create(baselines.client(bench.url), index, _embedded(name), properties, shards)


def hybrid_config(index: str) -> Config:
    words = EngineConfig(index, fields=baselines.FIELDS)
    return Config(
        engines={"words": words, "vectors": EngineConfig(index, vector=VectorConfig("vector", DEFAULT_MODEL))}
    )


def hybrid(bench: Bench) -> Rows:
    """The cluster needs the neural-search plugin."""
    embedder, table = load_embedder(None), dict[str, list[float]]()
    for name in HYBRID_COLLECTIONS:
        index = hybrid_index(bench, name)

        def theirs(text: str, pipeline: str, index: str = index) -> list[str]:
            found = baselines.hybrid(bench.url, index, text, embedder.embed_query(text, float("inf")), pipeline)
            return [source["url"] for source in found]

        with Reranker(bench.url, timeout=60, config=hybrid_config(index)) as ours:
            ways: dict[str, Callable[[str], list[str]]] = {
                "words alone": lambda text: hits(ours, text, indices="words"),
                "vectors alone": lambda text: hits(ours, text, indices="vectors"),
                "OpenSearch's `hybrid`, RRF": lambda text: theirs(text, "rrf"),
                "OpenSearch's `hybrid`, min-max": lambda text: theirs(text, "min-max"),
                "`rrf`": lambda text: hits(ours, text, method="rrf"),
                "`auto`": lambda text: hits(ours, text),
            }
            for label, way in ways.items():
                figure = ndcg(name, layouts.read(name).queries, lambda _, text, way=way: way(text))
                table.setdefault(label, []).append(figure)
    for label, figures in table.items():
        yield label, *(f"{figure:.3f}" for figure in figures), f"{mean(figures):.4f}"


_COLUMNS = ("layout", "shards", "query", "OpenSearch", "with `dfs`", "`rrf`", "`auto`", "the right index alone")
TABLES = {
    "layouts": (_COLUMNS, (one_shard, three_shards)),
    "second-stage": (("", *COLLECTIONS, "mean"), (tinybert, minilm)),
    "hybrid": (("", *HYBRID_COLLECTIONS, "mean"), (hybrid,)),
}
