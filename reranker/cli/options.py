"""Options that several commands share, and the objects that they come to."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from reranker.cli.terminal import say
from reranker.errors import InputError

if TYPE_CHECKING:
    from reranker.cluster.connection import Cluster
    from reranker.config import Config
    from reranker.formats.results import Reading
    from reranker.search.reranker import Reranker

Files = Annotated[list[Path], Argument(metavar="FILE...", help="Result files or TREC runs.")]
TopicsFile = Annotated[Path, Argument(metavar="TOPICS", help="A TREC, BEIR, CSV or TSV topics file.")]
QrelsFile = Annotated[Path, Argument(metavar="QRELS", help="Relevance judgments.")]
ClusterUrl = Annotated[
    str | None,
    Option(
        "--cluster",
        envvar="RERANKER_CLUSTER",
        metavar="URL",
        help="One or more hosts, comma-separated. Default: the local node.",
    ),
]
ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="A reranker.toml. Options override it.")]
Indices = Annotated[
    str | None, Option(help="The engines: names and patterns, as in 'docs,forum-*,logs=logs-*'; repeatable.")
]
Key = Annotated[str | None, Option(help="The field by which results are the same, or _id. Default: url.")]
Method = Annotated[str | None, Option(help="As in 'rrf(k=20)'; `reranker methods` lists them. Default: auto.")]
Weights = Annotated[list[str] | None, Option("--weight", metavar="ENGINE=W", help="An engine's weight; repeatable.")]
Depth = Annotated[int | None, Option(min=1, help="How many pages of each engine are fused.")]
Rerank = Annotated[str | None, Option(metavar="MODEL", help="Reorder the top with this cross-encoder.")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="For a whole search. Default: 3.")]
Repeats = Annotated[bool, Option("--repeats", help="Let an engine's every copy of a result vote, not just its best.")]
Exact = Annotated[bool, Option("--exact-urls", help="Compare URLs as they are written.")]
Output = Annotated[
    Path | None,
    Option("--output", "-o", help="A TREC run, or .jsonl or .csv; add .gz to compress. Default: standard output."),
]
Columns = Annotated[str | None, Option(help="Names for a CSV file's leading columns, as in query,url,snippet.")]
SkipBadRows = Annotated[bool, Option("--skip-bad-rows", help="Report each bad row and go on.")]
Query = Annotated[str | None, Option(help="The query of files that name none.")]
Topics = Annotated[Path | None, Option(metavar="FILE", help="A topics file, for the text of query ids.")]
Field = Annotated[str, Option(help="The topic field to use: title, description, narrative, or title+description.")]
Prefix = Annotated[str, Option(help="Indices are named PREFIX-<engine>.")]
Shards = Annotated[int, Option(min=1, help="Primary shards of each new index.")]
Replicas = Annotated[int | None, Option(min=0, help="Default: one where there is a second node.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Duplicates = Annotated[Path | None, Option(metavar="FILE", help="Classes of duplicates; one of each keeps its grade.")]
DuplicateOrder = Annotated[
    Literal["run", "qrels"], Option(help="The one that does: first in the run, or in the qrels.")
]


def configure(
    path: Path | None, weights: list[str] | None = None, exact: bool = False, repeats: bool = False, **options: Any
) -> "Config":
    """The config file at `path`, with the command's options in place of its own settings."""
    from msgspec.structs import replace

    from reranker.config import load_config

    config = load_config(path)
    given = dict(config.weights)
    for pair in (pair for text in weights or () for pair in text.split(",")):
        name, _, weight = pair.rpartition("=")
        try:
            given[name.strip()] = float(weight)
        except ValueError:
            raise InputError(f"cannot read the weight {pair!r}: write it as engine=2") from None
    if exact:
        config = replace(config, identity=replace(config.identity, compare="exact"))
    return config.overridden(weights=given, repeats=repeats or None, **options)


def reading(
    columns: str | None,
    skip_bad_rows: bool,
    *,
    query: str | None = None,
    topics: Path | None = None,
    field: str = "title",
    engine: str | None = None,
) -> "Reading":
    from reranker.formats.results import Reading
    from reranker.formats.topics import read_topics

    return Reading(
        columns=columns.split(",") if columns else (),
        engine=engine,
        query=query,
        topics=read_topics(topics, field) if topics else {},
        skip_bad_rows=skip_bad_rows,
    )


def refuse_overwrite(output: Path | None, *inputs: Path | None) -> None:
    """Raises if the output is one of the inputs."""
    if output and output.is_file() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is also an input, which would be lost: write to another file")


def connect(url: str | None, config: "Config", needs_knn: bool = False) -> "Cluster":
    from reranker.cluster.connection import Cluster

    return Cluster(config.cluster_at(url) or _local_url(["knn"] if needs_knn else []))


def open_reranker(
    url: str | None, config: "Config", indices: str | None = None, rerank: str | None = None
) -> "Reranker":
    """On the local node, unless a cluster is named."""
    from reranker.engines.resolution import names_own_engines, patterns_by_cluster
    from reranker.search.reranker import Reranker

    replaces_indices = indices and not names_own_engines(config, indices)
    needs_default = replaces_indices or "default" in patterns_by_cluster(config)
    is_local = needs_default and not config.cluster_at(url)
    return Reranker(_local_url([]) if is_local else url, indices, rerank=rerank, config=config)


def _local_url(plugins: list[str]) -> str:
    from reranker.local_node import LocalNode

    url = LocalNode(plugins=plugins).start()
    say(f"using the local node at {url}; `reranker local stop` stops it")
    return url
