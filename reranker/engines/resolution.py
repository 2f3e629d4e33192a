"""What an engine is, and which engines a config and a survey of the clusters come to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from reranker.cluster.discovery import Target, is_pattern, matches
from reranker.cluster.mappings import KeyField, field_names, key_field, stamp_of, too_new
from reranker.config import Config, EngineConfig
from reranker.errors import InputError, UnknownIndexError, some, unknown

Surveys = Mapping[str, Mapping[str, Target] | str]  # for each cluster, its targets or why there are none
_DEFAULTS = EngineConfig()


@dataclass(frozen=True, slots=True)
class Engine:
    name: str
    target: str  # the index, alias, data stream or pattern that is asked
    settings: EngineConfig = _DEFAULTS
    kind: str = "live"
    key: KeyField = field(default=KeyField("url", None))
    model: str | None = None  # the retrieval model of an index that `load` made
    indices: frozenset[str] = frozenset()
    without: tuple[str, ...] = ()  # those of its indices that vote through another engine
    is_alias: bool = False
    is_filtered: bool = False  # by its alias or by the config
    is_named: bool = True  # not just matched by a wildcard
    problem: str | None = None  # why it cannot be asked
    is_mistake: bool = False  # the problem lies in what the user wrote, not in the cluster's state

    @property
    def is_ours(self) -> bool:
        return self.kind == "recorded" or self.model is not None

    @property
    def has_feedback(self) -> bool:
        return (self.model or "").startswith("feedback")

    @property
    def is_whole(self) -> bool:
        """Whether it is simply its indices, with no filter or query of its own."""
        return not (self.is_filtered or self.settings.template or self.settings.fields)


def parse_indices(text: str | None) -> list[tuple[str | None, str]]:
    """Each part of `docs,forum-*,logs=logs-*,-forum-old`, as its name, if it has one, and its pattern."""
    parts = [part.strip().rpartition("=") for part in (text or "").split(",") if part.strip()]
    parsed = [(name.strip() or None, "*" if pattern == "_all" else pattern.strip()) for name, _, pattern in parts]
    if bad := [pattern for _, pattern in parsed if not is_pattern(pattern)]:
        raise InputError(f"{bad[0]!r} cannot be the name of an index: separate names with commas")
    return parsed


def patterns_by_cluster(config: Config) -> dict[str, list[str]]:
    wanted = [("default", pattern) for _, pattern in parse_indices(config.indices) if pattern[0] != "-"]
    for name, settings in _declared(config).items():
        wanted += [(settings.cluster, pattern) for _, pattern in parse_indices(settings.index or name)]
    return {cluster: [p for c, p in dict.fromkeys(wanted) if c == cluster and p[0] != "-"] for cluster, _ in wanted}


def assemble(config: Config, surveys: Surveys) -> tuple[list[Engine], list[InputError]]:
    """The engines, and the mistakes in the config that belong to no one engine."""
    declared = [
        _engine(config, name, settings.index or name, surveys[settings.cluster])
        for name, settings in _declared(config).items()
    ]
    parts = parse_indices(config.indices)
    found = surveys.get("default", {})
    left_out = [pattern[1:] for _, pattern in parts if pattern[0] == "-"]
    listed: dict[tuple[str, str], Engine] = {}
    named = {pattern for _, pattern in parts}
    mistakes: list[InputError] = []
    for name, pattern in sorted(parts, key=lambda part: "*" in part[1]):
        if pattern[0] == "-":
            continue
        if name or "*" not in pattern or isinstance(found, str):
            engines = [
                _engine(config, name, ",".join([pattern, *("-" + p for p in left_out if "*" in pattern)]), found)
            ]
        else:
            targets = _expand([pattern, *("-" + p for p in left_out)], found)
            engines = [replace(_engine(config, None, target, found), is_named=False) for target in targets]
        if "*" in pattern and not isinstance(found, str) and not _expand([pattern], found):
            mistakes.append(UnknownIndexError(f"no index matches {pattern!r}: check the pattern and the cluster"))
        for engine in engines:
            if engine.is_named or engine.target not in named:
                listed.setdefault((engine.name, engine.target), engine)
    everyone = [*declared, *listed.values()]
    # A wildcard must not serve an index again without the filter, key or template that the config gives it.
    claims = [e for e in everyone if e.settings.cluster == "default" and (e.settings.index or e.settings.filter)]
    engines = [*declared, *(e for e in listed.values() if not any(_is_claimed(e, claim) for claim in claims))]
    engines = _uniquely_named(engines)
    names = {engine.name for engine in engines}
    for name in sorted((config.engines.keys() | config.weights.keys()) - names):
        if not isinstance(found, str):
            mistakes.append(unknown("engine in the weights or config", name, sorted(names)))
        engines.append(Engine(name, name, problem=found if isinstance(found, str) else "its index is gone"))
    if config.key not in (None, "url", "_id") and all(e.key.path != config.key and e.is_ours for e in engines):
        mistakes.append(InputError(f"no engine has the key {config.key!r}: leave it out, or name a stored column"))
    return sorted(engines, key=lambda engine: engine.name), mistakes


def once_each(engines: Iterable[Engine]) -> list[Engine]:
    """An index that is reached twice votes once: through a name before a wildcard, and the narrower engine first."""
    taken: dict[str, set[str]] = {}
    kept = []
    for engine in sorted(engines, key=lambda e: (not e.is_whole, not e.is_named, len(e.indices), e.is_alias, e.name)):
        voting = taken.setdefault(engine.settings.cluster, set())
        shared = engine.indices & voting
        if not engine.is_whole:
            if engine.is_named or engine.settings != _DEFAULTS or shared != engine.indices:
                kept.append(engine)
        elif shared != engine.indices or not shared:
            kept.append(replace(engine, without=tuple(sorted(shared))) if shared else engine)
            voting |= engine.indices
    return sorted(kept, key=lambda engine: engine.name)


def select(engines: Sequence[Engine], expression: str) -> list[Engine]:
    """The engines that a request's path names, by their own names or their indices'. It can reach no others."""
    chosen: dict[str, Engine] = {}
    for pattern in (part.strip() for part in expression.split(",")):
        matched = matching(engines, pattern)
        if pattern[:1] == "-":
            chosen = {name: engine for name, engine in chosen.items() if name not in {e.name for e in matched}}
        elif "*" in pattern or pattern == "_all":
            chosen |= {engine.name: engine for engine in matched}
        elif matched:
            chosen |= {engine.name: replace(engine, is_named=True) for engine in matched}
        else:
            raise UnknownIndexError(f"no such index [{pattern}]")
    if not chosen:
        raise UnknownIndexError(f"no such index [{expression}]")
    return list(chosen.values())


def matching(engines: Sequence[Engine], pattern: str) -> list[Engine]:
    wanted = "*" if pattern == "_all" else pattern.removeprefix("-")
    by_name = [engine for engine in engines if matches(wanted, engine.name)]
    return by_name if by_name and "*" not in wanted else by_name + [e for e in engines if matches(wanted, e.target)]


def _declared(config: Config) -> dict[str, EngineConfig]:
    """Sections that bring an engine of their own. The others adjust one that `indices` finds."""
    return {n: s for n, s in config.engines.items() if s.index or s.cluster != "default" or not config.indices}


def _is_claimed(engine: Engine, claim: Engine) -> bool:
    if engine is claim or engine.settings.filter or (engine.settings != _DEFAULTS and not claim.settings.filter):
        return False
    return engine.target == claim.target or (not engine.is_named and bool(engine.indices & claim.indices))


def _expand(patterns: Iterable[str], found: Mapping[str, Target]) -> list[str]:
    names: dict[str, None] = {}
    for pattern in patterns:
        if pattern[0] == "-":
            names = {name: None for name in names if not matches(pattern[1:], name)}
        elif "*" in pattern:  # names that start with a dot are the cluster's own
            names |= {name: None for name in found if matches(pattern, name) and (name[0] != "." or pattern[0] == ".")}
        elif pattern in found:
            names[pattern] = None
    return list(names)


def _engine(config: Config, name: str | None, target: str, found: Mapping[str, Target] | str) -> Engine:
    parts = [] if isinstance(found, str) else [found[part] for part in _expand(target.split(","), found)]
    mappings = {index: mapping for part in parts for index, mapping in part.mappings.items()}
    stamps = {index: stamp_of(mapping) for index, mapping in mappings.items() if stamp_of(mapping)}
    about: dict[str, Any] = next(iter(stamps.values())) if len(mappings) == len(stamps) == 1 else {}
    name = name or str(about.get("engine", target))
    settings = config.engines.get(name, _DEFAULTS)
    key = _key(config, settings, about)
    is_recorded = about.get("kind") == "recorded"
    reader = KeyField(key, None) if is_recorded or key == "_id" else key_field(list(mappings.values()), key)
    is_filtered = bool(settings.filter) or any(part.is_filtered for part in parts)
    mistake = next(filter(None, (too_new(index, stamp) for index, stamp in stamps.items())), None)
    if not is_recorded and any(stamp.get("kind") == "recorded" for stamp in stamps.values()):
        mistake = mistake or f"{target} joins a recorded index with others: make each an engine of its own"
    elif is_recorded and (is_filtered or settings.template or settings.fields or settings.collapse):
        mistake = mistake or f"{target} is recorded, so it takes no filter, template, fields or collapse: remove that"
    elif is_recorded and key not in ("url", "_id") and key.split(".")[0] not in about.get("columns", ()):
        mistake = mistake or f"{target} has no column {key!r}: choose the key from {some(about.get('columns', ()))}"
    elif reader is None:
        fields = some(["_id", *field_names(list(mappings.values()))])
        mistake = mistake or f"{target} has no key field {key!r}: set the key (--key) to one of {fields}"
    state = None
    if isinstance(found, str):
        state = found
    elif not parts:
        state = f"no such index [{target}]: check the name and the cluster"
    elif all(part.is_closed for part in parts):
        state = f"the index {target} is closed: open it"
    elif about.get("complete") is False:
        state = f"{target} is not fully loaded: run the same `reranker load` again"
    return Engine(
        name,
        target,
        settings,
        "recorded" if is_recorded else "live",
        reader or KeyField(key, None),
        about.get("model"),
        frozenset(mappings),
        is_alias=any(part.is_alias for part in parts),
        is_filtered=is_filtered,
        problem=mistake or state,
        is_mistake=bool(mistake),
    )


def _key(config: Config, settings: EngineConfig, about: dict[str, Any]) -> str:
    """An index of ours keeps its stored key unless it has the column that was asked for."""
    if settings.key is not None:
        return settings.key if isinstance(settings.key, str) else "_id"
    if config.key and config.key.split(".")[0] in about.get("columns", ()):
        return config.key
    return str(about.get("key") or config.key or "url")


def _uniquely_named(engines: list[Engine]) -> list[Engine]:
    """An alias of one of our indices has that index's name, and is the same engine. Any other clash is a mistake."""
    by_name: dict[str, Engine] = {}
    for engine in sorted(engines, key=lambda engine: (not engine.is_named, engine.is_alias)):
        first = by_name.setdefault(engine.name, engine)
        if first.indices != engine.indices:
            problem = (
                f"{first.target} and {engine.target} are both the engine {engine.name!r}: "
                f"rename one, as in --indices '{first.target},other={engine.target}'"
            )
            other = f"{engine.name} ({engine.target})"
            by_name[other] = replace(engine, name=other, problem=problem, is_mistake=True)
    return list(by_name.values())
