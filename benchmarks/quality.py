"""How well methods, retrieval models and content matching do on public data. RERANKER_DATA names its folder."""

import os
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measuring import RERANKER, process, shown, timed
from reranker import evaluate, tune
from reranker.engines.retrieval_models import MODELS
from reranker.evaluation.significance import p_statement
from reranker.formats.documents import read_documents
from reranker.fusion.methods import METHODS
from reranker.identity.content import same_content

DATA = Path(os.environ.get("RERANKER_DATA", "../shared/data"))
VASWANI = DATA / "vaswani"
WORD_MODELS = [name for name in MODELS.functions if name != "dense"]
Rows = Iterator[tuple[str, ...]]


def vaswani_runs(bench: Bench) -> list[Path]:
    prefix, cluster = f"{bench.prefix}-v", ("--cluster", bench.url)
    every_model = ",".join(WORD_MODELS)
    process(*RERANKER, "load", VASWANI / "doc-text.trec", "--prefix", prefix, "--model", every_model, *cluster)
    runs = [bench.folder / f"{model}.run" for model in WORD_MODELS]
    for run in runs:
        process(*RERANKER, "run", VASWANI / "query-text.trec", "--indices", f"{prefix}-{run.stem}", "-o", run, *cluster)
    return runs


def models(bench: Bench) -> Rows:
    runs, fused = vaswani_runs(bench), bench.folder / "all five, by RRF.run"
    process(*RERANKER, "fuse", *runs, "-o", fused)
    for run in (*runs, fused):
        yield run.stem, *(f"{value:.4f}" for value in evaluate(VASWANI / "qrels", run).overall.values())


def methods(bench: Bench) -> Rows:
    fedweb, fused = DATA / "fedweb13", bench.folder / "fused.run"
    dl19 = DATA / "collections/trec-dl19"
    sets = [
        (fedweb / "FW13-QRELS-RM.txt", [fedweb / "results.csv"], fedweb / "duplicates.txt"),
        (DATA / "robust03/robust03_qrels.txt", sorted(DATA.glob("robust03/input.*")), None),
        (VASWANI / "qrels", [run for run in vaswani_runs(bench) if run.stem != "boolean"], None),
        (dl19 / "qrels.full.txt", sorted(dl19.glob("runs/*")), None),
    ]
    for method in METHODS.functions:
        cells, seconds = [], []
        for qrels, files, duplicates in sets:
            lacks_scores = files[0].parent == fedweb
            norm = "(norm=rank)" if method.startswith("comb") and lacks_scores else ""
            seconds.append(process(*RERANKER, "fuse", *files, "--method", method + norm, "-o", fused).seconds)
            scores = evaluate(qrels, fused, ["nDCG@20", "nDCG@100"], duplicates=duplicates).overall.values()
            cells.append(" / ".join(f"{score:.3f}" for score in scores))
        yield f"`{method}`", *cells, shown(seconds[1])
    outcomes = [timed(partial(tune, qrels, files, duplicates=duplicates)) for qrels, files, duplicates in sets]
    times, tunings = zip(*outcomes, strict=True)
    yield "best single engine", *(f"{tuning.best_engine:.3f}" for tuning in tunings), ""
    yield "`tune`", *(f"{tuning.tuned:.3f} ({p_statement(tuning.p)})" for tuning in tunings), shown(times[1])


def content(bench: Bench) -> Rows:
    """A thousand documents get an edited copy. A pair is right if it is a document and its copy."""
    texts, draw = [document["text"] for document in read_documents([VASWANI / "doc-text.trec"])], random.Random(0)
    vocabulary = " ".join(texts[:500]).split()

    def edited(text: str, edits: int) -> str:
        words = text.split()
        for _ in range(edits):
            at = draw.randrange(len(words))
            removed, added = draw.choice([(1, 0), (0, 1), (1, 1)])
            words[at : at + removed] = draw.sample(vocabulary, added)
        return " ".join(words)

    for shortest in (3, 30):
        for edits in (1, 2):
            originals = draw.sample([at for at, text in enumerate(texts) if len(text.split()) >= shortest], 1000)
            right = {(at, len(texts) + copy) for copy, at in enumerate(originals)}
            pairs = same_content(texts + [edited(texts[at], edits) for at in originals], 0.8)
            found = {(min(pair), max(pair)) for pair in pairs}
            hits = len(found & right)
            yield f"{shortest} words or more", str(edits), f"{hits / len(found):.3f}", f"{hits / len(right):.3f}"


TABLES = {
    "methods": (("method", "FedWeb 2013", "Robust 2003", "Vaswani", "DL 2019", "time on Robust"), (methods,)),
    "models": (("model", "nDCG@20", "AP", "P@10"), (models,)),
    "content": (("documents copied", "words edited", "precision", "recall"), (content,)),
}
