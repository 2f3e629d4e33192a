import json

import pytest
from support import urls

from reranker import InputError, fuse
from reranker.cli.demo import EXAMPLE

HEADER = "engine,query_id,query,url,title,snippet,Votes\n"
RESULTS = HEADER + (
    "One,1,Green tea,https://a.example/,Leaves,How to brew leaves,3\n"
    "One,1,Green tea,https://b.example/x?sid=1,Cups,Cups and pots,4\n"
    "two,1,green tea,http://www.b.example/x?sid=2,Cups,Cups and pots,5\n"
    "two,2,coffee,https://c.example/,Beans,How to roast beans,6\n"
)


@pytest.fixture
def indexed(space, cli, write):
    cli("index", write("results.csv", RESULTS), *space.into)
    return space


def test_a_page_is_one_document_and_the_mapping_says_what_the_index_is(indexed):
    assert indexed.names() == [indexed("one"), indexed("two")]
    index = indexed.client.indices.get(index=indexed("one"))[indexed("one")]
    about = index["mappings"]["_meta"]["reranker"]
    assert [about[name] for name in ("format", "kind", "engine", "key")] == [1, "recorded", "One", "url"]
    assert [index["settings"]["index"][name] for name in ("number_of_shards", "auto_expand_replicas")] == ["1", "0-1"]
    assert len(indexed.contents("one")) == 1


def test_a_recorded_query_gets_its_ranks_and_every_column(indexed):
    reranker = indexed.reranker()
    hits = reranker.search("  GREEN   tea").hits
    assert [hit.ranks for hit in hits] == [{"One": 1}, {"two": 1}, {"One": 2}]
    assert (hits[0].source["title"], hits[0].source["Votes"]) == ("Leaves", "3")
    assert reranker.search({"match": {"anything": "green tea"}}).hits == hits
    assert [hit.ranks for hit in reranker.search("coffee").hits] == [{"two": 1}]


def test_changed_rules_apply_to_what_is_indexed(indexed):
    assert indexed.reranker(identity={"drop_params": ["sid"]}).search("green tea").hits[0].ranks == {"One": 2, "two": 1}


@pytest.mark.parametrize("options", [{"query": {"term": {"a": 1}}}, {"query": "coffee", "filter": {"term": {"a": 1}}}])
def test_what_a_recorded_engine_cannot_honour_is_refused(indexed, options):
    with pytest.raises(InputError, match="recorded engine"):
        indexed.reranker().search(**options)


def test_only_a_query_that_no_engine_has_is_ranked_by_text(indexed, cli, write):
    results = indexed.reranker().search("roast")
    assert (results.by_text, urls(results.hits)) == (True, ["https://c.example/"])
    out, err = cli("run", write("topics", "1\tgreen tea\n9\troast\n"), *indexed.engines)
    assert {line.split()[0] for line in out.splitlines()} == {"1"}
    assert "no engine has recorded the query for 1 topic: 9" in err
    indexed.client.indices.close(index=indexed("one"))
    results = indexed.reranker().search("roast")
    assert (results.by_text, urls(results.hits), list(results.failures)) == (True, ["https://c.example/"], ["One"])


def test_recorded_and_live_engines_in_one_search(indexed):
    indexed.index("live", [{"url": "http://a.example", "text": "green tea"}])
    assert indexed.reranker().search("green tea").hits[0].ranks == {"One": 1, indexed("live"): 1}


def test_indexing_again_changes_nothing_and_a_different_page_needs_replace(indexed, cli, write):
    assert "0 pages written, 3 unchanged" in cli("index", write("results.csv", RESULTS), *indexed.into).out
    before = indexed.contents("two")
    changed = write("changed.csv", RESULTS.replace("Beans", "Roasts") + "new,1,green tea,https://d.example,D,D,1\n")
    cli("index", changed, *indexed.into, fails="--replace")
    assert (indexed.contents("two"), len(indexed.names())) == (before, 2)
    cli("index", changed, *indexed.into, "--replace")
    assert indexed.reranker().search("coffee").hits[0].source["title"] == "Roasts"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (RESULTS + "one!,3,milk,https://a.example/,,,\n", "would share"),
        (RESULTS + "ONE,3,milk,https://a.example/,,,\n", "spell them alike"),
        (RESULTS + "two,3,COFFEE,https://a.example/,,,\n", "would share a page"),
        (RESULTS + "two,3\n", "line 6"),
    ],
)
def test_a_refused_file_changes_nothing(space, cli, write, content, cause):
    cli("index", write("results.csv", content), *space.into, fails=cause)
    assert space.names() == []


def test_an_index_that_is_not_ours_is_never_written(space, cli, write):
    space.index("two", [{"url": "mine"}])
    space.alias("bm25", space("two"))
    cli("index", write("results.csv", RESULTS), *space.into, "--replace", fails="did not create it")
    cli("load", write("d.txt", "text"), *space.into, "--replace", fails="did not create it")
    assert (space.names(), space.contents("two")) == ([space("two")], {"0": {"url": "mine"}})


def test_an_index_of_a_newer_format_is_refused_by_name(indexed, cli, write):
    meta = {"reranker": {"format": 2, "kind": "recorded", "engine": "two", "key": "url"}}
    indexed.client.indices.put_mapping(index=indexed("two"), body={"_meta": meta})
    cause = f"{indexed('two')} has format version 2"
    cli("search", "coffee", *indexed.engines, fails=cause)
    cli("index", write("results.csv", RESULTS), *indexed.into, "--replace", fails=cause)


def test_a_run_file_needs_topics_to_be_indexed(space, cli, write):
    run = write("mine.run", "1 Q0 a 1 2 r\n1 Q0 b 2 3 r\n")
    cli("index", run, *space.into, fails="--topics")
    cli("index", run, *space.into, "--topics", write("topics", "1\ttea\n"))
    assert space.reranker().search("tea", method="combsum").hits[0].score == fuse({"e": {"b": 3}}, "combsum")[0].score


def test_two_engines_of_one_name_say_how_to_rename_one(indexed, cli, write):
    cli("index", write("results.csv", RESULTS), "--prefix", indexed("again"), "--cluster", indexed.url)
    cli("search", "coffee", *indexed.engines, fails="rename one")
    renamed = indexed.reranker(f"{indexed('two')},other={indexed('again-two')}")
    assert renamed.search("coffee").hits[0].ranks == {"other": 1, "two": 1}


@pytest.mark.parametrize("options", [(), ("--method", "isr", "--depth", 3, "--weight", "birch=2")])
def test_run_equals_fuse(space, cli, options):
    cli("index", EXAMPLE, *space.into)
    through = cli("run", EXAMPLE.with_name("topics.tsv"), *space.engines, *options).out
    assert through and through == cli("fuse", EXAMPLE, *options).out


def test_the_commands_that_show_things(indexed, cli):
    table = cli("search", "green tea", *indexed.engines).out
    assert all(text in table for text in ("Leaves", "https://a.example/", "0.0164", "One", "two"))
    reply = json.loads(cli("search", "green tea", *indexed.engines, "--json", "--from", 2).out)
    assert [hit["_fusion"]["ranks"] for hit in reply["hits"]["hits"]] == [{"One": 2}]
    rows = json.loads(cli("engines", *indexed.engines, "--json").out)
    assert [(row["engine"], row["kind"], row["size"]) for row in rows] == [
        ("One", "recorded", 1),
        ("two", "recorded", 2),
    ]
    assert json.loads(cli("overlap", *indexed.engines, "--json").out)["levels"][0]["results"] == 4
