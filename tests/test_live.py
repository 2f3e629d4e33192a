import random

import pytest
from support import free_port, urls

from reranker import InputError, Reranker, SearchError, fuse
from reranker.fusion.methods import METHODS

LONG = "https://e.example/" + "Long" * 80
MAPPINGS = {
    "keyword": {"url": {"type": "keyword"}},
    "dynamic": {},
    "normalised": {"url": {"type": "keyword", "normalizer": "lowercase"}},
    "no doc values": {"url": {"type": "keyword", "doc_values": False}},
    "text": {"url": {"type": "text"}},
    "null value": {"url": {"type": "keyword", "null_value": "none"}},
}


def test_a_page_in_two_indices_is_one_hit(space):
    one, two = space.ranked("one", "abc"), space.ranked("two", "dec")
    reranker = Reranker(space.client, indices=space.all, method="rrf", timeout=30)
    pages = [reranker.search("x", size=2, from_=start) for start in (0, 2, 4, 6)]
    assert [urls(page.hits) for page in pages] == [[*"ca"], [*"db"], ["e"], []]
    hit = pages[0].hits[0]
    assert (hit.score, hit.ranks, hit.source["title"]) == (pytest.approx(2 / 63), {one: 3, two: 3}, "one 2")
    assert (pages[0].total, pages[0].failures, pages[0].cut) == (5, {}, [])
    assert reranker.search("x", depth=2).cut == [one, two]


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("several", [False, True])
def test_the_fast_path_equals_reading_every_source(space, mapping, several):
    draw = random.Random(0)
    keys = [*(f"https://e.example/{p}{n}" for p in "aA" for n in range(5)), LONG, f"{LONG}/", f"{LONG}2", None]
    keys += [["https://e.example/z", "https://e.example/a1"]] * several
    plain = {}
    for name in ("one", "two"):
        documents = [{"url": draw.choice(keys), "n": n, "text": "x" + " pad" * draw.randrange(4)} for n in range(40)]
        index = space.index(name, documents, MAPPINGS[mapping], number_of_shards=2)
        hits = space.client.search(index=index, body={"query": {"match": {"text": "x"}}, "size": 40})["hits"]["hits"]
        firsts = [url[0] if isinstance(url := hit["_source"]["url"], list) else url for hit in hits]
        plain[index] = [{"url": url, "source": hit["_source"]} for url, hit in zip(firsts, hits, strict=True)]
    reranker, expected = space.reranker(method="rrf"), fuse(plain)
    found = [hit for start in range(0, 70, 7) for hit in reranker.search({"match": {"text": "x"}}, 7, start).hits]
    assert [(hit.url, hit.ranks, hit.source) for hit in found] == [
        (hit.url, hit.ranks, plain[hit.engine][hit.position]["source"]) for hit in expected
    ]
    assert any(len(hit.url) > 256 and len(hit.ranks) == 2 for hit in found)


def test_filtered_aliases_never_show_each_others_documents(space):
    documents = [{"url": f"u{n}", "owner": owner, "text": "x"} for n in range(5) for owner in ("red", "blue")]
    index = space.index("shared", documents)
    for owner in ("red", "blue"):
        alias = space.alias(owner, index, filter={"term": {"owner": owner}})
        assert [hit.source["owner"] for hit in space.reranker(alias).search("x").hits] == [owner] * 5
    assert all(len(hit.ranks) == 2 for hit in space.reranker(f"{space('red')},{space('blue')}").search("x").hits)


def test_a_namesake_in_another_index_is_not_shown_in_a_hits_place(space):
    space.index("one", [{"url": "short", "text": "x x x"}], {})
    space.index("two", [{"url": LONG, "text": "x y z w"}], {})
    reranker = space.reranker(f"both={space.all}")
    hits = [reranker.search("x", size=1, from_=start).hits[0] for start in (0, 1)]
    assert [hit.source["url"] for hit in hits] == urls(hits) == ["short", LONG]


def test_a_weight_does_not_serve_an_index_past_its_fixed_filter(space):
    engines = {
        "public": {"index": space.all, "filter": {"term": {"url": "a"}}},
        space.ranked("one", "ab"): {"weight": 2},
    }
    with pytest.raises(InputError, match="unknown engine"):
        space.reranker(space.all, engines=engines).search("x")


def test_a_document_with_half_an_emoji_is_shown(space):
    space.ranked("one", "a")
    index = space.index("two", [], {"url": {"type": "keyword"}, "odd": {"type": "object", "enabled": False}})
    body = '{"url": "b", "text": "x", "odd": {"cut": "\\ud83d", "vast": 1e999}}'
    space.client.index(index=index, body=body, refresh=True)
    results = space.reranker().search("x")
    assert (results.failures, results.hits[1].source["odd"]) == ({}, {"cut": "?", "vast": "1e999"})


def test_an_engine_that_fails_in_the_aggregations_is_named(space):
    space.ranked("one", "a")
    two = space.ranked("two", "b", properties=MAPPINGS["text"])
    results = space.reranker().search("x", aggs={"urls": {"terms": {"field": "url"}}})
    assert (len(results.hits), list(results.failures)) == (2, [two])
    assert results.aggregations["urls"]["buckets"] == [{"key": "a", "doc_count": 1}]


def test_collapsing_stops_at_the_result_window(space):
    index = space.ranked("chunks", "a" * 20 + "b", properties=MAPPINGS["text"], max_result_window=10)
    results = space.reranker(engines={"e": {"index": index, "collapse": True, "depth": 3}}).search("x")
    assert (urls(results.hits), results.cut, results.failures) == (["a"], ["e"], {})


def test_an_index_reached_twice_votes_once(space):
    one, two = space.ranked("one", "a"), space.ranked("two", "a")
    both = space.alias("both", f"{one},{two}")
    assert space.reranker(f"{one},{space.all}", method="rrf").search("x").hits[0].ranks == {one: 1, two: 1}
    assert space.reranker(both).search("x").hits[0].ranks == {both: 1}
    assert space.reranker(f"logs={space.all}").search("x").hits[0].ranks == {"logs": 1}


def test_a_data_stream_is_one_engine(space):
    stream, client = space("stream"), space.client
    client.indices.put_index_template(name=stream, body={"index_patterns": [stream], "data_stream": {}})
    try:
        for url in "ab":
            client.index(index=stream, body={"@timestamp": 0, "url": url, "text": "x"}, op_type="create", refresh=True)
            client.indices.rollover(alias=stream)
        hits = space.reranker().search("x").hits
        assert [(list(hit.ranks), hit.source["text"]) for hit in hits] == [([stream], "x")] * 2
    finally:
        client.indices.delete_data_stream(name=stream)
        client.indices.delete_index_template(name=stream)


def test_each_engine_has_its_own_key(space):
    link = "https://e.example/a"
    nested = {"page": {"type": "nested", "properties": {"link": {"type": "keyword"}}}}
    engines = {
        "object": {"index": space.index("o", [{"page": {"link": link}, "text": "x"}], {}), "key": "page.link"},
        "nested": {"index": space.index("n", [{"page": [{"link": link}], "text": "x"}], nested), "key": "page.link"},
        "relative": {"index": space.ranked("r", ["/a"]), "base_url": "https://e.example/"},
        "private": {"index": space.ranked("p", [link]), "key": False},
        "by_id": {"index": space.ranked("i", [link]), "key": "_id"},
    }
    ranks = [sorted(hit.ranks) for hit in space.reranker(engines=engines, method="rrf").search("x").hits]
    assert (ranks[0], sorted(ranks[1:])) == (["nested", "object", "relative"], [["by_id"], ["private"]])


@pytest.mark.parametrize("mapping", ["keyword", "text"])
def test_chunks_collapse_on_the_key(space, mapping):
    index = space.ranked("chunks", "aaaaaaabbbc", properties=MAPPINGS[mapping])
    hits = space.reranker(engines={"e": {"index": index, "collapse": True, "depth": 2}}, method="rrf").search("x").hits
    assert [(hit.url, hit.ranks, hit.source["title"]) for hit in hits] == [
        ("a", {"e": 1}, "chunks 0"),
        ("b", {"e": 2}, "chunks 7"),
        ("c", {"e": 3}, "chunks 10"),
    ]


def test_templates_take_text_and_params_as_values(space):
    documents = [{"url": url, "text": text, "size": n} for n, (url, text) in enumerate(zip("abc", "xyx", strict=True))]
    index = space.index("docs", documents)
    engines = {
        "words": {"index": index, "template": {"match": {"text": "{{query}}"}}},
        "sizes": {"index": index, "template": '{"terms": {"size": "{{sizes}}"}}'},
    }
    reranker = space.reranker(engines=engines)
    assert urls(reranker.search('x"}}, {{sizes}}', params={"sizes": [1, 2]}).hits) == [*"cab"]
    assert urls(reranker.search("x", params={"sizes": [1, 2]}, filter={"range": {"size": {"lt": 2}}}).hits) == [*"ab"]
    assert urls(reranker.search({"match": {"text": "y"}}, params={"sizes": []}).hits) == ["b"]
    for query, params, cause in [
        ("x", {}, "needs the param"),
        ("x", {"sizes": {"index": "other", "id": "1", "path": "p"}}, "holds an object"),
        ("x", {"sizes": [], "size": 1}, "'size'"),
        ({"term": {"text": "x"}}, {"sizes": []}, "template"),
        ({"match": {"title": "x"}}, {"sizes": []}, "does not search 'title'"),
        ("x", {"sizes": [], "relevant": [], "text": ""}, "'text'"),
    ]:
        with pytest.raises(InputError, match=cause):
            reranker.search(query, params=params)


def test_plain_text_is_never_syntax(space):
    space.ranked("one", "ab")
    assert urls(space.reranker().search('x AND NOT ( url:* "').hits) == [*"ab"]


def test_same_content_merges_on_live_engines(space):
    for name in ("one", "two"):
        space.index(name, [{"url": name, "text": "x " + " ".join(f"w{n}" for n in range(30))}])
    (hit,) = space.reranker(identity={"content": ["text"]}).search("x").hits
    assert (hit.url, hit.links) == ("one", ["two"])


def test_every_method_serves(space):
    lists = {space.ranked(name, keys): list(keys) for name, keys in {"one": "abc", "two": "cad"}.items()}
    reranker = space.reranker()
    for method in METHODS.functions.keys() - {"auto"}:
        method += "(norm=rank)" * method.startswith("comb")
        assert urls(reranker.search("x", method=method).hits) == urls(fuse(lists, method))
    assert reranker.search("x", method="combsum").hits[0].url == "a"


def test_an_engine_of_weight_zero_is_not_asked(space):
    space.ranked("one", "a")
    space.client.indices.close(index=(two := space.ranked("two", "b")))
    results = space.reranker(weights={two: 0}).search("x")
    assert (urls(results.hits), results.failures) == (["a"], {})


def test_a_closed_or_missing_engine_costs_only_its_votes(space, cli, write, tmp_path):
    one, two = space.ranked("one", "a"), space.ranked("two", "b")
    reranker = space.reranker(f"{one},{two},{space('absent')}", weights={two: 2})
    assert urls(reranker.search("x").hits) == [*"ba"]
    space.client.indices.close(index=two)
    results = reranker.search("x")
    assert (urls(results.hits), list(results.failures)) == (["a"], [space("absent"), two])
    command = "run", write("topics", "1\tx\n"), *space.engines, "-o", (output := write("out.run", "before"))
    cli(*command, fails="--allow-failures")
    assert output.read_text() == "before"
    assert f"{two} failed" in cli(*command, "--allow-failures").err
    space.client.indices.delete(index=one)
    with pytest.raises(SearchError, match="every engine failed"):
        reranker.search("x")


def test_a_failed_shard_gives_the_hits_and_a_failure(space):
    space.index("part-1", [{"url": "a", "n": "x"}])
    space.index("part-2", [{"url": "b", "n": 1}])
    results = space.reranker(f"both={space.all}").search({"match": {"n": "x"}})
    assert urls(results.hits) == ["a"]
    assert "1 of 2 shards failed" in results.failures["both"]


def test_engines_on_two_clusters_with_one_down(space):
    clusters = {"up": {"url": space.url}, "down": {"url": f"http://127.0.0.1:{free_port()}"}}
    engines = {name: {"index": space.ranked(name, "a"), "cluster": name} for name in ("default", *clusters)}
    results = space.reranker(engines=engines, clusters=clusters).search("x")
    assert results.hits[0].ranks == {"default": 1, "up": 1}
    assert "cannot reach" in results.failures["down"]


def test_mistakes_are_one_line(space, cli, write):
    space.index("one", [{"link": "a"}], {})
    cli("search", "x", *space.engines, fails="no key field 'url'")
    cli("search", "x", *space.engines, "--key", "link", "--method", "rff", fails="did you mean 'rrf'")
    cli("search", "x", *space.engines, "--key", "link", "--weight", "other=2", fails="'other'")
    cli("search", "x", "--indices", space("none*"), "--cluster", space.url, fails="no index matches")
    cli("search", "x", "--indices", "a", "--cluster", f"http://127.0.0.1:{free_port()}", fails="cannot reach")
    cli("search", "x", "--config", write("c.toml", "[engines.a]\nwieght = 2"), fails="did you mean 'weight'")
    cli("run", "absent.tsv", *space.engines, fails="absent.tsv")


def test_a_hit_shows_the_document_that_matched_and_not_another_with_its_url(space):
    others = [{"url": "a", "text": "other"}, {"url": ["a", "b"], "text": "other"}]
    space.index("one", [*others, {"url": "a", "text": "tea"}, {"url": "c", "text": "tea cup"}])
    space.index("two", [{"url": "d", "text": "tea"}])
    shown = {hit.url: hit.source["text"] for hit in space.reranker(method="rrf").search("tea").hits}
    assert shown == {"a": "tea", "c": "tea cup", "d": "tea"}


@pytest.mark.parametrize("method", ["auto", "rrf"])
def test_a_collapsing_engine_shows_no_document_that_the_query_left_out(space, method):
    one = space.index("one", [{"url": "a", "text": "tea draft"}, {"url": "a", "text": "tea"}])
    two = space.index("two", [{"url": "b", "text": "tea"}])
    reranker = space.reranker(method=method, engines={one: {"collapse": True}, two: {}})
    query = {"bool": {"must": {"match": {"text": "tea"}}, "must_not": {"match": {"text": "draft"}}}}
    for _ in range(2):
        assert {hit.url: hit.source["text"] for hit in reranker.search(query).hits} == {"a": "tea", "b": "tea"}


def test_a_template_keeps_its_inner_hits(space):
    properties = {"url": {"type": "keyword"}, "parts": {"type": "nested"}}
    one = space.index("one", [{"url": "a", "parts": [{"text": "cup"}, {"text": "tea"}]}], properties)
    two = space.index("two", [{"url": "b", "text": "other"}])
    template = {"nested": {"path": "parts", "query": {"match": {"parts.text": "{{query}}"}}, "inner_hits": {}}}
    (hit,) = space.reranker(engines={one: {"template": template}, two: {}}).search("tea").hits
    assert [part["_source"] for part in hit.meta["inner_hits"]["parts"]["hits"]["hits"]] == [{"text": "tea"}]
