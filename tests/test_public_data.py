"""Figures on public data sets, which are not part of the project."""

import json
import re

import pytest

from reranker import compare, evaluate, tune
from reranker.formats.qrels import read_qrels

TREC_EVAL = {
    "map": "AP", "Rprec": "Rprec", "bpref": "Bpref", "recip_rank": "RR", "ndcg": "nDCG", "infAP": "infAP",
    "set_P": "SetP", "set_recall": "SetR", "set_F": "SetF", "set_map": "SetAP", "num_ret": "NumRet",
    "set_relative_P": "SetP(relative=True)", "num_rel": "NumRel", "num_rel_ret": "NumRet(rel=1)", "num_q": "NumQ",
    "P_": "P@", "recall_": "R@", "ndcg_cut_": "nDCG@", "map_cut_": "AP@", "success_": "Success@",
    "iprec_at_recall_": "IPrec@",
}  # fmt: skip


@pytest.mark.parametrize("qrels", ["qrels.test", "qrels.test.with-comments"])
def test_eval_equals_trec_eval(data, qrels):
    expected = {}
    for name, query, value in map(str.split, (data / "trec-eval/out.test.aq").read_text().splitlines()):
        stem, cutoff = re.fullmatch(r"(.*?)([\d.]*)", name).groups()
        if stem in TREC_EVAL:
            expected[TREC_EVAL[stem] + cutoff, query] = f"{float(value):.4f}"
    ours = evaluate(data / "trec-eval" / qrels, data / "trec-eval/results.test", [name for name, _ in expected])
    values = {name: own | {"all": ours[name]} for name, own in ours.per_query.items()}
    assert len(expected) > 250
    assert {(name, query): f"{values[name][query]:.4f}" for name, query in expected} == expected


def test_trec_eval_names_give_trec_eval_figures(data):
    lines = map(str.split, (data / "trec-eval/out.test.aq").read_text().splitlines())
    overall = {name: value for name, query, value in lines if query == "all"}
    expected = {
        name: f"{float(value):.4f}" for name, value in overall.items() if name.rstrip(".0123456789") in TREC_EVAL
    }
    ours = evaluate(data / "trec-eval/qrels.test", data / "trec-eval/results.test", list(expected))
    assert len(expected) > 60
    assert {name: f"{value:.4f}" for name, value in ours.overall.items()} == expected


def test_alpha_ndcg_on_web_2013(data):
    qrels, run = data / "web2013-diversity/qrels.web.201-250.ndeval.txt", {}
    for query, doc, _, _ in sorted(read_qrels(qrels), key=lambda row: -row[2]):
        run.setdefault(query, {})[doc] = None
    best, worst = ({query: list(docs)[::step] for query, docs in run.items()} for step in (1, -1))
    assert evaluate(qrels, best, "alpha_nDCG@20")["alpha_nDCG@20"] > 0.8
    assert evaluate(qrels, worst, "alpha_nDCG@20")["alpha_nDCG@20"] < 0.1


@pytest.mark.parametrize(
    ("method", "ours", "papers"),
    [("rrf", 0.4834, 0.2656), ("isr", 0.2948, 0.1880), ("log_isr", 0.4716, 0.2750), ("logn_isr", 0.4716, 0.2750)],
)
def test_fedweb(data, cli, tmp_path, method, ours, papers):
    folder, run = data / "fedweb13", tmp_path / "run"
    for repeats, order, expected, within in (((), "run", ours, 0.0001), (["--repeats"], "qrels", papers, 0.01)):
        cli("fuse", folder / "results.csv", "--method", method, *repeats, "-o", run)
        scored = evaluate(
            folder / "FW13-QRELS-RM.txt", run, duplicates=folder / "duplicates.txt", duplicate_order=order
        )
        assert scored["nDCG@20"] == pytest.approx(expected, abs=within)


def test_fedweb_through_the_cluster_equals_the_file(data, cli, space):
    folder = data / "fedweb13"
    cli("index", folder / "results.csv", *space.into)
    assert len(space.names()) == 157
    for method in ("rrf", "condorcet", "agreement_rrf"):
        through = cli("run", folder / "topics.tsv", *space.engines, "--method", method).out
        assert through.splitlines() == cli("fuse", folder / "results.csv", "--method", method).out.splitlines()


def test_agreement_on_fedweb(data, cli, tmp_path):
    folder = data / "fedweb13"
    cli("fuse", folder / "results.csv", "--method", "agreement_rrf", "-o", tmp_path / "run")
    files = folder / "FW13-QRELS-RM.txt", tmp_path / "run"
    scored = evaluate(*files, ["nDCG@20", "nDCG@100"], duplicates=folder / "duplicates.txt")
    assert scored["nDCG@20"] >= 0.525 and scored["nDCG@100"] >= 0.58


def test_overlap_on_fedweb(data, cli):
    folder = data / "fedweb13"
    out = cli("overlap", folder / "results.csv", "--qrels", folder / "FW13-QRELS-RM.txt", "--json").out
    levels = json.loads(out)["levels"]
    assert levels[0]["results"] / sum(level["results"] for level in levels) == pytest.approx(0.97, abs=0.005)
    assert sum(level["relevant"] for level in levels[3:]) > 0.75 * sum(level["judged"] for level in levels[3:])


def test_tuning_on_robust(data):
    tuning = tune(data / "robust03/robust03_qrels.txt", sorted(data.glob("robust03/input.*")))
    assert tuning.holds_up and tuning.tuned >= 0.474


def test_tuning_on_fedweb(data):
    folder = data / "fedweb13"
    tuning = tune(folder / "FW13-QRELS-RM.txt", [folder / "results.csv"], duplicates=folder / "duplicates.txt")
    assert tuning.holds_up and tuning.tuned >= 0.536


@pytest.mark.parametrize("measure", ["nDCG@10", "RR(rel=2)"])
def test_tuning_reaches_the_best_run_of_dl19(data, cli, tmp_path, measure):
    qrels, runs = data / "collections/trec-dl19/qrels.full.txt", sorted(data.glob("collections/trec-dl19/runs/*"))
    cli("tune", qrels, *runs, "-m", measure, "-o", tmp_path / "tuned.toml")
    cli("fuse", *runs, "--config", tmp_path / "tuned.toml", "-o", tmp_path / "tuned.run")
    best = max(row.value for row in compare(qrels, runs, measure))
    assert evaluate(qrels, tmp_path / "tuned.run", measure)[measure] >= best - 0.01


def test_web_engines_merge(data, cli):
    command = "overlap", "--columns", "query,url,snippet", "--json"
    files = sorted(data.glob("serp-health/*2020.csv"))
    assert json.loads(cli(*command, *files).out)["merges"] >= 1150
    assert json.loads(cli(*command, *files, "--exact-urls").out)["merges"] < 800
    files = sorted(data.glob("serp-health/*2021.csv"))
    cli(*command, *files, fails="google_2021.csv, line")
    assert cli(*command, *files, "--skip-bad-rows").err.count("skipped") == 2


def test_serpapi_replies_fuse_into_one_list(data, cli, tmp_path):
    cli("fuse", *data.glob("serpapi/*.json"), "-o", tmp_path / "out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert len({row["query"] for row in rows}) == 1
    assert set().union(*(row["ranks"] for row in rows)) == {"bing", "duckduckgo", "google", "yahoo"}


def test_retrieval_on_vaswani(data, cli, space, tmp_path):
    folder, scores = data / "vaswani", {}
    cli("load", folder / "doc-text.trec", *space.into, "--model", "bm25", "--model", "feedback")
    for model in ("bm25", "feedback"):
        cli(
            "run", folder / "query-text.trec", "--indices", space(model), "--cluster", space.url, "-o", tmp_path / "run"
        )
        scores[model] = evaluate(folder / "qrels", tmp_path / "run", "AP")["AP"]
    assert scores["feedback"] > scores["bm25"] >= 0.28
