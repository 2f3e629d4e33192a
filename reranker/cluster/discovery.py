"""Finds out what some names and patterns stand for on a cluster."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from reranker.cluster.connection import Cluster, path
from reranker.errors import ClusterError

_LONGEST_PATH = 3000  # a node takes request lines of 4 kB


@dataclass(frozen=True)
class Target:
    """An index, alias or data stream."""

    mappings: dict[str, dict[str, Any]]  # of each index behind it
    is_alias: bool = False
    is_filtered: bool = False
    is_closed: bool = False


def matches(pattern: str, name: str) -> bool:
    """`*` is the only wildcard. Pieces are found left to right, so no pattern takes long."""
    first, *rest = pattern.split("*")
    if not rest:
        return name == pattern
    if not name.startswith(first):
        return False
    at = len(first)
    for piece in rest[:-1]:
        if (at := name.find(piece, at)) < 0:
            return False
        at += len(piece)
    return name[at:].endswith(rest[-1])


def resolve_indices(cluster: Cluster, patterns: Sequence[str], timeout: float) -> dict[str, Target]:
    def ask(template: str, names: Sequence[str]) -> Iterator[Any]:
        """One missing or forbidden name may fail a request for many, so then each is asked for alone."""
        for chunk in _chunks(names):
            try:
                yield cluster.json("GET", template.format(path(",".join(chunk))), None, timeout, **expand)
            except ClusterError as error:
                if len(chunk) > 1 and error.status in (403, 404):
                    yield from (reply for name in chunk for reply in ask(template, [name]))
                elif error.status != 404 and not (error.status == 403 and template.endswith("_alias")):
                    raise

    expand = {"expand_wildcards": "open,closed"}
    found: dict[str, list[Any]] = {"indices": [], "aliases": [], "data_streams": []}
    for reply in ask("/_resolve/index{}", patterns):
        for kind, entries in found.items():
            entries += reply.get(kind, [])
    names = [entry["name"] for entries in found.values() for entry in entries]
    present = [pattern for pattern in patterns if any(matches(pattern, name) for name in names)]
    mappings = {index: about["mappings"] for reply in ask("{}/_mapping", present) for index, about in reply.items()}
    aliases = [entry["name"] for entry in found["aliases"]]
    views = [view for reply in ask("{}/_alias", aliases) for on in reply.values() for view in on["aliases"].items()]
    # An alias that we may not inspect counts as filtered: it then stays an engine of its own.
    whole = {name for name, _ in views} - {name for name, view in views if view.keys() & {"filter", "search_routing"}}
    targets = {}
    for kind, entries in found.items():
        for entry in entries:
            name, is_alias = entry["name"], kind == "aliases"
            behind = entry.get("indices") or entry.get("backing_indices") or [name]
            is_closed = "closed" in entry.get("attributes", ())
            own = {index: mappings.get(index, {}) for index in behind}
            targets[name] = Target(own, is_alias, is_alias and name not in whole, is_closed)
    return targets


def is_pattern(text: str) -> bool:
    """Whether an index could have this name, wildcards aside."""
    return bool(re.fullmatch(r'[^\s,:"/\\|?#<>_+][^\s,:"/\\|?#<>]{0,254}', text)) and text not in (".", "..")


def _chunks(names: Sequence[str]) -> Iterator[list[str]]:
    chunk: list[str] = []
    size = 0
    for name in names:
        if (size := size + len(path(name))) > _LONGEST_PATH:
            yield chunk
            chunk, size = [], len(path(name))
        chunk.append(name)
    if chunk:
        yield chunk
