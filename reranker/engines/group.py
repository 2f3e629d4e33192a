"""Live engines that one request can search together: its target, its query, and which engine each hit is from."""

from collections.abc import Mapping, Sequence

from reranker.cluster.messages import Task
from reranker.dsl.filtering import filtered, with_section_filters
from reranker.dsl.grammar import Json, as_list, has_key
from reranker.dsl.source import SourceFilter
from reranker.engines.live import LiveEngine
from reranker.engines.request import SearchRequest

_OWN_SCORE_QUERIES = {"function_score", "script_score"}  # `indices_boost` may multiply only a part of their score


class EngineGroup:
    def __init__(self, engines: Sequence[LiveEngine]) -> None:
        self.engines = engines
        self.first = engines[0]
        # An exclusion takes out what stands before it, so those targets go first.
        targets = sorted(dict.fromkeys(engine.target for engine in engines), key=lambda target: ",-" not in target)
        self.target = ",".join(targets)
        self.owners = {index: engine for engine in reversed(engines) for index in engine.indices}
        self.window = min(engine.window for engine in engines)
        self.has_pipeline = any(engine.has_pipeline for engine in engines)
        self.key_paths = tuple(dict.fromkeys(path for engine in engines for path in engine.key.paths))
        self.unstored_keys = sorted({str(engine.key.values) for engine in engines if not engine.key.is_in_source})
        values = {engine.key.values for engine in engines}
        self.key_values = values.pop() if len(values) == 1 else None  # the field whose doc values hold every key
        self.has_own_keys = any(engine.settings.base_url or engine.settings.key is False for engine in engines)
        self._renamers = [engine.renamer for engine in engines if engine.renamer]
        self._vector_fields = tuple(dict.fromkeys(name for engine in engines for name in engine.vector_fields))
        self._overlaps = len(self.owners) < sum(len(engine.indices) for engine in engines)
        self._alike: dict[bytes, list[LiveEngine]] = {}
        for engine in engines:
            self._alike.setdefault(engine.signature, []).append(engine)
        self.has_one_query = len(self._alike) == 1
        # What earlier searches have shown. It saves requests, and changes no result.
        self.documents_per_page = 1.0
        self.has_copies: bool | None = None

    def query(self, request: SearchRequest, size: int) -> Task[Json | None]:
        """One query that gives each index its own engine's. A document that two engines reach matches once."""
        if self.has_one_query:
            return (yield from self.first.query(request, size))
        parts = []
        for engines in self._alike.values():
            query = yield from engines[0].query(request, size)
            # Where another engine reaches the same index, the cluster no longer applies an alias's filter.
            alias_filter = as_list(engines[0].alias_filter) if self._overlaps else []
            parts.append(filtered(query or {"match_none": {}}, [_in_indices(engines), *alias_filter]))
        return {"dis_max": {"queries": parts}}

    def options(self, request: SearchRequest, options: Json) -> Json:
        """Parts of a body in the engines' own names, and within their filters."""
        if not options:
            return options
        filters = self.first.all_filters(request) + as_list(self.first.alias_filter)
        return with_section_filters(self.first.translated(options), filters)

    def boosted(self, request: SearchRequest, query: Json | None, boosts: Mapping[str, float]) -> Json:
        """The parts of a body with which the cluster multiplies each engine's scores."""
        own = [(engine, boosts[engine.name]) for engine in self.engines if boosts.get(engine.name, 1) != 1]
        if query is None:
            return {}
        if not own:  # a search pipeline's filter gives other scores where there is no query
            return {"query": query} if request.has_query or query != {"match_all": {}} else {}
        is_linear = isinstance(request.query, str) or not has_key(request.query, _OWN_SCORE_QUERIES)
        if is_linear and all(engine.is_index or engine.is_alias for engine, _ in own):
            return {"query": query, "indices_boost": [{engine.target: boost} for engine, boost in own]}
        functions = [{"filter": _in_indices([engine]), "weight": boost} for engine, boost in own]
        return {"query": {"function_score": {"query": query, "functions": functions, "score_mode": "first"}}}

    def source_filter(self, wanted: SourceFilter) -> SourceFilter:
        """What to ask the cluster for. With `rename` that is a little more, and the rest is filtered out afterwards."""
        if wanted.is_nothing or not (self._renamers or self._vector_fields):
            return wanted
        includes, excludes = wanted
        if self._renamers:
            translated = (own for renamer in self._renamers for name in includes for own in renamer.fields(name))
            includes, excludes = tuple(dict.fromkeys([*includes, *translated])), ()
        unasked = tuple(name for name in self._vector_fields if name not in includes)
        return SourceFilter(includes, excludes + unasked)


def _in_indices(engines: Sequence[LiveEngine]) -> Json:
    return {"terms": {"_index": sorted({index for engine in engines for index in engine.indices})}}
