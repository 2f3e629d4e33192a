"""The default method, and merging across indices."""

from functools import partial

import pytest
from support import urls

from reranker import InputError, Reranker, fuse

FILLER = [{"url": f"filler{n}", "text": f"other words w{n}"} for n in range(30)]


def pages(name, *texts):
    return [{"url": f"https://{name}.example/{n}", "text": text} for n, text in enumerate(texts)]


def sites(hits):
    return [hit.url.split("/")[2].removesuffix(".example") for hit in hits]


@pytest.fixture(scope="module")
def subjects(shared_space):
    """Vacuums are the subject of one index. In the other the word is rare, so BM25 rewards it more there."""
    database = [f"vacuum dead tuples w{n}" for n in range(20)] + [f"vacuum table w{n}" for n in range(40)]
    shared_space.index("database", pages("database", *database, *["dead tuples table"] * 30))
    python = ["tuples are lists", "dead code here", "vacuum the floor"] * 4 + [f"python code w{n}" for n in range(300)]
    shared_space.index("python", pages("python", *python))
    return shared_space


QUERIES = {
    "text": "vacuum dead tuples",
    "bool": {"bool": {"must": {"match": {"text": "vacuum dead tuples"}}, "filter": {"exists": {"field": "url"}}}},
    "query_string": {"query_string": {"query": "text:vacuum OR dead^1 OR tuples"}},
}


@pytest.mark.parametrize("form", QUERIES)
def test_the_index_that_suits_the_query_comes_first(subjects, form):
    reranker = subjects.reranker()
    assert set(sites(reranker.search(QUERIES[form], method="opensearch").hits)) == {"python"}
    assert set(sites(reranker.search(QUERIES[form]).hits)) == {"database"}
    assert set(sites(reranker.search(QUERIES[form], filter={"exists": {"field": "text"}}).hits)) == {"database"}


def test_scores_are_own_scores_times_weight_and_factor(subjects):
    results = subjects.reranker(weights={subjects("python"): 3}).search("vacuum dead", size=100, explain=True)
    assert results.selection[subjects("database")]["with_word"] == {"vacuum": 60, "dead": 50}
    for name in ("database", "python"):
        direct = subjects.client.search(index=subjects(name), body={"query": {"match": {"text": "vacuum dead"}}})
        hit = next(hit for hit in results.hits if hit.engine == subjects(name))
        assert hit.scores == {hit.engine: pytest.approx(direct["hits"]["max_score"])}
        factor = results.selection[hit.engine]["factor"] * results.weights[hit.engine]
        assert hit.score == pytest.approx(factor * hit.scores[hit.engine])


def test_search_run_and_separate_clusters_agree(subjects):
    together = subjects.reranker().search("vacuum dead", size=200).hits
    engines = {subjects("database"): {}, subjects("python"): {"cluster": "other"}}
    apart = subjects.reranker(engines=engines, clusters={"other": {"url": subjects.url}}).search(
        "vacuum dead", size=200
    )
    (topic,) = subjects.reranker().run({"1": "vacuum dead"})
    for other in (apart.hits, topic.ranking):
        assert {hit.url: hit.score for hit in other} == pytest.approx({hit.url: hit.score for hit in together})


def test_search_and_run_agree_under_a_filter(subjects):
    engines = {
        name: {"index": subjects(name), "filter": {"match": {"text": "dead"}}} for name in ("database", "python")
    }
    reranker = subjects.reranker(engines=engines)
    (topic,) = reranker.run({"1": "vacuum dead"})
    served = {hit.url: hit.score for hit in reranker.search("vacuum dead", size=200).hits}
    assert {hit.url: hit.score for hit in topic.ranking} == pytest.approx(served)


def test_the_baselines_are_the_clusters_own_searches(subjects):
    for method, search_type in {"opensearch": "query_then_fetch", "opensearch-dfs": "dfs_query_then_fetch"}.items():
        body = {"query": {"multi_match": {"query": "dead tuples"}}, "size": 30}
        direct = subjects.client.search(index=subjects.all, body=body, search_type=search_type)["hits"]["hits"]
        (topic,) = subjects.reranker().run({"1": "dead tuples"}, method=method)
        for hits in (subjects.reranker().search("dead tuples", 30, method=method).hits, topic.ranking[:30]):
            assert [(hit.url, hit.score) for hit in hits] == [(h["_source"]["url"], h["_score"]) for h in direct]


def test_a_query_with_no_words_is_a_plain_search(subjects):
    query = {"terms": {"text": ["vacuum", "python"]}}
    direct = subjects.client.search(index=subjects.all, body={"query": query})["hits"]
    results = subjects.reranker().search(query)
    assert urls(results.hits) == [hit["_source"]["url"] for hit in direct["hits"]]
    assert results.total == direct["total"]["value"]


def test_boosts_and_pins_carry_through(subjects):
    reranker, pinned = subjects.reranker(), "https://python.example/100"
    words, pin = {"match": {"text": "vacuum dead tuples"}}, {"term": {"url": pinned}}
    either = {"bool": {"should": [words, pin]}}
    for query in (
        {"bool": {"should": [words, {"constant_score": {"filter": pin, "boost": 1_000_000}}]}},
        {"function_score": {"query": either, "functions": [{"filter": pin, "weight": 1000}], "boost_mode": "sum"}},
    ):
        assert reranker.search(query).hits[0].url == pinned
    boosted = reranker.search(words, body={"indices_boost": [{f"{subjects.prefix}-py*": 1000}]})
    assert set(sites(boosted.hits)) == {"python"}
    scores = [hit.score for hit in reranker.search(words, size=200).hits]
    least = (scores[19] + scores[20]) / 2
    assert reranker.search(words, size=200, min_score=least).total == 20


def test_weights_multiply_a_score_that_replaces_the_querys(subjects):
    query = {"function_score": {"query": {"match": {"text": "vacuum"}}, "weight": 2, "boost_mode": "replace"}}
    results = subjects.reranker(weights={subjects("python"): 1000}).search(query, explain=True)
    hit = results.hits[0]
    assert (hit.scores, hit.score) == ({subjects("python"): pytest.approx(2)}, pytest.approx(2000))


@pytest.mark.parametrize("others", [0, 5, 30])
def test_a_new_index_with_strong_matches_beats_many_old_ones(space, others):
    for month in range(12):
        space.index(f"log-{month:02}", [*pages(f"old{month}", "disk " + "pad " * 20), *FILLER[:others]])
    space.index("log-12", [*pages("new", *["disk disk disk full"] * 10), *FILLER[:others]])
    assert sites(space.reranker().search("disk").hits) == ["new"] * 10


def test_a_page_gains_nothing_from_being_indexed_twice(space):
    weak = pages("manual", *["tuples " + "pad " * 10] * 10)
    space.index("pages", weak + FILLER)
    space.index("sections", [page | {"url": page["url"] + "#top"} for page in weak] + FILLER)
    space.index("other", pages("answer", "vacuum dead tuples") + FILLER)
    assert sites(space.reranker().search("vacuum dead tuples").hits)[0] == "answer"


def test_with_one_engine_the_scores_are_the_clusters(subjects):
    direct = subjects.client.search(index=subjects("python"), body={"query": QUERIES["bool"]})["hits"]["hits"]
    hits = subjects.reranker(subjects("python")).search(QUERIES["bool"]).hits
    assert [(hit.meta["_id"], hit.score) for hit in hits] == [(hit["_id"], hit["_score"]) for hit in direct]


def test_lists_that_share_no_scale_are_fused_by_rrf(space):
    index = space.ranked("one", "abc")
    engines = {"words": {"index": index}, "last": {"index": index, "template": {"term": {"url": "c"}}}}
    reranker = space.reranker(engines=engines)
    assert reranker.search("x").hits == reranker.search("x", method="rrf").hits
    lists = {"one": list("abc"), "two": list("cd")}
    assert fuse(lists) == fuse(lists, "auto") == fuse(lists, "rrf")


@pytest.mark.parametrize("method", ["auto", "rrf", "combsum"])
def test_one_pages_sections_do_not_empty_the_list(space, method):
    sections = [{"url": f"https://e.example/api.html#f{n}", "text": "x x x"} for n in range(120)]
    space.index("manual", sections + pages("other", *["x pad"] * 50))
    reranker = space.reranker(method=method)
    found = [reranker.search("x", from_=start) for start in range(0, 60, 10)]
    assert [len(page.hits) for page in found] == [10] * 5 + [1]
    assert (found[0].total, len({hit.url for page in found for hit in page.hits})) == (51, 51)
    assert space.reranker(method=method, identity={"sections": True}).search("x").total == 170


@pytest.mark.parametrize("method", ["auto", "rrf"])
@pytest.mark.parametrize("collapse", [False, True])
def test_a_hit_shows_its_best_chunk_and_can_list_the_others(space, method, collapse):
    links = [*(f"https://e.example/long#s{n}" for n in range(3)), "https://e.example/short", "https://e.example/short"]
    engines = {"e": {"index": space.ranked("chunks", links), "collapse": collapse}, space.ranked("other", "z"): {}}
    search = partial(space.reranker(engines=engines).search, "x")
    long, short = (hit for hit in search(method=method, chunks=5).hits if hit.url != "z")
    assert [[own.source["title"][-1] for own in (hit, *hit.chunks)] for hit in (long, short)] == [[*"012"], [*"34"]]
    assert short.ranks == {"e": 2 if collapse else 4}
    (plain,) = (hit for hit in search(method=method).hits if hit.url == short.url)
    assert plain.ranks == short.ranks


def test_explain_lists_every_copy(space):
    one, two = space.ranked("one", "a"), space.ranked("two", [*map(str, range(40)), "a"])
    (hit,) = (hit for hit in space.reranker(weights={one: 1000}).search("x", size=1, explain=True).hits)
    assert (hit.ranks, hit.scores.keys()) == ({one: 1, two: 41}, {one, two})


def test_a_hit_has_its_text_when_an_index_of_vectors_ranks_it_best(space):
    text = space.index("text", [{"text": "x pad"}, {"text": "x"}], {})
    vectors = space.index("vectors", [{"vector": [0.1, 0.2]}], {})
    engines = {"text": {"index": text}, "near": {"index": vectors, "template": {"match_all": {}}}}
    for source in (True, ["text"]):
        hit = space.reranker(engines=engines, key="_id").search("x", source=source).hits[0]
        assert (hit.engine, hit.source["text"]) == ("near", "x pad")


def test_a_hit_has_the_highlight_and_query_names_of_every_template(space):
    index = space.ranked("one", "ab")
    engines = {
        "pinned": {"index": index, "template": {"term": {"url": {"value": "b", "_name": "pin"}}}},
        "words": {"index": index, "template": {"match": {"text": {"query": "{{query}}", "_name": "words"}}}},
    }
    hit = space.reranker(engines=engines).search("x", highlight={"fields": {"text": {}}}).hits[0]
    assert (hit.engine, hit.meta["matched_queries"]) == ("pinned", ["pin", "words"])
    assert hit.meta["highlight"] == {"text": ["<em>x</em> pad"]}


def test_fuse_keeps_the_best_ranked_dict():
    lists = {"one": [{"url": "b"}, {"url": "a", "title": "second"}], "two": [{"url": "a", "title": "first"}]}
    assert fuse(lists)[0].source == {"url": "a", "title": "first"}


@pytest.mark.parametrize("first", ["http", "https"])
def test_of_two_equal_copies_the_https_link_is_shown(space, first):
    links = dict(
        zip(("one", "two"), sorted(["http://e.example/", "https://e.example/"], reverse=first == "https"), strict=True)
    )
    assert fuse({name: [link] for name, link in links.items()})[0].url == "https://e.example/"
    for name, link in links.items():
        space.ranked(name, [link])
    for method in ("auto", "rrf"):
        hit = space.reranker().search("x", method=method).hits[0]
        assert hit.url == hit.source["url"] == "https://e.example/"


def test_a_misspelt_field_is_named(space, cli, write):
    config = write("c.toml", f'[engines.e]\nindex = "{space.ranked("one", "a")}"\nfields = ["nmae"]')
    assert "'nmae'" in cli("engines", "--config", config, "--cluster", space.url).out
    with pytest.raises(InputError, match="'nmae'"):
        Reranker.from_config(config, space.url).search("x")
    config.write_text(config.read_text().replace('["nmae"]', '["text", "nmae"]'))
    assert "'nmae'" in cli("search", "x", "--config", config, "--cluster", space.url).err


def test_a_misspelt_field_in_a_filter_is_named(space, cli, write):
    engine = f'[engines.e]\nindex = "{space.ranked("one", "a")}"\n'
    config = write("c.toml", engine + "filter = {bool = {must_not = {term = {privat = true}}}}")
    assert "'privat'" in cli("engines", "--config", config, "--cluster", space.url).out
    assert "'privat'" in cli("search", "x", "--config", config, "--cluster", space.url).err
    config.write_text(engine + 'filter = [{exists = {field = "url"}}, {terms = {_id = ["0"], boost = 2}}]')
    assert "warning" not in cli("search", "x", "--config", config, "--cluster", space.url).err


def test_a_whole_body_is_no_query(space):
    space.ranked("one", "a")
    with pytest.raises(InputError, match="whole search body"):
        space.reranker().search({"query": {"match_all": {}}, "size": 3})


def test_a_field_alias_for_the_key_in_one_of_two_indices(space):
    space.ranked("old", "a")
    space.index(
        "new", [{"link": "b", "text": "x"}], {"link": {"type": "keyword"}, "url": {"type": "alias", "path": "link"}}
    )
    assert sorted(urls(space.reranker(f"both={space.all}").search("x").hits)) == ["a", "b"]


def test_an_index_with_no_key_under_a_wildcard_costs_only_its_own_engine(space):
    space.ranked("one", "a")
    odd = space.index("two", [{"link": "b"}], {})
    results = space.reranker().search("x")
    assert (urls(results.hits), list(results.failures)) == (["a"], [odd])


def test_a_data_stream_is_weighted_like_any_engine(space):
    stream, client = space("stream"), space.client
    space.ranked("plain", "a")
    client.indices.put_index_template(name=stream, body={"index_patterns": [stream], "data_stream": {}})
    try:
        client.index(index=stream, body={"@timestamp": 0, "url": "b", "text": "x"}, op_type="create", refresh=True)
        results = space.reranker(weights={stream: 5}).search("x", min_score=0.01)
        assert (urls(results.hits), results.failures) == (["b", "a"], {})
    finally:
        client.indices.delete_data_stream(name=stream)
        client.indices.delete_index_template(name=stream)


def test_documents_with_an_empty_key_stay_apart(space):
    space.ranked("one", ["", "", "", "a"])
    space.ranked("two", ["", "b"])
    assert len(space.reranker().search("x").hits) == 6


def test_a_key_that_is_not_in_the_source(space):
    mappings = {"_source": {"excludes": ["url"]}, "properties": {"url": {"type": "keyword"}}}
    space.client.indices.create(index=space("one"), body={"mappings": mappings})
    space.client.index(index=space("one"), body={"url": "a", "text": "x"}, refresh=True)
    space.ranked("two", "ab", properties={})
    for body in ({}, {"terminate_after": 100}):
        assert sorted(urls(space.reranker().search("x", body=body).hits)) == ["a", "b"]


def test_pages_tile_when_copies_are_found_by_content(space):
    same = "x x x " + " ".join(f"w{n}" for n in range(15))
    space.index("one", pages("one", *[same] * 4, *(f"x x own{n} " + "pad " * 20 for n in range(4))))
    space.index("two", pages("two", *(f"x other{n} " + "pad " * 60 for n in range(4))), max_result_window=999)
    reranker = space.reranker(identity={"content": ["text"]}, weights={space("one"): 100})
    paged = [hit for start in range(0, 10, 2) for hit in reranker.search("x", 2, start).hits]
    assert urls(paged) == urls(reranker.search("x", 20).hits) and len(paged) == 9


def test_a_fused_cursor_does_not_end_silently_at_the_window(space):
    space.ranked("one", list(map(str, range(30))), max_result_window=20)
    with pytest.raises(InputError, match="result window"):
        space.reranker().search("x", method="rrf", sort="_score", search_after=[0.1, 14])
