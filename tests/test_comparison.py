"""Tests of significance, and the tables that show them."""

import csv
import io

import numpy as np
import pytest
from scipy import stats

from reranker import InputError, compare, evaluate
from reranker.cli.reports import print_scores
from reranker.evaluation.comparison import against_first
from reranker.evaluation.significance import format_p, randomization_test

QRELS = {str(query): {"a": 1} for query in range(30)}
RANKS = {"base": [2, 3, 4] * 10, "better": [1, 1, 2] * 10, "similar": [3, 2, 4] * 9 + [1, 3, 5]}
RUNS = {
    name: {query: [*"wxyz"[: rank - 1], "a"] for query, rank in zip(QRELS, ranks, strict=True)}
    for name, ranks in RANKS.items()
}


@pytest.fixture
def files(write):
    def as_file(name, run):
        lines = (f"{query} Q0 {doc} {at} {-at} r\n" for query, docs in run.items() for at, doc in enumerate(docs, 1))
        return write(f"{name}.run", "".join(lines))

    return write("qrels", "".join(f"{query} 0 a 1\n" for query in QRELS)), *map(as_file, RUNS, RUNS.values())


def test_raw_p_and_intervals_equal_scipys():
    base, better, similar = compare(QRELS, RUNS, "RR")
    for row in (better, similar):
        expected = stats.ttest_rel(1 / np.array(RANKS[row.run]), 1 / np.array(RANKS["base"]))
        assert row.raw_p == pytest.approx(expected.pvalue, abs=0)
        assert (row.low, row.high) == pytest.approx(tuple(expected.confidence_interval()))
        assert row.difference == pytest.approx(row.value - base.value)
    assert (better.p, similar.p) == (2 * better.raw_p, similar.raw_p)
    assert [(row.best, row.significant) for row in (base, better, similar)] == [(0, 0), (1, 1), (0, 0)]


def test_randomization_is_exact_on_few_queries():
    gains = np.array([0.3, -0.1, 0.2, 0, 0.1, 0.4, -0.2, 0.1])
    expected = stats.permutation_test((gains,), np.mean, permutation_type="samples").pvalue
    assert randomization_test(gains) == pytest.approx(expected)
    assert randomization_test(np.zeros(40)) == 1


def test_randomization_on_many_queries_is_seeded():
    gains = np.array([1.0] * 26 + [-1.0] * 14)  # with gains of one size, it is the sign test
    assert randomization_test(gains) == pytest.approx(stats.binomtest(26, 40).pvalue, abs=0.003)
    assert randomization_test(gains, seed=1) == randomization_test(gains, seed=1) != randomization_test(gains, seed=2)
    assert compare(QRELS, RUNS, "RR", test="randomization")[1].raw_p == 1 / 100_001


@pytest.mark.parametrize("options", [{"test": "z"}, {"seed": -1}, {"seed": "1"}, {"runs": []}, {"runs": {}}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        compare(QRELS, **{"runs": RUNS} | options)


@pytest.mark.parametrize("test", ["t", "randomization", "randomisation"])
def test_a_tiny_p_is_never_printed_as_zero(cli, files, test):
    out = cli("eval", *files, "-m", "RR", "--test", test).out
    statistics = next(line for line in out.splitlines() if "30/0/0" in line)
    assert statistics.split()[-2:] == ["<0.001", "<0.001"]
    assert "0.8333*" in out and ("t-test" in out) == (test == "t")
    assert [format_p(p) for p in (0.00002, 0.00099, 0.001)] == ["<0.001", "<0.001", "0.001"]


def test_latex_has_the_best_in_bold_and_marks(cli, files):
    out = cli("eval", *files, "-m", "recip_rank", "--format", "latex").out
    assert out.splitlines()[1:] == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"run & recip\_rank \\",
        r"\hline",
        r"base & 0.3611 \\",
        r"better & \textbf{0.8333}$^\dagger$ \\",
        r"similar & 0.3761 \\",
        r"\hline",
        r"\end{tabular}",
    ]


def test_names_stay_text():
    runs = {"[a]_50% & \\input{x}\n~^#$": RUNS["base"], '=1+1,"x"': RUNS["better"]}
    comparison = compare(QRELS, runs, "RR")
    escaped = r"{[}a{]}\_50\% \& \textbackslash{}input\{x\} \textasciitilde{}\textasciicircum{}\#\$ & 0.3611"
    assert escaped in comparison.to_latex()
    assert [row["run"] for row in csv.DictReader(io.StringIO(comparison.to_csv()))] == [next(iter(runs)), '\'=1+1,"x"']


def test_csv_has_every_statistic_as_a_number(cli, files):
    base, better, similar = csv.DictReader(io.StringIO(cli("eval", *files, "-m", "RR", "--format", "csv").out))
    expected = compare(QRELS, RUNS, "RR")[2]
    assert (base["RR p"], better["RR best"], better["RR significant"]) == ("", "True", "True")
    assert (float(similar["RR"]), float(similar["RR low"])) == (expected.value, expected.low) and expected.low < 0


@pytest.mark.parametrize(("style", "line"), [("csv", "better,2,0.5"), ("latex", r"better & 2 & 0.5000 \\")])
def test_scores_per_query_in_each_format(cli, files, style, line):
    assert line in cli("eval", *files, "-m", "RR", "-q", "--format", style).out.splitlines()


@pytest.mark.parametrize("options", [(), ("-q",)])
def test_there_is_one_json_shape(cli, files, options):
    assert cli("eval", *files, *options, "--format", "json").out == cli("eval", *files, *options, "--json").out


def test_a_comparison_is_a_list_and_gives_a_frame():
    comparison = compare(QRELS, RUNS, ["RR", "P@1"])
    frame = comparison.to_frame()
    assert isinstance(comparison, list) and len(frame) == 6
    assert frame[frame.significant].run.tolist() == ["better", "better"]


def test_tables_show_the_time_of_runs_that_were_timed(capsys):
    scored = {name: evaluate(QRELS, run, "RR") for name, run in RUNS.items()}
    comparison = against_first(scored, seconds={"base": 0.0125})
    assert r"base & 0.3611 & 12.5 \\" in comparison.to_latex()
    assert [row["ms per query"] for row in csv.DictReader(io.StringIO(comparison.to_csv()))] == ["12.5", "", ""]
    assert comparison.to_frame().seconds[0] == 0.0125
    print_scores(scored, "text", seconds={"base": 0.0125})
    assert capsys.readouterr().out.splitlines()[2].split() == ["base", "0.3611", "12.5"]
