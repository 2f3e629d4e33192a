"""What local models cost, and whether their scores are right.

`agreement` and `speedup` need RERANKER_REFERENCE_PYTHON: see `measuring.reference_python`.
"""

import gzip
import json
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from benchmarks.bench import Bench
from benchmarks.measuring import reference_python, shown, timed
from benchmarks.quality import DATA, Rows
from reranker import evaluate
from reranker.models.embedding import DEFAULT_MODEL, load_embedder
from reranker.models.mixing import mix
from reranker.models.reranking import load_scorer

MINILM = "cross-encoder/ms-marco-MiniLM-L6-v2"
TINYBERT = "cross-encoder/ms-marco-TinyBERT-L2-v2"
Search = tuple[str, list[str]]


def texts_of(collection: str, file: str) -> dict[str, str]:
    path = DATA / "collections" / collection / file
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        return {row["_id"]: f"{row.get('title', '')} {row['text']}".strip() for row in map(json.loads, lines)}


def searches(count: int, size: int) -> list[Search]:
    """SciFact's first queries, each with its best abstracts by BM25."""
    abstracts = list(texts_of("scifact", "corpus.jsonl.gz").values())
    words = [Counter(text.lower().split()) for text in abstracts]
    lengths = np.array([own.total() for own in words])
    damping = 1.2 * (0.25 + 0.75 * lengths / lengths.mean())

    def closest(query: str) -> list[str]:
        counts = np.array([[own[word] for own in words] for word in query.lower().split()])
        rarity = np.log(len(words) / (np.count_nonzero(counts, axis=1) + 0.5))
        scores = rarity @ (counts / (counts + damping))
        return [abstracts[at] for at in np.argsort(-scores)[:size]]

    return [(query, closest(query)) for query in list(texts_of("scifact", "queries.jsonl").values())[:count]]


@contextmanager
def reference() -> Iterator[Callable[..., Any]]:
    """Calls the functions of reference_models.py."""
    command = [reference_python(), Path(__file__).with_name("reference_models.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:

        def call(*request: Any) -> Any:
            print(json.dumps(request), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())

        yield call


def cost(bench: Bench) -> Rows:
    for model in (TINYBERT, MINILM):
        scorer = load_scorer(model)
        for size in (30, 50):
            seconds = median(timed(scorer.score, *search, inf)[0] for search in searches(7, size))
            yield f"reranking {size} abstracts", model, shown(seconds)
    embedder = load_embedder(None)
    seconds = median(timed(embedder.embed_query, query, inf)[0] for query, _ in searches(50, 0))
    yield "embedding a query", DEFAULT_MODEL, shown(seconds)
    seconds, _ = timed(embedder.embed_documents, searches(1, 100)[0][1])
    yield "embedding 100 abstracts", DEFAULT_MODEL, shown(seconds)


def speedup(bench: Bench) -> Rows:
    ours = partial(load_scorer(MINILM).score, deadline=inf)
    with reference() as call:
        call("export_for_flashrank", MINILM, str(bench.folder))
        baselines = {
            "sentence-transformers": partial(call, "score", MINILM),
            "rerankers": partial(call, "with_rerankers", MINILM),
            "FlashRank": partial(call, "with_flashrank", str(bench.folder)),
        }
        ways = {"ours": ours, **baselines}
        first, *others = searches(10, 30)
        for name, way in baselines.items():  # which also warms them up
            assert spearmanr(way(*first), ours(*first)).statistic > 0.98, name
        rounds = [{name: timed(way, *search)[0] for name, way in ways.items()} for search in others]
    for name in baselines:
        ratio = median(seconds[name] / seconds["ours"] for seconds in rounds)
        theirs = median(seconds[name] for seconds in rounds)
        yield f"30 abstracts, against {name} ({shown(theirs)})", MINILM, f"{ratio:.1f}x"


def agreement(bench: Bench) -> Rows:
    sample = searches(5, 30)
    with reference() as call:
        for model in (TINYBERT, MINILM):
            scorer = load_scorer(model)
            ours = np.concatenate([scorer.score(*search, inf) for search in sample])
            theirs = np.concatenate([call("score", model, *search) for search in sample])
            yield "correlation with sentence-transformers", model, f"{np.corrcoef(ours, theirs)[0, 1]:.5f}"
        texts = [sample[0][0], *sample[0][1]]
        vectors = call("embed", "sentence-transformers/all-MiniLM-L6-v2", texts)
    cosines = (load_embedder(None).embed_documents(texts) * vectors).sum(axis=1)
    yield "least cosine with sentence-transformers", DEFAULT_MODEL, f"{cosines.min():.5f}"


def trec_dl(bench: Bench) -> Rows:
    folder = DATA / "collections/trec-dl19"
    passages, queries = texts_of("trec-dl19", "corpus.jsonl.gz"), texts_of("trec-dl19", "queries.jsonl")
    first_stage: dict[str, dict[str, float]] = defaultdict(dict)
    for topic, _, passage, _, score, _ in map(str.split, (folder / "runs/bm25.txt").read_text().splitlines()):
        first_stage[topic][passage] = float(score)
    for model in (TINYBERT, MINILM):
        scorer, lines = load_scorer(model), []
        for topic, hits in first_stage.items():
            scores = scorer.score(queries[topic], [passages[passage] for passage in hits], inf)
            mixed = mix(scores, list(hits.values()))
            lines += [f"{topic} Q0 {passage} 0 {score} mixed\n" for passage, score in zip(hits, mixed, strict=True)]
        run = bench.folder / "mixed.run"
        run.write_text("".join(lines))
        ndcg = evaluate(folder / "qrels.full.txt", run, "nDCG@10").overall["nDCG@10"]
        yield "nDCG@10 on TREC DL 2019, from BM25's top 100", model, f"{ndcg:.4f}"


TABLES = {"neural": (("what", "model", "result"), (cost, speedup, agreement, trec_dl))}
