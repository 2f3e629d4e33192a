"""Records with named fields, from CSV as spreadsheets save it and from JSON, and the names that fields go by."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

from reranker.errors import InputError, some
from reranker.formats.text import LONGEST_LINE, content_lines, decode_json, head, open_text
from reranker.identity.urls import is_url

Record = dict[str, Any]
Located = tuple[str, Record]  # where in the file, and what
OnBad = Callable[[str], None]

LARGEST_JSON = 1 << 30
_SEPARATORS = ",\t;|"
_LOOKAHEAD = 50  # rows in which to find the header
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")


def refuse(problem: str) -> None:
    raise InputError(problem)


class Names:
    """The usual names of some fields, most telling first. Case, spaces and punctuation do not matter."""

    def __init__(self, needs: Sequence[Sequence[str]], **usual: str) -> None:
        self.needs = needs  # a header has one field of each of these
        self._usual = {field: names.split() for field, names in usual.items()}
        self.standard = lru_cache(256)(self._standard)

    def _standard(self, names: tuple[str, ...]) -> list[str]:
        """Renames the best match for each field. Other names stay, made unique."""
        plain = [re.sub(r"[\W_]+", "", name.casefold()) for name in names]
        chosen: dict[int, str] = {}
        for field, usual in self._usual.items():
            matches = [at for at, name in enumerate(plain) if name in usual and at not in chosen]
            if matches:
                _, _, best = min((usual.index(plain[at]), names[at] != field, at) for at in matches)
                chosen[best] = field
        result: dict[str, None] = {}
        for at, name in enumerate(names):
            name = chosen.get(at) or name.strip() or f"column_{at + 1}"
            while name in result or (at not in chosen and name in self._usual):
                name += f"_{at + 1}"
            result[name] = None
        return list(result)

    def rename(self, record: Mapping[str, Any]) -> Record:
        return dict(zip(self.standard(tuple(record)), record.values(), strict=True))

    def known(self, cells: Sequence[str]) -> int:
        return sum(name in self._usual for name in self.standard(tuple(cell[:80] for cell in cells[:500])))

    def lacking(self, names: Iterable[str]) -> list[Sequence[str]]:
        present = set(names)
        return [choices for choices in self.needs if present.isdisjoint(choices)]


def find_header(path: Path, names: Names) -> tuple[str, int] | None:
    """The separator and the header's row number, if the file has a header with the needed fields."""
    found = [
        (-names.known(cells), number, _SEPARATORS.index(separator))
        for separator in _SEPARATORS
        for number, cells in enumerate(_first_rows(path, separator))
        if names.known(cells) and not names.lacking(names.standard(tuple(cells)))
    ]
    return (_SEPARATORS[min(found)[2]], min(found)[1]) if found else None


def table(path: Path, names: Names, columns: Sequence[str] = (), on_bad: OnBad = refuse) -> Iterator[Located]:
    """The rows of a CSV or TSV file. `columns` names the leading columns, in place of a header."""
    if columns:
        separator, skip, header = _headless(path, names, columns)
    elif found := find_header(path, names):
        separator, skip = found[0], found[1] + 1
        header = _first_rows(path, separator)[found[1]]
    else:
        raise _no_header(path, names)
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
        with open_text(path) as text:
            whole = text.read(LARGEST_JSON + 1)
        if not whole or whole.isspace():
            raise InputError(f"{path} is empty: check the path")
        if len(whole) > LARGEST_JSON:
            raise InputError(f"{path} is over {LARGEST_JSON >> 30} GB of JSON: save it as JSON Lines")
        try:
            value = decode_json(whole)
        except ValueError as error:
            byte = re.search(r"byte (\d+)", str(error))
            line_number = whole.encode()[: int(byte[1]) if byte else None].count(b"\n") + 1
            raise InputError(f"{path}, line {line_number}: {error}; mend the JSON") from None
        yield "", value
        return
    for number, line in content_lines(path):
        try:
            value = decode_json(line)
        except ValueError as error:
            on_bad(f"{path}, line {number}: {error}; mend the JSON")
        else:
            yield f"line {number}", value


def json_records(path: Path, names: Names) -> Iterator[Located]:
    """The objects of JSON Lines, or of a JSON list."""
    for where, value in json_values(path):
        for place, item in items(where, value):
            if not isinstance(item, dict):
                raise InputError(f"{path}, {place}: expected a JSON object")
            if lacking := names.lacking(record := names.rename(item)):
                raise InputError(f"{path}, {place}: no {' or '.join(lacking[0])} field; add one")
            yield place, record


def items(where: str, value: Any) -> list[tuple[str, Any]]:
    if not isinstance(value, list):
        return [(where or "line 1", value)]
    return [(f"{where} item {number}".lstrip(), item) for number, item in enumerate(value, 1)]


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
            raise InputError(f"{path}, line {line}: a quote is stray or not closed ({error}); mend it") from None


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


def _headless(path: Path, names: Names, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator, the rows to skip, and a name for every column."""
    fields = names.standard(tuple(columns))
    if lacking := names.lacking(fields):
        raise InputError(f"--columns has no {' or '.join(lacking[0])}: name that column too")
    at = fields.index("url") if "url" in fields else 0

    def fit(separator: str) -> tuple[int, int]:
        rows = [cells for cells in _first_rows(path, separator) if len(cells) >= len(columns)]
        return sum(is_url(cells[at]) for cells in rows), max(Counter(map(len, rows)).values(), default=0)

    separator = max(_SEPARATORS, key=fit)
    rows, (links, alike) = _first_rows(path, separator), fit(separator)
    if rows and not alike:
        raise InputError(f"{path} has fewer than the {len(columns)} columns that --columns names: name fewer")
    skip = 0
    for cells in rows:
        is_title = len(columns) > 1 and sum(bool(cell.strip()) for cell in cells) < 2
        is_label = 2 * links >= len(rows) and len(cells) > at and re.fullmatch(r"[^\W\d]+( \w+)?", cells[at])
        if not (is_title or is_label or not names.lacking(names.standard(tuple(cells)))):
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
    missing = " or ".join(names.lacking(names.standard(tuple(best)))[0])
    seen = f" among {some(repr(cell[:30]) for cell in best)}" if names.known(best) else ""
    mend = "add a header row, or name the columns with --columns" if "url" in names.needs[0] else "add a header row"
    return InputError(f"{path} has no {missing} column{seen}: {mend}")
