"""A grade counts only for the query and the document that it was given to. All data is invented."""

import csv
import io
import json

import pandas as pd
import pytest

from reranker import InputError, compare, evaluate, tune

WORDS = ["alder", "birch", "cedar", "elm", "fir", "2"]


@pytest.fixture(scope="module")
def site(shared_space):
    for name in ("good", "spam"):
        pages = [{"url": f"https://{name}.example/{word}/{n}", "text": word} for word in WORDS for n in range(2)]
        shared_space.index(name, pages)
    return shared_space


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def graded(rows):
    return pd.DataFrame([row | {"grade": int("good" in row["doc_id"])} for row in rows]).to_csv(index=False)


def listed(write, words, with_ids=False):
    lines = [f"{number}\t{word}" if with_ids else word for number, word in enumerate(words, 1)]
    return write("topics.txt", "\n".join(lines))


@pytest.fixture
def pool(site, cli, write):
    """A graded pool of the list in its first order."""
    return write("graded.csv", graded(rows_of(cli("pool", "--topics", listed(write, WORDS), *site.engines).out)))


@pytest.mark.parametrize("words", [WORDS[::-1], ["oak", *WORDS], [word.upper() for word in WORDS[1:] + WORDS[:1]]])
def test_a_list_with_no_ids_meets_a_pool_by_text(words, site, pool, cli, write, tmp_path):
    def outcomes(topics):
        live, run = ("--topics", topics, *site.engines), tmp_path / "good.run"
        cli("run", topics, "--indices", site("good"), "--cluster", site.url, "-o", run)
        return [
            json.loads(cli("eval", pool, *live, "-m", "P@2", "--json").out),
            json.loads(cli("eval", pool, run, "--topics", topics, "-m", "P@2", "--json").out),
            json.loads(cli("tune", pool, *live, "-m", "P@2", "--json").out)["served"],
            json.loads(cli("tune", pool, run, "--topics", topics, "-m", "P@2", "--json").out)["tuned"],
            json.loads(cli("overlap", "--qrels", pool, *live, "--json").out)["levels"],
            rows_of(cli("pool", "--qrels", pool, *live).out),
            rows_of(cli("pool", "--qrels", pool, run, "--topics", topics).out),
        ]

    before = outcomes(listed(write, WORDS))
    assert before[0][site("good")] == before[1]["good"] == {"P@2": 1} and before[-2:] == [[], []]
    assert outcomes(listed(write, words)) == before


def test_pools_of_two_versions_of_a_list_can_be_joined(site, cli, write):
    first = rows_of(cli("pool", "--topics", listed(write, WORDS[2:]), *site.engines).out)
    live = "--topics", listed(write, WORDS), *site.engines
    second = rows_of(cli("pool", *live, "--qrels", write("first.csv", graded(first))).out)
    assert {row["query"] for row in second} == set(WORDS[:2])
    both = write("both.csv", graded(first + second))
    outcome = cli("eval", both, *live, "-m", "R@2", "-m", "NumQ", "--json")
    assert json.loads(outcome.out)[site("good")] == {"R@2": 1, "NumQ": 6} and not outcome.err
    assert "several texts" in cli("eval", both, write("a.run", "1 Q0 https://good.example/alder/0 1 1 r")).err


def test_a_run_that_is_numbered_differently_from_a_pool_gets_a_warning(site, pool, cli, write, tmp_path):
    topics, run = listed(write, WORDS[:2] + WORDS[:1:-1]), tmp_path / "a.run"
    cli("run", topics, *site.engines, "-o", run)
    for command in ("eval", "tune"):
        assert "3 fits 6" in cli(command, pool, run).err
        assert "fits" not in cli(command, pool, run, "--topics", topics).err


def test_a_query_that_a_list_repeats_keeps_its_weight(site, cli, write):
    words = ["alder", "birch", "alder"]
    pool = write("graded.csv", graded(rows_of(cli("pool", "--topics", listed(write, words), *site.engines).out)))
    live = "--topics", listed(write, ["oak", *words]), *site.engines
    assert json.loads(cli("eval", pool, *live, "-m", "NumQ", "--json").out)["auto"] == {"NumQ": 3}


def test_a_changed_line_is_a_new_query(site, pool, cli, write):
    outcome = cli("eval", pool, "--topics", listed(write, ["oak", *WORDS[1:]]), *site.engines, "-m", "P@2", "--json")
    assert json.loads(outcome.out)[site("good")] == {"P@2": 1} and "left out: 'alder'" in outcome.err
    cli("eval", pool, "--topics", listed(write, ["oak", "ash"]), *site.engines, fails="no query's text in common")


def test_a_text_under_another_id_is_an_error(site, pool, cli, write, tmp_path):
    topics, results = listed(write, WORDS[::-1], with_ids=True), tmp_path / "results.jsonl"
    words = "query 1 is '2', but the qrels have 'alder' for it"
    cli("run", topics, *site.engines, "-o", results)
    cli("run", topics, *site.engines, "--feedback", pool, fails=words)
    for source in (("--topics", topics, *site.engines), (results,)):
        for command in (("eval",), ("tune",), ("pool", "--qrels"), ("overlap", "--qrels")):
            cli(*command, pool, *source, fails=words)
    for qrels in (pool, pd.read_csv(pool)):
        for function, runs in ((evaluate, results), (compare, [results]), (compare, {"a": results}), (tune, [results])):
            with pytest.raises(InputError, match=words):
                function(qrels, runs)


def test_another_wording_under_the_same_id_gets_one_warning(site, pool, cli, write):
    tagged = "".join(f"<top><num>{n}<title>{word}<desc>about {word}</top>\n" for n, word in enumerate(WORDS, 1))
    arguments = pool, "--topics", write("topics.sgml", tagged), *site.engines, "-m", "P@2", "--json"
    assert not cli("eval", *arguments).err
    outcome = cli("eval", *arguments, "--field", "description")
    assert json.loads(outcome.out)[site("good")] == {"P@2": 1}
    assert outcome.err.count("query 1 is 'about alder', but the qrels have 'alder'") == 1
    assert cli("tune", *arguments, "--field", "description").err.count("but the qrels have") == 1


def test_results_and_judgments_with_no_query_ids_meet_by_text(site, pool, cli, write):
    results = write("r.csv", "query,url\nBirch,https://good.example/birch/0\n")
    assert evaluate(pool, results, "P@1").per_query["P@1"]["2"] == 1
    by_text = write("by_text.csv", pd.read_csv(pool).drop(columns="query_id").to_csv(index=False))
    assert not rows_of(cli("pool", "--qrels", by_text, "--topics", listed(write, ["fir"]), *site.engines).out)


def test_feedback_learns_from_the_judgments_of_the_same_text(space, cli, write):
    texts = {"a": "alder catkin", "b": "birch bark", "c": "catkin", "d": "bark"}
    cli("load", write("d.csv", "id,text\n" + "\n".join(map(",".join, texts.items()))), "--model=feedback", *space.into)
    qrels = write("q.csv", "query_id,query,doc_id,grade\n1,alder,a,1\n2,birch,b,1\n")
    run = cli("run", listed(write, ["birch", "alder"]), "--feedback", qrels, *space.engines).out
    assert {tuple(line.split()[:3:2]) for line in run.splitlines()} == {("1", "b"), ("1", "d"), ("2", "a"), ("2", "c")}


def test_a_hit_with_no_key_is_not_pooled_and_gets_no_grade(space, cli, write):
    holed = space.index(
        "holed", [page for word in WORDS for page in ({"text": word}, {"url": word, "text": f"{word} x"})]
    )
    space.index("whole", [{"url": f"other-{word}", "text": f"{word} x x"} for word in WORDS])
    live = "--topics", listed(write, WORDS), *space.engines
    pooled = cli("pool", *live, "--method", "rrf")
    assert sorted(row["doc_id"] for row in rows_of(pooled.out)) == sorted([*WORDS, *(f"other-{w}" for w in WORDS)])
    assert "12 pages to judge" in pooled.err
    by_place = write("q.txt", "".join(f"{n} 0 {holed}:1 1\n{n} 0 {word} 1\n" for n, word in enumerate(WORDS, 1)))
    scored = cli("eval", by_place, *live, "--method", "rrf", "-m", "R@10", "-m", "RR", "--json")
    scores = json.loads(scored.out)
    assert scores[holed] == {"R@10": 0.5, "RR": 0.5} and max(own["R@10"] for own in scores.values()) == 0.5
    tuned = cli("tune", by_place, *live, "-m", "R@10", "--json")
    assert json.loads(tuned.out)["fitted"] == 0.5
    for outcome in (pooled, scored, tuned):
        (warning,) = [line for line in outcome.err.splitlines() if line.startswith("warning")]
        assert f"{holed} (no 'url')" in warning and space("whole") not in warning


def test_engines_whose_ids_may_clash_get_a_warning(site, cli, write):
    config = write("r.toml", f'indices = "{site.all}"\nkey = "_id"\n[engines.{site("spam")}]\nkey = false\n')
    outcome = cli("pool", "--topics", listed(write, WORDS), "--config", config, "--cluster", site.url)
    assert outcome.err.count(f"{site('good')}, {site('spam')} that have the same _id") == 1


@pytest.mark.parametrize("found", ["docs:1", "https://mine.example/1", "page-1"])
def test_other_pages_with_the_same_number_are_not_called_the_same(found):
    with pytest.raises(InputError, match="check the document ids"):
        evaluate({"q": {"https://help.example/1": 1}}, {"q": [found]})


def test_a_row_with_only_an_id_goes_with_its_query_wherever_it_stands(cli, write):
    pool = write("graded.csv", "query_id,query,doc_id,grade\n1,,added,1\n1,alder,a,1\n2,birch,b,1\n")
    run = write("a.run", "1 Q0 b 1 1 r\n2 Q0 a 1 2 r\n2 Q0 added 2 1 r")
    outcome = cli("eval", pool, run, "--topics", listed(write, ["birch", "alder"]), "-m", "R@2", "--json")
    assert json.loads(outcome.out)["a"] == {"R@2": 1}
