"""With several engines, a read gets what the node answers for one index that holds all their documents."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from comparing import at, differences, hits, in_process, scrolled, searched_after, sources

from reranker.errors import InputError

ROSE = {"match": {"title": "rose"}}
RENAME = {"title": "name", "kind": "meta.type", "price": "cost", "day": "made", "notes": "reviews"}
TEXT = {"type": "text", "fields": {"raw": {"type": "keyword"}}}
NOTES = {"type": "nested", "properties": {"stars": {"type": "integer"}}}
SHARED = {"url": {"type": "keyword"}, "n": {"type": "integer"}, "hint": {"type": "completion"}}
OWN = {"title": TEXT, "kind": {"type": "keyword"}, "price": {"type": "float"}, "day": {"type": "date"}, "notes": NOTES}
EVEN = {"term": {"even": True}}


def document(n):
    own = {"url": f"https://e.example/{n}", "n": n, "even": n % 2 == 0, "hint": f"rose {n:03}"}
    own |= {"title": ("rose" if n % 5 else "clay") + " pad" * (n % 4), "notes": [{"stars": n % 6}]}
    own |= {"kind": "abc"[n % 7 % 3]} if n % 11 else {}
    own |= {"day": f"{1950 + n * 7 % 90}-01-01"} if n % 13 else {}
    return own | ({"price": n * 37 % 50 / 2} if n % 9 else {})


def renamed(source):
    own = {RENAME.get(name, name): value for name, value in source.items()}
    return own | {"meta": {"type": own.pop("meta.type")}} if "meta.type" in own else own


@pytest.fixture(scope="module")
def world(shared_space):
    """Ninety documents, in one index and split over two. `served(layout)` is a wrapper, made once."""
    space, node = shared_space, at(shared_space.url)

    def index(name, documents, properties=SHARED | OWN):
        space.index(name, [], properties, number_of_shards=1)
        node.ok(
            f"POST /{space(name)}/_bulk?refresh",
            [own for one in documents for own in ({"index": {"_id": one["n"]}}, one)],
        )
        return space(name)

    everything = list(map(document, range(90)))
    whole, one, two = index("whole", everything), index("one", everything[:50]), index("two", everything[50:])
    other = [{name: value for name, value in renamed(own).items() if name != "meta.type"} for own in everything[50:]]
    other = index("other", other, SHARED | {RENAME[name]: own for name, own in OWN.items()})
    low, high = {"range": {"n": {"lt": 60}}}, {"range": {"n": {"gte": 30}}}
    template = {"match": {"title": "{{query}}"}}
    layouts = {
        "plain": {"a": {"index": one}, "b": {"index": two}},
        "clusters": {"a": {"index": one}, "b": {"index": two, "cluster": "far"}},
        "renamed": {"a": {"index": one}, "b": {"index": other, "rename": RENAME}},
        "overlapping": {"a": {"index": whole, "filter": low}, "b": {"index": whole, "filter": high}},
        "aliases": {
            "a": {"index": space.alias("low", whole, filter=low)},
            "b": {"index": space.alias("high", whole, filter=high)},
        },
        "fields": {"a": {"index": one, "fields": ["title^2"]}, "b": {"index": two, "fields": ["title", "kind"]}},
        "chunked": {"a": {"index": one, "collapse": True}, "b": {"index": two}},
        "templated": {"a": {"index": one, "template": template}, "b": {"index": two}},
        "even": {"a": {"index": one, "filter": EVEN}, "b": {"index": space.alias("even", two, filter=EVEN)}},
        "odd": {"a": {"index": one, "filter": {"term": {"even": False}}}, "b": {"index": space("even")}},
        "elsewhere": {"c": {"index": whole}},
    }
    hosts = {}
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:

        def served(layout, worker=0, secret="shared by workers"):
            if (layout, worker, secret) not in hosts:
                patch.setenv("RERANKER_SECRET", secret)
                far = {"clusters": {"far": {"url": space.url}}} if layout == "clusters" else {}
                hosts[layout, worker, secret] = stack.enter_context(
                    in_process(space.reranker(engines=layouts[layout], **far))
                )
            return hosts[layout, worker, secret]

        yield SimpleNamespace(space=space, node=node, whole=whole, other=other, served=served, layouts=layouts)


def plain(reply):
    """Without what depends on the index that a document is in."""
    if isinstance(reply, list):
        return list(map(plain, reply))
    if not isinstance(reply, dict):
        return reply
    return {name: plain(own) for name, own in reply.items() if name not in ("_index", "_score", "max_score", "_seq_no")}


def check(world, layout, body, params=""):
    theirs = world.node.ok(f"POST /{world.whole}/_search{params}", body)
    assert not differences(plain(theirs), plain(world.served(layout).ok(f"POST /_search{params}", body)))


LAYOUTS = ["plain", "clusters", "renamed", "overlapping", "aliases", "fields", "chunked", "templated"]
SORTS = [
    ["n"], [{"price": "desc"}, "n"], [{"price": {"missing": "_first"}}, "n"], ["kind", {"n": "desc"}], ["day", "n"],
    [{"kind": {"order": "desc", "missing": "_first"}}, "n"], [{"kind": "desc"}, "price", "n"], ["title.raw", "n"],
    [{"price": {"missing": 7}}, "n"], [{"notes.stars": {"nested": {"path": "notes"}}}, "n"],
]  # fmt: skip
KINDS = {"terms": {"field": "kind"}}
FACETS = {
    "kinds": KINDS | {"aggs": {"mean": {"avg": {"field": "price"}}, "last": {"max": {"field": "day"}}}},
    "top": {"terms": {"field": "price", "size": 3, "shard_size": 999}},
    "by_mean": {"terms": {"field": "kind", "order": {"mean": "desc"}}, "aggs": {"mean": {"avg": {"field": "n"}}}},
    "rare": {
        "terms": {"field": "price", "min_doc_count": 2, "order": {"_key": "desc"}, "missing": 99, "shard_size": 999}
    },
    "flags": {"terms": {"field": "even"}},
    "steps": {"histogram": {"field": "n", "interval": 20}, "aggs": {"kinds": KINDS}},
    "years": {"date_histogram": {"field": "day", "calendar_interval": "year", "min_doc_count": 1}},
    "ranges": {"range": {"field": "price", "keyed": True, "ranges": [{"to": 5}, {"from": 5}]}},
    "filters": {"filters": {"filters": {"a": {"term": {"kind": "a"}}}, "other_bucket": True}},
    "listed": {"filters": {"filters": [{"term": {"kind": "a"}}, EVEN]}},
    "stats": {"stats": {"field": "price"}, "meta": {"unit": "coins"}},
    "gaps": {"histogram": {"field": "n", "interval": 0.25}, "aggs": {"mean": {"avg": {"field": "price"}}}},
    "none": {"missing": {"field": "kind"}},
    "distinct": {"cardinality": {"field": "kind"}},
    "stars": {"nested": {"path": "notes"}, "aggs": {"sum": {"sum": {"field": "notes.stars"}}}},
    "price": {"filter": EVEN, "aggs": {"price": {"min": {"field": "price"}}}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("method", ["auto", "rrf"])
def test_totals(world, layout, method):
    wrapper, body = world.served(layout), {"query": ROSE, "ext": {"fusion": {"method": method, "depth": 5}}}
    assert wrapper.ok("POST /_search", body)["hits"]["total"] == {"value": 72, "relation": "eq"}
    assert wrapper.ok("POST /_search?track_total_hits=20", body)["hits"]["total"] == {"value": 20, "relation": "gte"}
    assert wrapper.ok("POST /_count", body)["count"] == 72


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sorts_by_field(world, layout):
    for sort in SORTS:
        check(world, layout, {"query": ROSE, "sort": sort, "size": 90})
        check(world, layout, {"query": ROSE, "sort": sort, "from": 60, "size": 5})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_search_after(world, layout):
    for sort in SORTS[1:6]:
        body = {"query": ROSE, "sort": sort, "size": 25}
        theirs = searched_after([world.node], f"/{world.whole}/_search", body)
        assert not differences(plain(theirs), plain(searched_after([world.served(layout)], "/_search", body))), sort
    pages = searched_after([world.served(layout)], "/_search", {"query": ROSE, "sort": ["_score", "n"], "size": 25})
    assert sorted(n for page in pages for n in sources(page, "n")) == [n for n in range(90) if n % 5]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_collapse(world, layout):
    check(world, layout, {"query": ROSE, "sort": ["price", "n"], "collapse": {"field": "kind"}})
    check(world, layout, {"query": ROSE, "sort": ["day", "n"], "collapse": {"field": "price"}, "from": 20})
    by_score = world.served(layout).ok("POST /_search", {"query": ROSE, "collapse": {"field": "kind"}})
    assert sorted(map(str, sources(by_score, "kind"))) == ["None", "a", "b", "c"]


def test_inner_hits_of_a_collapse_come_from_all_engines(world):
    collapse = {"field": "kind", "inner_hits": {"name": "more", "sort": [{"n": "desc"}]}}
    check(world, "plain", {"query": ROSE, "sort": ["n"], "collapse": collapse})


@pytest.mark.parametrize("layout", LAYOUTS)
def test_min_score_cuts_the_list(world, layout):
    wrapper, body = world.served(layout), {"query": ROSE, "size": 90}
    everything = hits(wrapper.ok("POST /_search", body))
    least = everything[30]["_score"] * 0.9999
    kept = wrapper.ok("POST /_search", body | {"min_score": least})
    assert sources(kept) == [hit["_source"]["url"] for hit in everything if hit["_score"] >= least]
    assert kept["hits"]["total"]["value"] == len(hits(kept)) < 72


@pytest.mark.parametrize("layout", LAYOUTS[:-1])
def test_rescore(world, layout):
    by_number = {"function_score": {"query": {"term": {"kind": "a"}}, "field_value_factor": {"field": "n"}}}
    rescore = {"window_size": 90, "query": {"rescore_query": by_number, "rescore_query_weight": 1000}}
    body = {"query": ROSE, "rescore": rescore, "size": 90}
    found = sources(world.served(layout).ok("POST /_search", body), "kind")
    assert found[: found.count("a")] == ["a"] * sources(world.node.search(world.whole, **body), "kind").count("a")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("facet", FACETS)
def test_facets(world, layout, facet):
    body = {"query": ROSE, "size": 0, "aggs": {facet: FACETS[facet]}, "post_filter": {"term": {"kind": "a"}}}
    check(world, layout, body, "?typed_keys=true")


def test_facets_count_each_engines_own_matches(world):
    """Only the second engine searches `kind`, and only even documents pass the filters."""
    for layout, query in {"fields": {"range": {"n": {"gte": 50}}}, "even": EVEN}.items():
        theirs = world.node.search(
            world.whole, query={"bool": {"filter": [query, {"term": {"kind": "a"}}]}}, aggs=FACETS
        )
        ours = world.served(layout).ok("POST /_search?text=a", {"aggs": FACETS})
        assert not differences(theirs["aggregations"], ours["aggregations"])


def test_added_up_dates_keep_their_format_and_their_gaps(world):
    years = {"date_histogram": {"field": "day", "calendar_interval": "year", "format": "yyyy"}}
    body = {"query": {"terms": {"n": [1, 2, 60, 61]}}, "aggs": {"years": years, "days": {"stats": {"field": "day"}}}}
    theirs = world.node.search(world.whole, **body)["aggregations"]
    del theirs["days"]["avg_as_string"], theirs["days"]["sum_as_string"]  # only a cluster could format these
    assert not differences(theirs, world.served("renamed").ok("POST /_search", body)["aggregations"])


def test_chunks_are_counted_in_facets_and_their_page_once_in_the_hits(space):
    space.index("one", [{"url": f"https://e.example/long#{n}", "n": n} for n in range(5)])
    space.index("two", [{"url": "https://e.example/short", "n": 2}, {"url": "https://e.example/long", "n": 9}])
    body = {"sort": {"n": "desc"}, "aggs": {"sum": {"sum": {"field": "n"}}}}
    with in_process(space.reranker()) as wrapper:
        reply = wrapper.ok("POST /_search", body)
    assert (sources(reply, "n"), reply["hits"]["total"]["value"]) == ([9, 2], 2)
    assert reply["aggregations"] == {"sum": {"value": 21}}


def test_an_index_filter_cannot_pass_a_filter(world):
    assert "index_filter" in world.served("even").refusal("POST /_field_caps?fields=n", {"index_filter": EVEN})
    lookup = {"terms": {"kind": {"index": world.whole, "id": "1", "path": "kind"}}}
    assert "not allowed" in world.served("plain").refusal("POST /_field_caps?fields=n", {"index_filter": lookup})


def test_facets_that_cannot_be_added_up_are_refused(world):
    body = {"aggs": {"a": {"percentiles": {"field": "price"}}}}
    assert "percentiles" in world.served("clusters").refusal("POST /_search", body)


@pytest.mark.parametrize("layout", ["plain", "clusters", "renamed", "fields"])
def test_suggestions(world, layout):
    check(world, layout, {"suggest": {"a": {"prefix": "rose 0", "completion": {"field": "hint", "size": 60}}}})
    check(world, layout, {"suggest": {"text": "rosa clai", "a": {"term": {"field": "title"}}}}, "?typed_keys=true")


def test_suggestions_cannot_pass_a_filter(world):
    assert "suggest" in world.served("even").refusal("GET /_search?suggest_field=title&suggest_text=rosa")


@pytest.mark.parametrize("layout", [*LAYOUTS, "even"])
def test_exports_go_on_in_any_worker(world, layout):
    workers, body = [world.served(layout), world.served(layout, worker=1)], {"query": ROSE, "size": 25}
    expected = [document(n) for n in range(90) if n % 5 and (layout != "even" or n % 2 == 0)]
    batches = scrolled(workers, "/_search?scroll=1m", body)
    assert sorted((hit["_source"] for own in batches for hit in hits(own)), key=lambda own: own["n"]) == expected
    assert {batch["hits"]["total"]["value"] for batch in batches} == {len(expected)}
    id_ = workers[0].ok("POST /a,b/_search/point_in_time?keep_alive=1m")["pit_id"]
    pages = searched_after(workers, "/_search", body | {"sort": "n", "pit": {"id": id_}})
    assert [hit["_source"] for page in pages for hit in hits(page)] == expected
    workers[1].ok("DELETE /_search/point_in_time", {"pit_id": [id_]})
    assert workers[0]("POST /_search", body | {"pit": {"id": id_}})[0] == 404


def test_a_point_in_time_does_not_see_later_writes(space):
    indices = space.ranked("one", "ab"), space.ranked("two", "cd")
    with in_process(space.reranker()) as wrapper:
        pit = {"id": wrapper.ok(f"POST /{space.all}/_search/point_in_time?keep_alive=1m")["pit_id"]}
        space.client.index(index=indices[0], body={"url": "e"}, refresh=True)
        space.client.delete(index=indices[1], id="0", refresh=True)
        assert sources(wrapper.ok("POST /_search", {"pit": pit, "sort": "url"})) == [*"abcd"]
        wrapper.ok("DELETE /_search/point_in_time", {"pit_id": [pit["id"]]})


def test_ids_of_exports_are_bound(world):
    def opened(host, indices):
        scroll = host.ok(f"GET /{indices}/_search?scroll=1m&size=1")["_scroll_id"]
        return scroll, host.ok(f"POST /{indices}/_search/point_in_time?keep_alive=1m")["pit_id"]

    def statuses(host, scroll, pit):
        return {
            host("POST /_search/scroll", {"scroll_id": scroll, "scroll": "1m"})[0],
            host("POST /_search", {"pit": {"id": pit}})[0],
            host("DELETE /_search/scroll", {"scroll_id": scroll})[0],
            host("DELETE /_search/point_in_time", {"pit_id": [pit]})[0],
        }

    wrapper = world.served("even")
    own, raw = opened(wrapper, "a,b"), opened(world.node, world.whole)
    for ids in (raw, own[::-1], ("_all", "_all"), (None, None), (1, {}), [id_[:-4] for id_ in own]):
        assert statuses(wrapper, *ids) == {400}
    assert wrapper("DELETE /_search/scroll/_all")[0] == wrapper("DELETE /_search/point_in_time/_all")[0] == 400
    assert statuses(world.served("even", secret="another"), *own) == statuses(world.served("odd"), *own) == {400}
    assert statuses(world.served("elsewhere"), *own) == {404}
    assert statuses(wrapper, *own) == statuses(world.node, *raw) == {200}


def test_reads_by_id_obey_filters(world):
    wrapper = world.served("even")
    for engine, shown, hidden in (("a", 2, 3), ("b", 52, 53), ("*", 52, 3)):
        assert wrapper.ok(f"GET /{engine}/_source/{shown}") == document(shown)
        assert {
            wrapper(f"{method} /{engine}/{api}/{hidden}")[0]
            for method in ("GET", "HEAD")
            for api in ("_doc", "_source")
        } == {404}
    found = wrapper.ok("POST /a,b/_mget", {"ids": [2, 3, 52, 53]})["docs"]
    assert [own.get("_source") for own in found] == [document(2), None, document(52), None]
    assert wrapper("GET /a/_doc/2?version=7")[0] == 409
    for hit in hits(wrapper.ok("GET /_search?size=90"))[::20]:
        assert wrapper.ok(f"GET /{hit['_index']}/_doc/{hit['_id']}")["_source"] == hit["_source"]


RENAMED_QUERIES = [
    {"term": {"title.raw": "rose pad"}}, {"terms": {"kind": ["a"], "boost": 2}}, {"exists": {"field": "price"}},
    {"multi_match": {"query": "clay", "fields": ["ti*^2"]}},
    {"simple_query_string": {"query": "clay", "fields": ["title"]}},
    {"query_string": {"query": 'title:"rose pad" AND -kind:a AND price:[2 TO 20] AND _exists_:day'}},
    {"query_string": {"query": "+(-title:clay) price:>3"}}, {"query_string": {"query": "_exists_: price"}},
    {"query_string": {"query": r"title.\*:clay"}}, {"query_string": {"query": r"ti\*:clay"}},
    {"query_string": {"query": "_exists_:(price AND day)"}}, {"query_string": {"query": '_exists_:"price"'}},
    {"query_string": {"query": "clay", "default_field": "ti*"}}, {"exists": {"field": "pri*"}},
    {"query_string": {"query": r"ti\tle:clay"}},
    {"bool": {"must_not": {"range": {"day": {"gte": "1990-01-01"}}}}},
    {"nested": {"path": "notes", "query": {"term": {"notes.stars": 2}}, "inner_hits": {}}},
    {"function_score": {"query": ROSE, "functions": [{"filter": {"term": {"kind": "a"}}, "weight": 2}]}},
    {"span_first": {"match": {"span_term": {"title": "clay"}}, "end": 1}},
    {"intervals": {"title": {"match": {"query": "clay"}}}},
    {"more_like_this": {"like": "clay", "fields": ["title"], "min_term_freq": 1, "min_doc_freq": 1}},
    {"script": {"script": "doc['price'].size() > 0"}},
]  # fmt: skip
UNTRANSLATABLE = ("ti\\\\*", "default_field", "pri*", "span_first", "intervals", "like", "script")


@pytest.mark.parametrize("text", map(json.dumps, RENAMED_QUERIES))
def test_a_clause_is_renamed_or_refused(world, text):
    query, wrapper = json.loads(text), world.served("renamed")
    if any(word in text for word in UNTRANSLATABLE):
        assert "cannot translate" in wrapper.refusal("POST /_search", {"query": query})
        return
    body = {"sort": "n", "size": 90}
    check(world, "renamed", body | {"query": query})
    if "inner_hits" not in text:
        check(world, "renamed", body | {"post_filter": query})
        ours = wrapper.ok("POST /_search", body | {"ext": {"fusion": {"filter": query}}})
        assert sources(ours) == sources(world.node.search(world.whole, query=query, **body))


@pytest.mark.parametrize(
    "options",
    [
        {"_source": ["title", "kind"]}, {"_source": {"excludes": ["kind", "notes.stars"]}}, {"_source": "p*"},
        {"_source": "m*"}, {"highlight": {"fields": {"title": {}}}}, {"highlight": {"fields": {"*": {}}}},
        {"fields": ["kind", {"field": "day", "format": "yyyy"}]}, {"docvalue_fields": ["price", "title.raw"]},
        {"fields": ["pri*"]}, {"aggs": {"a": {"top_hits": {"sort": "n", "from": 38}}}},
        {"query": {"nested": {"path": "notes", "query": {"match_all": {}}, "inner_hits": {"_source": "notes.*"}}}},
    ],
    ids=json.dumps,
)  # fmt: skip
def test_hits_have_the_callers_names(world, options):
    check(world, "renamed", {"query": ROSE, "sort": "n", "from": 60, "size": 4} | options)


def test_other_reads_have_the_callers_names(world):
    wrapper, node = world.served("renamed"), world.node
    for rest in (
        "_doc/52",
        "_doc/52?_source=kind,n",
        "_doc/52?_source=false",
        "_source/52?_source_excludes=title",
        "_doc/none",
    ):
        assert not differences(plain(node(f"GET /{world.whole}/{rest}")[1]), plain(wrapper(f"GET /b/{rest}")[1])), rest
    for rest in ("_mapping", "_mapping/field/title,kind,notes.stars,pri*"):
        assert wrapper.ok(f"GET /b/{rest}")[world.other] == node.ok(f"GET /{world.whole}/{rest}")[world.whole]
    for fields in ("ti*,kind", "*"):
        theirs = node.ok(f"GET /{world.whole}/_field_caps?fields={fields}")
        ours = wrapper.ok(f"GET /_field_caps?fields={fields}")["fields"]
        ours.pop("meta", None)  # the object that `kind` came from
        assert ours == theirs["fields"]


def test_python_callers_get_the_refusal_too(world):
    search = world.space.reranker(engines=world.layouts["renamed"])
    with pytest.raises(InputError, match="cannot translate"):
        search.search("rose", filter={"script": {"script": "doc['price'].size() > 0"}})


@pytest.mark.parametrize("inner", [[KINDS], "kind", None])
def test_inner_facets_that_are_no_object_are_refused(world, inner):
    body = {"aggs": {"a": KINDS | {"aggs": inner}}}
    assert world.node(f"POST /{world.whole}/_search", body)[0] == 400
    assert "[aggs]" in world.served("clusters").refusal("POST /_search", body)
