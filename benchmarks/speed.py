"""Each path against its baseline, in one run, with a check that both give the same answer."""

import json
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks import baselines, invented
from benchmarks.bench import Bench
from benchmarks.measuring import RERANKER, Process, in_turn, process, reference_python, shown, timed
from reranker import Reranker, fuse
from reranker.identity.rules import DEFAULT_IDENTITY

Rows = Iterator[tuple[str, ...]]


def row(work: str, theirs: float, ours: float, notes: str = "") -> tuple[str, ...]:
    return work, shown(theirs), shown(ours), f"{theirs / ours:.2f}x", notes


def process_row(work: str, theirs: Process, ours: Process) -> tuple[str, ...]:
    return row(work, theirs.seconds, ours.seconds, f"{theirs.megabytes:,.0f} MB against {ours.megabytes:,.0f} MB")


def check(hits: list[tuple[str, float]], scores: dict[str, float]) -> None:
    """The same scores in the same order, each for the same result. Ties may fall either way."""
    expected = [scores[key] for key in baselines.top(scores)]
    assert len(hits) == 10 and np.allclose([score for _, score in hits], expected)
    assert np.allclose([scores[key] for key, _ in hits], expected)


def check_runs(ours: Path, theirs: Path) -> None:
    def read(path: Path) -> pl.DataFrame:
        frame = pl.read_csv(path, separator=" ", has_header=False)
        return frame.select(query=pl.nth(0), doc=pl.nth(2), score=pl.nth(4)).sort("query", "doc")

    a, b = read(ours), read(theirs)
    assert a.drop("score").equals(b.drop("score")) and np.allclose(a["score"], b["score"], rtol=1e-4)


def searches(work: str, reranker: Reranker, baseline: Callable[..., baselines.Fused], texts: list[str]) -> Rows:
    """Two fifths of the queries warm up and check both sides. Each of the rest is asked once, by one side."""
    fifth = len(texts) // 5
    for text in texts[: 2 * fifth]:
        check([(hit.source["url"], hit.score) for hit in reranker.search(text).hits], baseline(text)[0])
        baseline(text, size=0)

    def floor(text: str) -> None:
        DEFAULT_IDENTITY.label.cache_clear()
        baseline(text, size=0)

    ways = {"theirs": baseline, "ours": reranker.search}
    warm = texts[2 * fifth : 3 * fifth][:300]  # their URLs fit the cache
    for text in warm[1::2]:  # as if the process had met these URLs under other queries
        DEFAULT_IDENTITY.labels(list(baseline(text, _source=["url"])[0]))
    seconds = in_turn(ways, warm)
    yield row(f"{work}, URL cache warm", seconds["theirs"], seconds["ours"])
    seconds = in_turn(ways | {"floor": floor}, texts[3 * fifth :])
    yield row(f"{work}, URL cache cold", seconds["theirs"], seconds["ours"], f"floor {shown(seconds['floor'])}")


def recorded(bench: Bench) -> Rows:
    texts, indices = bench.recorded
    with Reranker(bench.url, f"{bench.prefix}-rec-pages-*") as reranker:
        yield from searches("157 recorded engines", reranker, partial(baselines.recorded, bench.url, indices), texts)


def live(bench: Bench) -> Rows:
    with Reranker(bench.url, bench.live, method="rrf") as reranker:
        baseline = partial(baselines.live, bench.url, bench.live)
        yield from searches("`rrf`, 8 live engines", reranker, baseline, bench.queries(3000))


def files(bench: Bench) -> Rows:
    ours, theirs = bench.folder / "ours.run", bench.folder / "theirs.run"
    with_ranx = partial(process, sys.executable, "-c", baselines.RANX_FUSE, theirs)
    with_ranx(*invented.write_runs(bench.folder, 4, 5, 10))  # fills its cache of compiled code
    runs = invented.write_runs(bench.folder, 4, 1000, 1000)
    slow, fast = with_ranx(*runs), process(*RERANKER, "fuse", *runs, "-o", ours, times=3)
    check_runs(ours, theirs)
    yield process_row("`fuse`, 4 runs of a million lines; ranx", slow, fast)
    few = invented.write_runs(bench.folder, 4, 30, 1000, invented.url)  # to check the answer: ranx is slow
    with_ranx(*few)
    process(*RERANKER, "fuse", *few, "-o", ours)
    check_runs(ours, theirs)
    runs = invented.write_runs(bench.folder, 4, 1000, 1000, invented.url)
    with_urls = process(*RERANKER, "fuse", *runs, "-o", ours, times=3)
    yield process_row("the same with URLs as ids; plain ids", fast, with_urls)


def pyterrier(bench: Bench) -> Rows:
    ours, theirs = bench.folder / "ours.run", bench.folder / "theirs.run"
    runs = invented.write_runs(bench.folder, 4, 1000, 1000)
    slow = process(reference_python(), "-c", baselines.PYTERRIER_FUSE, theirs, *runs)
    fast = process(*RERANKER, "fuse", *runs, "-o", ours, times=3)
    check_runs(ours, theirs)
    yield process_row("`fuse`, 4 runs of a million lines; PyTerrier", slow, fast)


def lists(bench: Bench) -> Rows:
    import ranx

    def with_ranx(own: dict[str, list[str]]) -> Any:
        runs = [ranx.Run({"q": {key: -float(n) for n, key in enumerate(keys)}}) for keys in own.values()]
        return ranx.fuse(runs, norm=None, method="rrf")["q"]

    draw = random.Random(0)
    inputs = [{f"e{e}": [f"doc-{n}-{d}" for d in draw.sample(range(500), 100)] for e in range(8)} for n in range(1500)]
    for own in inputs[:30]:
        for scores in (baselines.rrf(own.values()), dict(with_ranx(own))):
            check([(hit.url, hit.score) for hit in fuse(own)[:10]], scores)
    ours = {"ours": lambda own: fuse(own)[:10]}
    seconds = in_turn(ours | {"ranx": with_ranx}, inputs[30:500], streak=50)
    yield row("`fuse()`, 8 lists of 100; ranx", seconds["ranx"], seconds["ours"])
    seconds = in_turn(ours | {"dict": lambda own: baselines.top(baselines.rrf(own.values()))}, inputs[500:], streak=50)
    yield row("`fuse()`, 8 lists of 100; a dict", seconds["dict"], seconds["ours"])


def index(bench: Bench) -> Rows:
    texts, prefix = bench.queries(10_000), f"{bench.prefix}-million"
    file = invented.write_csv(bench.folder / "million.csv", invented.results(10, texts))
    slow, indices = timed(baselines.index, bench.url, file, f"{prefix}-rows", 10)
    bench.settle("million")
    fast = process(*RERANKER, "index", file, "--prefix", f"{prefix}-pages", "--cluster", bench.url)
    with Reranker(bench.url, f"{prefix}-pages-*", timeout=60) as reranker:
        for text in texts[::200]:
            hits = reranker.search(text).hits
            check([(hit.url, hit.score) for hit in hits], baselines.recorded(bench.url, indices, text)[0])
    bench.delete("million")
    yield row("`index`, a million results", slow, fast.seconds, f"{fast.megabytes:,.0f} MB")


def run(bench: Bench) -> Rows:
    ours, theirs = bench.folder / "ours.run", bench.folder / "theirs.run"

    def loop(baseline: Callable[..., baselines.Fused], indices: list[str], texts: list[str]) -> None:
        with theirs.open("w") as file:
            for number, text in enumerate(texts):
                scores = baseline(bench.url, indices, text, _source=["url"])[0]
                ranked = enumerate(sorted(scores, key=scores.__getitem__, reverse=True), 1)
                file.writelines(f"{number} Q0 {key} {rank} {scores[key]} rrf\n" for rank, key in ranked)

    for work, baseline, indices, pattern, texts in (
        ("8 live engines", baselines.live, bench.live, "live", bench.queries(1000)),
        ("157 recorded engines", baselines.recorded, bench.recorded[1], "rec-pages", bench.recorded[0]),
    ):
        topics = invented.write_topics(bench.folder / "topics.tsv", texts)
        options = "--indices", f"{bench.prefix}-{pattern}-*", "--depth", 100, "--method", "rrf"
        options += "--cluster", bench.url, "-o", ours
        slow, fast = timed(loop, baseline, indices, texts)[0], process(*RERANKER, "run", topics, *options, times=3)
        check_runs(ours, theirs)
        yield row(f"`run`, 1,000 topics, {work}", slow, fast.seconds)


def evaluation(bench: Bench) -> Rows:
    qrels, (file,) = invented.write_qrels(bench.folder, 1000, 1000), invented.write_runs(bench.folder, 1, 1000, 1000)
    measures = ["nDCG@20", "AP", "P@10"]
    slow = process(sys.executable, "-m", "ir_measures", qrels, file, *measures, times=5)
    fast = process(*RERANKER, "eval", qrels, file, *(f"-m{name}" for name in measures), "--json", times=5)
    (values,) = json.loads(fast.out).values()
    assert dict(map(str.split, slow.out.splitlines())) == {name: f"{value:.4f}" for name, value in values.items()}
    yield row("`eval`, a million lines; `ir_measures`", slow.seconds, fast.seconds)


def start(bench: Bench) -> Rows:
    yield "`reranker --help`", "", shown(process(*RERANKER, "--help", times=9).seconds), "", ""
    yield "`import reranker`", "", shown(process(sys.executable, "-c", "import reranker", times=9).seconds), "", ""


_COLUMNS = ("work", "baseline", "reranker", "ratio", "notes")
PARTS = (start, lists, files, evaluation, live, recorded, run, index)
TABLES = {"speed": (_COLUMNS, PARTS), "peers": (_COLUMNS, (pyterrier,))}
