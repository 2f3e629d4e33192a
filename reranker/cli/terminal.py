"""What people read: tables on standard output; progress, notes and warnings on standard error."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_QUIET_SECONDS = 5
FLAGS: dict[str, str] = {}  # of the running command, by the Python name of each


def plain(text: object) -> str:
    """One line in which nothing can steer the terminal."""
    return _CONTROL.sub(" ", str(text))


def say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def with_flags(message: str) -> str:
    """The library names an option as Python does, in backticks. Here it is the running command's flag."""
    return re.sub(r"`(\w+)`", lambda name: FLAGS.get(name[1].rstrip("_"), name[0]), message)


def counted(count: int, noun: str) -> str:
    plural = re.sub("y$", "ie", noun) + "s"
    return f"{count:,} {noun if count == 1 else plural}"


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S%z ") if record.name == "reranker.requests" else ""
        level = "warning: " if record.levelno >= logging.WARNING else ""
        say(stamp + level + with_flags(record.getMessage()))


def log_to_terminal() -> None:
    logger = logging.getLogger("reranker")
    logger.handlers = [_Handler()]
    logger.setLevel(logging.INFO)


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with how many more are done. Off a terminal, long work prints a line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(what, total=total)
            yield lambda more: bar.advance(task, more)
        return
    done, last = 0, time.monotonic()

    def advance(more: int) -> None:
        nonlocal done, last
        done += more
        if time.monotonic() - last > _QUIET_SECONDS:
            last = time.monotonic()
            say(f"{what}: {done:,}" + (f" of {total:,}" if total else ""))

    yield advance


def with_progress(items: Iterable[Any], what: str, total: int | None = None) -> Iterator[Any]:
    with progress(what, total) as advance:
        for item in items:
            yield item
            advance(1)


def print_json(value: Any) -> None:
    import msgspec

    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], markdown: bool = False) -> None:
    """Columns of numbers align right. Nothing is cut or wrapped, so the output suits `grep` too."""
    from rich.cells import cell_len

    cells = [[plain(cell) for cell in row] for row in (header, *rows)]
    if markdown:
        cells = [[re.sub(r"([\\|*<>\[\]`])", r"\\\1", cell) for cell in row] for row in cells]
    widths = [max(3, *map(cell_len, column)) for column in zip(*cells, strict=True)]
    is_number = [all(re.fullmatch(r"[-+\d.,%/ ]*", cell) for cell in own) for _, *own in zip(*cells, strict=True)]
    cells.insert(1, [("-" if markdown else "─") * width for width in widths])
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        padded = [gap + cell if right else cell + gap for cell, gap, right in zip(row, gaps, is_number, strict=True)]
        print(f"| {' | '.join(padded)} |" if markdown else "  ".join(padded).rstrip())
