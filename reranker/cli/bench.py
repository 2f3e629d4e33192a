"""Commands that measure."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from reranker.cli import options as o
from reranker.cli import reports
from reranker.cli.terminal import counted, each, print_json, progress, say
from reranker.errors import InputError

Measures = Annotated[
    list[str] | None,
    Option("--measure", "-m", help="As in nDCG@20, 'AP(rel=2)' or ndcg_cut.10. Default: nDCG@20, AP, P@10."),
]
Test = Annotated[
    Literal["t", "randomization", "randomisation"],
    Option(metavar="[t|randomization]", help="The paired test of significance."),
]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Save a plot as .png, .svg or .pdf.")]
Judgments = Annotated[Path | None, Option("--qrels", metavar="FILE", help="Relevance judgments.")]


def eval_(
    qrels: o.QrelsFile,
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Later runs are compared with the first.")],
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
) -> None:
    """Score runs against relevance judgments, and compare them."""
    from reranker.evaluation import plots
    from reranker.evaluation.judgments import Qrels
    from reranker.evaluation.measures import DEFAULT_MEASURES, Evaluator
    from reranker.runset import RunSet

    evaluator = Evaluator(Qrels(qrels, duplicates, duplicate_order), measures or DEFAULT_MEASURES)
    lists = RunSet(runs, o.reading(columns, skip_bad_rows)).runs()
    scored = {name: evaluator.evaluate(run, name) for name, run in each(lists.items(), "runs", len(lists))}
    reports.warn_of_missing_queries(scored)
    if plot:
        curves = Evaluator(evaluator.qrels, list(plots.RECALL_LEVELS))
        plots.recall_precision(plot, {name: curves.evaluate(run, name) for name, run in lists.items()})
    if plot_differences:
        plots.differences(plot_differences, scored, evaluator.names[0])
    reports.print_scores(scored, "json" if as_json else style, per_query=per_query, test=test, seed=seed)


def pool(
    files: o.Files,
    depth: Annotated[int, Option(min=1, help="How many results of each run go in.")],
    qrels: Annotated[
        Path | None, Option(metavar="FILE", help="Leave out the pages that these qrels have judged.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A CSV file. Default: standard output.")] = None,
    topics: o.Topics = None,
    columns: o.Columns = None,
    skip_bad_rows: o.SkipBadRows = False,
    config: o.ConfigFile = None,
) -> None:
    """Write a judging pool as CSV. With its grades filled in, it serves as qrels."""
    from reranker.evaluation import pooling
    from reranker.evaluation.judgments import Qrels
    from reranker.formats.records import spreadsheet
    from reranker.formats.text import replacing
    from reranker.runset import RunSet

    o.spare(output, qrels, topics, config, *files)
    if output and output.is_file() and pooling.may_have_grades(output):
        raise InputError(f"{output} may have grades in it, which would be lost: write the pool to another file")
    tables = RunSet(files, o.reading(columns, skip_bad_rows, topics=topics)).tables(o.configure(config, depth=depth))
    rows = list(pooling.pool(tables, Qrels(qrels) if qrels else None))
    with replacing(output) as file, spreadsheet(file) as write:
        for row in (pooling.COLUMNS, *rows):
            write(row)
    say(f"{counted(len(rows), 'page')} to judge")


def tune(
    qrels: o.QrelsFile,
    files: o.Files,
    measure: Annotated[str, Option("--measure", "-m", help="The measure to raise.")] = "nDCG@20",
    output: Annotated[Path | None, Option("--output", "-o", help="Where to write the config.")] = None,
    max_engines: Annotated[int | None, Option(min=1, help="Keep only this many engines.")] = None,
    depth: o.Depth = None,
    duplicates: o.Duplicates = None,
    duplicate_order: o.DuplicateOrder = "run",
    columns: o.Columns = None,
    topics: o.Topics = None,
    skip_bad_rows: o.SkipBadRows = False,
    as_json: o.AsJson = False,
    config: o.ConfigFile = None,
) -> None:
    """Choose a method and weights, or one engine alone, from judgments, and write that as a config."""
    from reranker.evaluation import tuning

    o.spare(output, qrels, duplicates, topics, *files)
    with progress("trying settings") as advance:
        outcome = tuning.tune(
            qrels,
            files,
            measure,
            max_engines=max_engines,
            duplicates=duplicates,
            duplicate_order=duplicate_order,
            config=o.configure(config, depth=depth),
            reading=o.reading(columns, skip_bad_rows, topics=topics),
            progress=advance,
        )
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
    qrels: Judgments = None,
    plot: Plot = None,
    depth: o.Depth = None,
    key: o.Key = None,
    columns: o.Columns = None,
    skip_bad_rows: o.SkipBadRows = False,
    exact: o.Exact = False,
    as_json: o.AsJson = False,
    cluster: o.ClusterUrl = None,
    config: o.ConfigFile = None,
) -> None:
    """Show how many results come from 1, 2, ... engines, and which engines agree."""
    from reranker.evaluation import overlap as measuring
    from reranker.evaluation.judgments import Qrels
    from reranker.runset import RunSet

    settings = o.configure(config, exact=exact, indices=indices, depth=depth, key=key)
    grades = Qrels(qrels) if qrels else None
    reading = o.reading(columns, skip_bad_rows, topics=topics)
    if files and indices:
        raise InputError("overlap takes files or --indices: give one")
    if files:
        runs = RunSet(files, reading)
        found = measuring.overlap(each(runs.tables(settings), "queries"), runs.engines, grades)
    else:
        with o.open_reranker(cluster, settings) as reranker:
            tables = each(measuring.ask(reranker, reading.topics), "queries")
            found = measuring.overlap(tables, [engine.name for engine in reranker.engines()], grades)
    if plot:
        from reranker.evaluation.plots import relevance_by_engines

        relevance_by_engines(plot, found)
    if as_json:
        print_json(found)
    else:
        reports.print_overlap(found, has_grades=grades is not None)
