"""Files that other tools write, and files that would be misread in silence. All the data is invented."""

import json
import logging

import polars as pl
import pytest

from reranker import InputError, evaluate, fuse_runs
from reranker.formats.documents import read_documents
from reranker.formats.pages import Page
from reranker.formats.qrels import read_qrels
from reranker.formats.topics import read_topics
from reranker.runset import RunSet

A, B = "https://a.example/", "https://b.example/"
SMART = ".I 1\n.T\nClay\n.A\nAnn\n.W\nHeavy\n  soil\n.X\n1 5 1\n.I 002\n.W \nSand\n"


@pytest.fixture
def warnings(caplog):
    caplog.set_level(logging.WARNING, "reranker")
    return caplog


def ranked(*runs, **options):
    return {query: list(docs) for query, docs in fuse_runs(runs, **options).items()}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("terrier.csv", "qid,docid,docno,rank,score\n1,10,11,0,2.0\n1,11,12,1,1.0\n"),
        ("numbered.csv", "id,query_id,doc_id,rank\n12,1,11,1\n11,1,12,2\n"),
        ("scores.csv", "query_id,doc_id,score\n1,12,0.1\n1,11,0.9\n"),
        ("scores.jsonl", '{"qid": 1, "pid": 12, "score": 0.1}\n{"qid": 1, "pid": 11, "score": 0.9}\n'),
        ("marco.tsv", "1\t11\t1\n1\t12\t2\n"),
        ("marco.txt", "1 13 3\n1 11 1\n1 12 2\n"),
        ("three.run", "1\t12\t0.5\n1\t11\t7.25\n"),
        ("ranx.json", '{"1": {"12": 1, "11": 2.0}, "2": {}}'),
        ("wrapped.json", '{"results": [{"qid": 1, "docno": 11}, {"qid": 1, "docno": 12}]}'),
    ],
)
def test_runs_of_other_tools(write, name, content):
    assert evaluate(write("qrels", "1 0 11 1"), write(name, content), "RR").overall == {"RR": 1}


def test_a_table_of_ids_and_scores_breaks_ties_as_a_run_does(write):
    assert ranked(write("r.csv", "qid,docno,score\n1,a,1\n1,b,1\n")) == {"1": ["b", "a"]}


@pytest.mark.parametrize("content", ["1\ta\t2\n1\tb\t1\n", "1\ta\t1\n1\tb\t1\n1\tc\t0\n"])
def test_three_columns_that_may_be_scores_or_grades_need_names(write, content):
    with pytest.raises(InputError, match="ranks, scores or grades"):
        ranked(write("r.tsv", content))
    assert len(ranked(write("r.tsv", content), columns="query_id,id,score")["1"]) == content.count("\n")


def test_ranks_are_not_scores(write):
    with pytest.raises(InputError, match="no scores from marco"):
        ranked(write("marco.tsv", "1\t11\t1\n1\t12\t2\n"), method="combsum")


def test_parquet(tmp_path, write):
    def parquet(name, **columns):
        pl.DataFrame(columns).write_parquet(tmp_path / name)
        return tmp_path / name

    run = parquet("run[1].parquet", q_id=["1", "1"], doc_id=["12", "11"], score=[1.0, 2.0])
    qrels = parquet("qrels.parquet", q_id=["1"], doc_id=["11"], score=[1])
    assert evaluate(qrels, run, "RR").overall == {"RR": 1}
    (page,) = RunSet([parquet("e.parquet", qid=[1], query=["tea"], docno=["a"], score=[1.0])]).pages()["e"]
    assert (page.query, page.url) == ("tea", ["a"])
    assert read_topics(parquet("t", qid=[1], query=["tea"])) == {"1": "tea"}
    assert list(read_documents([parquet("d", _id=[1], text=["tea"])])) == [{"id": "1", "text": "tea"}]
    with pytest.raises(InputError, match="cut-off Parquet"):
        ranked(write("cut.parquet", run.read_bytes()[:-20]))


def results(link="url", **more):
    return [{link: A, "title": "A", **more}, {link: B, "title": "B"}]


def custom_search(start, items):
    return {
        "kind": "customsearch#search",
        "queries": {"request": [{"searchTerms": "tea", "startIndex": start}]},
        **items,
    }


REPLIES = {
    "brave": {"type": "search", "query": {"original": "tea"}, "web": {"type": "search", "results": results()}},
    "brave-news": {"type": "news", "query": {"original": "tea"}, "results": results()},
    "exa": {"requestId": "1", "results": results(id="x1", score=0.1)},
    "serper": {"searchParameters": {"q": "tea", "engine": "google"}, "organic": results("link", position=1)},
    "tavily": {"query": "tea", "images": [], "results": results(id="x1", score=0.2), "response_time": 1.2},
    "google": custom_search(1, {"url": {"type": "application/json"}, "items": results("link")}),
}


@pytest.mark.parametrize("api", REPLIES)
def test_saved_replies(write, api):
    options = {"query": "tea"} if api == "exa" else {}
    assert ranked(write("e.json", json.dumps(REPLIES[api], indent=1)), **options) == {"tea": [A, B]}


def test_later_and_empty_pages(write):
    replies = [custom_search(11, {"items": [{"link": B}]}), custom_search(1, {"items": [{"link": A}]})]
    replies.append({"searchParameters": {"q": "tea", "page": 3}, "organic": [{"link": "c", "position": 1}]})
    replies += [custom_search(31, {}), {"type": "search", "query": {"original": "milk"}}]
    pages = RunSet([write("e.jsonl", "\n".join(map(json.dumps, replies)))]).pages()["e"]
    assert [(page.query, page.url, page.rank) for page in pages] == [
        ("tea", [A, B, "c"], [1, 11, 21]),
        ("milk", [], []),
    ]


@pytest.mark.parametrize("reply", [{"error": {"message": "No credit"}}, {"message": "No credit", "statusCode": 400}])
def test_a_saved_error_is_no_page(write, reply):
    with pytest.raises(InputError, match=r"is an error.*No credit"):
        ranked(write("e.json", json.dumps(reply)), query="tea")


def test_columns_apply_only_where_they_are_needed(cli, write):
    files = write("a.csv", "1,x\n"), write("b.run", "1 Q0 y 1 1 r\n"), write("c.csv", "url,qid\nz,1\n")
    assert [line.split()[2] for line in cli("fuse", *files, "--columns", "query_id,url").out.splitlines()] == [*"xyz"]
    assert ranked(write("d.csv", f"id,query,page\n1,tea,{A}\n"), columns="query_id,query,url") == {"1": [A]}


@pytest.mark.parametrize(
    ("name", "content", "cause", "expected"),
    [
        ("r.run", "1 Q0 a 1 0.1 r\n1 Q0 b 2 0.9 r\n", "against its ranks (query 1)", {"1": ["b", "a"]}),
        ("r.run", "1  Q0 a 2 0.9 r\n1 Q0 b 1 0.1 r\n", "against its ranks", {"1": ["a", "b"]}),
        ("r.csv", "qid,id,rank,score\n1,a,1,0.1\n1,b,2,0.9\n", "against its ranks", {"1": ["a", "b"]}),
        ("r.csv", "qid,id,score\n1,a,0.1\n1,b,0.9\n", "rise from row to row", {"1": ["b", "a"]}),
        ("r.run", "1 Q0 a 1 1 r\n001 Q0 b 1 1 r\n", "'1' and '001'", {"1": ["a"], "001": ["b"]}),
        ("r.csv", "qid,id\n1,a\n1.0,b\n", "'1' and '1.0'", {"1": ["a"], "1.0": ["b"]}),
        ("r.csv", "qid,id,score\n1,a,\n1,b,0.9\n", "lacks some scores", {"1": ["a", "b"]}),
        ("r.run", "1 Q0 11.0 1 1 r\n", "11.0 in", {"1": ["11.0"]}),
        ("r.run", "1 Q0 1.23457E+16 1 1 r\n", "spreadsheet", {"1": ["1.23457E+16"]}),
        ("r.csv", "qid;id\n1;1,23457E+16\n", "spreadsheet", {"1": ["1,23457E+16"]}),
        ("r.csv", f"query,url,clicks\ntea,{A},3\nTotal,,3\n", "line 3: a 'Total' row", {"tea": [A]}),
        ("r.csv", f"query,url\ntea,{A}\nSumme,\n", "any result of 'Summe'", {"tea": [A], "summe": ["r:1"]}),
        ("r.csv", "query,url\ntea,/goto?url=CAE\n", "cannot be unwrapped", {"tea": ["/goto?url=CAE"]}),
        ("r.run", "1 Q0 //google.com/goto?url=C 1 1 r\n", "cannot be unwrapped", {"1": ["//google.com/goto?url=C"]}),
    ],
)
def test_a_likely_mistake_is_named(write, warnings, name, content, cause, expected):
    assert ranked(write(name, content)) == expected
    (message,) = warnings.messages
    assert cause in message


def test_a_collected_page_with_links_that_hide_their_target_is_named(warnings):
    Page.of("tea", "1", [{"url": "https://www.google.com/goto?url=CAE", "rank": None}])
    assert "the page for 'tea' has Google's /goto?url= links" in warnings.text


def test_a_wrong_shape_is_named(write):
    with pytest.raises(InputError, match="a score of query '1' is not a number"):
        ranked(write("r.json", '{"1": {"a": null}}'))
    with pytest.raises(InputError, match="only ids"):
        read_topics(write("t.csv", "qid\n1\n2\n"))


def test_sound_files_give_no_warning(write, warnings):
    run = write("a.run", "1 Q0 a 0 1 r\n1 Q0 b 0 2 r\n10 Q0 c++ 1 3 r\n10 Q0 1e5 2 3 r\n")
    ranked(run, write("b.csv", f"query,url\ntotal,{A}goto?url=1\n"))
    list(read_qrels(write("q", "1 1 a 1\n1 2 a 0\n1 2 a 0\n")))
    assert warnings.messages == []


def test_query_ids_are_compared_across_files(write, warnings):
    ranked(write("a.run", "1 Q0 a 1 1 r\n"), {"001": ["a"]})
    assert "'1' and '001'" in warnings.text


@pytest.mark.parametrize("content", ["1 0 11 1\n1 0 11 0\n", "qid,docno,label\n1,11,1\n1,11,0\n"])
def test_conflicting_grades_are_named(write, warnings, content):
    assert evaluate(write("q", content), {"1": ["11"]}, "RR").overall == {"RR": 1}
    assert "document 11 of query 1 (1, then 0)" in warnings.text


@pytest.mark.parametrize("content", ["   1   28\t0\t0.000000\n", "01 0028  0 0\n", '{"1": {"28": 1}}'])
def test_judgments_of_other_tools(write, content):
    assert list(read_qrels(write("q", content))) == [("1", "28", 1, "0")]


def test_smart(write):
    assert list(read_documents([write("cisi.all", SMART)])) == [
        {"id": "1", "title": "Clay", "text": "Heavy soil", "authors": "Ann"},
        {"id": "2", "text": "Sand"},
    ]
    assert read_topics(write("cisi.qry", SMART + ".I 0\n")) == {"1": "Heavy soil", "2": "Sand"}


def test_cranfield_topics_are_numbered_as_its_judgments_are(write):
    topics = read_topics(write("cran.qry", "".join(f".I {n:03}\n.W\nq{n}\n" for n in [1, *range(142, 366)])))
    assert (topics["2"], topics["225"]) == ("q142", "q365")


@pytest.mark.parametrize(
    "content",
    [
        '<topic number="1"><query>soil</query><question>which shed</question></topic>',
        "id,question,query\n1,which shed,soil\n",
        '{"_id": "1", "text": "which shed", "metadata": {"query": "soil", "question": "which shed"}}',
    ],
)
def test_a_topic_field_is_the_one_that_was_named(write, content):
    assert read_topics(write("t", content), "question") == {"1": "which shed"}
    assert read_topics(write("t", content), "query+question") == {"1": "soil which shed"}


@pytest.mark.parametrize("field", ["question", "title+question"])
def test_an_absent_topic_field_is_refused(write, field):
    with pytest.raises(InputError, match="question"):
        read_topics(write("t", '<topic number="1"><query>soil</query></topic>'), field)


@pytest.mark.parametrize("name", ["docs.txt", "docs.xml", "docs"])
def test_a_file_that_cannot_be_split_is_refused(write, name):
    with pytest.raises(InputError, match="cannot be split"):
        list(read_documents([write(name, "<item>clay</item>\n<item>sand</item>\n")]))


def test_several_text_files_are_a_document_each(write):
    assert [doc["id"] for doc in read_documents([write("a.txt", "clay"), write("b.md", "sand")])] == ["a", "b.md"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.csv", f"id,title,article,image\n1,Clay,drains slowly,{A}\n"),
        ("d.jsonl", '{"id": 1, "title": "Clay", "article": ["drains slowly"]}'),
    ],
)
def test_text_in_a_column_of_another_name_is_searched(write, warnings, name, content):
    (document,) = read_documents([write(name, content)])
    assert document["text"] == "drains slowly" and "'article'" in warnings.text


def test_text_that_is_not_searched_is_named(write, warnings):
    list(read_documents([write("d.csv", "id,summary,article\n1,Clay,drains very slowly\n")]))
    assert "more text in 'article'" in warnings.text
    with pytest.raises(InputError, match="'article'"):
        list(read_documents([write("d.jsonl", '{"id": 1, "article": "Clay"}')]))


def test_load_takes_columns_and_warns_once(cli, write, space):
    files = write("a.csv", "1,Clay,drains slowly\n"), write("b.csv", "id,story,title\n2,dries fast,Sand\n")
    options = "--prefix", space.prefix, "--cluster", space.url
    cli("load", *files, *options, fails="columns")
    assert cli("load", *files, *options, "--columns", "id,title,text").err.count("'story'") == 1
    for word, title in (("drains", "Clay"), ("dries", "Sand")):
        assert title in cli("search", word, "--indices", f"{space.prefix}-bm25", "--cluster", space.url).out
