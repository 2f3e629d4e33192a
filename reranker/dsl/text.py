"""The words of a DSL query, and what else it demands of a document."""

import re
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from reranker.dsl.grammar import KEYED_BY_FIELD, TEXT_QUERIES, Json, as_list

_MATCH_ALL: Json = {"match_all": {}}
# The parts of each compound query whose words make the score.
_SCORING = {
    "bool": ("must", "should"),
    "dis_max": ("queries",),
    "hybrid": ("queries",),
    "boosting": ("positive",),
    "function_score": ("query",),
    "script_score": ("query",),
    "pinned": ("organic",),
    "nested": ("query",),
}
_EXCLUDED = re.compile(r'(?:\bNOT\s+|(?<![^\s(])[-!])(?:[\w.]+:)?(?:"[^"]*"|\([^)]*\)|\S+)')
_FIELD_TERM = re.compile(r'([\w.@]+):\s*("[^"]*"|\([^)]*\)|[\[{][^\]}]*[\]}]|[^\s)]+)')
_SYNTAX = re.compile(r'\b(?:AND|OR)\b|[~^][\d.]*|(?<!\S)/[^/]*/|[+|&()"*?\\]')


@dataclass
class QueryText:
    text: str = ""
    fields: list[str] = field(default_factory=list)  # that the text is searched in. Empty for the default ones.
    filter: Json | None = None  # all that the query demands besides its words
    options: set[str] = field(default_factory=set)  # what else shapes the score, such as `operator` or `dis_max`


def read_text(query: Json, exact_fields: Container[str] = ()) -> QueryText:
    """A `match` on one of the `exact_fields`, such as a keyword or a number, is a filter and has no words."""
    reader = _Reader(exact_fields)
    rest = reader.relaxed(query)
    text = " ".join(dict.fromkeys(filter(None, reader.texts)))
    return QueryText(text, list(dict.fromkeys(reader.fields)), None if rest == _MATCH_ALL else rest, reader.options)


class _Reader:
    def __init__(self, exact_fields: Container[str]) -> None:
        self._exact = exact_fields
        self.texts: list[str] = []
        self.fields: list[str] = []
        self.options: set[str] = set()

    def relaxed(self, query: Any) -> Any:
        """Collects the query's words, and returns the query as if every document had them."""
        if isinstance(query, list):
            return list(map(self.relaxed, query))
        if not isinstance(query, dict) or len(query) != 1:
            return query
        ((name, body),) = query.items()
        if not isinstance(body, dict):
            return query
        if name in TEXT_QUERIES:
            return _MATCH_ALL if self._take_text(name, body) else query
        if name not in _SCORING:
            return query
        if name != "bool":
            self.options.add(name)
        parts = {slot: self.relaxed(as_list(body[slot])) for slot in _SCORING[name] if slot in body}
        if name == "bool":
            return self._bool(body | parts)
        alternatives = [part for own in parts.values() for part in own] or [_MATCH_ALL]
        if _MATCH_ALL in alternatives:
            return _MATCH_ALL
        either = {"bool": {"should": alternatives}}
        return {name: {"path": body.get("path"), "query": either}} if name == "nested" else either

    def _bool(self, body: Json) -> Json:
        should = body.get("should", [])
        is_optional = (body.get("must") or body.get("filter")) and not body.get("minimum_should_match")
        if any(part != _MATCH_ALL for part in should):
            self.options.add("should")
        demands = {
            "filter": [part for part in [*body.get("must", []), *as_list(body.get("filter"))] if part != _MATCH_ALL],
            "must_not": as_list(body.get("must_not")),
        }
        kept: Json = {slot: parts for slot, parts in demands.items() if parts}
        needed = body.get("minimum_should_match", 1)
        is_met = should.count(_MATCH_ALL) >= (needed if isinstance(needed, int) and needed > 0 else len(should))
        if should and not is_optional and not is_met:
            kept |= {"should": should, "minimum_should_match": needed}
        return {"bool": kept} if kept else _MATCH_ALL

    def _take_text(self, name: str, body: Json) -> bool:
        """Says whether the clause is words and nothing else."""
        fields = as_list(body.get("fields") or body.get("default_field"))
        if name in KEYED_BY_FIELD and len(body) == 1:
            fields, (options,) = list(body), body.values()
            body = options if isinstance(options, dict) else {"query": options}
        fields = [str(own) for own in fields]
        is_exact = fields and all(own.partition("^")[0] in self._exact for own in fields)
        if is_exact or not isinstance(body.get("query"), str | int | float):
            return False
        text, is_only_words = str(body["query"]), True
        if name.endswith("query_string"):
            text, is_only_words = self._without_syntax(text, has_fields=name == "query_string")
        self.texts.append(" ".join(text.split()))
        self.fields += fields
        self.options |= body.keys() - {"query", "fields"}
        if name not in ("match", "multi_match"):
            self.options.add(name)
        return is_only_words

    def _without_syntax(self, query: str, has_fields: bool) -> tuple[str, bool]:
        text, demands = _EXCLUDED.subn(" ", query)
        if has_fields:
            text, named = _FIELD_TERM.subn(self._field_words, text)
            demands += named
        return _SYNTAX.sub(" ", text), not demands

    def _field_words(self, term: re.Match[str]) -> str:
        is_words = term[1] not in self._exact and term[1] != "_exists_" and term[2][0] not in "[{<>"
        return term[2] if is_words else " "
