import json
import random
from math import log, sqrt

import pytest
from support import urls

from reranker import InputError
from reranker.engines.retrieval_models import relevance_weight

WORDS = ["tea", "milk", "cup", "pot", "the"]


@pytest.fixture
def load(space, cli, write):
    def load(texts, *options, **expected):
        lines = (json.dumps({"id": f"d{n}", "text": text}) for n, text in enumerate(texts))
        cli("load", write("docs.jsonl", "\n".join(lines)), *space.into, *options, **expected)
        return space.reranker(depth=1000)

    return load


def own_scores(space, model, text):
    hits = space.client.search(index=space(model), body={"query": {"match": {"text": text}}})["hits"]["hits"]
    return {hit["_id"]: hit["_score"] for hit in hits}


def test_each_model_is_an_engine_with_stemming_and_stop_words(load):
    models = [part for name in ("bm25(k1=0.9,b=0.4)", "tfidf", "lm", "feedback") for part in ("--model", name)]
    reranker = load(["The brewing of teas", "of the milk"], *models)
    (hit,) = reranker.search("the tea brews").hits
    assert (hit.url, hit.ranks) == ("d0", dict.fromkeys(["bm25", "feedback", "lm", "tfidf"], 1))


def test_tfidf_by_hand(load, space):
    load(["tea tea milk cup", "tea", "pot"], "--model", "tfidf")
    idf = log(1 + 3 / 2)
    assert own_scores(space, "tfidf", "tea") == pytest.approx({"d0": (1 + log(2)) * idf / sqrt(4), "d1": idf})


def test_boolean_equals_a_brute_force_filter(load):
    draw = random.Random(0)
    texts = [draw.sample(WORDS, draw.randint(1, 4)) for _ in range(60)]
    reranker = load(map(" ".join, texts), "--model", "boolean")

    def expression(depth):
        if not depth or draw.random() < 0.2:
            return draw.choice(WORDS)
        shape = draw.choice(["{} AND {}", "{} OR {}", "NOT {}", "({} OR {})", "NOT ({})"])
        return shape.format(expression(depth - 1), expression(depth - 1))

    for query in (expression(3) for _ in range(40)):  # Python's operators bind in the same order
        expected = {f"d{n}" for n, text in enumerate(texts) if eval(query.lower(), {w: w in text for w in WORDS})}
        assert set(urls(reranker.search(query, size=100).hits)) == expected, query
    for query in ("tea AND", "(tea", "tea)", '"tea', "(" * 50):
        with pytest.raises(InputError, match="boolean query"):
            reranker.search(query)


def test_run_says_when_depth_cut_a_boolean_set(load, space, cli, write):
    load(["tea", "tea", "milk"], "--model", "boolean")
    err = cli("run", write("topics", "1\ttea\n2\tmilk\n"), *space.engines, "--depth", 1).err
    assert "the depth cut the set of boolean for 1 topic: 1" in err


def test_feedback_expands_from_top_or_judged_documents(load, space, cli, write):
    reranker = load(["tea cup", "tea pot pot", "cup", "pot", *["milk"] * 9], "--model", "feedback(docs=1)")
    assert set(urls(reranker.search("tea").hits)) == {"d0", "d1", "d2"}
    out = cli("run", write("topics", "1\ttea\n"), *space.engines, "--feedback", write("qrels", "1 0 d1 1\n")).out
    assert {line.split()[2] for line in out.splitlines()} == {"d0", "d1", "d3"}
    assert relevance_weight(2, 3, 10, 100) == pytest.approx(log((2.5 / 1.5) / (8.5 / 89.5)))


def test_loading_again_adds_and_a_change_needs_replace(load, space):
    load(["tea"])
    load(["tea", "milk"])
    load(["cup"], fails="--replace")
    load(["tea"], "--model", "bm25(b=0.1)", fails="--replace")
    assert len(space.contents("bm25")) == 2
    load(["cup"], "--replace")
    assert space.contents("bm25") == {"d0": {"id": "d0", "text": "cup"}}
