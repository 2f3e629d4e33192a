"""Who may search, and which engines they may learn of."""

import hmac
import ipaddress
from base64 import b64decode
from collections import OrderedDict
from contextlib import suppress
from hashlib import sha256
from threading import Lock
from time import monotonic

from reranker.errors import ClusterError
from reranker.search.reranker import Reranker
from reranker.server.replies import Refusal

REMEMBERED_FOR = 10.0  # seconds for which a caller's rights are not asked again
_MOST_CALLERS = 4096


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class Access:
    """Where clusters are marked with `forward_credentials`, they judge the caller, and a token only opens metrics."""

    def __init__(self, reranker: Reranker, token: str | None) -> None:
        self._reranker, self._token = reranker, token
        self._forwarding = {name for name, cluster in reranker.clusters.items() if cluster.forwards}
        self._known: OrderedDict[bytes, tuple[float, frozenset[str]]] = OrderedDict()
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

    def view(self, authorization: str) -> Reranker:
        """The engines as this caller may have them."""
        if not self._forwarding:
            return self._reranker
        caller = sha256(authorization.encode()).digest()
        asked_at, readable = self._known.get(caller, (-REMEMBERED_FOR, frozenset()))
        if not readable or monotonic() - asked_at >= REMEMBERED_FOR:
            readable = self._readable(authorization, readable)
            with self._lock:
                self._known[caller] = monotonic(), readable
                self._known.move_to_end(caller)
                if len(self._known) > _MOST_CALLERS:
                    self._known.popitem(last=False)
        return self._reranker.for_caller(authorization, readable)

    def _readable(self, authorization: str, before: frozenset[str]) -> frozenset[str]:
        view = self._reranker.for_caller(authorization)
        engines = {engine.name: engine.settings.cluster in self._forwarding for engine in view.engines(1)}
        statuses = view.refusals([name for name, is_judged in engines.items() if is_judged])
        # Only a success shows a right. An engine that fails for another reason keeps the standing that it had.
        shown = {
            name for name, status in statuses.items() if status is None or (status not in (401, 403) and name in before)
        }
        if shown:
            return frozenset(shown | {name for name, is_judged in engines.items() if not is_judged})
        if 401 in statuses.values():
            raise Refusal(401, "the cluster refused these credentials")
        if 403 in statuses.values():
            raise Refusal(403, "these credentials may read none of the engines")
        raise ClusterError("the cluster cannot check these credentials now: try again", 503)


def _presented(authorization: str) -> bytes:
    """Browsers and many clients can only send a password, so the token may come as one, with any user name."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2]
    return value.strip().encode()
