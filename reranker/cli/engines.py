"""Commands that make engines, and list them."""

import logging
import re
from functools import cache
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reranker.cli import options as o
from reranker.cli.terminal import counted, print_json, print_table, progress
from reranker.errors import InputError, RerankerError, some

_COMMA_BETWEEN_MODELS = re.compile(r",(?![^(]*\))")  # and not between one model's options


def index(
    files: o.Files,
    prefix: o.Prefix,
    engine: Annotated[str | None, Option(help="For rows that name no engine. Default: the file's name.")] = None,
    columns: o.Columns = None,
    key: Annotated[str, Option(help="The column that identifies a result.")] = "url",
    topics: o.Topics = None,
    field: o.Field = "title",
    query: o.Query = None,
    replace: Annotated[bool, Option("--replace", help="Overwrite stored pages that differ.")] = False,
    skip_bad_rows: o.SkipBadRows = False,
    shards: o.Shards = 1,
    replicas: o.Replicas = None,
    cluster: o.ClusterUrl = None,
    config: o.ConfigFile = None,
) -> None:
    """Store result files as one recorded engine for each search engine."""
    from reranker.indexing.indices import Layout
    from reranker.indexing.recording import Recorder
    from reranker.runset import RunSet

    layout, settings = Layout(prefix, shards, replicas), o.configure(config)
    with progress("reading"):
        reading = o.reading(columns, skip_bad_rows, query=query, topics=topics, field=field, engine=engine)
        pages = RunSet(files, reading).pages()
    recorder = Recorder(o.connect(cluster, settings), layout, pages, key)
    with progress("indexing pages", sum(map(len, pages.values()))) as advance:
        outcome = recorder.record(pages, replace=replace, progress=advance)
    recorder.refresh()
    results = sum(len(page.url) for own in pages.values() for page in own)
    print(
        f"{counted(len(pages), 'engine')} ({some(recorder.indices.values(), 4)}), {counted(results, 'result')}: "
        f"{counted(outcome.written, 'page')} written, {outcome.unchanged:,} unchanged"
    )


def collect(
    topics: o.TopicsFile,
    prefix: o.Prefix,
    config: Annotated[Path, Option(metavar="FILE", help="Has a [collect.NAME] section for each API.")],
    field: o.Field = "title",
    replace: Annotated[bool, Option("--replace", help="Ask again for stored pages too, and overwrite them.")] = False,
    shards: o.Shards = 1,
    replicas: o.Replicas = None,
    cluster: o.ClusterUrl = None,
) -> None:
    """Ask HTTP search APIs for each topic, and record their pages."""
    from reranker.formats.topics import read_topics
    from reranker.indexing import collect as collecting
    from reranker.indexing.api import Api
    from reranker.indexing.indices import Layout
    from reranker.indexing.recording import Recorder

    layout, settings = Layout(prefix, shards, replicas), o.configure(config)
    texts = read_topics(topics, field)
    if not settings.collect:
        raise InputError(f"{config} names no API: add a [collect.NAME] section")
    apis = {name: Api(name, own) for name, own in settings.collect.items()}
    recorder = Recorder(o.connect(cluster, settings), layout, apis)
    with progress("collecting pages", len(apis) * len(texts)) as advance:
        outcomes = collecting.collect(apis, texts, recorder, replace=replace, progress=advance)
    print_table(["engine", "recorded", "already there", "missing"], [(name, *row) for name, row in outcomes.items()])
    missing = sum(outcome.failed for outcome in outcomes.values())
    if missing:
        raise RerankerError(f"{counted(missing, 'page')} could not be collected: run the command again to retry")


def load(
    documents: Annotated[
        list[Path], Argument(metavar="DOCS...", help="TREC SGML, SMART, JSON Lines, CSV, Parquet, or folders of text.")
    ],
    prefix: o.Prefix,
    model: Annotated[list[str] | None, Option(help="As in 'bm25(k1=0.9)'; repeatable. Default: bm25.")] = None,
    replace: Annotated[bool, Option("--replace", help="Delete these models' indices, and build them again.")] = False,
    columns: Annotated[str | None, Option(help="For tables with no header, as in id,title,text.")] = None,
    shards: o.Shards = 1,
    replicas: o.Replicas = None,
    cluster: o.ClusterUrl = None,
    config: o.ConfigFile = None,
) -> None:
    """Load documents as one live engine for each retrieval model."""
    from reranker.engines.retrieval_models import MODELS
    from reranker.formats.documents import read_documents
    from reranker.indexing.indices import Layout
    from reranker.indexing.loading import Loader

    layout, settings = Layout(prefix, shards, replicas), o.configure(config)
    # `--model bm25 lm` leaves `lm` among the paths.
    stray = [path for path in documents if not path.exists() and str(path).partition("(")[0] in MODELS.functions]
    models = _COMMA_BETWEEN_MODELS.split(",".join([*(model or ["bm25"]), *map(str, stray)]))
    paths = [path for path in documents if path not in stray]
    names = columns.split(",") if columns else ()
    warn_once = cache(logging.getLogger("reranker").warning)  # the files are read several times
    with progress("checking documents"):
        loader = Loader(lambda: read_documents(paths, names, warn_once), models)
    target = o.connect(cluster, settings, needs_knn=bool(loader.embedders))
    with progress("loading documents", loader.count * len(loader.engines)) as advance:
        indices = loader.load(target, layout, replace, advance)
    print(f"{counted(loader.count, 'document')} in {some(indices.values())}")


def engines(
    indices: o.Indices = None,
    key: o.Key = None,
    as_json: o.AsJson = False,
    cluster: o.ClusterUrl = None,
    config: o.ConfigFile = None,
) -> None:
    """List the engines: kind, size, key field and problems."""
    settings = o.configure(config, key=key)
    if not (indices or settings.indices or settings.engines):
        indices = "*"
    with o.open_reranker(cluster, settings, indices) as reranker:
        rows = reranker.describe()
    if as_json:
        print_json(rows)
        return
    for row in rows:
        unit = "page" if row["kind"] == "recorded" else "document"
        row["size"] = "" if row["size"] is None else counted(row["size"], unit)
    print_table(list(rows[0]), ([cell or "" for cell in row.values()] for row in rows))
