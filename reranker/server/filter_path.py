"""`filter_path`, which keeps or drops parts of a reply."""

from typing import Any

from reranker.errors import InputError
from reranker.patterns import matches

_GONE = object()
_MOST_STEPS = 200
Paths = set[tuple[str, ...]]


def filter_reply(reply: Any, expression: str) -> Any:
    parts = [part.strip() for part in expression.split(",") if part.strip()]
    if len(parts) + expression.count(".") > _MOST_STEPS:
        raise InputError(f"[filter_path] has over {_MOST_STEPS} names: send fewer")
    excludes = {tuple(part[1:].split(".")) for part in parts if part.startswith("-")}
    includes = {tuple(part.split(".")) for part in parts if not part.startswith("-")}
    if excludes:
        reply = _without(reply, excludes)
    if includes:
        reply = _only(reply, includes)
    return {} if reply is _GONE else reply


def _only(value: Any, paths: Paths) -> Any:
    if () in paths:
        return value
    if isinstance(value, list) and paths:
        items = (_only(item, paths) for item in value)
        return [item for item in items if item is not _GONE] or _GONE
    if isinstance(value, dict) and paths:
        inner = {name: _only(item, _after(paths, name)) for name, item in value.items()}
        return {name: item for name, item in inner.items() if item is not _GONE} or _GONE
    return _GONE


def _without(value: Any, paths: Paths) -> Any:
    """As on the cluster, an object or list that this leaves empty goes too."""
    if isinstance(value, list) and paths:
        items = (_without(item, paths) for item in value)
        return [item for item in items if item is not _GONE] or _GONE
    if isinstance(value, dict) and paths:
        rests = {name: _after(paths, name) for name in value}
        inner = {name: _without(value[name], rest) for name, rest in rests.items() if () not in rest}
        return {name: item for name, item in inner.items() if item is not _GONE} or _GONE
    return value


def _after(paths: Paths, name: str) -> Paths:
    """What is left of each path once it has gone through this name. `**` stands for any number of names."""
    rests: Paths = set()
    for path in paths:
        if path[0] == "**":
            rests |= {path, ()} if len(path) == 1 else {path} | _after({path[1:]}, name)
        elif matches(path[0], name):
            rests.add(path[1:])
    return rests
