"""Vector engines and the second stage, with real models on a real node."""

import asyncio
import json
import runpy
import time
from pathlib import Path

import pytest
import requests
from starlette.testclient import TestClient
from support import Space, free_port, http_server, relay, urls

from reranker import InputError, Reranker, create_app
from reranker.config import Config, RerankConfig, convert
from reranker.models.embedding import DEFAULT_MODEL, load_embedder

TINY = "cross-encoder/ms-marco-TinyBERT-L2-v2"
TEXTS = {
    "flat": "How to repair a punctured bicycle tyre",
    "chain": "Oil the chain of a bike every month",
    "soup": "Fix a soup that is too salty",
    "tax": "When to send your tax return",
    "bread": "Bake bread with a sourdough starter",
    **{f"note{n}": f"Minutes of meeting number {n}" for n in range(30)},
}
QUESTION = "fix a flat wheel on my bike"
HNSW = {"name": "hnsw", "engine": "lucene", "space_type": "cosinesimil"}
PROPERTIES = {"url": {"type": "keyword"}, "embedding": {"type": "knn_vector", "dimension": 384, "method": HNSW}}


@pytest.fixture(scope="module")
def hybrid(knn_cluster):
    vectors = load_embedder(None).embed_documents(list(TEXTS.values())).tolist()
    documents = [
        {"url": url, "text": text, "embedding": vector, "note": url.startswith("note")}
        for (url, text), vector in zip(TEXTS.items(), vectors, strict=True)
    ]
    with Space(knn_cluster) as space:
        index = space.index("docs", documents, PROPERTIES, knn=True)
        vector = {"field": "embedding", "model": DEFAULT_MODEL}
        space.both = {"words": {"index": index, "fields": ["text"]}, "meaning": {"index": index, "vector": vector}}
        yield space


def test_a_plain_match_gets_words_and_vectors(hybrid):
    reranker = hybrid.reranker(engines=hybrid.both)
    for query in (QUESTION, {"match": {"text": QUESTION}}):
        hits = reranker.search(query, highlight={"fields": {"text": {}}}).hits
        assert set(urls(hits[:3])) == {"flat", "chain", "soup"}
        assert all("embedding" not in hit.source and "<em>" in hit.meta["highlight"]["text"][0] for hit in hits[:3])
    assert reranker.search(QUESTION, indices="meaning").hits[0].url == "flat"
    assert len(reranker.search(QUESTION, source=["embedding"]).hits[0].source["embedding"]) == 384


def test_the_vector_search_runs_once(hybrid):
    with http_server(lambda request: relay(request, hybrid.url)) as server:
        reranker = Reranker(server.url, timeout=30, config=convert({"engines": hybrid.both}, Config, "config"))
        for _ in range(3):
            assert len(reranker.search(QUESTION, highlight={"fields": {"text": {}}}).hits) == 10
    assert sum(request.body.count(b'"knn"') for request in server.seen) == 3


def test_filters_apply_inside_the_vector_search(hybrid):
    notes = {"term": {"note": True}}
    in_bool = {"bool": {"must": {"match": {"text": QUESTION}}, "filter": notes}}
    fixed = hybrid.reranker(engines={"meaning": hybrid.both["meaning"] | {"filter": notes}}, depth=3)
    plain = hybrid.reranker(engines={"meaning": hybrid.both["meaning"]}, depth=3)
    for results in (fixed.search(QUESTION), plain.search(QUESTION, filter=notes), plain.search(in_bool)):
        assert [hit.source["note"] for hit in results.hits] == [True] * 3


def test_with_no_text_vectors_and_the_model_sit_out(hybrid):
    reranker = hybrid.reranker(engines=hybrid.both, rerank={"model": TINY})
    results = reranker.search({"term": {"url": "tax"}})
    assert (urls(results.hits), list(results.weights), results.hits[0].passage) == (["tax"], ["words"], None)


def test_hybrid_pages_tile_and_facets_count_a_document_once(hybrid):
    reranker = hybrid.reranker(engines=hybrid.both, depth=8)
    pages = [reranker.search("meeting about bread", 7, start) for start in range(0, 42, 7)]
    found = [url for page in pages for url in urls(page.hits)]
    assert sorted(found) == sorted({"bread", *(url for url in TEXTS if url.startswith("note"))})
    facets = reranker.search("meeting about bread", aggs={"urls": {"value_count": {"field": "url"}}}).aggregations
    assert facets["urls"]["value"] == 31


def test_an_embedding_service_that_is_down_costs_only_its_engine(hybrid):
    vector = {"field": "embedding", "url": f"http://127.0.0.1:{free_port()}/v1/embeddings"}
    results = hybrid.reranker(engines=hybrid.both | {"meaning": hybrid.both["meaning"] | {"vector": vector}}).search(
        "tax"
    )
    assert (urls(results.hits), list(results.failures)) == (["tax"], ["meaning"])


def test_load_builds_a_dense_engine(knn_cluster, cli, write):
    file = write("docs.jsonl", "\n".join(json.dumps({"id": id_, "text": text}) for id_, text in TEXTS.items()))
    with Space(knn_cluster) as space:
        for _ in range(2):
            cli("load", file, *space.into, "--model", "bm25,dense")
        hit = space.reranker().search("cycling puncture").hits[0]
        assert (hit.url, hit.ranks, hit.source) == (
            "flat",
            {"bm25": 1, "dense": 1},
            {"id": "flat", "text": TEXTS["flat"]},
        )
        assert cli("run", write("topics", "1\tcycling puncture\n"), *space.engines).out.split()[2] == "flat"


def by_length(_, texts):
    return [len(text) for text in texts]


def test_the_second_stage_reorders_the_top_and_pages_tile(space):
    space.ranked("one", [f"u{n:02}" for n in range(12)])
    config = Config(rerank=RerankConfig(top=5, weight=1, fields=["text"]))
    reranker = Reranker(space.url, space.all, timeout=30, rerank=by_length, config=config)
    expected = [f"u{n:02}" for n in (4, 3, 2, 1, 0, *range(5, 12))]
    hits = [hit for start in range(0, 12, 3) for hit in reranker.search("x", 3, start, source=["url"]).hits]
    assert urls(hits) == expected == list(next(reranker.run({"1": "x"})).ranking.doc_ids())
    assert (hits[0].passage, hits[0].source) == ("x pad pad pad pad", {"url": "u04"})
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    for options in ({"rerank": False}, {"sort": ["url"]}):
        assert urls(reranker.search("x", 12, **options).hits) == sorted(expected)
    with pytest.raises(InputError, match="no second stage"):
        space.reranker().search("x", rerank=True)


@pytest.mark.parametrize(
    "model", [lambda *_: time.sleep(5), lambda *_: 1 / 0, lambda *_: [1]], ids=["late", "raises", "short"]
)
def test_a_failed_model_leaves_the_fused_order(space, model):
    space.ranked("one", "abc")
    results = Reranker(space.url, space.all, timeout=2, rerank=model).search("x")
    assert (urls(results.hits), list(results.failures)) == ([*"abc"], ["rerank"])


def test_the_model_reads_the_matching_passage_of_a_long_page(space, serve):
    answer = "To descale a kettle, boil vinegar and water in it."
    filler = "This sentence is about the weather in general. " * 300
    documents = [{"url": "long", "title": "Home", "text": filler + answer + filler}]
    space.index("one", [*documents, *({"url": f"shop{n}", "title": "Sale", "text": "kettle"} for n in range(3))])
    url = serve(*space.engines, "--rerank", TINY, "--timeout", 30).url
    hit = requests.post(f"{url}/_search", json={"explain": True}, params={"text": "descale a kettle"}).json()["hits"][
        "hits"
    ][0]
    assert (
        hit["_fusion"]["url"] == "long"
        and answer in hit["_fusion"]["passage"]
        and len(hit["_fusion"]["passage"]) < 2000
    )
    assert "second stage" in hit["_explanation"]["details"][-1]["description"]
    plain = requests.post(f"{url}/_search?text=kettle", json={"ext": {"fusion": {"rerank": False}}})
    assert "passage" not in plain.text


def test_recorded_engines_are_reranked_too(space, cli, write):
    rows = "engine,query,url,title\ne,tea,a,Short\ne,tea,b,A much longer title\n"
    cli("index", write("r.csv", rows), *space.into)
    assert urls(Reranker(space.url, space.all, timeout=30, rerank=by_length).search("tea").hits) == [*"ba"]


def test_asearch_equals_search_and_leaves_the_loop_free(space):
    space.ranked("one", "abc")
    with http_server(lambda request: time.sleep(0.2) or relay(request, space.url)) as server:
        reranker = Reranker(server.url, space.all, timeout=30)
        expected = reranker.search("x").hits

        async def main():
            searches = asyncio.gather(*(reranker.asearch("x") for _ in range(4)))
            await asyncio.sleep(0.01)
            assert not searches.done()
            return await searches

        assert [results.hits for results in asyncio.run(main())] == [expected] * 4


def test_the_rag_example(hybrid, monkeypatch):
    monkeypatch.setenv("RERANKER_CLUSTER", hybrid.url)
    monkeypatch.setenv("INDICES", hybrid.all)
    app = runpy.run_path(Path(__file__).parents[1] / "examples/rag.py")["app"]
    reply = TestClient(app).get("/prompt", params={"question": "how do I bake bread"}).json()
    assert (reply["links"][0], reply["failures"]) == ("bread", {})
    assert f"[1] {TEXTS['bread']}" in reply["prompt"]


def test_a_scroll_of_a_vector_engine_goes_to_the_depth(hybrid):
    app = TestClient(create_app(hybrid.reranker(engines={"meaning": hybrid.both["meaning"]}, depth=5)))
    first = app.get("/_search", params={"text": QUESTION, "size": 3, "scroll": "10s"}).json()
    second = app.post("/_search/scroll", json={"scroll_id": first["_scroll_id"]}).json()
    assert [len(reply["hits"]["hits"]) for reply in (first, second)] == [3, 2]


def test_a_collapsing_vector_engine_shows_the_nearest_chunk(knn_cluster):
    texts = [TEXTS["tax"], TEXTS["flat"]]
    vectors = load_embedder(None).embed_documents(texts).tolist()
    chunks = [{"url": "a", "text": text, "embedding": vector} for text, vector in zip(texts, vectors, strict=True)]
    with Space(knn_cluster) as space:
        meaning = {"vector": {"field": "embedding", "model": DEFAULT_MODEL}, "collapse": True}
        words = space.index("words", [{"url": "b", "text": "other"}])
        reranker = space.reranker(engines={space.index("chunks", chunks, PROPERTIES, knn=True): meaning, words: {}})
        for _ in range(3):
            assert [hit.source["text"] for hit in reranker.search(QUESTION).hits] == [TEXTS["flat"]]
