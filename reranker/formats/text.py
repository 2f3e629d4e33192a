"""Opening files: gzip, Unicode, limits on size, and writes that never leave half a file."""

import gzip
import io
import json
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, TextIO
from uuid import uuid4

import msgspec

from reranker.errors import InputError

LONGEST_LINE = 256 << 20
MOST_INFLATION = 200  # text shrinks by 3 to 30 times; a decompression bomb by about 1,000
DEEPEST = 64
_ALWAYS_ALLOWED = 64 << 20
_ENDINGS = {"gz", "csv", "tsv", "json", "jsonl", "ndjson", "xml", "txt", "run", "trec", "res", "parquet"}

PathLike = str | os.PathLike[str]


class _Limited(io.RawIOBase):
    def __init__(self, stream: IO[bytes] | gzip.GzipFile, path: Path) -> None:
        self._stream, self._path, self._line = stream, path, 0
        self._allowance = max(_ALWAYS_ALLOWED, MOST_INFLATION * path.stat().st_size)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), 1 << 20))
        self._allowance -= len(data)
        self._line = 0 if b"\n" in data or b"\r" in data else self._line + len(data)
        if self._allowance < 0:
            raise InputError(f"{self._path} expands to over {MOST_INFLATION} times its size: decompress it first")
        if self._line > LONGEST_LINE:
            raise InputError(f"{self._path} has a line of over {LONGEST_LINE >> 20} MB: put one record on each line")
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """UTF-8, UTF-16 or UTF-32 text, gzipped or not, with any line ends."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a pipe: name a file")
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            data = io.BufferedReader(_Limited(stream, path), 1 << 16)
            if data.peek(4)[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{path} is a workbook or a zip archive: save it as CSV, or extract its files")
            yield io.TextIOWrapper(data, json.detect_encoding(data.peek(4)[:4]))
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 10].decode("ascii", "replace")
        raise InputError(f"{path} is not in the UTF-8 encoding (near {near!r}): save it as UTF-8") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path} is a damaged or cut-off gzip file: copy it again") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None


def content_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered lines, stripped, but for blank ones and `#` comments."""
    with open_text(path) as text:
        for number, line in enumerate(text, 1):
            line = line.strip()
            if line and line[0] != "#":
                yield number, line


def blocks(path: Path, characters: int = 1 << 16) -> Iterator[str]:
    """Whole lines, many at a time."""
    with open_text(path) as text:
        while block := text.read(characters) + text.readline():
            yield block


def head(path: Path, count: int = 30) -> list[str]:
    """The first of `content_lines`."""
    return [line for _, line in islice(content_lines(path), count)]


def is_json(path: Path) -> bool:
    if ending(path) in (".json", ".jsonl", ".ndjson"):
        return True
    return ending(path) not in (".csv", ".tsv") and "".join(head(path, 1))[:1] in ("{", "[")


def decode_json(text: str | bytes) -> Any:
    """Raises ValueError for bad JSON, and for JSON that nests deeper than `DEEPEST`."""
    try:
        value = msgspec.json.decode(text)
    except RecursionError:
        raise ValueError(f"JSON nests deeper than {DEEPEST} levels") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    opened = text.count("{") + text.count("[") if isinstance(text, str) else text.count(b"{") + text.count(b"[")
    if opened > DEEPEST and _is_too_deep(value):
        raise ValueError(f"JSON nests deeper than {DEEPEST} levels")
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(DEEPEST):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return False
    return True


@contextmanager
def replacing(path: Path | None) -> Iterator[IO[bytes]]:
    """Writes to standard output, or to a file that takes `path`'s place only once it is whole."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    is_device = path.exists() and not path.is_file()
    final = path if is_device else path.resolve()
    draft = final if is_device else final.with_name(f".{uuid4().hex}.part")
    try:
        with ExitStack() as stack:
            file: Any = stack.enter_context(draft.open("wb"))
            if not is_device and final.exists():
                shutil.copymode(final, draft)
            if path.suffix == ".gz":
                file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
            yield file
        if not is_device:
            draft.replace(final)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}; choose another place") from None
    finally:
        if not is_device:
            draft.unlink(missing_ok=True)


def ending(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def file_names(paths: list[Path]) -> list[str]:
    """Each file's name less its known endings, with as much of its path as tells it from the others."""
    full = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 - a link goes by its own name
    for given, path in zip(paths, full, strict=True):
        if full.count(path) > 1:
            raise InputError(f"{given} is named twice: name each file once")
    bare = [(*path.parts[1:-1], _stem(path.name)) for path in full]
    parts = [path.parts[1:] if bare.count(short) > 1 else short for path, short in zip(full, bare, strict=True)]

    def name(own: tuple[str, ...]) -> str:
        telling = (n for n in range(1, len(own)) if sum(other[-n:] == own[-n:] for other in parts) == 1)
        return "/".join(own[-next(telling, len(own)) :])

    return list(map(name, parts))


def _stem(name: str) -> str:
    stem, _, last = name.rpartition(".")
    return _stem(stem) if stem and last.lower() in _ENDINGS else name
