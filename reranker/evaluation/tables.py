"""Tables for other programs: LaTeX, CSV and pandas. In each, a name stays text."""

import io
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

from reranker.errors import RerankerError
from reranker.formats.records import spreadsheet

_LATEX = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: "{" + char + "}" for char in "[]*"}  # at the start of a row, the line break before would take them
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "α": r"$\alpha$",  # noqa: RUF001 - in the name of a measure
    }
)


class Latex(str):
    """A cell that is already LaTeX, so it is not escaped."""


def latex_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """A `tabular` that needs no package. The first `text_columns` align left, and the others right."""
    alignment = "l" * text_columns + "r" * (len(header) - text_columns)
    head, *body = (" & ".join(map(_escaped, row)) + r" \\" for row in (header, *rows))
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _escaped(cell: str) -> str:
    if isinstance(cell, Latex):
        return cell
    one_line = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", cell)
    return re.sub("-(?=-)", "-{}", one_line.translate(_LATEX))  # two hyphens would become a dash


def csv_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which no text can act as a formula. None is an empty cell."""
    file = io.BytesIO()
    with spreadsheet(file) as write:
        for row in (header, *rows):
            write(row)
    return file.getvalue().decode()


def data_frame(rows: Iterable[Mapping[str, Any]]) -> Any:
    """A pandas frame. pandas is not one of our dependencies."""
    try:
        pandas = import_module("pandas")
    except ImportError:
        raise RerankerError("to_frame() needs pandas: pip install pandas") from None
    return pandas.DataFrame(list(rows))
