"""`rename`: translates the callers' field names into an engine's own, and its replies back."""

import re
from collections.abc import Mapping
from typing import Any

from reranker.dsl.grammar import Json, Walker, objects
from reranker.errors import InputError
from reranker.patterns import matches

# A quoted phrase, which stays as it is, or a field's name.
_IN_QUERY_STRING = re.compile(r'"(?:\\.|[^"\\])*"|(?<=_exists_:)[\w.@*-]+|[\w@*][\w.@*-]*(?=\s*:)')
_ABSENT = object()


class Renamer(Walker):
    def __init__(self, engine: str, names: Mapping[str, str]) -> None:
        self._engine = engine
        self._own = dict(names)
        self._callers = {own: theirs for theirs, own in names.items()}
        self._mention = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)")

    def field(self, name: str) -> str:
        return _translated(name, self._own)

    def fields(self, pattern: str) -> list[str]:
        name, caret, boost = pattern.partition("^")
        own = self.field(name)
        covered = [self._own[theirs] for theirs in self._own if matches(name, theirs) or theirs.startswith(f"{name}.")]
        return [field + caret + boost for field in dict.fromkeys([own, *(c for c in covered if not matches(own, c))])]

    def script(self, name: str, script: Any) -> Any:
        if any("id" in part and "source" not in part for part in objects(script)):
            raise self._refusal(f"the stored script in [{name}]")
        return self.unknown(name, script)

    def unknown(self, name: str, body: Any) -> Any:
        mention = self._mention.search(str(body))
        if mention and name != "global":
            raise self._refusal(f"{mention[0]!r} in [{name}]")
        return body

    def option(self, owner: str, name: str, value: Any) -> Any:
        if (owner, name) == ("query_string", "query") and isinstance(value, str):
            return _IN_QUERY_STRING.sub(self._in_query_string, value)
        return self.unknown(name, value) if name == "collate" else value

    def restore_hit(self, hit: Json) -> Json:
        """Gives a hit the callers' names."""
        restored = dict(hit)
        if isinstance(hit.get("_source"), dict):
            restored["_source"] = self.restore_source(hit["_source"])
        for part in ("highlight", "fields"):
            if part in hit:
                restored[part] = self.restore_names(hit[part])
        if "inner_hits" in hit:
            self.restore_nested_hits(hit["inner_hits"])
        return restored

    def restore_nested_hits(self, reply: Any) -> None:
        """Changes in place the hits of `top_hits`, `inner_hits` and suggestions."""
        for value in reply.values() if isinstance(reply, dict) else reply:
            if isinstance(value, dict) and "_index" in value:
                value.update(self.restore_hit(value))
            elif isinstance(value, dict | list):
                self.restore_nested_hits(value)

    def restore_names(self, by_field: Json) -> Json:
        names = {name: _translated(name, self._callers) for name in by_field}
        renamed = {names[name]: value for name, value in by_field.items() if names[name] != name}
        return {name: value for name, value in by_field.items() if names[name] == name} | renamed

    def restore_source(self, source: Json, inside: str | None = None) -> Json:
        """`inside` names the object that holds an object's fields, as `properties` does in a mapping."""
        taken = {}
        for own, theirs in self._callers.items():
            source, taken[theirs] = _taken(source, _steps(own, inside))
        for theirs, value in taken.items():
            if value is not _ABSENT:
                source = _placed(source, _steps(theirs, inside), value)
        return source

    def _in_query_string(self, match: re.Match[str]) -> str:
        if match[0].startswith('"'):
            return match[0]
        names = self.fields(match[0])
        if len(names) > 1:
            raise self._refusal(f"{match[0]!r} in [query_string]")
        return names[0]

    def _refusal(self, what: str) -> InputError:
        return InputError(f"cannot translate {what} for the engine {self._engine}, which renames fields: remove it")


def _translated(name: str, names: Mapping[str, str]) -> str:
    """By the longest renamed start, so that `title.keyword` follows `title`."""
    start = name
    while start and start not in names:
        start = start.rpartition(".")[0]
    return names[start] + name[len(start) :] if start else name


def _steps(path: str, inside: str | None) -> list[str]:
    return (path.replace(".", f".{inside}.") if inside else path).split(".")


def _taken(source: Any, steps: list[str]) -> tuple[Any, Any]:
    """A copy of the source without the value at a path, and that value. A name in a source may have dots."""
    if isinstance(source, list):
        pairs = [_taken(item, steps) for item in source]
        values = [value for _, value in pairs if value is not _ABSENT]
        return [rest for rest, _ in pairs], values or _ABSENT
    if not isinstance(source, dict):
        return source, _ABSENT
    rest = dict(source)
    if ".".join(steps) in rest:
        return rest, rest.pop(".".join(steps))
    if steps[0] not in rest:
        return source, _ABSENT
    rest[steps[0]], value = _taken(rest[steps[0]], steps[1:])
    if value is not _ABSENT and rest[steps[0]] == {}:
        del rest[steps[0]]
    return rest, value


def _placed(source: Any, steps: list[str], value: Any) -> Any:
    if not steps:
        return value
    parent = source if isinstance(source, dict) else {}
    return parent | {steps[0]: _placed(parent.get(steps[0]), steps[1:], value)}
