"""Searching on Elasticsearch 8 and on OpenSearch 2.19, by words and by vectors. The node's own answer is the truth."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from hosting import answer, ask, direction, embedding_service, hosted, ids, invented_vector, relay, reranker_of
from support import Space, http_server, urls

from reranker import InputError
from reranker.cluster.discovery import Target
from reranker.config import Config
from reranker.engines.inspection import inspect
from reranker.engines.request import SearchRequest

ODD = {"term": {"odd": True}}
TEA = {"match": {"text": "tea"}}
NEAR = direction(0.503)
LUCENE = {"type": "knn_vector", "dimension": 2, "method": {"name": "hnsw", "engine": "lucene"}}
DENSE = {"type": "dense_vector", "dims": 2, "similarity": "l2_norm", "index_options": {"type": "flat"}}
NORMALIZED = {"phase_results_processors": [{"normalization-processor": {}}]}
FILTERED = ["config", "alias", "request"]


@contextmanager
def site_on(url, is_elastic):
    """The engines `a` and `b` are whole indices. `config` and `alias` are the odd half of `a`."""
    fields = {"url": {"type": "keyword"}, "v": DENSE if is_elastic else LUCENE}
    with Space(url) as space, embedding_service() as service:
        for name, first in (("a", 0), ("b", 40)):
            documents = [
                {"url": f"p/{first + n}", "text": "tea" + " pad" * n, "rank": first + n, "odd": n % 2 == 1}
                | {"v": direction(n / 40)}
                for n in range(40)
            ]
            space.index(name, documents, fields, **({} if is_elastic else {"knn": True}))
        engines = {name: {"index": space(name)} for name in "ab"}
        engines["config"] = {"index": space("a"), "filter": ODD}
        engines["alias"] = {"index": space.alias("odd", space("a"), filter=ODD)}
        vector = {"vector": {"field": "v", "url": service.url}, "depth": 10}
        engines |= {f"near-{name}": engines[name] | vector for name in ("a", "config", "alias")}
        with hosted(cluster=url, engines=engines) as served:
            yield SimpleNamespace(space=space, url=served, service=service, is_elastic=is_elastic, engines=engines)


@pytest.fixture(scope="module")
def elastic(elasticsearch):
    with site_on(elasticsearch, is_elastic=True) as own:
        yield own


@pytest.fixture(scope="module")
def opensearch(secured):
    with site_on(secured.admin_url, is_elastic=False) as own:
        yield own


@pytest.fixture(params=["elastic", "opensearch"])
def site(request):
    return request.getfixturevalue(request.param)


def on_node(site, body, names="a"):
    return answer(site.space.url, ",".join(map(site.space, names)) + "/_search", body)


def through(site, way, body, prefix=""):
    """Our reply on `a`, with no filter or with one of the `FILTERED` kinds."""
    if way == "request":
        body = body | {"ext": {"fusion": {"filter": ODD}}}
    return ask(site.url, f"{prefix}{way if way in ('config', 'alias') else 'a'}/_search", body)


def scored(reply):
    assert not reply.get("error") and not reply["_shards"]["failed"], reply
    return [(hit["_id"], pytest.approx(hit["_score"], rel=1e-5)) for hit in reply["hits"]["hits"]]


def ranks(reply):
    return [hit["_source"]["rank"] for hit in reply["hits"]["hits"]]


def knn(site, vector=NEAR, k=10, **options):
    if site.is_elastic:
        return {"knn": {"field": "v", "query_vector": vector, "k": k, "num_candidates": 50, **options}}
    return {"knn": {"v": {"vector": vector, "k": k, **options}}}


def test_one_engine_gives_the_nodes_hits(site):
    body = {"query": TEA, "from": 5, "highlight": {"fields": {"text": {}}}}
    ours, theirs = answer(site.url, "a/_search", body), on_node(site, body)
    assert scored(ours) == scored(theirs) and ours["hits"]["total"] == theirs["hits"]["total"]
    assert ours["hits"]["hits"][0]["highlight"] == theirs["hits"]["hits"][0]["highlight"]


@pytest.mark.parametrize("method", ["auto", "rrf"])
def test_pages_tile(site, method):
    body = {"query": TEA, "size": 30, "explain": True, "ext": {"fusion": {"method": method}}}
    pages = [answer(site.url, "a,b/_search", body | {"from": start}) for start in (0, 30, 60)]
    found = [rank for page in pages for rank in ranks(page)]
    assert sorted(found) == list(range(80)) and [rank % 40 for rank in found] == sorted(rank % 40 for rank in found)
    assert len(pages[0]["ext"]["fusion"].get("selection", ())) == (2 if method == "auto" else 0)


def test_sorts_facets_and_filters_equal_the_nodes(site):
    facets = {"odd": {"terms": {"field": "odd"}}, "tens": {"histogram": {"field": "rank", "interval": 10}}}
    body = {"query": TEA, "sort": [{"rank": "desc"}], "search_after": [45], "aggs": facets}
    odd_of_a = {"bool": {"must": TEA, "filter": ODD}}
    cases = [(answer(site.url, "a,b/_search", body), on_node(site, body, "ab"))]
    cases += [(through(site, way, body).json(), on_node(site, body | {"query": odd_of_a})) for way in FILTERED]
    for ours, theirs in cases:
        assert ranks(ours) == ranks(theirs) != []
        assert (ours["aggregations"], ours["hits"]["total"]) == (theirs["aggregations"], theirs["hits"]["total"])


def test_exports_and_documents(site):
    expected = [*range(1, 40, 2), *range(40, 80)]
    body = {"query": TEA, "size": 25, "sort": ["rank"]}
    reply, found = answer(site.url, "config,b/_search?scroll=1m", body), []
    while ranks(reply):
        found += ranks(reply)
        reply = answer(site.url, "_search/scroll", {"scroll_id": reply["_scroll_id"]})
    assert sorted(found) == expected
    answer(site.url, "_search/scroll", {"scroll_id": reply["_scroll_id"]}, method="DELETE")

    route, name = ("_pit", "id") if site.is_elastic else ("_search/point_in_time", "pit_id")
    token = answer(site.url, f"alias,b/{route}?keep_alive=1m", method="POST")[name]
    body["pit"] = {"id": token}
    reply, found = answer(site.url, "_search", body), []
    while ranks(reply):
        found += ranks(reply)
        reply = answer(site.url, "_search", body | {"search_after": reply["hits"]["hits"][-1]["sort"]})
    assert found == expected
    answer(site.url, route, {name: token}, method="DELETE")

    assert answer(site.url, "a/_doc/2") == answer(site.space.url, f"{site.space('a')}/_doc/2")
    assert [ask(site.url, f"{way}/_doc/{n}").status_code for way in FILTERED[:2] for n in (1, 2)] == [200, 404] * 2
    assert answer(site.url, "config,b/_count")["count"] == 60


def test_it_answers_as_elasticsearch_although_the_node_will_not_say(elastic):
    assert not ask(elastic.space.url, "").ok
    reply = ask(elastic.url, "")
    assert "distribution" not in reply.json()["version"] and reply.headers["X-Elastic-Product"] == "Elasticsearch"


@pytest.mark.parametrize("way", ["none", *FILTERED])
def test_a_vector_engine_finds_the_nearest_that_pass_its_filter(site, way):
    asked = len(site.service.seen)
    ours = through(site, way, {"query": TEA}, "near-").json()
    theirs = on_node(site, {"query": knn(site, invented_vector("tea"), **({} if way == "none" else {"filter": ODD}))})
    assert ids(ours) == ids(theirs) and len(ids(ours)) == 10 and len(site.service.seen) <= asked + 1
    assert all(hit["_source"].keys() == {"url", "text", "rank", "odd"} for hit in ours["hits"]["hits"])


def test_words_and_vectors_are_fused(site):
    body = {"query": {"bool": {"must": TEA, "filter": ODD}}, "size": 40, "aggs": {"odd": {"terms": {"field": "odd"}}}}
    reply = answer(site.url, "a,near-a/_search", body)
    voters = [sorted(hit["_fusion"]["ranks"]) for hit in reply["hits"]["hits"]]
    assert sorted(voters) == [["a"]] * 10 + [["a", "near-a"]] * 10
    assert [bucket["doc_count"] for bucket in reply["aggregations"]["odd"]["buckets"]] == [20]


@pytest.mark.parametrize("way", ["none", *FILTERED])
def test_a_callers_knn_query_is_filtered_inside(site, way):
    inside = {} if way == "none" else {"filter": ODD}
    around = [] if way == "none" else [ODD]
    places = [
        lambda query: query,
        lambda query: {"bool": {"should": [query, {"term": {"rank": 1}}]}},
        lambda query: {"bool": {"must": TEA, "must_not": query}},
        lambda query: {"function_score": {"query": TEA, "functions": [{"filter": query, "weight": 9}]}},
    ]
    for place in places:
        theirs = on_node(site, {"query": {"bool": {"must": place(knn(site, **inside)), "filter": around}}, "size": 40})
        assert scored(through(site, way, {"query": place(knn(site)), "size": 40}).json()) == scored(theirs) != []


@pytest.mark.parametrize("way", ["none", *FILTERED])
def test_a_callers_hybrid_query_is_filtered_in_each_part(opensearch, way):
    parts = [TEA, knn(opensearch)]
    body = {"query": {"hybrid": {"queries": parts}}, "search_pipeline": NORMALIZED}
    if way != "none":
        parts = [{"bool": {"must": part, "filter": ODD}} for part in (TEA, knn(opensearch, filter=ODD))]
    theirs = on_node(opensearch, body | {"query": {"hybrid": {"queries": parts}}})
    assert scored(through(opensearch, way, body).json()) == scored(theirs) and len(ids(theirs)) == 10


def test_hybrid_takes_the_indexs_default_pipeline_and_gives_facets(opensearch):
    space, pipeline = opensearch.space, f"/_search/pipeline/{opensearch.space('mix')}"
    space.client.transport.perform_request("PUT", pipeline, body=NORMALIZED)
    documents = [
        {"url": str(n), "text": "tea" + " pad" * n, "odd": n % 2 == 1, "v": direction(n / 9)} for n in range(9)
    ]
    index = space.index("mixed", documents, {"v": LUCENE}, knn=True, **{"search.default_pipeline": space("mix")})
    parts = [{"bool": {"must": part, "filter": ODD}} for part in (TEA, knn(opensearch, k=2, filter=ODD))]
    facets = {"aggs": {"odd": {"terms": {"field": "odd"}}}}
    theirs = answer(space.url, f"{index}/_search", {"query": {"hybrid": {"queries": parts}}} | facets)
    with hosted(cluster=space.url, engines={"odd": {"index": index, "filter": ODD}}) as url:
        ours = answer(url, "_search", {"query": {"hybrid": {"queries": [TEA, knn(opensearch, k=2)]}}} | facets)
    space.client.transport.perform_request("DELETE", pipeline)
    assert scored(ours) == scored(theirs) != [] and ours["aggregations"] == theirs["aggregations"]


def test_a_vector_search_in_a_requests_filter_sees_only_what_the_engine_does(site):
    reply = answer(site.url, "config/_search", {"query": TEA, "ext": {"fusion": {"filter": knn(site, k=4)}}})
    assert sorted(ranks(reply)) == [17, 19, 21, 23]


@pytest.mark.parametrize("way", FILTERED)
def test_hybrid_inside_another_query_never_shows_a_hidden_document(opensearch, way):
    query = {"bool": {"must": {"hybrid": {"queries": [TEA]}}, "filter": {"match_all": {}}}}
    reply = through(opensearch, way, {"query": query})
    assert reply.status_code == 400 and "make it the outermost" in reply.text


@pytest.mark.parametrize("way", ["none", *FILTERED])
def test_top_level_knn_and_retrievers(elastic, way):
    inside = {} if way == "none" else {"filter": ODD}
    words = {"bool": {"must": TEA, **inside}}
    without_k = {"field": "v", "query_vector": NEAR}
    cases = [
        (knn(elastic), knn(elastic, **inside)),
        (knn(elastic) | {"query": TEA}, knn(elastic, **inside) | {"query": words}),
        ({"retriever": knn(elastic)}, {"retriever": knn(elastic, **inside)}),
        ({"retriever": {"standard": {"query": TEA}}}, {"retriever": {"standard": {"query": words}}}),
        ({"query": {"knn": without_k}, "size": 7}, {"query": {"knn": without_k | inside}, "size": 7}),
    ]
    facets = {"aggs": {"ranks": {"terms": {"field": "rank", "size": 40}}}}
    for asked, same in cases:
        ours, theirs = through(elastic, way, asked | facets).json(), on_node(elastic, same | facets)
        assert scored(ours) == scored(theirs) != [], asked
        assert (ours["hits"]["total"], ours["aggregations"]) == (theirs["hits"]["total"], theirs["aggregations"]), asked


def test_no_section_of_elasticsearch_lifts_a_filter(elastic):
    bodies = [
        {"knn": []},
        {"knn": None},
        {"retriever": {}},
        {"sub_searches": [{"query": TEA}]},
        knn(elastic) | {"collapse": {"field": "odd", "inner_hits": {"name": "same"}}},
        {"runtime_mappings": {"r": {"type": "lookup", "target_index": elastic.space("a")}}},
    ]
    for body in bodies:
        assert [through(elastic, way, body).status_code for way in FILTERED] == [400] * 3, body


def test_a_vector_is_not_looked_up_in_an_index_that_is_not_served(elastic):
    builder = {"lookup": {"index": "elsewhere", "id": "0", "path": "v"}}
    search = {"field": "v", "k": 1, "query_vector_builder": builder}
    for body in ({"knn": search}, {"query": {"knn": search}}, {"retriever": {"knn": search}}):
        assert "not served in full" in through(elastic, "none", body).text


@pytest.mark.parametrize("method", ["auto", "rrf"])
def test_a_vector_search_runs_once(opensearch, method):
    """`neural` needs a model on the node. So the relay stands in for it, and counts how often it would infer."""
    neural = {"neural": {"v": {"query_text": "tea", "model_id": "any", "k": 30}}}

    def infer(request):
        written = json.dumps(neural, separators=(",", ":")).encode()
        inferred.extend([1] * request.body.count(written))
        request.body = request.body.replace(written, json.dumps(knn(opensearch, k=30)).encode())
        return relay(request, opensearch.space.url)

    inferred = []
    with http_server(infer) as node, reranker_of(cluster=node.url, indices=opensearch.space("a")) as search:
        assert len(urls(search.search(neural, 5, 20, method=method).hits)) == 5
    assert len(inferred) == 1


def test_plain_text_reaches_semantic_text_fields():
    """The bare Elasticsearch has no such field, so this checks the query: only `match` searches one."""
    mapping = {"properties": {"url": {"type": "keyword"}, "title": {"type": "text"}, "body": {"type": "semantic_text"}}}
    engine = inspect(Config(), None, "docs", {"docs": Target({"docs": mapping})})
    assert {"match": {"body": "tea"}} in engine.words_query(SearchRequest("tea"))["bool"]["should"]


def test_a_lookup_cannot_read_a_hidden_document_from_python(opensearch):
    lookup = {"terms": {"rank": {"index": opensearch.space("a"), "id": "2", "path": "rank"}}}
    search = opensearch.space.reranker(engines={"config": opensearch.engines["config"]})
    with pytest.raises(InputError, match="not allowed here"):
        search.search(lookup)
