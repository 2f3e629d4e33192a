"""`tune`, on invented engines whose quality is known."""

import json
import random
import tomllib

import numpy as np
import pandas as pd
import pytest

from reranker import InputError, evaluate, fuse, tune
from reranker.config import Config, EngineConfig, load_config
from reranker.evaluation.judgments import Qrels
from reranker.evaluation.learning import coordinate_ascent
from reranker.evaluation.measures import Evaluator
from reranker.evaluation.tuning import tune_tables
from reranker.fusion.votes import Scale
from reranker.runset import RunSet


@pytest.fixture
def one_good_engine(write):
    draw, qrels = random.Random(0), {str(query): {f"d{n}": 1 for n in range(5)} for query in range(30)}
    noise = {"good": 0.5, "bad1": 50, "bad2": 50, "bad3": 50}
    lines = {
        engine: [f"{q} Q0 d{n} 0 {(n < 5) + draw.gauss(0, spread)} r" for q in qrels for n in range(50)]
        for engine, spread in noise.items()
    }
    return qrels, [write(f"{engine}.run", "\n".join(own)) for engine, own in lines.items()]


def test_tuning_finds_the_good_engine_and_its_config_is_taken_unchanged(one_good_engine, cli, tmp_path):
    qrels, files = one_good_engine
    tuning = tune(qrels, files, "nDCG@10")
    assert tuning.holds_up and tuning.tuned > tuning.rrf + 0.2 and tuning.best_engine_name == "good"
    assert tuning == tune(qrels, files[::-1], "nDCG@10")
    tuning.save(config := tmp_path / "tuned.toml")
    assert tomllib.loads(config.read_text())["depth"] == 50
    cli("fuse", *files, "--config", config, "-o", tmp_path / "tuned.run")
    assert evaluate(qrels, tmp_path / "tuned.run", "nDCG@10")["nDCG@10"] == pytest.approx(tuning.tuned, abs=0.03)


def test_resource_selection(one_good_engine):
    tuning = tune(*one_good_engine, "nDCG@10", max_engines=1)
    assert tuning.config.weights == {"bad1": 0, "bad2": 0, "bad3": 0}
    assert tuning.all_engines > tuning.rrf


@pytest.mark.parametrize("seed", range(3))
def test_tuning_claims_no_gain_from_shuffled_labels(one_good_engine, seed):
    draw, (qrels, files) = random.Random(seed), one_good_engine
    tuning = tune({query: {f"d{n}": 1 for n in draw.sample(range(50), 5)} for query in qrels}, files, "nDCG@10")
    assert (tuning.holds_up, tuning.config.method, tuning.config.weights) == (False, "rrf", {})
    assert "random order" in tuning.verdict


def noisy(noise, queries, seed=0):
    """Each engine scores the 5 relevant documents of 50 at 1, and the others at 0, plus its own noise."""
    draw = random.Random(seed)
    qrels = {str(query): {f"d{n}": 1 for n in range(5)} for query in range(queries)}
    runs = {
        engine: {query: {f"d{n}": (n < 5) + draw.gauss(0, spread) for n in range(50)} for query in qrels}
        for engine, spread in noise.items()
    }
    return qrels, runs


def served(runs, config):
    queries = next(iter(runs.values()))
    return {q: fuse({name: run[q] for name, run in runs.items()}, config.method, config.weights) for q in queries}


def test_one_engine_alone_is_chosen_even_from_few_queries(cli, write, tmp_path):
    qrels = write("qrels", "".join(f"{query} 0 a 1\n" for query in range(8)))
    lists = {"good": ["ab"] * 7 + ["ba"], "bad1": ["ab"] * 4 + ["ba"] * 4, "bad2": ["ab"] * 4 + ["ba"] * 4}
    files = [
        write(f"{name}.run", "".join(f"{q} Q0 {a} 1 2 r\n{q} Q0 {b} 2 1 r\n" for q, (a, b) in enumerate(own)))
        for name, own in lists.items()
    ]
    out = cli("tune", qrels, *files, "-m", "RR", "-o", tmp_path / "tuned.toml").out
    assert "Chose good alone" in out and "may be chance" in out
    assert load_config(tmp_path / "tuned.toml").weights == {"bad1": 0, "bad2": 0}
    cli("fuse", *files, "--config", tmp_path / "tuned.toml", "-o", tmp_path / "tuned.run")
    assert evaluate(qrels, tmp_path / "tuned.run", "RR")["RR"] == 0.9375
    figures = json.loads(cli("tune", qrels, *files, "-m", "RR", "--json").out)
    assert (figures["rrf"], figures["best_engine"], figures["choice"]) == (0.75, 0.9375, "engine")


@pytest.mark.parametrize("noise", [(0.6, 0.6, 0.6), (0.3, 1, 2), (0.5, 0.6, 9)])
@pytest.mark.parametrize("queries", [6, 25])
def test_the_chosen_row_is_the_highest(noise, queries):
    tuning = tune(*noisy(dict(zip("abc", noise, strict=True)), queries), "nDCG@10")
    table = tuning.to_frame()
    assert table[table.chosen].value.item() == pytest.approx(max(tuning.tuned, tuning.rrf, tuning.best_engine))


def test_equal_engines_keep_the_default():
    qrels, runs = noisy({"a": 0.5}, 10)
    tuning = tune(qrels, {"a": runs["a"], "b": runs["a"]})
    assert (tuning.choice, tuning.config.method, tuning.config.weights) == ("untuned", "rrf", {})


@pytest.mark.parametrize("seed", range(2))
def test_weights_follow_the_evidence_of_few_queries(seed):
    noise = {f"e{n}": spread for n, spread in enumerate([0.6, 0.6, 0.7, 2, 3, 5, 20, 20, 20])}
    config = tune(*noisy(noise, 22, seed), "nDCG@10").config
    weights = [config.weights[name] for name in noise]
    assert min(weights[:3]) > 3 * max(weights[6:])
    qrels, unseen = noisy(noise, 50, seed=99)
    assert evaluate(qrels, served(unseen, config))["AP"] > evaluate(qrels, served(unseen, Config()))["AP"] + 0.1


def test_files_dicts_and_frames_tune_alike(write):
    qrels, runs = noisy({"a": 0.5, "b": 0.8, "c": 5}, 10)

    def rows(nested):
        return [(query, doc, value) for query, docs in nested.items() for doc, value in docs.items()]

    files = [write(f"{n}.run", "".join(f"{q} Q0 {d} 0 {s} r\n" for q, d, s in rows(run))) for n, run in runs.items()]
    frames = {name: pd.DataFrame(rows(run), columns=["qid", "docno", "score"]) for name, run in runs.items()}
    expected = tune(qrels, files)
    assert tune(qrels, runs) == expected
    assert tune(pd.DataFrame(rows(qrels), columns=["qid", "docno", "label"]), frames) == expected


def test_a_saved_config_reads_back_whole(tmp_path):
    name = 'a "b".\n[c]\x7f'
    engines = {name: EngineConfig(filter=[{"term": {"a.b": True}}], weight=3), "off": EngineConfig(weight=0)}
    tuning = tune(*noisy({name: 0.3, "b": 5, "off": 0.1}, 8), config=Config(engines=engines))
    tuning.save(tmp_path / "tuned.toml")
    assert load_config(tmp_path / "tuned.toml") == tuning.config
    assert tuning.best_engine_name == name and tuning.config.weights["off"] == 0


def test_engines_may_find_nothing():
    qrels, runs = noisy({"a": 0.3, "b": 5}, 8)
    runs["a"]["0"] = runs["b"]["0"] = runs["b"]["1"] = {}
    tuning = tune(qrels, runs | {"c": {"2": {}}})
    assert (tuning.queries, tuning.best_engine_name) == (8, "a")


def test_tuning_takes_one_measure():
    with pytest.raises(InputError, match="several measures"):
        tune(*noisy({"a": 1}, 5), "P.5,10")


@pytest.fixture
def tune_live():
    """Tunes tables that have scales, as those of live engines do."""

    def tables(runs):
        for query, table in RunSet(runs).tables(Config()):
            table.votes.scales = [Scale("words")] * len(table.votes.engines)
            yield query, table

    def tune_live(qrels, runs, **options):
        return tune_tables(tables(runs), list(runs), Evaluator(Qrels(qrels), "nDCG@10"), Config(), **options)

    return tune_live


def separate_indices(scales, queries=30):
    """Each query's relevant documents are in one of the indices. An index multiplies its scores by its scale."""
    draw = random.Random(0)
    qrels, runs = {}, {name: {} for name in scales}
    for query in map(str, range(queries)):
        right = draw.choice(list(scales))
        qrels[query] = {f"{right}{n}": 1 for n in range(5)}
        for name, scale in scales.items():
            docs = [f"{name}{n}" for n in range(20)]
            runs[name][query] = {doc: scale * (draw.uniform(1, 2) + 1.5 * (doc in qrels[query])) for doc in docs}
    return qrels, runs


def test_live_engines_keep_plain_auto_when_nothing_is_better(tune_live):
    tuning = tune_live(*separate_indices({"a": 1, "b": 1, "c": 1}))
    assert (tuning.config.method, tuning.config.weights, tuning.untuned) == ("auto", {}, 1)
    assert tuning.rrf < 0.7 and [row.setting for row in tuning.rows[:2]] == ["plain auto", "plain RRF"]


def test_weights_for_auto_undo_an_index_whose_scores_are_too_high(tune_live):
    tuning = tune_live(*separate_indices({"a": 1, "b": 1, "loud": 4}))
    weights = tuning.config.weights
    assert tuning.holds_up and tuning.config.method == "auto" and tuning.tuned > 0.9 > 0.6 > tuning.untuned
    assert 2.5 < weights["a"] / weights["loud"] < 6 and 2.5 < weights["b"] / weights["loud"] < 6


def test_auto_with_fewer_engines(tune_live):
    qrels, runs = separate_indices({"a": 1, "b": 1})
    runs["spam"] = {query: {f"spam{n}": 50.0 + n for n in range(20)} for query in qrels}
    tuning = tune_live(qrels, runs, max_engines=2)
    assert (tuning.config.method, tuning.config.weights, tuning.untuned) == ("auto", {"spam": 0}, 1)


def test_coordinate_ascent_ignores_a_gain_within_noise():
    def score(gains):
        return lambda weights: np.array(gains) * (weights[0] == 2)

    assert coordinate_ascent(score([0.5, -0.4, 0.5, -0.4]), np.ones(2), [0, 1]).tolist() == [1, 1]
    assert coordinate_ascent(score([0.1, 0, 0.1, 0]), np.ones(2), [0, 1]).tolist() == [2, 1]
