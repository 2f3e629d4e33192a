"""Commands that measure."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from reranker.cli import options as o
from reranker.cli.terminal import counted, each, print_json, print_table, progress, say
from reranker.errors import InputError, some

Plot = Annotated[Path | None, Option(metavar="FILE", help="Save a plot as .png, .svg or .pdf.")]
Judgments = Annotated[Path | None, Option("--qrels", metavar="FILE", help="Relevance judgments.")]


def eval_(
    qrels: o.QrelsFile,
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Later runs are compared with the first.")],
    measures: Annotated[
        list[str] | None, Option("--measure", "-m", help="As in nDCG@20 or 'AP(rel=2)'. Default: nDCG@20, AP, P@10.")
    ] = None,
    per_query: Annotated[bool, Option("--per-query", "-q", help="Give each query's score.")] = False,
    duplicates: o.Duplicates = None,
    duplicate_order: o.DuplicateOrder = "run",
    as_json: Annotated[bool, Option("--json", help="Print {run: {measure: value}}.")] = False,
    style: Annotated[Literal["text", "markdown", "json"], Option("--format", help="Of the table.")] = "text",
    columns: o.Columns = None,
    skip_bad_rows: o.SkipBadRows = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Save recall-precision curves.")] = None,
    plot_differences: Annotated[Path | None, Option(metavar="FILE", help="Save the difference on each query.")] = None,
) -> None:
    """Score runs against relevance judgments, and compare them."""
    from reranker.evaluation.comparison import against_first
    from reranker.evaluation.judgments import Qrels
    from reranker.evaluation.measures import DEFAULT_MEASURES, Evaluator
    from reranker.runset import RunSet

    judge = Evaluator(Qrels(qrels, duplicates, duplicate_order), measures or DEFAULT_MEASURES)
    lists = RunSet(runs, o.reading(columns, skip_bad_rows)).runs()
    scored = {name: judge.evaluate(run, name) for name, run in each(lists.items(), "runs", len(lists))}
    for name, evaluation in scored.items():
        if missing := evaluation.missing:
            say(f"warning: {name} lacks {counted(len(missing), 'judged query')}, scored as zero: {some(missing, 50)}")
    if plot or plot_differences:
        from reranker.evaluation import plots

        if plot:
            curves = Evaluator(judge.qrels, list(plots.RECALL_LEVELS))
            plots.recall_precision(plot, {name: curves.evaluate(run) for name, run in lists.items()})
        if plot_differences:
            plots.differences(plot_differences, scored, judge.names[0])
    if as_json or (per_query and style == "json"):
        print_json({name: own.per_query if per_query else own.overall for name, own in scored.items()})
    elif per_query:
        rows = []
        for name, own in scored.items():
            values = own.per_query.values()
            rows += [[name, query, *(f"{column[query]:.4f}" for column in values)] for query in judge.qrels.grades]
            rows.append([name, "all", *(f"{value:.4f}" for value in own.overall.values())])
        print_table(["run", "query", *judge.names], rows, style == "markdown")
    elif style == "json":
        print_json(against_first(scored))
    else:
        _print_comparison(against_first(scored), len(scored) > 1, style == "markdown")


def _print_comparison(rows: list[Any], is_compared: bool, markdown: bool) -> None:
    header = ["run"]
    table: dict[str, list[str]] = {}
    for row in rows:
        if row.run == rows[0].run:
            header += [row.measure, *(["W/T/L", "p"] if is_compared else [])]
        test = ["", ""] if row.p is None else [f"{row.wins}/{row.ties}/{row.losses}", f"{row.p:.3f}"]
        table.setdefault(row.run, [row.run]).extend([f"{row.value:.4f}", *(test if is_compared else [])])
    print_table(header, table.values(), markdown)
    if is_compared:
        print("\nW/T/L: queries won, tied and lost against the first run. p: paired t-test, with Holm's correction.")


def pool(
    files: o.Files,
    depth: Annotated[int, Option(min=1, help="How many results of each run go in.")],
    qrels: Annotated[Path | None, Option(metavar="FILE", help="Leave out what these have judged.")] = None,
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
    measure: Annotated[str, Option("--measure", "-m")] = "nDCG@20",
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
    """Choose the method and the engines' weights from judgments, and write them as a config."""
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
    chosen = outcome.config
    if as_json:
        figures = {name: value for name, value in vars(outcome).items() if name != "config"}
        print_json(figures | {"method": chosen.method, "weights": chosen.weights, "depth": chosen.depth})
        return
    few = f", {counted(max_engines or 0, 'engine')}" * (outcome.all_engines is not None)
    rows = [
        (f"tuned{few}", outcome.tuned),
        (f"plain RRF{few}", outcome.rrf_of_kept),
        ("tuned, all engines", outcome.all_engines),
        ("plain RRF" + ", all engines" * bool(few), outcome.rrf),
        (f"best single engine ({outcome.best_engine_name})", outcome.best_engine),
    ]
    cells = ((name, f"{value:.4f}") for name, value in rows if value is not None)
    print_table([f"cross-validated over {outcome.queries} queries", measure], cells)
    print(
        f"\nTuned against plain RRF{few}: {outcome.tuned - outcome.untuned:+.4f}, p = {outcome.p:.2g} (paired t-test)."
    )
    is_weighted = any(weight not in (0, 1) for weight in chosen.weights.values())
    choice = f"Chose {chosen.method}{' with learned weights' * is_weighted}"
    kept = " over the engines kept" * bool(few)
    verdict = choice if outcome.holds_up else f"No gain holds up, so the config keeps plain RRF{kept}"
    print(f"{verdict}, at depth {chosen.depth}." + ("" if output else " Pass -o FILE to save it."))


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
    grades, reading = Qrels(qrels) if qrels else None, o.reading(columns, skip_bad_rows, topics=topics)
    if files and indices:
        raise InputError("overlap takes files or --indices: give one")
    if files:
        batch = RunSet(files, reading)
        found = measuring.overlap(each(batch.tables(settings), "queries"), batch.engines, grades)
    else:
        with o.open_reranker(cluster, settings) as reranker:
            tables = each(measuring.ask(reranker, reading.topics), "queries")
            found = measuring.overlap(tables, [engine.name for engine in reranker.engines()], grades)
    if plot:
        from reranker.evaluation.plots import relevance_by_engines

        relevance_by_engines(plot, found)
    if as_json:
        print_json(found)
        return
    total, rows = sum(level.results for level in found.levels), []
    for level in found.levels:
        relevance = [f"{level.judged:,}", f"{level.relevant / level.judged:.1%}" if level.judged else ""]
        rows.append(
            [level.engines, f"{level.results:,}", f"{level.results / total:.1%}", *(relevance if grades else [])]
        )
    print_table(["engines", "results", "share", *(["judged", "relevant"] if grades else [])], rows)
    print(f"\n{counted(total, 'result')}, {counted(found.merges, 'merge')}. The engines that agree most:\n")
    pairs = ((*pair.engines, f"{pair.shared:,}", f"{pair.jaccard:.1%}") for pair in found.pairs[:15])
    print_table(["engine", "engine", "shared", "of either's"], pairs)
