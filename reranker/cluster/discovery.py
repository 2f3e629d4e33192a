"""Finds out what some names and patterns stand for on a cluster, with no more rights than it is given."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from reranker.cluster.connection import LONGEST_PATH, Cluster, path
from reranker.cluster.mappings import from_field_caps
from reranker.errors import ClusterError
from reranker.patterns import matches

Json = dict[str, Any]
# Every index has the first, so a reply has each index whose settings we may read.
_SETTINGS = "index.number_of_shards,index.max_result_window,index.search.default_pipeline"
_OPEN_AND_CLOSED = {"expand_wildcards": "open,closed"}


@dataclass(frozen=True)
class Target:
    """An index, alias or data stream."""

    mappings: dict[str, Json]  # of each index behind it
    settings: dict[str, Json] = field(default_factory=dict)  # the few that matter, where we may read them
    is_alias: bool = False
    is_filtered: bool = False
    filter: Json | None = None  # an alias's, if we may read it and it is all that limits the alias
    is_closed: bool = False
    refusal: str | None = None  # why we may not look at it. Such a target may be a pattern.


def resolve_indices(cluster: Cluster, patterns: Sequence[str], timeout: float) -> dict[str, Target]:
    """Each index, alias and data stream that the patterns match, by name."""
    reader = _Reader(cluster, timeout)
    resolved, forbidden = reader.get("/_resolve/index{}", patterns, **_OPEN_AND_CLOSED)
    kinds = ("indices", "aliases", "data_streams")
    entries = {entry["name"]: (kind, entry) for reply in resolved for kind in kinds for entry in reply.get(kind, ())}
    present = [own for own in patterns if own in entries or any(matches(own, name) for name in entries)]
    mappings = reader.mappings(present)
    settings = reader.settings(present)
    views = reader.alias_views([name for name, (kind, _) in entries.items() if kind == "aliases"])
    targets = {pattern: Target({}, refusal=why) for pattern, why in forbidden.items()}
    for name, (kind, entry) in entries.items():
        behind = entry.get("indices") or entry.get("backing_indices") or [name]
        is_filtered, alias_filter = _alias_filter(views.get(name)) if kind == "aliases" else (False, None)
        targets[name] = Target(
            mappings={index: mappings.get(index, {}) for index in behind},
            settings={index: settings[index] for index in behind if index in settings},
            is_alias=kind == "aliases",
            is_filtered=is_filtered,
            filter=alias_filter,
            is_closed="closed" in entry.get("attributes", ()),
        )
    return targets


def is_pattern(text: str) -> bool:
    """Whether an index could have this name, wildcards aside."""
    return bool(re.fullmatch(r'[^\s,:"/\\|?#<>_+][^\s,:"/\\|?#<>]{0,254}', text)) and text not in (".", "..")


def expand(patterns: Sequence[str], names: Collection[str]) -> list[str]:
    """The names that the patterns match, in order. A pattern that starts with `-` takes some out again."""
    found: dict[str, None] = {}
    for pattern in patterns:
        if pattern.startswith("-"):
            found = {name: None for name in found if not matches(pattern[1:], name)}
        elif "*" in pattern:  # names that start with a dot are the cluster's own
            visible = (name for name in names if not name.startswith(".") or pattern.startswith("."))
            found |= {name: None for name in visible if matches(pattern, name)}
        elif pattern in names:
            found[pattern] = None
    return list(found)


class _Reader:
    def __init__(self, cluster: Cluster, timeout: float) -> None:
        self._cluster, self._timeout = cluster, timeout

    def get(self, template: str, names: Sequence[str], **params: str) -> tuple[list[Json], dict[str, str]]:
        """The replies, and the names that are forbidden. One such name fails a request, so then each goes alone."""
        replies, forbidden = [], {}
        waiting = list(url_chunks(names))
        while waiting:
            chunk = waiting.pop()
            url = template.format(path(",".join(chunk)))
            try:
                replies.append(self._cluster.json("GET", url, None, self._timeout, **params))
            except ClusterError as error:
                if error.status not in (403, 404):
                    raise
                if len(chunk) > 1:
                    waiting += ([name] for name in chunk)
                elif error.status == 403:
                    forbidden[chunk[0]] = str(error)
        return replies, forbidden

    def mappings(self, names: Sequence[str]) -> dict[str, Json]:
        """The stock `read` role may not read mappings, but it may ask what fields there are."""
        replies, _ = self.get("{}/_mapping", names, **_OPEN_AND_CLOSED)
        found = {index: about["mappings"] for reply in replies for index, about in reply.items()}
        lacking = [name for name in names if name not in found and not any(matches(name, index) for index in found)]
        options = {"fields": "*", "include_unmapped": "true", "ignore_unavailable": "true"}
        for reply in self.get("{}/_field_caps", lacking, **options)[0]:
            found = from_field_caps(reply) | found
        return found

    def settings(self, names: Sequence[str]) -> dict[str, Json]:
        try:
            replies, _ = self.get("{}/_settings/" + _SETTINGS, names, flat_settings="true")
        except ClusterError as error:
            if error.status not in (400, 405, 410):  # serverless clusters may not have this API
                raise
            return {}
        return {index: about["settings"] for reply in replies for index, about in reply.items()}

    def alias_views(self, aliases: Sequence[str]) -> dict[str, list[Json]]:
        """For each alias, its options on each of its indices."""
        views: dict[str, dict[str, Json]] = {}
        for reply in self.get("{}/_alias", aliases)[0]:
            for index, about in reply.items():
                for alias, view in about["aliases"].items():
                    views.setdefault(alias, {})[index] = view
        return {alias: list(own.values()) for alias, own in views.items()}


def _alias_filter(views: list[Json] | None) -> tuple[bool, Json | None]:
    """Whether an alias hides documents, and by which filter. One that we may not read counts as filtered."""
    if not views or any("search_routing" in view for view in views):
        return True, None
    filters = [view.get("filter") for view in views]
    is_uniform = all(own == filters[0] for own in filters)
    return any(filters), filters[0] if is_uniform else None


def url_chunks(names: Sequence[str]) -> Iterator[list[str]]:
    """As many names at a time as fit in a URL."""
    chunk: list[str] = []
    size = 0
    for name in names:
        if size + len(path(name)) > LONGEST_PATH:
            yield chunk
            chunk, size = [], 0
        chunk.append(name)
        size += len(path(name)) + 1
    if chunk:
        yield chunk
