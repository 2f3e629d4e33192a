"""Tells the caller's own data from the DSL around it. In data, a key such as `index` means nothing to the cluster."""

from collections.abc import Iterator
from typing import Any

from reranker.dsl.grammar import Json, Walker, as_list, objects, without

# Options whose keys are the caller's own names or words, by the clause that has them.
_DATA_OPTIONS = {
    ("composite", "after"),
    ("suggest", "contexts"),
    ("neural_sparse", "query_tokens"),
    ("sparse_vector", "query_vector"),
}


def without_user_data(body: Json) -> Json:
    """A search body for checking. Data is known by its place in the grammar, so DSL cannot pass for it by a name."""
    return _WithoutUserData().body(body)


class _WithoutUserData(Walker):
    def option(self, owner: str, name: str, value: Any) -> Any:
        return None if (owner, name) in _DATA_OPTIONS else value

    def meta(self, meta: Any) -> Any:
        return None

    def script(self, name: str, script: Any) -> Any:
        return _without_params(script)

    def unknown(self, name: str, body: Any) -> Any:
        if name == "percolate":
            return _without_documents(body, {"document", "documents"})
        if name == "more_like_this" and isinstance(body, dict):
            slots = body.keys() & {"like", "unlike"}
            return body | {slot: [_without_documents(item, {"doc"}) for item in as_list(body[slot])] for slot in slots}
        return body


def _without_params(part: Any) -> Any:
    """For a script, or for what holds scripts by name, such as `script_fields`."""
    if not isinstance(part, dict):
        return part
    if isinstance(part.get("source", part.get("id")), str):
        return without(part, {"params"})
    # A sort by script can have a nested filter, which is DSL.
    return {name: value if name.startswith("nested") else _without_params(value) for name, value in part.items()}


def _without_documents(options: Any, slots: set[str]) -> Any:
    """Of each inline document, only what could be a query stays."""
    if not isinstance(options, dict):
        return options
    return options | {slot: list(_possible_queries(options[slot])) for slot in slots & options.keys()}


def _possible_queries(fields: Any, is_document: bool = True) -> Iterator[Json]:
    """Any field may have the type `percolator`. The cluster then reads it as a query, and runs its lookups."""
    if isinstance(fields, list):
        for item in fields:
            yield from _possible_queries(item, is_document)
    elif not is_document and _has_shape_of_query(fields):
        yield fields
    elif isinstance(fields, dict):
        for name, value in fields.items():
            if "." in name and any(objects(value)):  # the dots may stand for the start of a query
                yield {name: value}
            else:
                yield from _possible_queries(value, is_document=False)


def _has_shape_of_query(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and all(isinstance(body, dict) for body in value.values())
