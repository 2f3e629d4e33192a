"""The engines of one kind of search. What follows from them alone is worked out once, and kept."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property

import msgspec

from reranker.engines.engine import TEXT_TYPES, Engine, Source
from reranker.engines.live import LiveEngine, VectorEngine
from reranker.engines.request import SearchRequest
from reranker.engines.sources import alone, by_score, has_own_sections
from reranker.errors import InputError
from reranker.fusion.votes import Scale


class EngineSet:
    def __init__(self, engines: Sequence[Engine], weights: dict[str, float]) -> None:
        self.engines = engines
        self.weights = {engine.name: float(weights.get(engine.name, 1)) for engine in engines}
        self.usable = [engine for engine in engines if not engine.problem]
        self.broken = [engine for engine in engines if engine.problem]
        self.live = [engine for engine in self.usable if isinstance(engine, LiveEngine)]
        self.vectors = [engine for engine in self.live if isinstance(engine, VectorEngine)]
        self.templates = [engine.settings.template for engine in self.live if engine.settings.template]
        self.filtered = next((engine for engine in engines if engine.is_filtered), None)
        self.window = max((engine.window for engine in self.live), default=None)
        self.scales = {engine.name: engine.scale for engine in self.usable}
        # Recorded engines all refuse the same requests, and plain live ones refuse none.
        by_rule = {(type(own), own.settings.template and own.name): own for own in reversed(self.usable)}
        self.checkers = list(reversed(by_rule.values()))
        self._alone: dict[str, Source] = {}
        self._combined: Sequence[Source] | None = None

    @cached_property
    def exact_fields(self) -> set[str]:
        """Those that hold no text in any engine."""
        text = {name for own in self.usable for name, kind in own.field_types.items() if kind in TEXT_TYPES}
        return {name for engine in self.usable for name in engine.exact_fields} - text

    @cached_property
    def word_lists(self) -> list[tuple[LiveEngine, ...]]:
        """The engines that search by words on one scale, where there are several."""
        lists: dict[Scale, list[LiveEngine]] = {}
        for engine in self.live:
            lists.setdefault(engine.scale, []).append(engine)
        return [tuple(own) for scale, own in lists.items() if scale.kind == "words" and len(own) > 1]

    @cached_property
    def overlaps(self) -> bool:
        """Whether two live engines reach the same index."""
        reach = [(engine.cluster, index) for engine in self.live for index in engine.searched_indices]
        return len(set(reach)) < len(reach)

    @cached_property
    def baseline(self) -> "EngineSet":
        """The same indices as the cluster alone would search them: by words, in all of the engines' fields."""
        if len(self.live) < len(self.usable):
            raise InputError("the cluster's own search is not supported with recorded engines: choose another method")
        named = [name for engine in self.live for name in engine.settings.fields]
        unnamed = [name for own in self.live if not own.settings.fields for name in own.searched_fields([])]
        boosted = {name.partition("^")[0]: name for name in (*unnamed, *named)} if named else {}
        plain = [_plain(engine, list(boosted.values())) for engine in self.live]
        return EngineSet(sorted([*plain, *self.broken], key=lambda engine: engine.name), {})

    def each_alone(self, engines: Sequence[Engine]) -> list[Source]:
        for engine in engines:
            if engine.name not in self._alone:
                self._alone[engine.name] = alone(engine)
        return [self._alone[engine.name] for engine in engines]

    def combined(self, engines: Sequence[LiveEngine], request: SearchRequest) -> Sequence[Source]:
        if len(engines) < len(self.live) or request.pits or has_own_sections(request):
            return by_score(engines, request)
        if self._combined is None:
            self._combined = by_score(engines, request)
        return self._combined


def _plain(engine: LiveEngine, searched: list[str]) -> LiveEngine:
    settings = msgspec.structs.replace(engine.settings, fields=searched, template=None, vector=None)
    plain = LiveEngine(**{own.name: getattr(engine, own.name) for own in fields(LiveEngine)})
    return replace(plain, settings=settings)
