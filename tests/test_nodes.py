"""The nodes that other tests rely on do what those tests assume."""

import pytest
from opensearchpy import AuthenticationException, AuthorizationException, OpenSearch
from support import Space

VECTOR = {"type": "knn_vector", "dimension": 2, "method": {"name": "hnsw", "engine": "lucene"}}
DOCUMENTS = [{"url": "a", "text": "x", "v": [1, 0]}, {"url": "b", "text": "y", "v": [0, 1]}]
NEAREST = {"knn": {"v": {"vector": [0.1, 1], "k": 1}}}


def sources(url, index, **body):
    return [hit["_source"] for hit in OpenSearch(url, timeout=60).search(index=index, body=body)["hits"]["hits"]]


def test_the_knn_node_finds_the_nearest_vector(knn_cluster):
    with Space(knn_cluster) as space:
        index = space.index("vectors", DOCUMENTS, {"v": VECTOR}, knn=True)
        assert [source["url"] for source in sources(knn_cluster, index, query=NEAREST)] == ["b"]


def test_the_secured_node_runs_hybrid_queries(secured):
    with Space(secured.admin_url) as space:
        index = space.index("vectors", DOCUMENTS, {"v": VECTOR}, knn=True)
        query = {"hybrid": {"queries": [{"match": {"text": "x"}}, NEAREST]}}
        pipeline = {"phase_results_processors": [{"normalization-processor": {}}]}
        found = sources(secured.admin_url, index, query=query, search_pipeline=pipeline)
        assert sorted(source["url"] for source in found) == ["a", "b"]


def test_the_secured_node_limits_its_users(secured):
    with Space(secured.admin_url) as space:
        public, secret = space.index("public", DOCUMENTS), space.index("secret", DOCUMENTS)
        with pytest.raises(AuthenticationException):
            sources(secured.url, public)
        assert sources(secured.user(roles=["readall"]).url, secret) == DOCUMENTS

        user = secured.user(public, dls={"term": {"text": "x"}}, fls=["~v"], masked_fields=["url"])
        (source,) = sources(user.url, public)
        assert source.keys() == {"url", "text"} and source["text"] == "x" and source["url"] != "a"
        with secured.do_not_fail_on_forbidden(empty=True):
            assert (sources(user.url, space.all), sources(user.url, secret)) == ([source], [])
        with pytest.raises(AuthorizationException):
            sources(user.url, space.all)


def test_elasticsearch_stores_and_searches(elasticsearch):
    with Space(elasticsearch) as space:
        index = space.index("vectors", DOCUMENTS, {"v": {"type": "dense_vector", "dims": 2}})
        nearest = {"field": "v", "query_vector": [0.1, 1], "k": 1}
        assert sources(elasticsearch, index, knn=nearest) == DOCUMENTS[1:]
        assert list(space.contents("vectors").values()) == DOCUMENTS
