"""Invented data, the same on every run."""

import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
WORDS = np.array([a + b + c for a in _SYLLABLES for b in _SYLLABLES for c in _SYLLABLES[:6]], object)
_ZIPF = np.cumsum(1 / np.arange(1, len(WORDS) + 1))


def text(draw: np.random.Generator, words: int) -> str:
    return " ".join(WORDS[_ZIPF.searchsorted(draw.random(words) * _ZIPF[-1])])


def url(number: int) -> str:
    """One in five has parameters. None has a second spelling, so a baseline that compares strings is right too."""
    site, name = WORDS[number % 997], WORDS[number % 20_011]
    return f"https://www.{site}.example/articles/{name}-{number}" + ("" if number % 5 else f"?id={number}&lang=en")


def queries(count: int) -> list[str]:
    """All different, each of two words that some hundreds or thousands of documents have."""
    draw, found = np.random.default_rng(1), dict[str, None]()
    while len(found) < count:
        found[" ".join(WORDS[np.sort(draw.integers(100, 2000, 2))])] = None
    return list(found)


def documents(engine: int, count: int, of: int | None = None) -> Iterator[dict[str, str]]:
    """Of 1.5 kB each. Every engine has a part of one collection: by default a quarter."""
    for number in np.random.default_rng(engine).permutation(of or 4 * count)[:count].tolist():
        draw = np.random.default_rng([7, number])
        yield {"url": url(number), "title": text(draw, 8), "text": text(draw, int(draw.integers(150, 250)))}


def results(engines: int, texts: list[str], depth: int = 10) -> Iterator[dict[str, Any]]:
    draw, pool = np.random.default_rng(2), max(2, engines // 2) * depth
    for number, query in enumerate(texts):
        for engine in range(engines):
            for rank, page in enumerate(draw.choice(pool, depth, replace=False).tolist(), 1):
                about = {"engine": f"e{engine:03}", "query_id": number, "query": query, "rank": rank}
                yield about | {"url": url(number * pool + page), "title": text(draw, 8), "snippet": text(draw, 24)}


def write_csv(path: Path, rows: Iterator[dict[str, Any]]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(first := next(rows)))
        writer.writeheader()
        writer.writerow(first)
        writer.writerows(rows)
    return path


def write_topics(path: Path, texts: list[str]) -> Path:
    path.write_text("".join(f"{number}\t{query}\n" for number, query in enumerate(texts)))
    return path


def doc_id(number: int) -> str:
    """Eight characters, in an order that has nothing to do with the numbers'."""
    return f"{number * 2_654_435_761 % 2**32:08x}"


def write_runs(folder: Path, runs: int, topics: int, depth: int, name: Callable[[int], str] = doc_id) -> list[Path]:
    """Each run has half of a topic's documents, so four runs fuse to 1.9 times the depth. `name` makes the ids."""
    draw = np.random.default_rng(3)
    paths = [folder / f"r{run}-{runs}x{topics}x{depth}-{name.__name__}.run" for run in range(runs)]
    for path in paths:
        with path.open("w") as file:
            for topic in range(topics):
                docs = draw.choice(2 * depth, depth, replace=False) + 2 * depth * topic
                scores = np.cumsum(draw.uniform(0.001, 0.02, depth))[::-1]
                rows = enumerate(zip(docs.tolist(), scores.tolist(), strict=True), 1)
                file.writelines(f"{topic} Q0 {name(doc)} {rank} {score:.5f} run\n" for rank, (doc, score) in rows)
    return paths


def write_qrels(folder: Path, topics: int, depth: int) -> Path:
    draw, path = np.random.default_rng(4), folder / f"{topics}x{depth}.qrels"
    docs = ((topic, doc) for topic in range(topics) for doc in draw.choice(2 * depth, min(50, depth), replace=False))
    path.write_text("".join(f"{t} 0 {doc_id(int(doc) + 2 * depth * t)} {draw.integers(3)}\n" for t, doc in docs))
    return path
