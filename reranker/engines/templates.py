"""Query templates. A placeholder is a whole JSON value, so nothing that a user sends can become query structure."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from reranker.errors import InputError
from reranker.formats.text import decode_json

_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")


def placeholders(template: str | dict[str, Any]) -> set[str]:
    return set(_names(_parsed(template) if isinstance(template, str) else template))


def fill(template: str | dict[str, Any], values: Mapping[str, Any]) -> Any:
    def filled(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: filled(value) for name, value in part.items()}
        if isinstance(part, list):
            return list(map(filled, part))
        match = _PLACEHOLDER.fullmatch(part) if isinstance(part, str) else None
        if match and match[1] not in values:
            raise InputError(f"a template needs the param {match[1]!r}: pass it in params")
        return values[match[1]] if match else part

    return filled(_parsed(template) if isinstance(template, str) else template)


def unsearched(template: str | dict[str, Any], fields: Iterable[str]) -> str | None:
    """One of the fields that the template does not name, though it takes the search's text."""
    lacking = (name for name in fields if not re.search(f"[\"']{re.escape(name)}[\"'^]", str(template)))
    return next(lacking, None) if "query" in placeholders(template) else None


def is_value(param: Any) -> bool:
    """An object could be a clause, such as a terms lookup."""
    return all(map(is_value, param)) if isinstance(param, list | tuple) else not isinstance(param, Mapping)


@lru_cache(256)
def _parsed(template: str) -> Any:
    try:
        return decode_json(template)
    except ValueError as error:
        raise InputError(f'a template is not JSON ({error}): quote each placeholder, as in "{{{{query}}}}"') from None


def _names(part: Any) -> Iterator[str]:
    if isinstance(part, dict) and any("{{" in name for name in part):
        raise InputError("a template has a placeholder as a field name: placeholders can only be values")
    if isinstance(part, dict | list):
        for value in part.values() if isinstance(part, dict) else part:
            yield from _names(value)
    elif isinstance(part, str) and (match := _PLACEHOLDER.search(part)):
        if match[0] != part:
            raise InputError(f"a template has {match[0]} inside {part!r}: a placeholder must be the whole value")
        yield match[1]
