"""`eval`, `pool` and `tune` on the engines of a real cluster."""

import csv
import io
import json
import random
import tomllib

import pandas as pd
import pytest
from opensearchpy import OpenSearch
from support import http_server, urls

from reranker import Reranker, evaluate
from reranker.config import load_config
from reranker.evaluation.config_secrets import hide_secrets

TOPICS = {str(number): f"word{number}" for number in range(20)}
QRELS = {topic: {f"https://good.example/{topic}/{n}": 1 for n in range(3)} for topic in TOPICS}


def pages(site, field, repeats, count=6):
    """For each topic, pages whose scores fall with their number."""
    return [
        {"url": f"https://{site}.example/{topic}/{n}", field: f"{word} " * repeats + "pad " * (n + len(site))}
        for topic, word in TOPICS.items()
        for n in range(count)
    ]


@pytest.fixture(scope="module")
def site(shared_space):
    """The answers are in `good`, and `spam` outscores them."""
    shared_space.index("good", pages("good", "text", 1))
    shared_space.index("spam", pages("spammers", "body", 9))
    return shared_space


def judged(write, qrels=QRELS, topics=TOPICS):
    lines = "".join(f"{topic} 0 {doc} {grade}\n" for topic, docs in qrels.items() for doc, grade in docs.items())
    texts = "".join(f"{topic}\t{text}\n" for topic, text in topics.items())
    return write("qrels.txt", lines), "--topics", write("topics.tsv", texts)


def served(reranker, **options):
    return {topic: urls(reranker.search(text, **options).hits) for topic, text in TOPICS.items()}


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.lstrip("\ufeff"))))


def test_each_row_scores_what_that_search_returns(site, cli, write):
    options = "--method", "rrf", "--method", "auto", "--method", "opensearch", "-m", "nDCG@10", "--json"
    scores = json.loads(cli("eval", *judged(write), *site.engines, *options).out)
    assert list(scores) == ["opensearch", "opensearch-dfs", "auto", "rrf", site("good"), site("spam")]
    assert (scores[site("good")], scores[site("spam")]) == ({"nDCG@10": 1}, {"nDCG@10": 0})
    for method in ("auto", "rrf", "opensearch-dfs"):
        assert scores[method] == evaluate(QRELS, served(site.reranker(), method=method), "nDCG@10").overall
    replies = {
        topic: site.client.search(index=site.all, body={"query": {"multi_match": {"query": text}}})["hits"]["hits"]
        for topic, text in TOPICS.items()
    }
    own = {topic: [hit["_source"]["url"] for hit in hits] for topic, hits in replies.items()}
    assert scores["opensearch"] == evaluate(QRELS, own, "nDCG@10").overall != scores["rrf"]


def test_the_table_has_times_and_significance_on_the_topics_that_were_asked(site, cli, write):
    files = judged(write, QRELS | {"other": {"x": 1}})
    outcome = cli("eval", *files, *site.engines, "-m", "RR", "--format", "csv")
    rows = {row["run"]: row for row in rows_of(outcome.out)}
    assert all(float(row["ms per query"]) > 0 for row in rows.values())
    assert (float(rows[site("good")]["RR"]), rows[site("good")]["RR significant"].lower()) == (1, "true")
    assert "left out: other" in outcome.err


def rerank_service(status):
    def answer(request):
        documents = json.loads(request.body)["documents"]
        results = [{"index": at, "relevance_score": -len(text)} for at, text in enumerate(documents)]
        return status, {"results": results}, {}

    return http_server(answer)


def test_the_second_stage_has_a_row_and_tuning_keeps_it(site, cli, write, tmp_path):
    with rerank_service(200) as service:
        config = write("r.toml", f'method = "rrf"\n[rerank]\nurl = "{service.url}/rerank"\nweight = 1\n')
        arguments = *judged(write), *site.engines, "--config", config, "-m", "nDCG@10", "--json"
        scores = json.loads(cli("eval", *arguments).out)
        assert scores["rrf"]["nDCG@10"] < scores["rrf+rerank"]["nDCG@10"] == 1
        assert len(json.loads(cli("tune", *arguments, "-o", tmp_path / "t.toml").out)["served"]) == 2
    assert load_config(tmp_path / "t.toml").rerank == load_config(config).rerank


def test_a_failed_second_stage_is_an_error(site, cli, write):
    with rerank_service(400) as service:
        config = write("r.toml", f'[rerank]\nurl = "{service.url}/rerank"\n')
        cli("eval", *judged(write), *site.engines, "--config", config, fails="rerank failed on topic")


@pytest.mark.parametrize("command", ["eval", "pool", "tune"])
def test_a_failed_engine_is_an_error_even_under_a_wildcard(command, space, cli, write, tmp_path):
    space.index("good", pages("good", "text", 1))
    space.client.indices.close(index=space.index("shut", pages("shut", "text", 1)))
    files = judged(write)[command == "pool" :]
    output = ("-o", tmp_path / "out") if command != "eval" else ()
    cli(command, *files, *space.engines, *output, fails=f"{space('shut')} failed on topic")
    assert not (tmp_path / "out").exists()


def test_mistakes_are_named(site, cli, write):
    qrels, *topics = judged(write)
    cli("eval", qrels, fails="give files, or --topics with --indices")
    cli("eval", qrels, *site.engines, fails="pass --topics")
    cli("eval", qrels, write("a.run", "1 Q0 a 1 1 r"), "--method", "rrf", fails="--method is not supported with files")
    cli("eval", qrels, *topics, *site.engines, "--method", "rff", fails="unknown method")
    for command in ("eval", "tune"):
        cli(command, write("other", "q9 0 a 1"), *topics, *site.engines, fails="no query in common")
        cli(command, write("other", "1 0 a 1"), *topics, *site.engines, fails="no document in common")


def test_recorded_engines_have_no_baseline_and_a_mix_says_what_it_covers(space, cli, write, tmp_path):
    rows = [f"web,{text},https://w.example/{topic},d{topic},Page {topic}" for topic, text in TOPICS.items()]
    cli("index", write("r.csv", "\n".join(["engine,query,url,id,title", *rows[:10]])), *space.into)
    files = judged(write, {topic: {f"d{topic}": 1} for topic in TOPICS}, TOPICS | {"19": "page"})
    outcome = cli("eval", *files, *space.engines, "-m", "RR", "--json")
    assert json.loads(outcome.out) == {"auto": {"RR": 0.5}, "web": {"RR": 0.5}}
    assert "web lacks 10 judged queries" in outcome.err
    assert list(json.loads(cli("tune", *files, *space.engines, "-m", "RR", "--json").out)["served"].values()) == [0.5]
    first = rows_of(cli("pool", *files[1:], *space.engines).out)[0]
    assert (first["doc_id"], first["url"], first["title"]) == ("d0", "https://w.example/0", "Page 0")
    space.index("good", pages("good", "text", 1))
    outcome = cli("eval", *files, *space.engines, "-m", "RR", "--json")
    assert json.loads(outcome.out)["opensearch"] == {"RR": 0} and "only the live engines" in outcome.err


def test_a_pool_covers_every_row_and_reads_back_as_qrels(site, cli, write):
    qrels, *topics = judged(write)
    rows = rows_of(cli("pool", *topics, *site.engines, "--depth", 2).out)
    pooled = {(row["query_id"], row["doc_id"]) for row in rows}
    assert len(pooled) == len(rows) == 4 * len(TOPICS)
    graded = pd.DataFrame(rows).assign(grade=1).to_csv(index=False)
    scores = json.loads(cli("eval", write("pool.csv", graded), *topics, *site.engines, "-m", "Judged@2", "--json").out)
    assert list(scores.values()) == [{"Judged@2": 1}] * 5
    rest = rows_of(cli("pool", *topics, *site.engines, "--depth", 2, "--qrels", qrels).out)
    assert len(rest) == 2 * len(TOPICS) and all("spammers" in row["url"] for row in rest)


def test_a_pool_has_titles_and_passages_on_any_schema(space, cli, write):
    long = "Nothing to see here. " * 500 + "Slugs eat lettuce at night. " + "Nor here. " * 500
    schemas = {
        "blog": {"author": {"name": "A Writer"}, "title": {"rendered": "The title"}, "content": {"rendered": long}},
        "news": {"section": "Home and garden", "headline": "The title", "body": ["First.", long]},
        "odd": {"sprache": "en", "titel": "The title", "inhalt": long},
    }
    for name, document in schemas.items():
        space.index(name, [{"url": f"https://{name}.example/", **document}])
    rows = rows_of(cli("pool", "--topics", write("topics.txt", "slugs"), *space.engines).out)
    assert [row["title"] for row in rows] == ["The title"] * 3
    assert all("Slugs eat lettuce" in row["snippet"] and len(row["snippet"]) < 1500 for row in rows)


def test_a_graded_pool_in_a_data_frame_counts_its_copies_once(write):
    text = "query_id,doc_id,copies,grade\n1,a,b | c,1\n1,d,,1\n"
    for qrels in (write("pool.csv", text), pd.read_csv(io.StringIO(text))):
        assert evaluate(qrels, {"1": ["b", "a", "d"]}, ["R@3", "P@3"]).overall == {"R@3": 1, "P@3": 2 / 3}


def test_one_engine_alone_is_served_from_the_config_as_it_is(site, cli, write, serve, tmp_path):
    config = tmp_path / "tuned.toml"
    assert f"Chose {site('good')} alone" in cli("tune", *judged(write), *site.engines, "-o", config).out
    reply = OpenSearch(serve("--config", config).url).search(body={"query": {"match": {"text": "word1"}}})
    assert [hit["_source"]["url"] for hit in reply["hits"]["hits"]][:3] == list(QRELS["1"])
    before = json.loads(cli("eval", *judged(write), *site.engines, "--json").out)
    after = json.loads(cli("eval", *judged(write), "--config", config, "--json").out)
    assert after["opensearch"] == before["opensearch"] and after["auto"]["AP"] == 1 > before["auto"]["AP"]


@pytest.mark.parametrize("settings", ["", "filter = { exists = { field = 'url' } }"])
def test_learned_weights_for_auto_serve_what_was_measured(settings, space, cli, write, tmp_path):
    """Each index has half of the answers. One has a boost that lifts its other pages over all of them."""
    draw = random.Random(0)
    qrels = {}
    documents = {"quiet": [], "loud": []}
    for topic, word in TOPICS.items():
        right = list(documents)[int(topic) % 2]
        qrels[topic] = {f"https://{right}.example/{topic}/{n}": 1 for n in range(3)}
        for name, own in documents.items():
            for n, padding in enumerate(draw.sample(range(20, 40), 8)):
                repeats = 9 if name == right and n < 3 else 1
                own.append(
                    {"url": f"https://{name}.example/{topic}/{n}", "text": f"{word} " * repeats + "x " * padding}
                )
    # The words are then rarer in one index, so it matters whether the two share their statistics.
    documents["quiet"] += [{"url": f"https://quiet.example/{n}", "text": "x " * 30} for n in range(100)]
    quiet, loud = (space.index(name, own) for name, own in documents.items())
    sections = f'[engines.{loud}]\nfields = ["text^4"]\n{settings}\n[engines.{quiet}]\n{settings}\n'
    given = write("r.toml", f'timeout = 9.0\nindices = "{space.all}"\n{sections}')
    arguments = "--config", given, "--cluster", space.url, "-m", "nDCG@10", "-o", tmp_path / "tuned.toml", "--json"
    outcome = cli("tune", *judged(write, qrels), *arguments)
    figures, config = json.loads(outcome.out), load_config(tmp_path / "tuned.toml")
    assert figures["method"] == "auto" and figures["holds_up"] and config.weights[quiet] > config.weights[loud]
    assert (config.engines, config.timeout, config.cluster) == (load_config(given).engines, 9, space.url)
    with Reranker(config=config) as reranker:
        value = evaluate(qrels, served(reranker), "nDCG@10")["nDCG@10"]
    assert value == pytest.approx(figures["fitted"]) == figures["served"]["auto"] and "warning" not in outcome.err


def test_tuning_some_engines_of_a_config_switches_the_others_off(site, cli, write, tmp_path):
    sections = "".join(f'[engines.{name}]\nindex = "{site(name)}"\n' for name in ("good", "spam"))
    config = write("r.toml", f'cluster = "{site.url}"\n{sections}')
    cli("tune", *judged(write), "--config", config, "--indices", "good", "-o", tmp_path / "tuned.toml")
    assert load_config(tmp_path / "tuned.toml").weights == {"good": 1, "spam": 0}


def test_a_password_is_not_written(site, cli, write, tmp_path, monkeypatch):
    url, config = site.url.replace("://", "://ann:hunter2@"), tmp_path / "tuned.toml"
    arguments = "tune", *judged(write), "--indices", site.all, "-o", config
    outcome = cli(*arguments, "--cluster", url)
    assert "hunter2" not in config.read_text() + outcome.out + outcome.err and "set RERANKER_PASSWORD" in outcome.err
    monkeypatch.setenv("RERANKER_PASSWORD", "hunter2")
    assert "good.example" in cli("search", "word1", "--config", config).out
    monkeypatch.setenv("RERANKER_CLUSTER", url)
    cli(*arguments)
    assert tomllib.loads(config.read_text())["cluster"] == "${RERANKER_CLUSTER}"


def test_secrets_are_found_wherever_a_config_can_hold_them():
    kept = {"key": "url", "weights": {"token": 2}, "indices": "a"}
    settings = kept | {
        "cluster": ["https://a:S1@x@one.example,https://a:S2@two.example:9200/p", "a:S3@three.example"],
        "clusters": {"b": {"url": "https://b.example:9200", "password": "S4", "token": "${T}", "client_key": "k.pem"}},
        "rerank": {"url": "https://S5@r.example/v1?api-version=1&api_key=S6"},
        "engines": {"e": {"filter": {"term": {"token": "t"}}, "vector": {"field": "v", "api_key": "S7"}}},
        "collect": {"c": {"headers": {"X-Subscription-Token": "S8"}, "params": {"key": "S9", "q": "{{query}}"}}},
    }
    hidden, variables = hide_secrets(settings)
    assert len(variables) == 9 and not any(f"S{n}" in json.dumps(hidden) for n in range(1, 10))
    assert hidden.items() >= kept.items() and hidden["engines"]["e"]["filter"] == {"term": {"token": "t"}}
    assert hidden["clusters"]["b"] | {"password": "S4"} == settings["clusters"]["b"]
