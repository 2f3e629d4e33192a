"""`fuse_runs`, and the columnar path that run files take."""

import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reranker import Identity, InputError, evaluate, fuse_runs
from reranker.config import Config, IdentityConfig
from reranker.fusion.methods import METHODS
from reranker.identity.columns import label_column

RUNS = {"words": {"1": {"a": 9, "b": 7}, "2": {}}, "vectors": {"1": ["c", "b"]}}


def test_the_result_is_a_mapping_in_rank_order():
    fused = fuse_runs(RUNS, "rrf", {"words": 2})
    assert list(fused["1"].items()) == [("b", 2 / 62 + 1 / 62), ("a", 2 / 61), ("c", 1 / 61)]
    assert list(fused) == ["1", "2"] and fused["2"] == {}
    assert list(fuse_runs(RUNS, depth=1, size=1)["1"]) == ["a"]


def test_ties_keep_their_order_in_every_form(tmp_path):
    fused = fuse_runs(RUNS)
    assert list(fused["1"]) == [*"bac"]
    fused.save(tmp_path / "fused.run")
    for run in (fused, fused.to_dict(), tmp_path / "fused.run"):
        assert evaluate({"1": {"a": 1}}, run, "RR").overall == {"RR": 0.5}


def test_to_frame():
    pytest.importorskip("pandas")
    frame = fuse_runs(RUNS).to_frame()
    assert frame.iloc[0].to_dict() == {"query_id": "1", "doc_id": "b", "rank": 1, "score": 2 / 62}
    assert list(fuse_runs([frame])["1"]) == [*"bac"]


def test_it_writes_what_the_command_does(cli, write, tmp_path):
    files = write("a.run", "1 Q0 x 1 2 r\n1 Q0 y 2 1 r\n"), write("b.run", "1 Q0 y 1 5 r\n1 Q0 z 2 1 r\n")
    fuse_runs(files, "combsum", {"b": 3}).save(str(tmp_path / "out.run"))
    assert (tmp_path / "out.run").read_text() == cli("fuse", *files, "--method", "combsum", "--weight", "b=3").out


@pytest.mark.parametrize(
    ("runs", "options", "cause"),
    [
        (RUNS, {"weights": {"word": 1}}, "did you mean 'words'"),
        (RUNS, {"method": "combsum"}, "no scores from vectors"),
        (RUNS, {"size": 0}, "size"),
        ({"1": {"a": 1.0}}, {}, "cannot read the results"),
        ({"one": ["a"]}, {}, "is a list"),
        ([], {}, "no runs"),
    ],
)
def test_bad_arguments_are_refused_at_once(runs, options, cause):
    with pytest.raises(InputError, match=cause):
        fuse_runs(runs, **options)


def test_only_run_files_need_polars(write):
    program = """
import sys
sys.modules["polars"] = None
from reranker import fuse_runs
print(*fuse_runs([sys.argv[1], {"1": ["b"]}])["1"])
fuse_runs([sys.argv[2]])
"""
    files = write("a.csv", "qid,url\n1,a\n"), write("b.run", "1 Q0 a 1 1 r\n")
    done = subprocess.run([sys.executable, "-c", program, *files], capture_output=True, text=True)
    assert done.stdout == "a b\n" and "opensearch-reranker[eval]" in done.stderr


def one_of(text):
    return st.sampled_from(text.split(" "))


links = st.builds(
    "{}{}{}{}".format,
    one_of("https:// https:// http:// https://www. http://www.www. HTTP:// // "),
    one_of("a.example a.example com a.1.com xn--a.example youtu.be google.com r.search.yahoo.com a.example:443"),
    one_of(" / /a /a/ /a-b /a/b /a// /. /%61 /url /RU=https:a.example/RK=1"),
    one_of("   ? ?a=1&b=2 ?b=2&a=1 ?ab=1 ?a=/ ?a=1&UTM_source=x ?gclid ?si=1 ?q=https://a.example/a #x #/x"),
)


@pytest.mark.parametrize("rules", [{}, {"drop_params": ["b"], "sections": True}])
@given(st.lists(links, min_size=1, max_size=60, unique=True))
def test_a_column_of_labels_compares_as_single_labels_do(rules, keys):
    def places(labels):
        return [sorted(labels).index(label) for label in labels]

    identity = Identity(**rules)
    assert places(label_column(pl.Series(keys), identity)[0].to_list()) == places(list(map(identity.label, keys)))


@pytest.mark.parametrize("compare", ["canonical", "exact"])
@given(st.lists(st.lists(links, min_size=1, max_size=15), min_size=1, max_size=3), st.booleans())
def test_columns_fuse_as_lists_do(compare, lists, repeats):
    config = Config(repeats=repeats, identity=IdentityConfig(compare=compare))
    frames = [pl.DataFrame({"qid": "1", "docno": docs, "score": range(0, -len(docs), -1)}) for docs in lists]
    plain = fuse_runs([{"1": docs} for docs in lists], config=config)
    assert list(fuse_runs(frames, config=config)["1"].items()) == list(plain["1"].items())


ids = one_of("a b c d e f https://a.example http://a.example/ https://b.example")
two_runs_or_more = st.lists(
    st.lists(st.lists(st.tuples(ids, st.integers(-2, 2)), min_size=1, max_size=8), min_size=3, max_size=3),
    min_size=2,
    max_size=3,
)


@pytest.mark.parametrize("method", [*METHODS.functions, "combsum(norm=zscore)", "combmnz(norm=rank)"])
@settings(max_examples=8)
@given(two_runs_or_more, st.none() | st.integers(1, 4))
def test_queries_fuse_together_as_they_do_alone(tmp_path, method, runs, size):
    def fused(queries):
        rows = ([(str(query), *result) for query in queries for result in run[query]] for run in runs)
        frames = [pl.DataFrame(own, ["qid", "docno", "score"], orient="row") for own in rows]
        result = fuse_runs(frames, method, {"run1": 2}, size=size)
        result.save(tmp_path / "fused.run")
        return [list(scores.items()) for scores in result.values()], (tmp_path / "fused.run").read_text()

    alone = [fused([query]) for query in range(3)]
    assert fused(range(3)) == ([scores for (scores,), _ in alone], "".join(text for _, text in alone))
