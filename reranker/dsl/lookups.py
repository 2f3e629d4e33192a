"""Keeps a query from reading an index that is not served, as a terms lookup would."""

from base64 import b64decode
from collections.abc import Callable
from typing import Any

from reranker.dsl.grammar import TEXT_QUERIES, Json, Walker, as_list, has_key, objects
from reranker.dsl.user_data import without_user_data
from reranker.errors import InputError
from reranker.formats.text import DEEPEST, decode_json

_POINTS_AT_DOCUMENT = {"id", "_id", "path", "doc", "query", "field"}
_HOLD_QUERY_AS_TEXT = {"template", "wrapper", "query_template"}


class _UnknownClauses(Walker):
    def script(self, name: str, script: Any) -> Any:
        return self.unknown(name, script) if name in ("runtime_mappings", "derived") else script

    def option(self, owner: str, name: str, value: Any) -> Any:
        if name == "collate" and not _is_text_template(value):
            raise InputError("[collate] is not allowed here with this query: give one match query as its source")
        if owner in ("search", "retriever", "knn") and name != "indices_boost":
            return self.unknown(name, value)
        return value

    def unknown(self, name: str, body: Any) -> Any:
        if name in _HOLD_QUERY_AS_TEXT or has_key(body, {"wrapper", "query_template"}):
            raise InputError(f"[{name}] is not allowed here: the query inside cannot be checked. Send it plainly")
        for part in objects(body):
            checked = set() if _POINTS_AT_DOCUMENT.isdisjoint(part) else {"index", "_index"}  # by their shape
            if any(key.endswith(("index", "indices")) for key in part.keys() - checked):
                raise InputError(f"[{name}] is not allowed here: it names an index")
        return body


def _is_text_template(collate: Any) -> bool:
    """A phrase suggester's `collate` is a template. One that starts as a text query cannot turn into a lookup."""
    match collate:
        case {"query": {"source": dict(source)}}:
            return source.keys() <= TEXT_QUERIES
        case {"query": {"source": str(source)}}:
            return any("".join(source.split()).startswith(f'{{"{name}":') for name in TEXT_QUERIES)
    return False


def check_lookups(body: Json, is_open: Callable[[str], bool]) -> None:
    """Refuses clauses that read documents of another index, unless `is_open` says that the caller may read all of it.

    Outside the caller's own data, this goes by shape, so that no new kind of compound query can hide a lookup.
    """
    body = without_user_data(body)
    for part in objects(body):
        for name, value in part.items():
            for index in _looked_up(name, value):
                if not (isinstance(index, str) and is_open(index)):
                    raise InputError(f"[{name}] is not allowed here: it reads an index that is not served in full")
    _UnknownClauses().body(body)


def _looked_up(name: str, value: Any) -> list[Any]:
    named = []
    for part in as_list(value):
        if isinstance(part, dict) and name == "indexed_shape":
            named.append(part.get("index", "shapes"))
        elif isinstance(part, dict) and not _POINTS_AT_DOCUMENT.isdisjoint(part):
            named += [part[key] for key in ("index", "_index") if key in part and not isinstance(part[key], dict)]
    return named


def unwrapped(part: Any, depth: int = 0) -> Any:
    """With each `wrapper` query replaced by the query inside, which can then be checked like any other."""
    if depth > DEEPEST:
        raise InputError(f"the query nests deeper than {DEEPEST} levels: simplify it")
    if isinstance(part, list):
        return [unwrapped(item, depth + 1) for item in part]
    if not isinstance(part, dict):
        return part
    wrapper = part.get("wrapper")
    if isinstance(wrapper, dict) and "query" in wrapper:
        if len(part) > 1:
            raise InputError("[wrapper] must be the only query in its object: put them in a [bool] query")
        try:
            return unwrapped(decode_json(b64decode(wrapper["query"], validate=True)), depth + 1)
        except (ValueError, TypeError):
            raise InputError("[wrapper] must hold a query as base64 of JSON") from None
    # In a text query, `wrapper` is the name of a field. One that is a query after all is refused when it is checked.
    return {name: value if name in TEXT_QUERIES else unwrapped(value, depth + 1) for name, value in part.items()}
