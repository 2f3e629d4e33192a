"""`rename`: translates the callers' field names into an engine's own, and its replies back."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from reranker.dsl.grammar import Json, Walker, as_list, objects
from reranker.errors import InputError
from reranker.patterns import matches

_PHRASE = r'"(?:\\.|[^"\\])*"'
_TERM = r"""(?:\\.|[^\s+\-!():^\[\]"{}~\\/])(?:\\.|[^\s!():^\[\]"{}~\\/])*"""
# The parts of Lucene's syntax that name a field, and those that might seem to: a phrase and a regular expression.
_IN_QUERY_STRING = re.compile(
    rf"{_PHRASE}|/(?:\\.|[^/\\])*/"
    rf"|(?P<exists>_exists_\s*:\s*)(?P<names>\([^()]*\)|{_PHRASE}|{_TERM})?"
    rf"|(?P<term>{_TERM})(?P<colon>\s*:)?"
)
_ESCAPED = re.compile(r"\\(.)")
_NEEDS_ESCAPE = re.compile(r"[^\w.@]")
_ABSENT = object()


class Renamer(Walker):
    """`names` has the `engine`'s own name for each field that callers name differently."""

    def __init__(self, engine: str, names: Mapping[str, str]) -> None:
        self._engine = engine
        self._own = dict(names)
        self._callers = {own: theirs for theirs, own in names.items()}
        self._mention = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)")

    def query(self, query: Any) -> Any:
        for clause in as_list(query):
            match clause:
                case {"exists": {"field": str(name)}}:  # refused for an object out of which a field was renamed
                    self._only_field(name)
        return super().query(query)

    def field(self, name: str) -> str:
        return self._only_field(name) if "*" in name else _translated(name, self._own)

    def fields(self, pattern: str) -> list[str]:
        name, caret, boost = pattern.partition("^")
        own = _translated(name, self._own)
        covered = [self._own[theirs] for theirs in self._own if _covers(name, theirs)]
        fields = dict.fromkeys([own, *(field for field in covered if not _covers(own, field))])
        return [field + caret + boost for field in fields]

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
        if "_nested" in hit:
            restored |= self._restore_nested(hit)
        elif isinstance(hit.get("_source"), dict):
            restored["_source"] = self.restore_source(hit["_source"])
        for part in ("highlight", "fields", "inner_hits"):  # inner hits are named by their path, by default
            if part in hit:
                restored[part] = self.restore_names(hit[part])
        for inner in hits_in(hit.get("inner_hits", {})):
            inner.update(self.restore_hit(inner))
        return restored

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

    def _restore_nested(self, hit: Json) -> Json:
        """A nested hit's source starts at its path."""
        own = hit["_nested"]["field"]
        theirs = _translated(own, self._callers)
        restored = {"_nested": hit["_nested"] | {"field": theirs}}
        if "_source" in hit and "_nested" not in hit["_nested"]:
            whole = self.restore_source(_placed({}, own.split("."), hit["_source"]))
            source = _taken(whole, theirs.split("."))[1]
            restored["_source"] = {} if source is _ABSENT else source
        return restored

    def _only_field(self, pattern: str) -> str:
        """For a place that takes one name."""
        own, *others = self.fields(pattern)
        if others:
            raise self._refusal(f"the name {pattern!r}, which stands for several fields,")
        return own

    def _in_query_string(self, match: re.Match[str]) -> str:
        if match["exists"] and not match["names"]:
            raise self._refusal("[_exists_] with nested groups")
        if match["exists"]:
            return match["exists"] + re.sub(_TERM, lambda name: self._written(name[0]), match["names"])
        return self._written(match["term"]) + match["colon"] if match["colon"] else match[0]

    def _written(self, text: str) -> str:
        """A field's name as it stands in a query string."""
        name = _ESCAPED.sub(r"\1", text)
        own = self.field(name)
        return text if own == name else _NEEDS_ESCAPE.sub(r"\\\g<0>", own)

    def _refusal(self, what: str) -> InputError:
        return InputError(f"cannot translate {what} for the engine {self._engine}, which renames fields: remove it")


def hits_in(reply: Any) -> Iterator[Json]:
    """The outermost hits in aggregations, inner hits or suggestions."""
    for value in reply.values() if isinstance(reply, dict) else reply:
        if isinstance(value, dict) and isinstance(value.get("_index"), str):
            yield value
        elif isinstance(value, dict | list):
            yield from hits_in(value)


def _covers(pattern: str, field: str) -> bool:
    return matches(pattern, field) or field.startswith(f"{pattern}.")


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
