"""The fields that a query names."""

from typing import Any

from reranker.dsl.grammar import Walker


class _FieldNames(Walker):
    def __init__(self) -> None:
        self.names: list[str] = []

    def field(self, name: str) -> str:
        self.names.append(name)
        return name

    def fields(self, pattern: str) -> list[str]:
        return [self.field(pattern)]


def field_names(query: Any) -> list[str]:
    """Of a clause, or a list of clauses."""
    walker = _FieldNames()
    walker.query(query)
    return walker.names
