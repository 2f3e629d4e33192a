import base64
import gzip
import json
import subprocess

import pytest
import requests
from elasticsearch import Elasticsearch
from hosting import serving
from opensearchpy import OpenSearch
from starlette.applications import Starlette
from starlette.routing import Mount
from support import eventually, program, wrapper

from reranker import create_app
from reranker.fusion.methods import METHODS

MATCH = {"match": {"text": "x"}}
SECRET = "classified"


@pytest.fixture(scope="module")
def served(shared_space):
    """Two engines in which nearly all scores tie, and an index that is not served."""
    for name, numbers in {"in-one": range(30), "in-two": range(20, 45)}.items():
        documents = [{"url": f"https://e.example/{n}", "text": "x y", "odd": n % 2} for n in numbers]
        shared_space.index(name, documents, number_of_shards=2)
    shared_space.index("hidden", [{"url": SECRET, "text": f"x {SECRET}"}])
    with wrapper("--indices", shared_space("in-*"), "--cluster", shared_space.url, "--timeout", 30) as server:
        server.space = shared_space
        server.search = lambda body=None, path="_search", **params: requests.post(
            f"{server.url}/{path}", json=body, params=params
        )
        yield server


def links(reply):
    return [hit["_source"]["url"] for hit in reply["hits"]["hits"]]


def curl(url, index, body):
    command = [program("curl"), "-sS", "-XGET", f"{url}/{index}/_search", "-H", "content-type: application/json"]
    return json.loads(subprocess.check_output([*command, "--noproxy", "*", "-d", json.dumps(body)]))


CLIENTS = {
    "opensearch-py": lambda url, index, body: OpenSearch(url, http_compress=True).search(index=index, body=body),
    "elasticsearch-py": lambda url, index, body: Elasticsearch(url).search(index=index, body=body),
    "requests": lambda url, index, body: requests.post(f"{url}/{index}/_search", json=body).json(),
    "curl": curl,
}


@pytest.mark.parametrize("client", CLIENTS)
def test_stock_clients_page_through_each_hit_once(served, client):
    bodies = ({"query": MATCH, "from": start, "size": 7} for start in range(0, 56, 7))
    replies = [CLIENTS[client](served.url, served.space("in-*"), body) for body in bodies]
    assert sorted(link for reply in replies for link in links(reply)) == sorted(
        f"https://e.example/{n}" for n in range(45)
    )
    assert replies[0]["hits"]["total"] == {"value": 45, "relation": "eq"}
    assert replies[0]["ext"] == {"fusion": {"method": "auto", "failures": {}}}
    fused = CLIENTS[client](served.url, served.space("in-*"), {"query": MATCH, "ext": {"fusion": {"method": "rrf"}}})
    assert len(fused["hits"]["hits"][0]["_fusion"]["ranks"]) == 2


@pytest.mark.parametrize("kind", [OpenSearch, Elasticsearch])
def test_connecting_and_msearch(served, kind):
    client = kind(served.url)
    assert client.ping() and client.info()["version"]["number"]
    body = [{}, {"query": MATCH}, {"index": served.space("in-two")}, {"query": MATCH}, {}, {"from": -1}]
    whole, part, refused = client.msearch(body=body)["responses"]
    assert [reply["hits"]["total"]["value"] for reply in (whole, part)] == [45, 25]
    assert refused["status"] == 400


def test_source_highlight_and_filters(served):
    body = {"query": MATCH, "_source": ["odd"], "highlight": {"fields": {"*": {}}}, "post_filter": {"term": {"odd": 1}}}
    hits = served.search(body, size=50).json()["hits"]["hits"]
    assert [(hit["_source"], hit["highlight"]) for hit in hits] == [({"odd": 1}, {"text": ["<em>x</em> y"]})] * 22
    assert "_source" not in served.search(q="x", _source="false").json()["hits"]["hits"][0]
    fusion = {"filter": {"term": {"odd": 0}}}
    assert (
        served.search({"ext": {"fusion": fusion}}, q="x", rest_total_hits_as_int="true").json()["hits"]["total"] == 23
    )
    assert served.search({"track_total_hits": 3}, q="x").json()["hits"]["total"] == {"value": 3, "relation": "gte"}


def test_ignore_unavailable_drops_only_unknown_names(served):
    lenient = served.search(path="*,absent/_search/", q="x", ignore_unavailable="true")
    assert lenient.json()["hits"] == served.search(q="x").json()["hits"]


def test_aggs_are_what_opensearch_gives(served):
    body = {"query": MATCH, "aggs": {"odd": {"terms": {"field": "odd"}}}, "post_filter": {"term": {"odd": 1}}}
    direct = served.space.client.search(index=served.space("in-*"), body=body)
    assert served.search(body).json()["aggregations"] == direct["aggregations"]


@pytest.mark.parametrize("method", METHODS.functions)
def test_explain_accounts_for_the_score(served, method):
    fusion = {"method": method, "weights": {served.space("in-two"): 2}}
    for hit in served.search({"ext": {"fusion": fusion}, "explain": True, "size": 45}, q="x").json()["hits"]["hits"]:
        details = hit["_explanation"]["details"]
        assert sum(part["value"] for part in details) == pytest.approx(hit["_score"])
        assert hit["_fusion"]["weights"].get(served.space("in-two"), 2) == 2


@pytest.mark.parametrize(
    ("body", "params", "named"),
    [
        ({}, {"rooting": "1"}, "rooting"),
        ({"script_feilds": {}}, {}, "script_feilds"),
        ({"size": 10_001}, {}, "size"),
        ({"from": -1}, {}, "from"),
        ({"timeout": "soon"}, {}, "timeout"),
        ({"query": {"mtach": {}}}, {}, "mtach"),
        ({"ext": {"fusion": {"metod": "isr"}}}, {}, "metod"),
        ({"ext": {"fusion": {"method": "nope"}}}, {}, "nope"),
        ({"ext": {"fusion": {"depth": 10_001}}}, {}, "depth"),
        ({"ext": {"fusion": {"weights": {"nope": 1}}}}, {}, "nope"),
    ],
)
def test_a_mistake_is_a_400_that_names_it(served, body, params, named):
    reply = served.search(body, **params)
    assert (reply.status_code, reply.json()["status"]) == (400, 400)
    assert named in reply.json()["error"]["root_cause"][0]["reason"]


def test_an_index_that_is_not_served_cannot_be_read(served):
    hidden, search = served.space("hidden"), served.search
    document = {"index": hidden, "id": "0", "path": "text"}
    lookup = {"terms": {"text": document}}
    queries = [
        lookup,
        {"bool": {"should": [{"constant_score": {"filter": lookup}}]}},
        {"more_like_this": {"like": [{"_index": hidden, "_id": "0"}]}},
        {"geo_shape": {"place": {"indexed_shape": document}}},
        {"percolate": {"field": "q", "index": hidden, "id": "0"}},
        {"wrapper": {"query": base64.b64encode(json.dumps(lookup).encode()).decode()}},
    ]
    places = [
        lambda query: {"query": query},
        lambda query: {"post_filter": query},
        lambda query: {"aggs": {"a": {"filter": query}}},
        lambda query: {"highlight": {"fields": {"text": {"highlight_query": query}}}},
        lambda query: {"ext": {"fusion": {"filter": query}}},
    ]
    for reply in (search(place(query)) for query in queries for place in places):
        assert reply.status_code == 400 and "not allowed here" in reply.text
    for index in (hidden, f"{served.space('in-one')},{hidden}", f"<{hidden}>", f"x={hidden}"):
        assert search(path=f"{index}/_search", q="x").status_code == 404
    assert search(path=f"{hidden}*/_search", q="x").json()["hits"]["hits"] == []
    for index in ("*", "_all", served.space.all):
        assert search(path=f"{index}/_search", q="x").json()["hits"]["total"]["value"] == 45
    for header in ({"index": hidden}, {"index": [hidden]}, {"indices": hidden}, {"index": "*"}, {"index": []}):
        assert SECRET not in json.dumps(OpenSearch(served.url).msearch(body=[header, {"query": MATCH, "size": 99}]))
    for path, status in {f"{hidden}/_doc/0": 404, "_cat/indices": 400, "_mget": 400, f"{hidden}/_mapping": 404}.items():
        assert requests.get(f"{served.url}/{path}").status_code == status
    assert SECRET not in search({"aggs": {"a": {"global": {}, "aggs": {"b": {"top_hits": {"size": 99}}}}}}).text


def test_a_caller_cannot_lift_a_fixed_filter(served, serve, write):
    config = f'indices = "{served.space("in-one")}*"\n[engines.odd]\nindex = "{served.space("in-one")}"\n'
    url = serve(
        "--config", write("c.toml", config + "filter = { term = { odd = 1 } }"), "--cluster", served.space.url
    ).url
    for path in ("_search", "odd/_search", f"{served.space('in-one')}/_search"):
        body = {"query": {"match_all": {}}, "size": 99, "ext": {"fusion": {"filter": []}}}
        assert {hit["_source"]["odd"] for hit in requests.post(f"{url}/{path}", json=body).json()["hits"]["hits"]} == {
            1
        }
    assert requests.post(f"{url}/_search", json={"aggs": {"all": {"global": {}}}}).status_code == 400


@pytest.mark.parametrize(
    ("data", "headers", "status"),
    [
        (b" " * (5 << 20), {}, 413),
        (gzip.compress(b" " * (200 << 20), 1), {"content-encoding": "gzip"}, 413),
        (b"not gzip", {"content-encoding": "gzip"}, 400),
        (b'{"query":' + b'{"a":' * 70 + b"1" + b"}" * 71, {}, 400),
        (b"[" * 1_000_000, {}, 400),
        (b"\xff", {}, 400),
        (b"{}", {"host": "rebound.example"}, 403),
    ],
    ids=["size", "bomb", "gzip", "nesting", "brackets", "bytes", "host"],
)
def test_limits(served, data, headers, status):
    assert requests.post(f"{served.url}/_search", data=data, headers=headers).json()["status"] == status


def test_operators_get_health_metrics_and_a_log(served):
    served.search(q="private words")
    assert requests.get(f"{served.url}/_health").json() == {"status": "ok"}
    assert (
        f'reranker_engine_seconds_count{{engine="{served.space("in-one")}"}}'
        in requests.get(f"{served.url}/_metrics").text
    )
    assert "POST '/_search' 200" in served.log() and "private" not in served.log()


def test_listening_beyond_loopback_needs_a_choice(cli, served):
    cli("serve", *served.space.engines, "--host", "0.0.0.0", fails="RERANKER_TOKEN")


def test_a_token(serve, served):
    server = serve(*served.space.engines, RERANKER_TOKEN="sesame")
    for path in ("", "_search", "_msearch", "_metrics", "ui", "_fusion/suggest"):
        assert requests.get(f"{server.url}/{path}", headers={"authorization": "Bearer other"}).status_code == 401
    assert requests.get(f"{server.url}/_search", headers={"authorization": "Bearer sesame"}).ok
    assert OpenSearch(server.url, http_auth=("anyone", "sesame")).search(q="x")["hits"]["hits"]
    assert requests.get(f"{server.url}/_health").ok
    assert "sesame" not in server.log()


def test_indices_that_appear_or_vanish_are_noticed(space, serve):
    space.ranked("one", "a")
    url = serve(*space.engines).url + "/_search?q=x"
    space.ranked("two", "b")
    eventually(lambda: links(requests.get(url).json()) == [*"ab"])
    space.client.indices.delete(index=space("one"))
    eventually(lambda: requests.get(url).json()["_shards"] == {"total": 1, "successful": 1, "skipped": 0, "failed": 0})


def test_the_app_mounts_in_another(space):
    space.ranked("one", "a")
    app = Starlette(routes=[Mount("/fused", create_app(space.reranker()))])
    with serving(app) as url:
        assert links(OpenSearch(f"{url}/fused").search(q="x")) == ["a"]
        assert requests.get(f"{url}/fused/ui.js").ok
