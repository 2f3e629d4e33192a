"""Commands that fuse."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from reranker.cli import options as o
from reranker.cli.terminal import counted, print_json, print_table, progress, say, with_progress
from reranker.errors import InputError, some

if TYPE_CHECKING:
    from reranker.fusion.ranking import Ranking
    from reranker.search.reranker import Reranker
    from reranker.search.results import TopicResults

Size = Annotated[int | None, Option(min=1, help="Keep only this many results of each query. Default: all.")]
Tag = Annotated[str | None, Option(help="The run's name in its last column. Default: the method.")]


def search(
    text: Annotated[str, Argument(metavar="TEXT", help="Plain words. Nothing in them is query syntax.")],
    indices: o.Indices = None,
    method: o.Method = None,
    size: Annotated[int, Option(min=0)] = 10,
    start: Annotated[int, Option("--from", min=0, help="How many results to skip.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the wrapper's reply.")] = False,
    rerank: o.Rerank = None,
    explain: Annotated[bool, Option("--explain", help="Show every engine's rank, and how each was judged.")] = False,
    weights: o.Weights = None,
    key: o.Key = None,
    depth: o.Depth = None,
    timeout: o.Timeout = None,
    exact: o.Exact = False,
    cluster: o.ClusterUrl = None,
    config: o.ConfigFile = None,
) -> None:
    """One fused search."""
    from reranker.cli.hits import print_hits, warn
    from reranker.engines.request import SearchRequest
    from reranker.server.replies import search_reply

    settings = o.configure(config, weights, exact, method=method, key=key, depth=depth, timeout=timeout)
    with o.open_reranker(cluster, settings, indices, rerank) as reranker:
        for engine in reranker.engines():
            if engine.warning:
                say(f"warning: {engine.warning}")
        started = time.monotonic()
        results = reranker.search(text, size, start, explain=explain)
    warn(results)
    if _is_json_object(text):
        say("the JSON was searched as plain words: to use the query DSL, send it to `reranker serve`")
    if as_json:
        print_json(search_reply(results, time.monotonic() - started, SearchRequest(text, explain=explain)))
    else:
        print_hits(results, start)


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def run(
    topics: o.TopicsFile,
    indices: o.Indices = None,
    output: o.Output = None,
    method: o.Method = None,
    weights: o.Weights = None,
    key: o.Key = None,
    depth: o.Depth = None,
    size: Size = None,
    rerank: o.Rerank = None,
    field: o.Field = "title",
    feedback: Annotated[
        Path | None, Option(metavar="QRELS", help="Feedback engines learn from these judgments.")
    ] = None,
    allow_failures: Annotated[bool, Option("--allow-failures", help="Write the run even if an engine fails.")] = False,
    repeats: o.Repeats = False,
    exact: o.Exact = False,
    tag: Tag = None,
    timeout: o.Timeout = None,
    cluster: o.ClusterUrl = None,
    config: o.ConfigFile = None,
) -> None:
    """Search for every topic, and write a TREC run."""
    from reranker.formats.output import write_rankings
    from reranker.formats.pages import Query
    from reranker.formats.topics import read_topics

    o.refuse_overwrite(output, topics, feedback, config)
    settings = o.configure(config, weights, exact, repeats, method=method, key=key, depth=depth, timeout=timeout)
    texts = read_topics(topics, field)
    params = _feedback_params(feedback, texts) if feedback else {}
    topics_by_problem: dict[str, list[str]] = {}

    def rankings(reranker: "Reranker") -> Iterator[tuple[Query, "Ranking"]]:
        boolean_engines = {engine.name for engine in reranker.engines() if engine.description.endswith("boolean")}
        is_any_known = False
        results = reranker.run(texts, params=params, allow_failures=allow_failures)
        for topic in with_progress(results, "topics", len(texts)):
            for problem in _problems(topic, boolean_engines):
                topics_by_problem.setdefault(problem, []).append(topic.id)
            is_any_known |= not topic.is_unknown
            yield Query(topic.id, topic.text), topic.ranking
        if not is_any_known:
            raise InputError(f"no engine has recorded any of the topics ({some(texts, 5)}): check {topics} and --field")

    with o.open_reranker(cluster, settings, indices, rerank) as reranker:
        write_rankings(output, rankings(reranker), tag or settings.method, size)
    for problem, ids in topics_by_problem.items():
        say(f"warning: {problem} for {counted(len(ids), 'topic')}: {some(ids, 50)}")


def _feedback_params(path: Path, topics: Mapping[str, str]) -> dict[str, Any]:
    """Each topic's relevant documents, as feedback engines take them."""
    from reranker.evaluation.judgments import Qrels
    from reranker.formats.pages import Query

    qrels = Qrels(path, topics=topics)
    params: dict[str, Any] = {}
    for query, doc, grade, _ in qrels.as_written():
        if grade > 0:
            params.setdefault(query, {"relevant": []})["relevant"].append(doc)
    names = {topic: qrels.name_of(Query(topic, text)) for topic, text in topics.items()}
    return {topic: params[name] for topic, name in names.items() if name in params}


def _problems(topic: "TopicResults", boolean_engines: set[str]) -> list[str]:
    problems = [f"{engine} failed ({why})" for engine, why in topic.failures.items()]
    problems += [f"the depth cut the set of {engine}" for engine in topic.cut if engine in boolean_engines]
    if not topic.ranking:
        problems.append("no engine has recorded the query" if topic.is_unknown else "there are no results")
    return problems


def fuse(
    files: o.Files,
    output: o.Output = None,
    method: o.Method = None,
    weights: o.Weights = None,
    key: Annotated[str | None, Option(help="The column by which results are the same. Default: url.")] = None,
    depth: o.Depth = None,
    size: Size = None,
    columns: o.Columns = None,
    topics: o.Topics = None,
    query: o.Query = None,
    skip_bad_rows: o.SkipBadRows = False,
    repeats: o.Repeats = False,
    exact: o.Exact = False,
    tag: Tag = None,
    config: o.ConfigFile = None,
) -> None:
    """Fuse run files or result files, with no cluster."""
    from reranker.fused_run import FusedRun
    from reranker.runset import RunSet

    o.refuse_overwrite(output, topics, config, *files)
    settings = o.configure(config, weights, exact, repeats, method=method, key=key, depth=depth)
    with progress("reading"):
        runs = RunSet(files, o.reading(columns, skip_bad_rows, query=query, topics=topics))
    with progress("queries") as advance:
        FusedRun(runs, settings, size, advance).save(output, tag)


def serve(
    indices: o.Indices = None,
    host: Annotated[str, Option(help="Off loopback, callers must be checked: see --allow-anonymous.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 9400,
    timeout: o.Timeout = None,
    method: o.Method = None,
    weights: o.Weights = None,
    key: o.Key = None,
    depth: o.Depth = None,
    rerank: o.Rerank = None,
    workers: Annotated[int, Option(min=1, max=256, help="Processes; use about one for each core.")] = 1,
    max_searches: Annotated[int, Option(min=1, max=128, help="Past this many in one worker, answer 429.")] = 64,
    allow_anonymous: Annotated[
        bool, Option("--allow-anonymous", help="Serve anyone, with no RERANKER_TOKEN and no forward_credentials.")
    ] = False,
    exact: o.Exact = False,
    cluster: o.ClusterUrl = None,
    config: o.ConfigFile = None,
) -> None:
    """Serve fused results over OpenSearch's search API, and at /ui."""
    from reranker.server.running import ServerOptions, serve_forever

    settings = o.configure(config, weights, exact, method=method, key=key, depth=depth, timeout=timeout)
    options = ServerOptions(
        host=host,
        port=port,
        token=os.environ.get("RERANKER_TOKEN", "").strip() or None,
        allow_anonymous=allow_anonymous,
        max_searches=max_searches,
        workers=workers,
    )
    serve_forever(lambda: o.open_reranker(cluster, settings, indices, rerank), settings, options)


def methods() -> None:
    """List the fusion methods and retrieval models, with their options."""
    from reranker.engines.retrieval_models import MODELS
    from reranker.fusion.methods import METHODS

    print_table(["--method", "what it does"], METHODS.describe().items())
    print()
    print_table(["--model", "what it does"], MODELS.describe().items())
