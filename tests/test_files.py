"""Result files and runs, through `reranker fuse`."""

import csv
import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reranker import InputError
from reranker.formats.documents import read_documents
from reranker.formats.qrels import read_qrels
from reranker.formats.run_order import falling
from reranker.formats.text import file_names
from reranker.formats.topics import read_topics

A, B = "https://a.example/café", "https://b.example/"
CLEAN = f"query,rank,url,title\ntea,2,{B},Second\ntea,1,{A},First\n"
ROWS = [{"query": "tea", "url": A}, {"query": "tea", "url": B}]
SNIPPETS = f'<snippet id="1"><link>{A}</link><title/></snippet><snippet id="2"><link>{B}</link></snippet>'


@pytest.fixture
def fused(cli, tmp_path):
    def fused(*arguments):
        cli("fuse", *arguments, "-o", tmp_path / "out.jsonl")
        return [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]

    return fused


SAVED = {
    "clean.csv": CLEAN,
    "semicolons.csv": CLEAN.replace(",", ";"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "title.csv": "Export of results,,,\n\n" + CLEAN.replace("\n", "\n,,,\n"),
    "names.csv": CLEAN.replace("query,rank,url", "Keyword,POSITION,Link"),
    "from-zero.csv": CLEAN.replace(",1,", ",0,").replace(",2,", ",1,"),
    "long.csv": CLEAN.replace("First", '"' + "long,\n" * 100_000 + '"'),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": "\n".join(map(json.dumps, ROWS)),
    "rows.json": json.dumps(ROWS, indent=1),
    "by-query.json": json.dumps({"tea": [A, {"link": B}]}),
    "serpapi.json": json.dumps({"search_parameters": {"q": "tea"}, "organic_results": [{"link": A}, {"link": B}]}),
    "searxng.json": json.dumps({"query": "tea", "results": [{"url": A, "engine": "x"}, {"url": B, "engine": "y"}]}),
    "fedweb.xml": f'<search_results><query id="1">tea</query><snippets>{SNIPPETS}</snippets></search_results>',
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_list(fused, write, name):
    rows = fused(write(name, SAVED[name]))
    assert [(row["query"], row["url"], *row["ranks"].values()) for row in rows] == [("tea", A, 1), ("tea", B, 2)]


def test_a_saved_opensearch_reply_takes_its_query_from_the_option(fused, write):
    reply = {"hits": {"hits": [{"_id": "1", "_score": 2, "_source": {"url": A, "rank": 9}}]}}
    (row,) = fused(write("os.json", json.dumps(reply)), "--query", "tea")
    assert (row["query"], row["url"], row["ranks"]) == ("tea", A, {"os": 1})


def test_rows_rank_in_their_order_wherever_they_stand(fused, write):
    rows = fused(write("e.csv", f"tea,{B},x\nmilk,{A},x\n TEA ,{A},x\n"), "--columns", "query,url")
    assert [(row["query"], row["url"], row["ranks"]["e"]) for row in rows] == [
        ("tea", B, 1),
        ("tea", A, 2),
        ("milk", A, 1),
    ]


def test_queries_meet_despite_case_and_spacing(fused, write):
    (row,) = fused(write("a.csv", f"query,url\nGreen  Tea,{A}"), write("b.json", json.dumps({"green tea ": [A]})))
    assert row["ranks"] == {"a": 1, "b": 1}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("e.csv", CLEAN + f"tea,third,{B},T\n", "e.csv, line 4: the rank 'third'"),
        ("e.csv", CLEAN + f"tea,3,{B},T,extra\n", "e.csv, line 4: 5 columns"),
        ("e.csv", CLEAN + f'tea,3,{B},"open\n', "e.csv, line 4: a quote"),
        ("e.csv", CLEAN + f",3,{B},T\n", "line 4: it has no query"),
        ("e.csv", "query,title\ntea,T\n", "no url"),
        ("e.csv", CLEAN.encode("cp1252"), "UTF-8"),
        ("e.csv", "", "is empty"),
        ("e.xlsx", b"PK\x03\x04", "workbook"),
        ("e.csv.gz", gzip.compress(CLEAN.encode())[:-9], "gzip"),
        ("e.jsonl", json.dumps(ROWS[0]) + "\n{broken\n", "e.jsonl, line 2"),
        ("e.json", json.dumps({"search_parameters": {}, "error": "No credit"}), "No credit"),
        ("e.xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "entities"),
        ("e.run", "1 Q0 a 1 2.0 r\n1 Q0 b 2 1.0\n", "e.run, line 2: 5 columns"),
        ("e.run", "1 Q0 a 1 2.0 r\n1 Q0 b c 2 1.0 r\n", "line 2: 7 columns"),
        ("e.run", "1 Q0 a 1 2.0 r\n1  b 2 1.0 r\n", "line 2: 5 columns"),
        ("e.run", "1 Q0 a 1 nan r\n", "line 1: the score"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_output(cli, write, name, content, cause):
    output = write("out.jsonl", "before")
    cli("fuse", write(name, content), "-o", output, fails=cause)
    assert output.read_text() == "before"
    assert len(list(output.parent.iterdir())) == 2


def test_skipped_rows_are_each_reported(cli, write, tmp_path):
    file = write("e.csv", CLEAN + f"tea,x,{B},T\ntea,4\n")
    err = cli("fuse", file, "--skip-bad-rows", "-o", tmp_path / "out.jsonl").err
    assert "line 4" in err and "line 5" in err
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2


def test_one_id_for_two_queries_is_refused(cli, write):
    header = "query_id,query,url\n"
    cli(
        "fuse", write("a.csv", header + "1,cats,a"), write("b.csv", header + "1,dogs,b"), fails="both 'cats' and 'dogs'"
    )


def test_an_input_is_never_the_output(cli, write):
    file = write("e.csv", CLEAN)
    cli("fuse", file, "-o", file, fails="also an input")


def test_results_without_query_ids_cannot_be_a_run(cli, write):
    cli("fuse", write("e.csv", CLEAN), fails=".jsonl or .csv")


def test_written_csv_holds_no_formula_and_reads_back(cli, fused, write, tmp_path):
    file = write("e.jsonl", json.dumps({"query": "=1+1", "url": "@cmd", "title": "-2+3"}))
    cli("fuse", file, "-o", tmp_path / "out.csv")
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (row["query"], row["url"], row["title"]) == ("'=1+1", "'@cmd", "'-2+3")
    assert [(row["query"], row["url"]) for row in fused(file, tmp_path / "out.csv")] == [("=1+1", "@cmd")]


@pytest.mark.parametrize("pack", [str.encode, lambda text: gzip.compress(text.encode())])
def test_runs_keep_their_ids(cli, write, pack):
    run = write("r", pack("# note\n007 Q0 a,_b 1 2.0 r\n\n7\tQ0   c 1  1 r\n"))
    assert [line.split()[:4] for line in cli("fuse", run).out.splitlines()] == [
        ["007", "Q0", "a,_b", "1"],
        ["7", "Q0", "c", "1"],
    ]


def test_a_run_ranks_by_score_then_descending_id(fused, write):
    assert [row["url"] for row in fused(write("r.run", "1 Q0 b 1 1 r\n1 Q0 c 2 1 r\n1 Q0 a 3 5 r\n"))] == [*"acb"]


def test_runs_with_one_tag_are_engines_of_their_own_and_every_query_is_fused(fused, write):
    files = [write(name, f"1 Q0 a 1 1 same\n{n} Q0 b 1 1 same\n") for n, name in enumerate(["x/r", "y/r", "z.run"], 9)]
    assert [(row["query"], list(row["ranks"])) for row in fused(*files)] == [
        ("1", ["x/r", "y/r", "z"]),
        ("9", ["x/r"]),
        ("10", ["y/r"]),
        ("11", ["z"]),
    ]


def test_an_engine_is_named_by_its_file(tmp_path):
    assert file_names([tmp_path / "input.Sel50.gz", tmp_path / "Bing.CSV.gz"]) == ["input.Sel50", "Bing"]


def test_runs_of_plain_ids_fuse_as_result_files_do(cli, write):
    draw = np.random.default_rng(0)
    lists = {engine: [f"d{n}" for n in draw.permutation(60)[:40]] for engine in "abc"}
    runs = [write(f"{e}.run", "".join(f"1 Q0 {d} 0 {-n} r\n" for n, d in enumerate(ds))) for e, ds in lists.items()]
    rows = write("all.csv", "engine,query_id,id\n" + "".join(f"{e},1,{d}\n" for e, ds in lists.items() for d in ds))
    assert cli("fuse", *runs, "--depth", 30).out == cli("fuse", rows, "--depth", 30).out


@given(st.lists(st.sampled_from([0, 1e-40, 1 / 61, 1 / 61 + 1e-12, -3, 1e12]) | st.floats(-1e9, 1e9), min_size=1))
def test_written_scores_fall_strictly_in_single_precision(scores):
    exact = np.sort(np.array(scores, float))[::-1]
    written = falling(exact)
    assert written.dtype == np.float32 and (np.diff(written) < 0).all()
    assert written == pytest.approx(exact, rel=1e-4, abs=1e-20)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.tsv", "7\tgreen tea\n"),
        ("t.csv", "QID;Query\n7;green tea\n"),
        ("t.jsonl", '{"_id": "7", "text": "green tea"}'),
        ("t.txt", "<top>\n<num> Number: 7\n<title> green\ntea\n<desc> Description:\nleaves\n</top>"),
        ("t.xml", '<topics><topic number="7"><query>green tea</query></topic></topics>'),
    ],
)
def test_topics(write, name, content):
    assert read_topics(write(name, content)) == {"7": "green tea"}


def test_a_choice_of_topic_field(write):
    topics = write("t", "<top><num>7<title>tea<desc> Description: leaves</top>")
    assert read_topics(topics, "title+desc") == {"7": "tea leaves"}
    with pytest.raises(InputError, match="no narrative"):
        read_topics(topics, "narrative")


@pytest.mark.parametrize("content", ["7 0 d 2\n", "query-id\tcorpus-id\tscore\n7\td\t2\n", "7\td\t2", "7,0,d,2\r\n"])
def test_qrels(write, content):
    assert [row[:3] for row in read_qrels(write("qrels", content))] == [("7", "d", 2)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("docs.trec", "<DOC>\n<DOCNO> d1 </DOCNO>\n<TEXT>tea &amp; milk</TEXT>\n</DOC>\n"),
        ("corpus.jsonl", '{"_id": "d1", "text": "tea & milk"}'),
        ("docs.csv", "DocID;Body\nd1;tea & milk\n"),
        ("docs.tsv", "id\tDescription\nd1\ttea & milk\n"),
        ("d1.txt", "tea & milk\n"),
    ],
)
def test_documents(write, name, content):
    assert list(read_documents([write(name, content).parent])) == [{"id": "d1", "text": "tea & milk"}]
