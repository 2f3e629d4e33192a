"""The SMART format of the classic test collections: Cranfield, CISI, CACM and MED."""

import re
from collections.abc import Iterator
from pathlib import Path

from reranker.formats.names import Located, Record
from reranker.formats.text import open_text

_START = re.compile(r"\.I\s+(\S+)")
_MARKER = re.compile(r"\.([A-Z])(?:\s+(.*))?")
_FIELDS = {"T": "title", "W": "text", "A": "authors", "B": "source", "K": "keywords"}  # the others hold only codes


def is_smart(lines: list[str]) -> bool:
    """Whether a file that starts with these lines is in this format."""
    return bool(lines) and _START.fullmatch(lines[0]) is not None


def smart_records(path: Path) -> Iterator[Located]:
    """Each record starts at a line such as `.I 7`, and each of its fields at a line such as `.T`."""
    where, id_ = "", None
    fields: dict[str, list[str]] = {}
    current: list[str] = []
    with open_text(path) as text:
        for number, line in enumerate(map(str.strip, text), 1):
            start, marker = _START.fullmatch(line), _MARKER.fullmatch(line)
            if start:
                if id_:
                    yield where, _record(id_, fields)
                where, id_ = f"line {number}", start[1]
                fields, current = {}, []
            elif marker:
                current = fields.setdefault(marker[1], [])
                current.append(marker[2] or "")
            else:
                current.append(line)
    if id_:
        yield where, _record(id_, fields)


def _record(id_: str, fields: dict[str, list[str]]) -> Record:
    texts = {name: " ".join(" ".join(fields.get(letter, ())).split()) for letter, name in _FIELDS.items()}
    return {"id": id_.lstrip("0") or "0"} | {name: text for name, text in texts.items() if text}
