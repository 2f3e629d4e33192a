"""Which of the served engines one request searches."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from reranker.engines.engine import Engine
from reranker.errors import UnknownIndexError
from reranker.patterns import matches


def select(engines: Sequence[Engine], expression: str, ignore_unavailable: bool = False) -> list[Engine]:
    """The engines that a request's path names, by their own names or their indices'. It can reach no others."""
    chosen: dict[str, Engine] = {}
    reached: dict[str, set[str]] = {}  # the indices of each
    for part in expression.split(","):
        pattern = "*" if part.strip() == "_all" else part.strip()
        is_name = "*" not in pattern and not pattern.startswith("-")
        found = _matching(engines, pattern.removeprefix("-"))
        if is_name and not found and not ignore_unavailable:
            raise UnknownIndexError(f"no such index [{pattern}]")
        for engine, indices in found:
            if pattern.startswith("-"):
                reached[engine.name] = reached.get(engine.name, set()) - indices
                if not reached[engine.name]:
                    chosen.pop(engine.name, None)
                continue
            reached.setdefault(engine.name, set()).update(indices)
            if is_name:
                chosen[engine.name] = replace(engine, is_named=True, is_optional=ignore_unavailable)
            else:
                chosen.setdefault(engine.name, replace(engine, is_optional=True))
    return [_within(engine, reached[name]) for name, engine in chosen.items()]


def once_each(engines: Iterable[Engine]) -> list[Engine]:
    """An index that is reached twice votes once: through a name before a wildcard, and the narrower engine first.

    An engine with a filter or query of its own is another view of the index, and votes as well. That does not hold
    for a filtered alias which a wildcard only happens to match.
    """

    def precedence(engine: Engine) -> tuple[object, ...]:
        return not engine.is_whole, not engine.is_named, len(engine.indices), engine.is_alias, engine.name

    taken: dict[str, set[str]] = {}
    kept = []
    for engine in sorted(engines, key=precedence):
        voting = taken.setdefault(engine.cluster, set())
        own = engine.searched_indices
        is_covered = bool(own) and own <= voting
        if engine.is_whole and not is_covered:
            kept.append(_without(engine, own & voting))
            voting |= own
        elif not engine.is_whole and (engine.is_named or engine.has_own_settings or not is_covered):
            kept.append(engine)
    return sorted(kept, key=lambda engine: engine.name)


def _matching(engines: Sequence[Engine], pattern: str) -> list[tuple[Engine, set[str]]]:
    """Each engine that a pattern reaches, and which of its indices. A name means the engine, if there is one."""
    if "*" not in pattern:
        for attribute in ("name", "target"):
            if whole := [engine for engine in engines if getattr(engine, attribute) == pattern]:
                return [(engine, set(engine.indices)) for engine in whole]
    found = []
    for engine in engines:
        if matches(pattern, engine.name) or matches(pattern, engine.target):
            found.append((engine, set(engine.indices)))
        elif indices := {index for index in engine.indices if matches(pattern, index)}:
            found.append((engine, indices))
    return found


def _within(engine: Engine, indices: set[str]) -> Engine:
    return engine if indices == engine.indices else replace(engine, only=frozenset(indices))


def _without(engine: Engine, indices: frozenset[str]) -> Engine:
    return replace(engine, without=indices) if indices else engine
