import csv
import json
import re
import subprocess
import sys
from math import log2

import ir_measures
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from reranker import InputError, RerankerError, compare, evaluate, fuse
from reranker.evaluation.significance import holm


def score(grades, docs, measure, **options):
    return evaluate({"q": grades}, {"q": docs}, measure, **options)[measure]


def test_equal_scores_rank_as_in_trec_eval(write):
    run = write("run", "1 Q0 b 1 1.0 r\n1 Q0 c 2 1.0 r\n")
    assert evaluate({"1": {"b": 1}}, run, ["nDCG", "Judged@1"]).overall == pytest.approx(
        {"nDCG": 0.6309, "Judged@1": 0}, abs=1e-4
    )


def test_a_judged_query_that_the_run_lacks_scores_zero_and_is_reported(cli, write):
    files = write("qrels", "1 0 a 1\n2 0 a 1\n"), write("r.run", "1 Q0 a 1 1 r\n3 Q0 a 1 1 r\n")
    out, err = cli("eval", *files, "-m", "AP", "--json")
    assert json.loads(out) == {"r": {"AP": 0.5}}
    assert "lacks 1 judged query, scored as zero: 2" in err


@pytest.mark.parametrize(
    ("grades", "docs", "measure", "value"),
    [
        ({"a": 1, "b": 2}, "ab", "nDCG", 0.8597),
        ({"a": 1, "b": 2}, "ab", "nDCG(dcg='exp-log2')", 0.7967),
        ({"a": 1}, "a", "bpref", 1),
        ({"a": 1, "b": 1, "c": 1}, "axbyz", "F1@4", 2 * (2 / 4) * (2 / 3) / (2 / 4 + 2 / 3)),
        ({"a": 1, "b": 2}, "ax", "F1(rel=2)@2", 0),
        ({"a": 1, "b": 1, "c": 1}, "axb", "T11SU", ((2 * 2 - 1) / 6 + 0.5) / 1.5),
        ({"a": 1, "b": 0}, "bwxyz", "T11SU", 0),
        ({"a": 4, "b": 1}, "ba", "ERR@10", 1 / 16 + (15 / 16) * (15 / 16) / 2),
        ({"a": 1, "b": 0}, "abxy", "Judged@4", 0.5),
        ({"a": 1, "b": 1}, "aab", "P@3", 2 / 3),
    ],
)
def test_measures_by_hand(grades, docs, measure, value):
    assert score(grades, list(docs), measure) == pytest.approx(value, abs=1e-4)


def test_alpha_ndcg_by_hand(write):
    qrels = write("qrels", "1 1 a 1\n1 1 b 1\n1 2 c 1\n")  # b repeats a's subtopic, so it gains a half
    expected = (1 + 0.5 / log2(3) + 1 / 2) / (1 + 1 / log2(3) + 0.5 / 2)
    assert evaluate(qrels, {"1": [*"abc"]}, "alpha_nDCG@10")["alpha_nDCG@10"] == pytest.approx(expected)


def test_one_measure_does_not_change_another():
    names = ["nDCG", "nDCG(dcg='exp-log2')", "P@2", "P(judged_only=True)@2", "AP(rel=2)", "AP"]
    grades, docs = {"a": 1, "b": 2}, [*"axb"]
    assert evaluate({"q": grades}, {"q": docs}, names).overall == {name: score(grades, docs, name) for name in names}


DOCS = st.sampled_from("abcdefghijkl")


@given(
    st.dictionaries(DOCS, st.integers(-1, 3)),
    st.lists(DOCS, unique=True),
    st.sampled_from(
        "AP AP(rel=2) AP@5 nDCG nDCG@5 P@9 R@3 RR RR@4 Rprec Bpref Success@2 SetF infAP".split()  # noqa: SIM905
    ),
)
def test_scores_equal_plain_ir_measures(grades, docs, name):
    grades, docs = grades | {"z": 0, "y": 1}, [*docs, "z"]
    run = {"q": {doc: float(-place) for place, doc in enumerate(docs)}}
    assert score(grades, docs, name) == pytest.approx(
        ir_measures.parse_measure(name).calc_aggregate({"q": grades}, run)
    )


@pytest.mark.parametrize(("run", "cause"), [({"2": ["a"]}, "no query in common"), ({"1": ["b"]}, "no document")])
def test_a_run_with_nothing_in_common_is_an_error(run, cause):
    with pytest.raises(InputError, match=cause):
        evaluate({"1": {"a": 1}}, run)


@pytest.mark.parametrize(
    "measure", ["nDGC@10", "P@0", "P@x", "P", "alpha_nDCG@50", "AP(foo=1)", f"P@{10**30}", f"AP(rel={10**30})"]
)
def test_a_bad_measure_is_refused(measure):
    with pytest.raises(InputError):
        score({"a": 1}, ["a"], measure)


def test_ids_that_are_urls_meet_in_canonical_form():
    assert score({"http://www.e.example/a/": 1}, fuse({"one": ["https://e.example/a?utm_id=1"]}), "AP") == 1


def test_only_one_of_a_class_of_duplicates_keeps_its_grade():
    grades, classes = {"a": 1, "b": 1, "c": 1}, [["a", "b"]]
    assert score(grades, [*"ba"], "AP", duplicates=classes) == 1 / 2
    assert score(grades, [*"ba"], "AP", duplicates=classes, duplicate_order="qrels") == 1 / 4
    assert score(grades, [*"c"], "AP", duplicates=classes) == 1 / 2


def test_comparison():
    qrels = {query: {"a": 1} for query in "12345"}
    first, second = [1, 2, 3, 4, 2], [1, 1, 1, 2, 3]
    runs = {
        name: {query: [*"xyz"[: rank - 1], "a"] for query, rank in zip(qrels, ranks, strict=True)}
        for name, ranks in {"first": first, "second": second}.items()
    }
    _, row = compare(qrels, runs, "RR")
    assert (row.wins, row.ties, row.losses) == (3, 1, 1)
    assert row.p == pytest.approx(stats.ttest_rel([1 / r for r in first], [1 / r for r in second]).pvalue)
    assert holm([0.01, 0.04, 0.03]) == pytest.approx([0.03, 0.06, 0.06])


def test_tables_and_plots(cli, write, tmp_path):
    files = (
        write("qrels", "1 0 a 1\n"),
        write("a|$.run", "1 Q0 a 1 1 r\n"),
        write("b.run", "1 Q0 a 1 1 r\n1 Q0 b 1 2 r"),
    )
    plots = "--plot", tmp_path / "curves.png", "--plot-differences", tmp_path / "gains.svg"
    assert r"| a\|$ | 1.0000 |" in cli("eval", *files, "-m", "AP", "--format", "markdown", *plots).out
    assert (tmp_path / "curves.png").read_bytes()[1:4] == b"PNG"
    assert "<svg" in (tmp_path / "gains.svg").read_text()
    assert json.loads(cli("eval", *files, "-m", "AP", "--format", "json").out) == {"a|$": {"AP": 1}, "b": {"AP": 0.5}}
    assert json.loads(cli("eval", *files, "-m", "AP", "-q", "--json").out)["b"] == {"AP": {"1": 0.5}}


def test_a_pool_is_blind_and_reads_back_as_qrels(cli, write, tmp_path):
    one = write("one.run", "1 Q0 http://e.example/a 1 3 r\n1 Q0 =b 2 2 r\n1 Q0 deep 3 1 r\n")
    two = write("two.run", "1 Q0 judged 1 3 r\n1 Q0 https://e.example/a/ 2 2 r\n")
    options = "--depth", 2, "--qrels", write("qrels", "1 0 judged 0\n")
    text = cli("pool", one, two, *options).out
    assert text == cli("pool", two, one, *options).out
    header, *rows = csv.reader(text.splitlines())
    assert sorted(row[2] for row in rows) == ["'=b", "http://e.example/a"]
    graded = write("pool.csv", "\n".join(";".join(row) for row in [header, *([*row[:-1], "1"] for row in rows)]))
    assert evaluate(graded, one, "AP")["AP"] == 1
    cli("pool", one, "--depth", 2, "-o", graded, fails="grades in it")
    cli(
        "pool",
        one,
        "--depth",
        2,
        "-o",
        write("typo.csv", graded.read_text().replace(";1", ";yes")),
        fails="grades in it",
    )


def test_a_pooled_grade_holds_for_every_copy_of_the_page(cli, write):
    header = "query,url,id\n"
    files = write("g.csv", header + "Cats,https://a.example/,g1"), write("b.csv", header + "cats,http://a.example,b1")
    graded = write("pool.csv", cli("pool", *files, "--depth", 1).out.rstrip() + "1")
    assert [row.value for row in compare(graded, files, "AP")] == [1, 1]
    cli("pool", files[0], write("c.csv", header + "cats,https://c.example,g1"), "--depth", 1, fails="id of two pages")


def test_judgments_by_query_text_meet_despite_case(write):
    assert evaluate(write("q.csv", "query,url,grade\nCats,a,1"), write("r.csv", "query,url\nCATS,a"), "AP")["AP"] == 1


@pytest.mark.parametrize("docs", [fuse({"e": [*"ab"]})[:2], [("a", 2), ("b", 1)], {"b": "9", "a": "10"}])
def test_results_in_any_usual_shape(docs):
    assert score({"a": 1}, docs, "RR") == 1
    with pytest.raises(InputError, match="whole number"):
        score({"a": 0.5}, docs, "RR")


def test_overlap_by_hand(cli, write):
    file = write("e.csv", "engine,query_id,id\none,1,a\none,1,b\ntwo,1,a\ntwo,1,c\nthree,1,d\n")
    assert json.loads(cli("overlap", file, "--qrels", write("qrels", "1 0 a 1\n1 0 b 0\n"), "--json").out) == {
        "levels": [
            {"engines": 1, "results": 3, "judged": 1, "relevant": 0},
            {"engines": 2, "results": 1, "judged": 1, "relevant": 1},
        ],
        "merges": 1,
        "pairs": [{"engines": ["one", "two"], "shared": 1, "jaccard": 1 / 3}],
    }


@pytest.mark.parametrize("run", [{1: {}}, {1: []}, {1: fuse({"e": []})}, {}, {1: {}, 2: {"a": 1}}])
def test_a_run_that_found_nothing_scores_zero(run):
    scored = evaluate({1: {"a": 1}}, run, ["AP", "nDCG@10", "Bpref", "F1", "Judged@5", "RR@5", "NumRel"])
    assert scored.overall == {"AP": 0, "nDCG@10": 0, "Bpref": 0, "F1": 0, "Judged@5": 0, "RR@5": 0, "NumRel": 1}
    assert scored.missing == ["1"]


@pytest.mark.parametrize(
    ("in_run", "in_qrels", "cause"),
    [
        ("MB001", "1", "a prefix"),
        ("51", "topic-051", "a prefix"),
        ("001", "1", "leading zeros"),
        (1.0, "1", "a decimal point"),
        ("MB1", "mb1", "letter case"),
        ('"7"', "7", "spaces or quotes"),
        ("intro.txt", "intro", "a file ending"),
    ],
)
def test_ids_that_are_written_in_two_ways_are_named(in_run, in_qrels, cause):
    words = re.escape(f"{str(in_run)!r} where the qrels have {in_qrels!r}, which differ only in {cause}")
    with pytest.raises(InputError, match=f"no query in common.*{words}"):
        evaluate({in_qrels: {"a": 1}}, {in_run: ["a"]})
    with pytest.raises(InputError, match=f"no document in common.*{words}"):
        evaluate({"q": {in_qrels: 1}}, {"q": [in_run]})


@pytest.mark.parametrize("command", ["eval", "tune", "overlap"])
def test_every_command_names_a_prefix_on_the_query_ids(cli, write, command):
    qrels, run = write("qrels", "1 0 11 1\n"), write("r.run", "MB001 Q0 11 1 1 r\n")
    arguments = (run, "--qrels", qrels) if command == "overlap" else (qrels, run)
    cli(command, *arguments, fails="'MB001' where the qrels have '1', which differ only in a prefix")


def test_query_ids_that_meet_only_in_part_get_a_warning(cli, write):
    qrels = write("qrels", "99 0 a 1\n100 0 a 1\n")
    assert "leading zeros" in cli("eval", qrels, write("r.run", "099 Q0 a 1 1 r\n100 Q0 a 1 1 r\n")).err
    assert "differ" not in cli("eval", qrels, write("s.run", "98 Q0 a 1 1 r\n100 Q0 a 1 1 r\n")).err


@pytest.mark.parametrize("library", [pd, pl])
def test_data_frames_are_read_by_their_rows(library):
    qrels = library.DataFrame({"qid": [1, 2], "docno": ["11", "12"], "label": [1, 1]})
    run = library.DataFrame({"qid": [1, 1, 2, 2], "docno": ["12", "11", "12", "11"], "score": [0.1, 0.9, 1.0, 2.0]})
    scored = evaluate(qrels, run, "RR")
    assert scored.to_frame().to_dict("list") == {"query_id": ["1", "2"], "RR": [1, 0.5]}
    assert evaluate(qrels, run[:0], "RR")["RR"] == 0
    perfect = {1: ["11"], 2: ["12"]}
    assert [row.value for row in compare(qrels, [run, perfect], "RR")] == [0.75, 1]
    assert [row.value for row in compare(qrels, [run, run[:2]], "RR")] == [0.75, 0.5]
    assert [row.run for row in compare(qrels, {"frame": run, "dict": perfect}, "RR")] == ["frame", "dict"]


@pytest.mark.parametrize("docs", ["a", {"a"}, pd.DataFrame({"a": [1]}), 5])
def test_what_has_no_ranking_is_refused(docs):
    with pytest.raises(InputError, match="a query's results must be"):
        score({"a": 1}, docs, "RR")


@pytest.mark.parametrize(("qrels", "run"), [(None, {}), ({}, {}), ([("1", "a", 1)], {}), ({"1": {"a": 1}}, None)])
def test_arguments_of_the_wrong_kind_are_refused(qrels, run):
    with pytest.raises(InputError):
        evaluate(qrels, run)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("map", "AP"), ("ndcg_cut.3", "nDCG@3"), ("ndcg_cut_3", "nDCG@3"), ("NDCG_CUT_3", "nDCG@3"), ("P_3", "P@3"),
        ("P.3", "P@3"), ("recip_rank", "RR"), ("recall_2", "R@2"), ("map_cut.2", "AP@2"), ("success_1", "Success@1"),
        ("set_F", "SetF"), ("num_rel_ret", "NumRet(rel=1)"), ("iprec_at_recall_0.50", "IPrec@0.5"),
    ],
)  # fmt: skip
def test_trec_eval_names(theirs, ours):
    grades, docs = {"a": 1, "b": 2, "c": 1}, [*"xayzb"]
    assert score(grades, docs, theirs) == score(grades, docs, ours)


def test_a_trec_eval_name_may_list_cutoffs():
    assert evaluate({"q": {"a": 1}}, {"q": ["a"]}, "P.1,2").overall == {"P_1": 1, "P_2": 0.5}


@pytest.mark.parametrize("measure", ["P_0", "P_10x", "P_1.5", "P_5,", "recip_rank_5", "gm_map", "official", []])
def test_a_bad_trec_eval_name_is_refused(measure):
    with pytest.raises(InputError):
        score({"a": 1}, ["a"], measure)


@pytest.mark.parametrize(("missing", "command"), [("ir_measures", "eval"), ("scipy", "eval"), ("scipy", "tune")])
def test_without_the_eval_extra_a_command_gives_one_line(write, missing, command):
    files = write("qrels", "1 0 a 1\n"), write("a.csv", "query_id,id\n1,a"), write("b.csv", "query_id,id\n1,a")
    program = f"import sys; sys.modules[{missing!r}] = None; from reranker.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, command, *files], capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "opensearch-reranker[eval]" in line


def test_to_frame_says_that_it_needs_pandas(monkeypatch):
    scored = evaluate({"q": {"a": 1}}, {"q": ["a"]})
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(RerankerError, match="pip install pandas"):
        scored.to_frame()
