"""What stock clients send. `client_requests.jsonl` was recorded while each ran, unmodified, against the wrapper."""

import json
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from comparing import at, differences, hits, in_process, scrolled, sources
from opensearchpy import OpenSearch, helpers
from support import Space

RECORDED = [json.loads(line) for line in Path(__file__).with_name("client_requests.jsonl").read_text().splitlines()]
SETTINGS = {"knn": True, "knn.derived_source.enabled": False}  # with it, a read by id breaks the shard on 3.5.0
PROPERTIES = {
    "url": {"type": "keyword"},
    "title": {"type": "text", "fields": {"suggest": {"type": "search_as_you_type"}}},
    "content": {"type": "text"},
    "kind": {"type": "keyword"},
    "price": {"type": "integer"},
    "day": {"type": "date"},
    "hint": {"type": "completion"},
    "embedding": {"type": "knn_vector", "dimension": 2, "method": {"name": "hnsw", "engine": "lucene"}},
}


def product(n):
    """Eight of the first 240 are roses."""
    word = "rose" if n % 30 == 0 else "spade"
    return {
        "id": str(n),
        "url": f"https://e.example/{n}",
        "title": f"{word} {n}",
        "content": f"a garden {word}" + " pad" * (n % 7),
        "kind": "abcd"[n % 4],
        "price": n,
        "day": f"{1800 + n}-01-01",
        "hint": f"{word} {n}",
        "embedding": [n, 1],
        "metadata": {"n": n},
    }


@pytest.fixture(scope="module")
def shop(knn_cluster):
    """Two engines. The index `whole` is one index with the products of both."""
    with Space(knn_cluster) as space:
        node = at(space.url)
        for name, numbers in {"shop-one": range(130), "shop-two": range(130, 240), "whole": range(240)}.items():
            space.index(name, [], PROPERTIES, **SETTINGS)
            lines = [line for n in numbers for line in ({"index": {"_id": n}}, product(n))]
            node.ok(f"POST /{space(name)}/_bulk?refresh", lines)
        with in_process(space.reranker(space("shop-*"))) as wrapper:
            yield SimpleNamespace(space=space, node=node, wrapper=wrapper, both=space("shop-*"))


def unranked(reply):
    """Without scores, nor the order that they give: those are the wrapper's own."""
    if "responses" in reply:
        return list(map(unranked, reply["responses"]))
    if "hits" not in reply:
        return reply
    found = [{name: own for name, own in hit.items() if name != "_score"} for hit in hits(reply)]
    if not any("sort" in hit for hit in found):
        found.sort(key=lambda hit: hit["_source"]["price"] if "_id" not in hit else int(hit["_id"]))
    return reply | {"hits": reply["hits"] | {"hits": found, "max_score": None}}


@pytest.mark.parametrize("recorded", RECORDED, ids=[own[0] for own in RECORDED])
def test_a_recorded_request_gets_the_nodes_answer(shop, recorded):
    _, line, body = json.loads(json.dumps(recorded).replace("shop-", shop.space("shop-")))
    if "scroll=" in line:
        theirs, ours = (scrolled([host], line.split()[1], body) for host in (shop.node, shop.wrapper))
        prices = [sorted(price for batch in own for price in sources(batch, "price")) for own in (theirs, ours)]
        assert prices[0] == prices[1] != []
        return
    (status, ours), (expected, theirs) = shop.wrapper(line, body), shop.node(line, body)
    if "*/_doc/" in line:  # the node reads by id from one index only
        expected, theirs = shop.node(line.replace("shop-*", "whole"))
        ours, theirs = ours.get("_source"), theirs.get("_source")
        assert (status, ours) == (expected, theirs)
    elif line == "GET /":
        assert ours["version"] == theirs["version"] | {"build_flavor": "default"}
    else:
        assert status == expected == 200
        assert not differences(unranked(theirs), unranked(ours))


ROSE = {"match": {"title": "rose"}}


@pytest.mark.parametrize(
    "options",
    [
        {"sort": "_score"},
        {"sort": {"_score": "desc"}},
        {"sort": []},
        {"sort": {"day": "desc"}},
        {"version": False, "seq_no_primary_term": False, "size": 10_000},
        {"version": True, "seq_no_primary_term": True},
        {"suggest": {"a": {"text": "rosa", "term": {"field": "title"}}}},
        {"fields": ["kind"]},
        {"collapse": {"field": "kind"}, "sort": "price"},
        {"min_score": 0.01},
        {"min_score": 99},
    ],
    ids=json.dumps,
)
def test_options_of_a_result_page(shop, options):
    theirs, ours = (host.search(shop.both, query=ROSE, **options) for host in (shop.node, shop.wrapper))
    assert not differences(unranked(theirs), unranked(ours))


@pytest.mark.parametrize("name", ["shop-one", "shop-two"])
def test_indices_boost_puts_an_index_first(shop, name):
    reply = shop.wrapper.search(shop.both, query=ROSE, indices_boost=[{shop.space(name): 10}], size=3)
    assert [hit["_index"] for hit in hits(reply)] == [shop.space(name)] * 3


def test_q_is_the_clusters_syntax_and_text_is_plain(shop):
    assert sorted(sources(shop.wrapper.ok("GET /_search?q=kind:a+AND+title:rose"), "price")) == [0, 60, 120, 180]
    assert shop.wrapper.ok("GET /_count?text=-rose+AND+(")["count"] == 8


def test_five_thousand_matches(space, serve):
    for name, numbers in {"one": range(3000), "two": range(3000, 5000)}.items():
        space.index(name, [{"url": f"https://e.example/{n}", "text": "x"} for n in numbers])
    with closing(OpenSearch(serve(*space.engines, "--timeout", 30).url)) as client:
        body = {"query": {"match": {"text": "x"}}}
        assert client.search(body=body, track_total_hits=True)["hits"]["total"] == {"value": 5000, "relation": "eq"}
        assert client.search(body=body, rest_total_hits_as_int=True)["hits"]["total"] == 5000
        assert client.count(body=body)["count"] == 5000
        first = sources(client.search(body=body, size=500))
        assert len(set(first)) == 500 and sources(client.search(body=body, from_=100)) == first[100:110]
        assert len({hit["_source"]["url"] for hit in helpers.scan(client, body)}) == 5000


def test_a_routed_hit_can_be_read_again(space):
    index = space.index("one", [], number_of_shards=5)
    for name in "abc":
        space.client.index(index=index, id=name, routing=f"to-{name}", body={"url": name}, refresh=True)
    with in_process(space.reranker()) as wrapper:
        found = hits(wrapper.search(index))
        assert sorted(hit["_routing"] for hit in found) == ["to-a", "to-b", "to-c"]
        for hit in found:
            assert wrapper.ok(f"GET /{index}/_source/{hit['_id']}?routing={hit['_routing']}") == hit["_source"]
        for rest in (
            "_search?routing=to-a",
            "_count?routing=to-b",
            "_doc/a",
            "_doc/b?routing=to-a",
            "_search?preference=_shards:1",
        ):
            assert not differences(at(space.url)(f"GET /{index}/{rest}"), wrapper(f"GET /{index}/{rest}")), rest


def test_indices_that_are_made_or_closed_after_start_up(space):
    one = space.ranked("one", "a")
    with in_process(space.reranker()) as wrapper:
        wrapper.search(one)
        two = space.ranked("two", "b")
        assert sources(wrapper.search(two)) == ["b"]
        space.client.indices.close(index=two)
        for _ in range(2):  # before and after the wrapper has noticed
            for path in (f"{space.all}/_search", f"{one},{two}/_search?ignore_unavailable=true"):
                reply = wrapper.ok(f"GET /{path}")
                assert (sources(reply), reply["_shards"]["failed"]) == (["a"], 0)
            status, reply = wrapper(f"GET /{two}/_search")
            assert (status, reply["error"]["type"]) == (400, "index_closed_exception")
        (failure,) = wrapper.search(f"{one},{two}")["_shards"]["failures"]
        assert failure["index"] == two and failure["node"]  # Java's client reads the index only beside a node


def test_facets_over_more_indices_than_fit_in_a_url(space):
    """The names are long, as 520 indices would take a minute to make."""
    for n in range(24):
        space.ranked(f"{n}-{'long' * 58}", [f"page{n}"])
    assert len(",".join(space.names())) > 4096
    with in_process(space.reranker()) as wrapper:
        reply = wrapper.ok("POST /_search", {"aggs": {"pages": {"value_count": {"field": "url"}}}})
        assert reply["aggregations"] == {"pages": {"value": 24}}
        assert len(wrapper.ok("GET /_mapping")) == 24
    space.client.indices.delete(index=space("1*"))  # the fixture deletes the rest by name


def test_a_misspelt_query_is_logged_and_is_no_engines_failure(shop, caplog):
    def failures():
        text = shop.wrapper.text("GET /_metrics")
        return sum(float(line.split()[-1]) for line in text.splitlines() if "failures_total{" in line)

    before = failures()
    with caplog.at_level("INFO", "reranker.requests"):
        assert "mtach" in shop.wrapper.refusal("POST /_search", {"query": {"mtach": {}}})
    assert "mtach" in caplog.text and failures() == before


@pytest.mark.parametrize("line", ["PUT /a/_doc/1", "POST /_bulk", "DELETE /a", "POST /a/_update/1", "POST /a/_doc"])
def test_a_write_is_told_where_to_go(shop, line):
    status, reply = shop.wrapper(line)
    assert status == 405 and "send writes to the cluster itself" in reply["error"]["reason"]
