"""Who may search, and which engines they may learn of."""

import hmac
import ipaddress
from base64 import b64decode
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from threading import Lock
from time import monotonic
from typing import Any, NamedTuple

from reranker.cluster.executor import MultiSearchExecutor
from reranker.cluster.messages import Search, just
from reranker.engines.engine import Engine
from reranker.errors import ClusterError
from reranker.search.pipeline import Pipeline
from reranker.search.state import UNAVAILABLE, Caller
from reranker.server.refusals import Refusal

REMEMBERED_FOR = 10.0  # seconds for which a caller's rights are not asked again
_MOST_CALLERS = 4096
_NOTHING = {"size": 0, "query": {"match_none": {}}}


class _Rights(NamedTuple):
    asked_at: float
    by_engine: dict[str, bool]  # an engine is absent if its cluster has not said


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class Access:
    """Where clusters are marked with `forward_credentials`, they judge the caller, and a token only opens metrics."""

    def __init__(self, pipeline: Pipeline, token: str | None) -> None:
        self._pipeline, self._token = pipeline, token
        self._forwarding = {name for name, cluster in pipeline.operator.clusters.items() if cluster.forwards}
        self._known: OrderedDict[bytes, _Rights] = OrderedDict()
        self._lock = Lock()

    def check(self, authorization: str, for_operator: bool = False) -> None:
        """What can be refused without asking a cluster."""
        if self._forwarding and not for_operator:
            if not (authorization and authorization.isascii()):
                raise Refusal(401, "send your credentials for the cluster in the Authorization header")
        elif self._token:
            if not hmac.compare_digest(_presented(authorization), self._token.encode()):
                raise Refusal(401, "send the wrapper's token, as a bearer token or as a password")
        elif self._forwarding:
            raise Refusal(403, "metrics name every engine: start the wrapper with RERANKER_TOKEN, and send that")

    def caller(self, authorization: str) -> Caller:
        operator = self._pipeline.operator
        if not self._forwarding:
            return operator
        clusters = {name: cluster.for_caller(authorization) for name, cluster in operator.clusters.items()}
        caller = Caller(clusters, sha256(authorization.encode()).digest())
        engines = self._pipeline.chooser.visible(operator, self._pipeline.config.timeout)
        judged = [engine for engine in engines if engine.cluster in self._forwarding]
        rights = self._rights(caller, judged)
        readable = frozenset(own.name for own in engines if rights.get(own.name, own.cluster not in self._forwarding))
        return replace(caller, readable=readable, is_unsure=any(engine.name not in rights for engine in judged))

    def _rights(self, caller: Caller, engines: Sequence[Engine]) -> dict[str, bool]:
        known = self._known.get(caller.id, _Rights(-REMEMBERED_FOR, {}))
        is_fresh = monotonic() - known.asked_at < REMEMBERED_FOR
        unsure = [engine for engine in engines if not is_fresh or engine.name not in known.by_engine]
        if not unsure and known.by_engine:
            return known.by_engine
        outcomes = self._probe(caller, unsure)
        verdicts = {name: _verdict(outcome) for name, outcome in outcomes.items()}
        # An engine whose cluster does not say keeps the standing that it had.
        rights = known.by_engine | {name: verdict for name, verdict in verdicts.items() if verdict is not None}
        with self._lock:
            if not any(rights.values()):
                self._known.pop(caller.id, None)
                raise _refusal([getattr(outcome, "status", 0) for outcome in outcomes.values()], verdicts)
            self._known[caller.id] = _Rights(known.asked_at if is_fresh else monotonic(), rights)
            self._known.move_to_end(caller.id)
            if len(self._known) > _MOST_CALLERS:
                self._known.popitem(last=False)
        return rights

    def _probe(self, caller: Caller, engines: Sequence[Engine]) -> dict[str, Any]:
        timeout = self._pipeline.config.timeout
        tasks = {own.name: (caller.clusters[own.cluster], just(Search(own.target, _NOTHING))) for own in engines}
        patience = 0.1 * timeout if len(engines) <= 32 else 0.3 * timeout
        executor = MultiSearchExecutor[str, Any](self._pipeline.workers, tasks, patience=patience)
        return executor.run(monotonic() + 0.6 * timeout)


def _verdict(outcome: Any) -> bool | None:
    """Whether a caller may read an engine, by their empty search of it. None if that does not show."""
    if not isinstance(outcome, ClusterError):
        return bool(outcome.shards.get("total"))  # a cluster can be set to answer a forbidden search with no shards
    if outcome.status in (401, 403):
        return False
    return True if outcome.type in UNAVAILABLE else None  # rights are checked before an index is opened


def _refusal(statuses: list[int], verdicts: dict[str, bool | None]) -> Refusal:
    if 401 in statuses:
        return Refusal(401, "the cluster refused these credentials")
    if verdicts and None not in verdicts.values():
        return Refusal(403, "these credentials may read none of the engines")
    return Refusal(503, "the cluster cannot check these credentials now: try again")


def _presented(authorization: str) -> bytes:
    """Browsers and many clients can only send a password, so the token may come as one, with any user name."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2]
    return value.strip().encode()
