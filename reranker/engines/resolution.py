"""Which engines a config comes to, given what the clusters have. Each rule is one function."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from reranker.cluster.discovery import expand, is_pattern
from reranker.config import Config, EngineConfig
from reranker.engines.engine import Engine
from reranker.engines.inspection import Discovered, inspect
from reranker.engines.live import LiveEngine, ModelEngine
from reranker.engines.recorded import RecordedEngine
from reranker.errors import ClusterError, InputError, UnknownIndexError, unknown
from reranker.patterns import matches_any


class Resolved(NamedTuple):
    engines: list[Engine]  # by name
    mistakes: list[InputError]  # those in the config that belong to no one engine


def parse_indices(text: str | None) -> list[tuple[str | None, str]]:
    """Each part of `docs,forum-*,logs=logs-*,-forum-old`, as its name, if it has one, and its pattern."""
    parsed = []
    for part in filter(str.strip, (text or "").split(",")):
        name, _, pattern = (piece.strip() for piece in part.rpartition("="))
        if pattern != "_all" and not is_pattern(pattern):
            raise InputError(f"{pattern!r} cannot be the name of an index: separate names with commas")
        parsed.append((name or None, "*" if pattern == "_all" else pattern))
    return parsed


def patterns_by_cluster(config: Config) -> dict[str, list[str]]:
    """What to look for on each cluster."""
    lists = [
        ("default", config.indices),
        *((own.cluster, own.index or name) for name, own in _declared(config).items()),
    ]
    patterns: dict[str, list[str]] = {}
    for cluster, text in lists:
        for _, pattern in parse_indices(text):
            if not pattern.startswith("-") and pattern not in patterns.get(cluster, ()):
                patterns.setdefault(cluster, []).append(pattern)
    return patterns


def names_own_engines(config: Config, indices: str) -> bool:
    """Whether `indices` only chooses among the engines that the config has, and need not replace them."""
    listed = parse_indices(config.indices)
    names = {*_declared(config), *(name for name, _ in listed if name)}
    if config.indices:
        names |= {*config.engines, *config.weights}
    patterns = [pattern for name, pattern in listed if not name]
    has_settings = bool(config.engines or config.weights)
    return has_settings and all(
        not name and "*" not in part and (part in names or (matches_any(patterns, part) and expand(patterns, [part])))
        for name, part in parse_indices(indices)
    )


def resolve(config: Config, discovered: Mapping[str, Discovered], forwarding: Collection[str] = ()) -> Resolved:
    """`forwarding` names the clusters that callers search with their own credentials."""
    found = discovered.get("default", {})
    declared = [
        inspect(config, name, own.index or name, discovered[own.cluster], own.cluster in forwarding)
        for name, own in _declared(config).items()
    ]
    listed = _listed(config, found, "default" in forwarding)
    claims = [engine for engine in (*declared, *listed) if _is_claim(engine)]
    kept = [engine for engine in listed if not any(_is_claimed(engine, claim) for claim in claims)]
    engines = _uniquely_named([*declared, *kept])
    # A weight or depth may still name an engine that another stands in for, unless that would seem to lift a filter.
    filtered = [claim for claim in claims if claim.settings.filter]
    known = {engine.name for engine in listed if not any(_is_claimed(engine, claim) for claim in filtered)}
    lost = sorted({*config.engines, *config.weights} - known - {engine.name for engine in engines})
    mistakes = [*_unmatched_patterns(config, found), *_unused_key(config, engines)]
    if not isinstance(found, ClusterError):
        mistakes += [unknown("engine in the weights or config", name, [e.name for e in engines]) for name in lost]
    engines += [_gone(name, found) for name in lost]
    return Resolved(sorted(_with_vector_fields(engines), key=lambda engine: engine.name), mistakes)


def _declared(config: Config) -> dict[str, EngineConfig]:
    """Sections that bring an engine of their own. The others adjust one that `indices` finds."""
    if not config.indices:
        return config.engines
    return {name: own for name, own in config.engines.items() if own.index or own.cluster != "default"}


def _listed(config: Config, found: Discovered, forwards: bool) -> list[Engine]:
    """The engines of `indices`. A name or `name=pattern` is one engine. A bare pattern is one for each match."""
    parts = parse_indices(config.indices)
    exclusions = [pattern for _, pattern in parts if pattern.startswith("-")]
    named = {pattern for _, pattern in parts}
    engines: dict[tuple[str, str], Engine] = {}
    for name, pattern in parts:
        if pattern.startswith("-"):
            continue
        if "*" not in pattern:
            own = [inspect(config, name, pattern, found, forwards)]
        elif name or isinstance(found, ClusterError):
            own = [inspect(config, name, ",".join([pattern, *exclusions]), found, forwards)]
        else:
            targets = [target for target in expand([pattern, *exclusions], found) if target not in named - {pattern}]
            own = [_from_wildcard(inspect(config, None, target, found, forwards)) for target in targets]
        for engine in own:
            engines.setdefault((engine.name, engine.target), engine)
    return list(engines.values())


def _from_wildcard(engine: Engine) -> Engine:
    """The cluster skips a closed index under a wildcard. A recorded engine was put there to vote, so it is missed."""
    return replace(engine, is_named=False, is_optional=isinstance(engine, LiveEngine))


def _is_claim(engine: Engine) -> bool:
    """Whether a section of the config says how the engine's indices are to be served."""
    return engine.cluster == "default" and bool(engine.settings.index or engine.settings.filter)


def _is_claimed(engine: Engine, claim: Engine) -> bool:
    """A wildcard must not serve an index again without the filter, key or template that the config gives it."""
    if engine is claim or engine.settings.filter:
        return False
    if engine.has_own_settings and not claim.settings.filter:
        return False
    return engine.target == claim.target or (not engine.is_named and not engine.indices.isdisjoint(claim.indices))


def _uniquely_named(engines: list[Engine]) -> list[Engine]:
    """An alias of one of our indices has that index's name, and is the same engine. Any other clash is a mistake."""
    by_name: dict[str, Engine] = {}
    for engine in sorted(engines, key=lambda engine: (not engine.is_named, engine.is_alias)):
        first = by_name.setdefault(engine.name, engine)
        if first.indices != engine.indices:
            problem = InputError(
                f"{first.target} and {engine.target} are both the engine {engine.name!r}: "
                f"rename one in `indices`, as in '{first.target},other={engine.target}'"
            )
            other = f"{engine.name} ({engine.target})"
            by_name[other] = replace(engine, name=other, problem=problem)
    return list(by_name.values())


def _with_vector_fields(engines: list[Engine]) -> Iterator[Engine]:
    """Every engine on a vector engine's index leaves the vectors out of its hits."""
    fields = [(own, own.settings.vector.field) for own in engines if own.settings.vector]
    for engine in engines:
        shared = {name for own, name in fields if own.cluster == engine.cluster and own.indices & engine.indices}
        yield replace(engine, vector_fields=tuple(sorted(shared))) if shared else engine


def _unmatched_patterns(config: Config, found: Discovered) -> Iterator[InputError]:
    for _, pattern in parse_indices(config.indices):
        is_wildcard = "*" in pattern and not pattern.startswith("-")
        if is_wildcard and not isinstance(found, ClusterError) and not expand([pattern], found):
            yield UnknownIndexError(f"no index matches {pattern!r}: check the pattern and the cluster")


def _unused_key(config: Config, engines: list[Engine]) -> Iterator[InputError]:
    are_ours = all(isinstance(engine, RecordedEngine | ModelEngine) for engine in engines)
    if config.key not in (None, "url", "_id") and are_ours and all(own.key.path != config.key for own in engines):
        yield InputError(f"no engine has the key {config.key!r}: leave it out, or name a stored column")


def _gone(name: str, found: Discovered) -> Engine:
    """The config has settings for it, so a search says that it is missing."""
    problem = found if isinstance(found, ClusterError) else ClusterError("its index is gone", 503)
    return LiveEngine(name, name, problem=problem)
