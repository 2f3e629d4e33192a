"""`_source` filtering, for the documents that the cluster cannot filter for us."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from reranker.dsl.grammar import Json, as_list
from reranker.errors import InputError
from reranker.patterns import matches

_GONE = object()


class SourceFilter(NamedTuple):
    includes: tuple[str, ...] = ()  # all fields, if empty
    excludes: tuple[str, ...] = ()

    @classmethod
    def parse(cls, source: Any) -> Self:
        if isinstance(source, bool):
            return cls() if source else cls(excludes=("*",))
        if isinstance(source, str | list):
            source = {"includes": source}
        if isinstance(source, dict) and source.keys() <= {"includes", "excludes", "include", "exclude"}:
            includes = as_list(source.get("includes", source.get("include")))
            excludes = as_list(source.get("excludes", source.get("exclude")))
            if all(isinstance(name, str) for name in includes + excludes):
                return cls(tuple(includes), tuple(excludes))
        raise InputError("[_source] must be true, false, field names, or includes and excludes")

    @property
    def is_nothing(self) -> bool:
        return "*" in self.excludes

    def to_dsl(self) -> Any:
        if self.is_nothing:
            return False
        return {name: patterns for name, patterns in self._asdict().items() if patterns} or True

    def widened(self, paths: Iterable[str]) -> "SourceFilter":
        """A filter that keeps these fields too."""
        lacking = tuple(path for path in paths if not self.keeps(path))
        if not lacking:
            return self
        if self.is_nothing:
            return SourceFilter(lacking)
        excludes = tuple(own for own in self.excludes if not any(_covers(own, path) for path in lacking))
        return SourceFilter(self.includes and self.includes + lacking, excludes)

    def apply(self, source: Json) -> Json:
        if not self.includes and not self.excludes:
            return source
        kept = _filtered(source, "", self.includes, self.excludes)
        return {} if kept is _GONE else kept

    def keeps(self, path: str) -> bool:
        is_included = not self.includes or any(_covers(pattern, path) for pattern in self.includes)
        return is_included and not any(_covers(pattern, path) for pattern in self.excludes)


def _covers(pattern: str, path: str) -> bool:
    return matches(pattern, path) or matches(f"{pattern}.*", path)


def _filtered(value: Any, path: str, includes: tuple[str, ...], excludes: tuple[str, ...]) -> Any:
    if path and any(_covers(pattern, path) for pattern in excludes):
        return _GONE
    if path and any(_covers(pattern, path) for pattern in includes):
        includes = ()
    kept: Any
    if isinstance(value, dict):
        start = f"{path}." if path else ""
        inner = {name: _filtered(item, start + name, includes, excludes) for name, item in value.items()}
        kept = {name: item for name, item in inner.items() if item is not _GONE}
    elif isinstance(value, list):
        items = (_filtered(item, path, includes, excludes) for item in value)
        # As on the cluster, an object in a list goes with its last field.
        kept = [item for item, was in zip(items, value, strict=True) if item is not _GONE and (item != {} or not was)]
    else:
        return _GONE if includes else value
    return _GONE if includes and not kept else kept
