"""Which engines are asked in one request."""

from collections.abc import Iterable

from reranker.cluster.executor import UNPARSABLE, Split
from reranker.cluster.messages import Task, encode
from reranker.config import EngineConfig
from reranker.dsl.grammar import Json
from reranker.engines.engine import Engine, EngineResult, Reading, Source
from reranker.engines.group import EngineGroup
from reranker.engines.live import LiveEngine
from reranker.engines.reader import Reader
from reranker.engines.recorded import RecordedEngine
from reranker.engines.request import SearchRequest
from reranker.errors import ClusterError, DeadlineExceeded


class LiveSource(EngineGroup):
    def retrieve(self, request: SearchRequest, reading: Reading) -> Task[EngineResult | Split]:
        """If a request for several engines fails or is late, each is asked by itself, to find the one at fault."""
        try:
            return (yield from Reader(self, request, reading).read())
        except ClusterError as error:
            is_same_for_all = error.status in (0, 401, 413, 429) or (error.type in UNPARSABLE and self.has_one_query)
            if len(self.engines) == 1 or is_same_for_all:
                raise
            sources = [LiveSource([engine]) for engine in self.engines]
            tasks = {source: source.retrieve(request, reading) for source in sources}
            return Split(tasks, alone=isinstance(error, DeadlineExceeded))


def alone(engine: Engine) -> Source:
    if isinstance(engine, RecordedEngine):
        return engine
    assert isinstance(engine, LiveEngine)
    return LiveSource([engine])


def by_score(engines: Iterable[LiveEngine], request: SearchRequest) -> list[LiveSource]:
    """Groups in which every hit has one engine, and the same score as in a search of that engine alone."""
    groups: dict[object, list[LiveEngine]] = {}
    taken: set[tuple[str, str]] = set()
    is_shareable = not has_own_sections(request)
    for engine in engines:
        reach = {(engine.cluster, index) for index in engine.indices}
        is_plain = (engine.is_index or engine.is_alias) and not (engine.has_pipeline or engine.search_type)
        if is_shareable and is_plain and not engine.finds_neighbours and taken.isdisjoint(reach):
            taken |= reach
            key: object = (
                engine.cluster,
                engine.window,
                _reading_of(engine.settings),
                str(request.pits.get(engine.name)),
            )
        else:
            key = engine
        groups.setdefault(key, []).append(engine)
    return list(map(LiveSource, groups.values()))


def unions(engines: Iterable[LiveEngine], request: SearchRequest | None, options: Json) -> list[LiveSource]:
    """As few groups as can be, whose engines may overlap. `options` must read the same for all engines of one.

    With no request, their queries are not known yet.
    """
    groups: dict[object, list[list[LiveEngine]]] = {}
    for engine in engines:
        own = engine.signature if request and has_own_sections(request) else None
        candidates = groups.setdefault((engine.cluster, own, encode(engine.translated(options))), [])
        members = next((members for members in candidates if not _lifts_alias_filter(engine, members, request)), None)
        if members is None:
            candidates.append([engine])
        else:
            members.append(engine)
    return [LiveSource(members) for candidates in groups.values() for members in candidates]


def has_own_sections(request: SearchRequest) -> bool:
    """Whether the request has a part that cannot stand inside another query."""
    return "knn" in request.body or "retriever" in request.body or "hybrid" in (request.dsl or ())


def _lifts_alias_filter(engine: LiveEngine, members: list[LiveEngine], request: SearchRequest | None) -> bool:
    """Whether one engine's query could match what only the other may read."""

    def is_at_risk(one: LiveEngine, other: LiveEngine) -> bool:
        if not one.has_filtered_alias or one.target == other.target or one.indices.isdisjoint(other.indices):
            return False
        return not request or (one.alias_filter is None and one.signature != other.signature)

    return any(is_at_risk(engine, other) or is_at_risk(other, engine) for other in members)


def _reading_of(settings: EngineConfig) -> bytes:
    return encode([settings.collapse, settings.rename, settings.key is False])
