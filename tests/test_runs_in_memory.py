"""Runs, judgments and topics as dicts and data frames."""

import polars as pl
import pytest

from reranker import InputError, fuse
from reranker.formats.qrels import read_qrels
from reranker.formats.topics import read_topics
from reranker.runset import RunSet


@pytest.fixture(params=["pandas", "polars"])
def frame(request):
    return pytest.importorskip(request.param).DataFrame


def lists(runs):
    return {name: {query: list(docs) for query, docs in run.items()} for name, run in RunSet(runs).runs().items()}


@pytest.mark.parametrize(
    "columns",
    [
        {"qid": ["1", "1"], "docid": [11, 10], "docno": ["12", "11"], "rank": [1, 0], "score": [1.0, 2.0]},
        {"q_id": ["1", "1"], "doc_id": ["12", "11"], "score": [0.1, 0.9]},
        {"query_id": [1.0, 1.0], "doc_id": [12, 11], "score": [1, 2]},
        {"query_id": [1, 1], "doc_id": [12, 11], "rank": [2, 1]},
    ],
)
def test_a_frame_is_a_run(frame, columns):
    assert lists({"a": frame(columns)}) == {"a": {"1": ["11", "12"]}}


def test_paths_dicts_and_frames_mix(write):
    runs = [write("a.run", "1 Q0 x 1 1 a"), {1: {"x": 1, "y": 2}, 2: {}}, {"1": ["z", "x"]}]
    runs.append(pl.DataFrame({"qid": ["1"], "docno": ["w"], "score": [1.0]}))
    expected = {"a": {"1": ["x"]}, "run2": {"1": ["y", "x"], "2": []}, "run3": {"1": ["z", "x"]}, "run4": {"1": ["w"]}}
    assert lists(runs) == expected
    assert list(lists({"z": runs[0], "b": runs[1]})) == ["z", "b"]


def test_frames_of_judgments_and_topics(frame):
    assert list(read_qrels(frame({"qid": [1, 1], "docno": ["a", "b"], "label": [2, None]}))) == [("1", "a", 2, "0")]
    assert read_topics(frame({"qid": [1], "query": ["clay soil"]})) == {"1": "clay soil"}
    with pytest.raises(InputError, match="no grade column among 'qid', 'docno'"):
        read_qrels(frame({"qid": [1], "docno": ["a"]}))


def test_fuse_takes_the_rows_of_a_frame(frame):
    by_score = frame({"docno": ["b", "a"], "score": [1.0, 2.0]})
    by_rank = frame({"URL": ["c", "a"], "rank": [1, 0], "title": ["C", None]})
    hits = fuse({"one": by_score, "two": by_rank, "three": frame({"id": [7]})})
    assert {hit.url: hit.ranks for hit in hits} == {
        "a": {"one": 1, "two": 1},
        "7": {"three": 1},
        "b": {"one": 2},
        "c": {"two": 2},
    }
    with pytest.raises(InputError, match="several queries"):
        fuse({"one": frame({"qid": [1, 2], "docno": ["a", "b"]})})
    with pytest.raises(InputError, match="no url or id column among 'name'"):
        fuse({"one": frame({"name": ["a"]})})


def test_a_pandas_index_holds_data():
    pd = pytest.importorskip("pandas")
    assert [hit.url for hit in fuse({"one": pd.Series({"a": 0.1, "b": 0.9})})] == ["b", "a"]
    indexed = pd.DataFrame({"qid": [1], "docno": ["a"], "score": [1.0]}).set_index(["qid", "docno"])
    assert lists(indexed) == {"run1": {"1": ["a"]}}
