"""`fuse_runs()`: fusion of whole runs, as the `fuse` command does it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from reranker.config import Config, load_config
from reranker.errors import InputError, RerankerError
from reranker.formats.output import is_trec, write_rankings, write_trec
from reranker.formats.pages import Query
from reranker.formats.results import Reading
from reranker.formats.run_part import RunPart
from reranker.formats.sources import Runs
from reranker.formats.text import PathLike
from reranker.formats.topics import read_topics
from reranker.fusion.frames import Frame
from reranker.fusion.methods import METHODS, NEED_WHOLE_QUERY
from reranker.fusion.ranking import Ranking
from reranker.runset import RunSet


class FusedRun(Mapping[str, dict[str, float]]):
    """Each query's `{document: score}`, best first. A query that has no id goes by its text, in lower case.

    Tied scores differ by the least step of single precision, so that an evaluator that sorts by score keeps our order.

    Args:
        runs: the runs to fuse.
        config: the method, weights, depths, keys and identity rules.
        size: how many results of each query to keep. The default is all.
        progress: is told how many more queries are fused.
    """

    def __init__(
        self, runs: RunSet, config: Config, size: int | None = None, progress: Callable[[int], None] | None = None
    ) -> None:
        self._runs, self._config, self._size, self._progress = runs, config, size, progress
        self._scores: dict[str, dict[str, float]] | None = None

    def __getitem__(self, query: str) -> dict[str, float]:
        return self.to_dict()[query]

    def __iter__(self) -> Iterator[str]:
        return iter(self.to_dict())

    def __len__(self) -> int:
        return len(self.to_dict())

    def __repr__(self) -> str:
        return f"<FusedRun of {', '.join(self._runs.engines)} by {self._config.method}>"

    def to_dict(self) -> dict[str, dict[str, float]]:
        """The same as a plain dict, for libraries that take no other mapping."""
        if self._scores is None:
            self._scores = dict(item for part in self._parts() for item in part.items())
        return self._scores

    def to_frame(self) -> Any:
        """A pandas data frame with the columns `query_id`, `doc_id`, `rank` (from 1) and `score`."""
        try:
            pd = import_module("pandas")
        except ImportError:
            raise RerankerError("to_frame() needs pandas: pip install pandas") from None
        rows = [
            (query, doc, rank, score)
            for query, scores in self.items()
            for rank, (doc, score) in enumerate(scores.items(), 1)
        ]
        return pd.DataFrame(rows, columns=["query_id", "doc_id", "rank", "score"])

    def save(self, path: PathLike | None, tag: str | None = None) -> None:
        """Writes the run, a few queries at a time.

        Args:
            path: a TREC run, or a name that ends in .jsonl or .csv. Add .gz to compress. None is standard output.
            tag: the last column of a TREC run. The default is the method.
        """
        target = None if path is None else Path(path)
        tag = tag or self._config.method
        if is_trec(target):
            write_trec(target, self._parts(), tag)
        else:
            rankings = ((query, ranking) for (query,), ranking in self._rankings(may_share=False))
            write_rankings(target, rankings, tag, self._size)

    def _parts(self) -> Iterator[RunPart]:
        return (RunPart.of(queries, ranking, self._size) for queries, ranking in self._rankings(may_share=True))

    def _rankings(self, may_share: bool) -> Iterator[tuple[list[Query], Ranking]]:
        method = METHODS.parse(self._config.method)
        for queries, table in self._runs.shared_tables(self._config, may_share and method.name not in NEED_WHOLE_QUERY):
            yield queries, Ranking(table, method)
            if self._progress:
                self._progress(len(queries))


def fuse_runs(
    runs: Runs,
    method: str | None = None,
    weights: Mapping[str, float] | None = None,
    *,
    depth: int | None = None,
    size: int | None = None,
    key: str | None = None,
    repeats: bool | None = None,
    config: PathLike | Config | None = None,
    topics: PathLike | Frame | Mapping[str, str] | None = None,
    query: str | None = None,
    columns: Sequence[str] = (),
    skip_bad_rows: bool = False,
) -> FusedRun:
    """Fuses whole runs, query by query.

    Args:
        runs: a list of runs, or a dict from a name to each. A run is a path, a pandas or polars data frame, or a dict
            from each query to `{document: score}` or to a ranked list. In a list, a file goes by its name, and any
            other run is called `run1`, `run2`, ... by its place.
        method: the formula, as in "rrf(k=20)". The default is the config's, or "auto", which for runs is RRF.
        weights: runs' weights, by name. The default is 1, and 0 leaves a run out.
        depth: how many results of each run to use. The default is all.
        size: how many fused results of each query to keep. The default is all.
        key: the column by which results are the same. The default is the URL, or else the id.
        repeats: whether every copy of a result in a list votes, or only the best.
        config: a reranker.toml, such as `tune` writes. The other arguments override it.
        topics: the text of each query id, so that files with ids meet files with only text.
        query: the query of files that name none.
        columns: names for the leading columns of tables that have no header.
        skip_bad_rows: whether a bad row is reported and left out, or is an error.

    Returns:
        A `{query: {document: score}}` mapping in rank order, with `to_frame()` and `save(path)`.
    """
    if size is not None and not (isinstance(size, int) and size >= 1):
        raise InputError(f"`size` is {size!r}: use a whole number from 1")
    if not isinstance(weights, Mapping | None):
        raise InputError("`weights` must be a dict from a run's name to its weight")
    settings = config if isinstance(config, Config) else load_config(config)
    all_weights = {**settings.weights, **(weights or {})}
    settings = settings.overridden(method=method, weights=all_weights, depth=depth, key=key, repeats=repeats)
    if isinstance(columns, str):
        columns = columns.split(",")
    reading = Reading(columns, query=query, topics=_texts(topics), skip_bad_rows=skip_bad_rows)
    fused = FusedRun(RunSet(runs, reading), settings, size)
    fused.to_dict()  # so that a bad weight or a missing score is raised here
    return fused


def _texts(topics: PathLike | Frame | Mapping[str, str] | None) -> Mapping[str, str]:
    if topics is None:
        return {}
    if isinstance(topics, Mapping):
        return {str(topic): text for topic, text in topics.items()}
    return read_topics(topics)
