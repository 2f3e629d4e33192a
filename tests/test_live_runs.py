"""Each engine's run, fused offline, is the live fusion."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reranker import fuse_runs
from reranker.formats.run_order import with_marked_ties, with_ties_restored
from reranker.fusion.methods import METHODS

WORDS = ["clay", "soil", "seed", "rose", "weed", "rain", "shed", "pond"]
TOPICS = {"1": "clay", "2": "soil seed", "3": "rose weed rain", "4": "same", "5": "pond shed"}
NORMS = [f"combsum(norm={norm})" for norm in ("zscore", "sum", "rank")]


def documents(seed):
    """Short texts of few words, so that many scores tie. All that match "same" do."""
    draw = random.Random(seed)
    texts = [" ".join(draw.choices(WORDS, k=draw.randint(1, 4))) for _ in range(34)] + ["same"] * 6
    numbers = [*draw.sample(range(50), 34), *draw.sample(range(50, 58), 6)]
    return [{"url": f"https://a.example/{n}", "text": text} for n, text in zip(numbers, texts, strict=True)]


def live(space, cli, write):
    for seed, name in enumerate("abc"):
        space.index(name, documents(seed))


def recorded(space, cli, write):
    draw = random.Random(0)
    rows = ["engine,query,url,rank,score"]
    for engine in "abc":
        for text in TOPICS.values():
            levels = [-0.5] if text == "same" else [draw.uniform(-1, 9) for _ in range(6)] + [0.0]
            scores = sorted(draw.choices(levels, k=15), reverse=True)
            for rank, (n, score) in enumerate(zip(draw.sample(range(25), 15), scores, strict=True), 1):
                rows.append(f"{engine},{text},https://a.example/{n},{rank},{score}")
    cli("index", write("results.csv", "\n".join(rows)), *space.into)


def loaded(space, cli, write):
    rows = "".join(f"d{n},{document['text']}\n" for n, document in enumerate(documents(0)))
    models = [part for model in ("bm25", "tfidf", "lm", "boolean", "feedback") for part in ("--model", model)]
    cli("load", write("documents.csv", f"id,text\n{rows}"), *space.into, *models)


@pytest.mark.parametrize("build", [live, recorded, loaded])
def test_runs_of_single_engines_fuse_to_the_live_list(build, space, cli, write, tmp_path):
    build(space, cli, write)
    topics = write("topics.tsv", "".join(f"{topic}\t{text}\n" for topic, text in TOPICS.items()))
    reranker = space.reranker()
    files = {engine.name: tmp_path / f"{engine.target}.run" for engine in reranker.engines()}
    for file in files.values():
        cli("run", topics, "--indices", file.stem, "--cluster", space.url, "-o", file)
    methods = [name for name in (*METHODS.describe(), *NORMS) if name != "auto" or build is not live]
    for method in methods:
        for weights in [{}] if "(" in method else [{}, {min(files): 2.5}]:
            offline = fuse_runs(files, method, weights)
            for topic in reranker.run(TOPICS, method=method, weights=weights):
                assert list(offline[topic.id]) == list(topic.ranking.doc_ids()) != [], (method, topic.id)
                assert list(offline[topic.id].values()) == pytest.approx(topic.ranking.scores(), rel=1e-4, abs=1e-9)


def test_a_run_of_one_engine_has_its_own_scores(space, cli, write):
    index = space.ranked("a", ["https://a.example/1", "https://a.example/2"])
    hits = space.client.search(index=index, body={"query": {"multi_match": {"query": "x"}}})["hits"]["hits"]
    for method in ("auto", "rrf", "combsum"):
        lines = cli("run", write("topics.tsv", "1\tx"), *space.engines, "--method", method).out.splitlines()
        assert [float(line.split()[4]) for line in lines] == [hit["_score"] for hit in hits]


def test_indices_chooses_one_of_the_engines_of_a_config(space, cli, write):
    one, two = space.ranked("a", ["a1", "a2", "a3"]), space.ranked("b", ["b1"])
    sections = f'[engines.one]\nindex = "{one}"\nfilter = {{ terms = {{ url = ["a2", "a3"] }} }}\n'
    config = write("r.toml", f'cluster = "{space.url}"\n{sections}[engines.two]\nindex = "{two}"\nweight = 2\n')
    lines = cli("run", write("topics.tsv", "1\tx"), "--config", config, "--indices", "one").out.splitlines()
    assert [line.split()[2] for line in lines] == ["a2", "a3"]


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=60), st.floats(1e-9, 1e9))
def test_marked_ties_fall_in_single_precision_and_read_back_exactly(levels, unit):
    scores = np.sort(np.array(levels) * unit)[::-1].copy()
    written = with_marked_ties(scores)
    assert (np.diff(written.astype(np.float32)) < 0).all()
    assert with_ties_restored(written).tolist() == scores.tolist()


def test_close_scores_from_elsewhere_are_not_taken_for_ties():
    scores = np.arange(10_000_000, 9_999_000, -1.0)  # one step of single precision apart
    assert with_ties_restored(scores).tolist() == scores.tolist()
