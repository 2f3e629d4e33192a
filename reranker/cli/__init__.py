"""The command line. Each command imports what it needs when it runs, which keeps `--help` quick."""

import atexit
import gc
import os
import signal
import sys

import typer

from reranker.cli import demo, engines, evaluating, node, searching
from reranker.cli.repeats import Command
from reranker.cli.terminal import FLAGS, log_to_terminal, say, with_flags
from reranker.errors import RerankerError

app = typer.Typer(
    help="Better search across OpenSearch and Elasticsearch indices: merge, rerank, serve, evaluate and tune.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
COMMANDS = (
    demo.demo,
    engines.index, engines.collect, engines.load, engines.engines,
    searching.search, searching.run, searching.fuse, searching.serve, searching.methods,
    evaluating.eval_, evaluating.pool, evaluating.tune, evaluating.overlap,
)  # fmt: skip
for command in COMMANDS:
    app.command(command.__name__.rstrip("_"), cls=Command)(command)
app.add_typer(node.local, name="local")


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(version("opensearch-reranker"))
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    command = getattr(context.command, "commands", {}).get(context.invoked_subcommand)
    FLAGS.clear()
    for option in command.params if command else ():
        for flag in option.opts:
            if flag.startswith("--"):
                FLAGS[option.name.rstrip("_")] = flag
                FLAGS[flag[2:].replace("-", "_")] = flag


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that unfinished files are removed
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our matrices are small, and idle threads spin
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    if sys.argv[1:2] != ["serve"]:  # a server must give memory back
        gc.set_threshold(200_000, 50, 50)  # by default, a third of reading a large file goes to collecting no garbage
        bytes(30 << 20)  # once it has freed this, glibc reuses large buffers and stops mapping each anew: mallopt(3)
    atexit.register(gc.freeze)  # nor is there any need to collect at the end
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: list[str]) -> int:
    log_to_terminal()
    try:
        return int(app(arguments or ["--help"], prog_name="reranker", standalone_mode=False) or 0)
    except RerankerError as error:
        say(f"error: {with_flags(str(error))}")
        return 1
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        say(f"error: {error.format_message()} See '{context.command_path if context else 'reranker'} --help'.")
        return 2
    except typer.Abort:
        return 130
