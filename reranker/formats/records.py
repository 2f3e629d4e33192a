"""Records with named fields, from CSV as spreadsheets save it and from JSON."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from reranker.errors import InputError, some
from reranker.formats.names import Located, Names
from reranker.formats.names import Record as Record
from reranker.formats.text import LONGEST_LINE, content_lines, decode_json, head, open_text
from reranker.identity.urls import is_url

OnBad = Callable[[str], None]

LARGEST_JSON = 1 << 30
_SEPARATORS = ",\t;|"
_LOOKAHEAD = 50  # rows in which to find the header
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")


def refuse(problem: str) -> None:
    raise InputError(problem)


def find_header(path: Path, names: Names) -> tuple[str, int] | None:
    """The separator and the header's row number, if the file has a header with the needed fields."""
    found = [
        (-names.known(cells), number, _SEPARATORS.index(separator))
        for separator in _SEPARATORS
        for number, cells in enumerate(_first_rows(path, separator))
        if names.is_header(cells)
    ]
    if not found:
        return None
    _, number, separator = min(found)
    return _SEPARATORS[separator], number


def table(path: Path, names: Names, columns: Sequence[str] = (), on_bad: OnBad = refuse) -> Iterator[Located]:
    """The rows of a CSV or TSV file.

    Args:
        path: the file.
        names: the fields to look for.
        columns: names for the leading columns, where the file has no header.
        on_bad: is told of each bad row, which is left out if it returns.
    """
    separator, skip, header = _layout(path, names, columns)
    fields, width = names.standard(tuple(header)), len(header)
    for line, cells in islice(_rows(path, separator, _quoting(path, separator)), skip, None):
        if cells == header or not (cells[0].strip() or "".join(cells).strip()):  # files get pasted end to end
            continue
        if len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip()):
            yield f"line {line}", dict(zip(fields, cells, strict=False))
        else:
            on_bad(f"{path}, line {line}: {len(cells)} columns where {width} are expected; check its quotes and commas")


def json_values(path: Path, on_bad: OnBad = refuse) -> Iterator[tuple[str, Any]]:
    """Each line of JSON Lines, or the one value of a JSON file."""
    if not _is_json_lines(head(path, 3)):
        yield "", _whole_json(path)
        return
    for number, line in content_lines(path):
        try:
            value = decode_json(line)
        except ValueError as error:
            on_bad(f"{path}, line {number}: {error}; fix the JSON")
        else:
            yield f"line {number}", value


def json_records(
    path: Path, names: Names, unfold: Callable[[Record], Iterable[Record]] = lambda item: [item]
) -> Iterator[Located]:
    """The objects of JSON Lines, or of a JSON list. `unfold` gives the records that one object stands for."""
    for where, value in json_values(path):
        for place, item in items(where, value):
            if not isinstance(item, dict):
                raise InputError(f"{path}, {place}: expected a JSON object")
            for own in unfold(item):
                record = names.rename(own)
                missing = names.missing(record)
                if missing:
                    seen = some(repr(name[:30]) for name in own)
                    raise InputError(f"{path}, {place}: no {missing} field among {seen}; add or rename one")
                yield place, record


def items(where: str, value: Any) -> list[tuple[str, Any]]:
    if not isinstance(value, list):
        return [(where or "line 1", value)]
    return [(f"{where} item {number}".lstrip(), item) for number, item in enumerate(value, 1)]


def is_nested(value: Record) -> bool:
    """Whether an object has the shape of `{query: {document: number}}`."""
    inner = value.values()
    are_objects = bool(inner) and all(isinstance(docs, dict) for docs in inner)
    return are_objects and not any(isinstance(leaf, dict | list) for docs in inner for leaf in docs.values())


def text_of(value: Any) -> str:
    return "" if value is None else str(value).strip()


@contextmanager
def spreadsheet(file: IO[bytes]) -> Iterator[Callable[[Iterable[Any]], None]]:
    """Gives a function that writes a row of CSV in which no text can act as a formula."""
    text = io.TextIOWrapper(file, "utf-8", newline="")
    writer = csv.writer(text)

    def write(cells: Iterable[Any]) -> None:
        writer.writerow("'" + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells)

    try:
        yield write
    finally:
        text.detach()


def unguarded(cell: str) -> str:
    """Undoes what `spreadsheet` does to a cell."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def _whole_json(path: Path) -> Any:
    with open_text(path) as text:
        whole = text.read(LARGEST_JSON + 1)
    if not whole or whole.isspace():
        raise InputError(f"{path} is empty: check the path")
    if len(whole) > LARGEST_JSON:
        raise InputError(f"{path} is over {LARGEST_JSON >> 30} GB of JSON: save it as JSON Lines")
    try:
        return decode_json(whole)
    except ValueError as error:
        byte = re.search(r"byte (\d+)", str(error))
        line_number = whole.encode()[: int(byte[1]) if byte else None].count(b"\n") + 1
        raise InputError(f"{path}, line {line_number}: {error}; fix the JSON") from None


def _is_json_lines(lines: list[str]) -> bool:
    """True also where the first line is broken, so that it counts as one bad row."""
    whole = [line[0] + line[-1] in ("{}", "[]") for line in lines]
    return len(lines) > 1 and (whole[0] or (lines[0][0] == "{" and len(lines[0]) > 1 and all(whole[1:])))


def _rows(path: Path, separator: str, quoting: Any, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    with open_text(path) as text:
        reader = csv.reader(text, delimiter=separator, quoting=quoting, strict=strict, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                if cells:
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}, line {line}: a quote is stray or not closed ({error}); fix it") from None


def _quoting(path: Path, separator: str) -> int:
    """Spreadsheets quote TSV as they do CSV. Programs write TSV in which a quote is just a character."""
    if separator == "\t":
        try:
            deque(_rows(path, separator, csv.QUOTE_MINIMAL), maxlen=0)
        except InputError:
            return csv.QUOTE_NONE
    return csv.QUOTE_MINIMAL


def _first_rows(path: Path, separator: str) -> list[list[str]]:
    return [cells for _, cells in islice(_rows(path, separator, csv.QUOTE_MINIMAL, strict=False), _LOOKAHEAD)]


def _layout(path: Path, names: Names, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, the rows to skip, and a name for every column."""
    found = find_header(path, names)
    if found:
        separator, number = found
        header = _first_rows(path, separator)[number]
        is_understood = names.known(header) == len(header)
        if is_understood or not _renames(names.standard(tuple(columns)), names.standard(tuple(header))):
            return separator, number + 1, header
    if not columns:
        raise _no_header(path, names)
    return _headless(path, names, columns)


def _renames(columns: list[str], header: list[str]) -> bool:
    """Whether `columns` is meant for this header: it names a URL or a text that the header lacks, and fits the rest."""
    adds = any(name in columns and name not in header for name in ("url", "text"))
    fits = all(header.index(name) == at for at, name in enumerate(columns) if name in header)
    return adds and fits and len(columns) <= len(header)


def _headless(path: Path, names: Names, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    fields = names.standard(tuple(columns))
    missing = names.missing(fields)
    if missing:
        raise InputError(f"`columns` has no {missing}: name that column too")
    at = fields.index("url") if "url" in fields else 0

    def fit(separator: str) -> tuple[int, int]:
        rows = [cells for cells in _first_rows(path, separator) if len(cells) >= len(columns)]
        return sum(is_url(cells[at]) for cells in rows), max(Counter(map(len, rows)).values(), default=0)

    separator = max(_SEPARATORS, key=fit)
    rows, (links, alike) = _first_rows(path, separator), fit(separator)
    if rows and not alike:
        raise InputError(f"{path} has fewer than the {len(columns)} columns that `columns` names: name fewer")
    skip = 0
    for cells in rows:
        is_title = len(columns) > 1 and sum(bool(cell.strip()) for cell in cells) < 2
        is_label = 2 * links >= len(rows) and len(cells) > at and re.fullmatch(r"[^\W\d]+( \w+)?", cells[at])
        is_header = names.is_header(cells) or (not skip and "id" in fields and names.standard(tuple(cells))[0] == "id")
        if not (is_title or is_label or is_header):
            break
        skip += 1
    widths = Counter(len(cells) for cells in rows[skip:] if len(cells) >= len(columns))
    width = max(widths, key=widths.__getitem__, default=len(columns))
    return separator, skip, [*columns, *[""] * (width - len(columns))]


def _no_header(path: Path, names: Names) -> InputError:
    rows = [cells for separator in _SEPARATORS for cells in _first_rows(path, separator)]
    if not rows:
        return InputError(f"{path} is empty: check the path")
    best = max(rows, key=names.known)
    missing = names.missing(names.standard(tuple(best)))
    seen = f" among {some(repr(cell[:30]) for cell in best)}" if names.known(best) else ""
    takes_columns = "url" in names.needs[0]  # results and documents do
    fix = "add a header row, or name the columns with `columns`" if takes_columns else "add a header row"
    return InputError(f"{path} has no {missing} column{seen}: {fix}")
