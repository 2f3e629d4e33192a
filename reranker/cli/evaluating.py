"""The commands `eval`, `pool`, `tune` and `overlap`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from reranker.cli import options as o
from reranker.cli import reports
from reranker.cli.terminal import counted, print_json, progress, say, with_progress
from reranker.errors import InputError

Measures = Annotated[
    list[str] | None,
    Option("--measure", "-m", help="As in nDCG@20, 'AP(rel=2)' or ndcg_cut.10. Default: nDCG@20, AP, P@10."),
]
Test = Annotated[
    Literal["t", "randomization", "randomisation"],
    Option(metavar="[t|randomization]", help="The paired test of significance."),
]
Files = Annotated[
    list[Path] | None, Argument(metavar="[FILE...]", help="Result files or TREC runs; or use --topics and --indices.")
]
Topics = Annotated[
    Path | None, Option(metavar="FILE", help="The queries to ask the engines. With files, the text of their query ids.")
]
Methods = Annotated[
    list[str] | None, Option("--method", help="A method besides the served one, as in 'rrf(k=20)'; repeatable.")
]


def eval_(
    qrels: o.QrelsFile,
    runs: Annotated[
        list[Path] | None,
        Argument(metavar="[RUN...]", help="Later runs are compared with the first. Or use --topics and --indices."),
    ] = None,
    topics: Topics = None,
    indices: o.Indices = None,
    methods: Methods = None,
    rerank: o.Rerank = None,
    measures: Measures = None,
    per_query: Annotated[bool, Option("--per-query", "-q", help="Give each query's score.")] = False,
    duplicates: o.Duplicates = None,
    duplicate_order: o.DuplicateOrder = "run",
    as_json: Annotated[bool, Option("--json", help="Print {run: {measure: value}}.")] = False,
    style: Annotated[
        reports.Style, Option("--format", help="The table's format. json is the same as --json.")
    ] = "text",
    test: Test = "t",
    seed: Annotated[int, Option(min=0, help="The seed of the randomization test.")] = 0,
    columns: o.Columns = None,
    skip_bad_rows: o.SkipBadRows = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Save recall-precision curves.")] = None,
    plot_differences: Annotated[Path | None, Option(metavar="FILE", help="Save the difference on each query.")] = None,
    field: o.Field = "title",
    weights: o.Weights = None,
    key: o.Key = None,
    depth: o.Depth = None,
    timeout: o.Timeout = None,
    cluster: o.ClusterUrl = None,
    config: o.ConfigFile = None,
) -> None:
    """Score runs or engines against relevance judgments. Engines are compared with the cluster's own search."""
    from reranker.evaluation.judgments import Qrels
    from reranker.evaluation.measures import DEFAULT_MEASURES, Evaluator
    from reranker.runset import RunSet

    for_engines = {"methods": methods, "rerank": rerank, "weights": weights, "key": key, "depth": depth}
    _check_source(runs, indices or config, indices=indices, config=config, timeout=timeout, **for_engines)
    style = "json" if as_json else style
    reading = o.reading(columns, skip_bad_rows, topics=topics, field=field)
    evaluator = Evaluator(Qrels(qrels, duplicates, duplicate_order, reading.topics), measures or DEFAULT_MEASURES)
    lists: Mapping[str, Mapping[str, Sequence[str]]]
    if runs:
        lists = evaluator.qrels.lists_of(RunSet(runs, reading))
        scored = {name: evaluator.evaluate(run, name) for name, run in with_progress(lists.items(), "runs", len(lists))}
        reports.warn_of_missing_queries(scored)
        queries, seconds = list(evaluator.qrels.grades), None
    else:
        from reranker.cli.live_evaluating import Setup, search_all

        settings = o.configure(config, weights, key=key, depth=depth, timeout=timeout)
        setup = Setup(settings, reading.topics, cluster, indices, methods=methods or (), rerank=rerank)
        lists, queries, seconds = search_all(setup, evaluator, is_timed=style != "json" and not per_query)
        scored = {name: evaluator.of_queries(run, queries) for name, run in lists.items()}
    if plot:
        from reranker.evaluation.plots import RECALL_LEVELS, recall_precision

        curves = Evaluator(evaluator.qrels, list(RECALL_LEVELS))
        recall_precision(plot, {name: curves.of_queries(run, queries) for name, run in lists.items()})
    if plot_differences:
        from reranker.evaluation.plots import differences

        differences(plot_differences, scored, evaluator.names[0])
    reports.print_scores(scored, style, per_query=per_query, seconds=seconds, test=test, seed=seed)


def pool(
    files: Files = None,
    topics: Topics = None,
    indices: o.Indices = None,
    methods: Methods = None,
    rerank: o.Rerank = None,
    depth: Annotated[int, Option(min=1, help="How many results of each run, engine and method go in.")] = 10,
    qrels: Annotated[
        Path | None, Option(metavar="FILE", help="Leave out the pages that these qrels have judged.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A CSV file. Default: standard output.")] = None,
    columns: o.Columns = None,
    skip_bad_rows: o.SkipBadRows = False,
    field: o.Field = "title",
    key: o.Key = None,
    timeout: o.Timeout = None,
    cluster: o.ClusterUrl = None,
    config: o.ConfigFile = None,
) -> None:
    """Write a judging pool as CSV. With its grades filled in, it serves as qrels."""
    from reranker.evaluation import pooling
    from reranker.evaluation.judgments import Qrels
    from reranker.formats.records import spreadsheet
    from reranker.formats.text import replacing
    from reranker.runset import RunSet

    _check_source(files, indices or config, indices=indices, methods=methods, rerank=rerank, timeout=timeout)
    o.refuse_overwrite(output, qrels, topics, config, *files or ())
    if output and output.is_file() and pooling.may_have_grades(output):
        raise InputError(f"{output} may have grades in it, which would be lost: write the pool to another file")
    settings = o.configure(config, key=key, timeout=timeout)
    reading = o.reading(columns, skip_bad_rows, topics=topics, field=field)
    if files:
        tables = RunSet(files, reading).tables(settings.overridden(depth=depth))
    else:
        from reranker.cli import live_evaluating

        setup = live_evaluating.Setup(settings, reading.topics, cluster, indices, methods=methods or (), rerank=rerank)
        tables = live_evaluating.tables(setup, depth)
    rows = list(pooling.pool(tables, Qrels(qrels, topics=reading.topics) if qrels else None))
    with replacing(output) as file, spreadsheet(file) as write:
        for row in (pooling.COLUMNS, *rows):
            write(row)
    say(f"{counted(len(rows), 'page')} to judge")


def tune(
    qrels: o.QrelsFile,
    files: Files = None,
    topics: Topics = None,
    indices: o.Indices = None,
    measure: Annotated[str, Option("--measure", "-m", help="The measure to raise.")] = "nDCG@20",
    output: Annotated[Path | None, Option("--output", "-o", help="Where to write the config.")] = None,
    max_engines: Annotated[int | None, Option(min=1, help="Keep only this many engines.")] = None,
    depth: o.Depth = None,
    duplicates: o.Duplicates = None,
    duplicate_order: o.DuplicateOrder = "run",
    columns: o.Columns = None,
    skip_bad_rows: o.SkipBadRows = False,
    as_json: o.AsJson = False,
    field: o.Field = "title",
    key: o.Key = None,
    timeout: o.Timeout = None,
    cluster: o.ClusterUrl = None,
    config: o.ConfigFile = None,
) -> None:
    """Write the best method and weights as a config. Judgments decide, and one engine alone may win."""
    from reranker.evaluation import tuning
    from reranker.evaluation.judgments import Qrels
    from reranker.evaluation.measures import Evaluator

    _check_source(files, indices or config, indices=indices)
    o.refuse_overwrite(output, qrels, duplicates, topics, *files or ())
    settings = o.configure(config, depth=depth, key=key, timeout=timeout)
    reading = o.reading(columns, skip_bad_rows, topics=topics, field=field)
    if files:
        with progress("trying settings") as advance:
            outcome = tuning.tune(
                qrels,
                files,
                measure,
                max_engines=max_engines,
                duplicates=duplicates,
                duplicate_order=duplicate_order,
                config=settings,
                reading=reading,
                progress=advance,
            )
    else:
        from reranker.cli import live_evaluating

        evaluator = Evaluator(Qrels(qrels, duplicates, duplicate_order, reading.topics), measure)
        setup = live_evaluating.Setup(settings, reading.topics, cluster, indices)
        outcome = live_evaluating.tune(setup, evaluator, max_engines)
    if output:
        outcome.save(output)
    reports.print_tuning(outcome, as_json)
    if not output and not as_json:
        print("Pass -o FILE to save it.")


def overlap(
    files: Annotated[
        list[Path] | None, Argument(metavar="[FILE...]", help="Result files or runs; or use --indices.")
    ] = None,
    indices: o.Indices = None,
    topics: Annotated[Path | None, Option(metavar="FILE", help="What to ask. Default: all recorded queries.")] = None,
    qrels: Annotated[Path | None, Option(metavar="FILE", help="Relevance judgments.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Save a plot as .png, .svg or .pdf.")] = None,
    depth: o.Depth = None,
    key: o.Key = None,
    columns: o.Columns = None,
    skip_bad_rows: o.SkipBadRows = False,
    exact: o.Exact = False,
    as_json: o.AsJson = False,
    cluster: o.ClusterUrl = None,
    config: o.ConfigFile = None,
) -> None:
    """Show how many results engines share, and which engines agree."""
    from reranker.evaluation import overlap as measuring
    from reranker.evaluation.judgments import Qrels
    from reranker.runset import RunSet

    settings = o.configure(config, exact=exact, indices=indices, depth=depth, key=key)
    reading = o.reading(columns, skip_bad_rows, topics=topics)
    grades = Qrels(qrels, topics=reading.topics) if qrels else None
    if files and indices:
        raise InputError("overlap takes files or --indices: give one")
    if files:
        runs = RunSet(files, reading)
        found = measuring.overlap(with_progress(runs.tables(settings), "queries"), runs.engines, grades)
    else:
        with o.open_reranker(cluster, settings) as reranker:
            tables = with_progress(measuring.ask(reranker, reading.topics), "queries")
            found = measuring.overlap(tables, [engine.name for engine in reranker.engines()], grades)
    if plot:
        from reranker.evaluation.plots import relevance_by_engines

        relevance_by_engines(plot, found)
    if as_json:
        print_json(found)
    else:
        reports.print_overlap(found, has_grades=grades is not None)


def _check_source(files: list[Path] | None, engines: object, **for_engines: object) -> None:
    """Results come from files or from engines. `for_engines` has the options that files cannot use."""
    if not files and not engines:
        raise InputError("there are no results to work on: give files, or `topics` with `indices` or `config`")
    given = [name for name, value in for_engines.items() if value]
    if files and given:
        raise InputError(f"`{given[0]}` is not supported with files: remove it, or remove the files to ask engines")
