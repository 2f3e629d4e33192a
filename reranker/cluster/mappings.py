"""What an index's mapping says: whether we made it, and how its key can be read."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from reranker.dsl.source import SourceFilter

FORMAT = 1
FROM_FIELD_CAPS = "from_field_caps"  # marks a mapping that is only pieced together


class KeyField(NamedTuple):
    path: str  # in `_source`
    values: str | None = None  # a field whose doc values, where it has any, equal the source's
    others: tuple[str, ...] = ()  # its paths in the engine's other indices, where a field alias makes them differ
    is_in_source: bool = True  # false if the mapping leaves it out of `_source`

    @property
    def paths(self) -> tuple[str, ...]:
        return () if self.path == "_id" else (self.path, *self.others)


def stamp(kind: str, engine: str, key: str, columns: Sequence[str], **more: Any) -> dict[str, Any]:
    """The `_meta` of an index that we create."""
    about = {"format": FORMAT, "kind": kind, "engine": engine, "key": key, "columns": sorted(columns)}
    return {"reranker": about | more}


def stamp_of(mapping: dict[str, Any]) -> dict[str, Any]:
    """Empty for an index that is not ours."""
    about = mapping.get("_meta", {}).get("reranker")
    return about if isinstance(about, dict) else {}


def too_new(index: str, about: dict[str, Any]) -> str | None:
    if about and about.get("format") not in range(1, FORMAT + 1):
        return f"{index} has format version {about.get('format')}, and this release reads {FORMAT}: upgrade reranker"
    return None


def key_field(mappings: Sequence[dict[str, Any]], key: str) -> KeyField | None:
    """How to read `key` from all of these indices; None if they have fields, and that is not among them."""
    found = {field for mapping in mappings if (field := _key_field(mapping, key))}
    if len(found) == 1:
        return found.pop()
    if found:
        first, *others = sorted({field.path for field in found})
        return KeyField(first, others=tuple(others))
    may_hold_it = any(_keeps_unmapped(mapping, key) for mapping in mappings)
    is_empty = not any(mapping.get("properties") for mapping in mappings)
    return KeyField(key) if may_hold_it or is_empty else None


def field_types(mappings: Sequence[dict[str, Any]]) -> dict[str, str]:
    """The type of each field and sub-field that holds values."""
    types = {}
    for mapping in mappings:
        fields = {name: spec for name, spec, _ in _fields(mapping) if "properties" not in spec}
        for name, spec in fields.items():
            types[name] = fields.get(spec.get("path"), spec).get("type", "object")  # an alias has its target's type
            types |= {f"{name}.{sub}": own.get("type", "") for sub, own in spec.get("fields", {}).items()}
    return types


def from_field_caps(reply: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """As much of each index's mapping as `_field_caps` tells. It shows no normalizer, so doc values are not trusted."""
    properties: dict[str, dict[str, Any]] = {index: {} for index in reply.get("indices", ())}
    for name, by_type in sorted(reply.get("fields", {}).items()):
        parent, _, last = name.rpartition(".")
        for kind, about in by_type.items():
            is_metadata = about.get("metadata_field") or kind.startswith("_") or name == "_doc_count"
            if is_metadata or kind in ("unmapped", "object", "nested"):
                continue
            for own in (properties[index] for index in about.get("indices") or properties):
                if parent in own:
                    own[parent].setdefault("fields", {})[last] = {"type": kind, "doc_values": False}
                else:
                    own[name] = {"type": kind, "doc_values": False}
    return {index: {"properties": own, FROM_FIELD_CAPS: True} for index, own in properties.items()}


def _key_field(mapping: dict[str, Any], key: str) -> KeyField | None:
    fields = {name: (spec, nested) for name, spec, nested in _fields(mapping)}
    parent, _, last = key.rpartition(".")
    if key in fields:
        path = fields[key][0].get("path", key)  # a field alias names its target
    elif parent in fields and last in fields[parent][0].get("fields", {}):
        path = parent
    else:
        return None
    spec, nested = fields.get(path, ({}, True))
    is_copied_to = any(path in other.get("copy_to", ()) for other, _ in fields.values())
    candidates = [(path, spec), *((f"{path}.{name}", sub) for name, sub in spec.get("fields", {}).items())]
    faithful = (name for name, candidate in candidates if _is_faithful(candidate))
    values = None if nested or is_copied_to else next(faithful, None)
    return KeyField(path, values, is_in_source=not values or _is_in_source(mapping.get("_source", {}), path))


def _is_in_source(options: dict[str, Any], path: str) -> bool:
    stored = SourceFilter(tuple(options.get("includes", ())), tuple(options.get("excludes", ())))
    return options.get("enabled", True) and stored.keeps(path)


def _is_faithful(spec: dict[str, Any]) -> bool:
    changes_values = "normalizer" in spec or "null_value" in spec
    return (
        spec.get("type") == "keyword"
        and spec.get("doc_values", True)
        and spec.get("index", True)
        and not changes_values
    )


def _keeps_unmapped(mapping: dict[str, Any], key: str) -> bool:
    parents = [mapping, *(spec for name, spec, _ in _fields(mapping) if key.startswith(f"{name}."))]
    return any(
        str(spec.get("dynamic")).lower() == "false" or spec.get("enabled") is False or "flat" in spec.get("type", "")
        for spec in parents
    )


def _fields(mapping: dict[str, Any], prefix: str = "", nested: bool = False) -> Iterator[tuple[str, Any, bool]]:
    for name, spec in mapping.get("properties", {}).items():
        yield prefix + name, spec, nested
        yield from _fields(spec, f"{prefix}{name}.", nested or spec.get("type") == "nested")
