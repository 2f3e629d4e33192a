"""What a search asks, and what it wants shown of each hit."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from reranker.cluster.discovery import matches
from reranker.cluster.messages import encode
from reranker.errors import InputError
from reranker.formats.pages import LONGEST_QUERY

Json = dict[str, Any]
_GONE = object()


@dataclass(frozen=True)
class SearchQuery:
    query: str | Json
    filters: list[Json] = field(default_factory=list)
    post_filter: Json | None = None
    params: Json = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.query, str | dict) or not self.query or str(self.query).isspace():
            raise InputError("the query is empty: give some text, or a query DSL dict")
        if isinstance(self.query, str) and len(self.query) > LONGEST_QUERY:
            raise InputError(f"the query is over {LONGEST_QUERY:,} characters: shorten it")

    def text(self, for_whom: str, strict: bool = False) -> str:
        """Plain text, or the text of one `match` or `multi_match`. If `strict`, that may have no other options."""
        if isinstance(self.query, str):
            return self.query
        clause: Any = self.query.get("multi_match") if len(self.query) == 1 else None
        if len(self.query) == 1 and isinstance(match := self.query.get("match"), dict) and len(match) == 1:
            (clause,) = match.values()
            clause = clause if isinstance(clause, dict) else {"query": clause}
        if not isinstance(clause, dict) or not isinstance(clause.get("query"), str | int | float):
            raise InputError(f"{for_whom} takes plain text, or DSL that is one match or multi_match: send that")
        if strict and (options := clause.keys() - {"query", "fields"}):
            raise InputError(f"{for_whom} cannot honour {min(options)!r} in the query: remove it")
        return str(clause["query"])

    def fields(self) -> list[str]:
        """Those that a query which `text` accepts names."""
        if isinstance(self.query, str):
            return []
        named = self.query.get("match") or self.query["multi_match"].get("fields") or []
        return list(map(str, named)) if isinstance(named, list | dict) else [str(named)]

    def preference(self) -> str:
        """Replicas order ties differently. One query must always meet the same ones, or its pages would overlap."""
        return sha256(encode(self.query)).hexdigest()[:16]


@dataclass(frozen=True)
class FetchOptions:
    """`_source` and `highlight`, as OpenSearch takes them."""

    source: Any = True
    highlight: Json | None = None

    def __post_init__(self) -> None:
        self.patterns()

    def patterns(self) -> tuple[list[str], list[str]]:
        """The fields to include (all, if none), and to exclude."""
        source = {"includes": self.source} if isinstance(self.source, str | list) else self.source
        if isinstance(source, bool):
            return [], [] if source else ["*"]
        if isinstance(source, dict) and source.keys() <= {"includes", "excludes", "include", "exclude"}:
            given: list[Any] = [source.get(f"{name}s", source.get(name, [])) for name in ("include", "exclude")]
            includes, excludes = (names if isinstance(names, list) else [names] for names in given)
            if all(isinstance(name, str) for name in includes + excludes):
                return includes, excludes
        raise InputError("[_source] must be true, false, field names, or includes and excludes")

    def filtered(self, source: Json) -> Json:
        """For the documents that the cluster cannot filter for us."""
        kept = source if self.source is True else _filtered(source, "", *self.patterns())
        return {} if kept is _GONE else kept


def _filtered(value: Any, path: str, includes: list[str], excludes: list[str]) -> Any:
    if path and any(matches(pattern, path) for pattern in excludes):
        return _GONE
    if path and any(matches(pattern, path) for pattern in includes):
        includes = []
    if isinstance(value, dict):
        inner = {
            name: _filtered(item, f"{path}.{name}".lstrip("."), includes, excludes) for name, item in value.items()
        }
        return {name: item for name, item in inner.items() if item is not _GONE} or (_GONE if includes else {})
    if isinstance(value, list):
        items = (_filtered(item, path, includes, excludes) for item in value)
        return [item for item in items if item is not _GONE] or (_GONE if includes else [])
    return _GONE if includes else value
