"""Patterns for the names of indices and fields. As in OpenSearch, `*` is the only wildcard."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

_LITERAL = str.maketrans({"[": "[[]", "?": "[?]"})
_LONGEST = 1000  # fnmatch keeps each pattern that it has compiled


def matches(pattern: str, name: str) -> bool:
    if "*" not in pattern:
        return pattern == name
    return len(pattern) <= _LONGEST and fnmatchcase(name, pattern.translate(_LITERAL))


def matches_any(patterns: Iterable[str], name: str) -> bool:
    return any(matches(pattern, name) for pattern in patterns)
