"""Takes a request through its steps: check the caller, read the body, wait for a turn, work, reply and log."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple

import msgspec
from starlette.requests import ClientDisconnect, Request

from reranker.cluster.threads import Workers
from reranker.dsl.grammar import Json, as_list
from reranker.errors import Cancelled, ClusterError, InputError, RerankerError
from reranker.search.reranker import Reranker
from reranker.server import searches, sign_in
from reranker.server.access import Access, is_loopback
from reranker.server.admission import Admission
from reranker.server.calls import Call, Endpoint
from reranker.server.capacity import ReplyBudget, Reservation
from reranker.server.exchange import Exchange
from reranker.server.filter_path import filter_reply
from reranker.server.metrics import Metrics
from reranker.server.params import as_text
from reranker.server.protocol import parse_json, parse_msearch
from reranker.server.refusals import Refusal, error_reply
from reranker.server.streams import BodyReader, send_part
from reranker.server.tokens import Signer

_SEARCHES = (searches.search, searches.search_template, searches.count)  # whose times show the load
LARGEST_REPLY = 32 << 20  # bytes, from the cluster
_LANES = 4  # searches of one _msearch that run at once
log = logging.getLogger("reranker.requests")


Handler = Callable[[Exchange], Awaitable[None]]


class _Job(NamedTuple):
    """A request, or one search of an `_msearch`."""

    endpoint: Endpoint
    path: Mapping[str, str]
    params: Json
    body: Json
    started: float
    encode: Callable[[Any], bytes]


class _Encoded(NamedTuple):
    """A reply that is ready to send. It counts against the budget for replies until it is released."""

    status: int
    body: bytes
    reservation: Reservation | None = None

    def release(self) -> None:
        if self.reservation:
            self.reservation.release()


class Wrapper:
    def __init__(self, reranker: Reranker, token: str | None, max_searches: int, local_only: bool) -> None:
        self.reranker, self.metrics = reranker, Metrics()
        self.is_draining = False  # the server is about to stop
        self._access, self._local_only = Access(reranker.pipeline, token), local_only
        self._admission = Admission(max_searches, reranker.config.timeout)
        self._bodies, self._replies = BodyReader(), ReplyBudget()
        self._workers, self._signer = Workers(max_searches + 8), Signer()
        self._has_counted_engines = False

    async def respond(self, route: str, handler: Handler, exchange: Exchange) -> None:
        try:
            try:
                self._check(route, exchange)
                await handler(exchange)
            except Cancelled:
                raise ClientDisconnect from None
            except RerankerError as error:
                await self._refuse(exchange, error)
        except ClientDisconnect:
            exchange.cancelled.set()
            exchange.status = 499
        seconds, request = monotonic() - exchange.started, exchange.request
        self.metrics.requests(route, exchange.status).observe(seconds)
        if exchange.status == 429:  # a line for each would add to the overload
            return
        # Without the query string, which holds what people search for, and without an export's id.
        shown = request.scope["path"].partition("/scroll/")[0][:200]
        log.info("%s %a %d %.1f ms%s", request.method, shown, exchange.status, seconds * 1000, exchange.note)

    async def single(self, endpoint: Endpoint, exchange: Exchange) -> None:
        self._admission.check()
        async with self._bodies.read(exchange.request) as data:
            job = _Job(
                endpoint,
                path=exchange.request.path_params,
                params=dict(exchange.params),
                body=parse_json(data or exchange.params.get("source", "").encode()),
                started=exchange.started,
                encode=exchange.encoded,
            )
            with exchange.watched():
                reply = await self._run(exchange, job)
            del job  # a slow reader must not keep the request in memory
        try:
            await exchange.reply(reply.body, reply.status)
        finally:
            reply.release()

    async def multi(self, endpoint: Endpoint, exchange: Exchange) -> None:
        """`_msearch`. Replies are written as they come, so only a few are in memory at a time."""
        self._admission.check()
        async with self._bodies.read(exchange.request) as data:
            items = deque(parse_msearch(data))
            await self.in_background(lambda: self._access.caller(exchange.authorization))
            with exchange.watched():
                await exchange.begin(200)
                await send_part(exchange.send, b'{"responses":[', is_last=False)
                await self._send_items(exchange, endpoint, items)
                took = filter_reply({"took": round((monotonic() - exchange.started) * 1000)}, exchange.filter_path)
                await send_part(exchange.send, b'],"took":%d}' % took["took"] if took else b"]}", is_last=True)

    async def in_background(self, job: Callable[[], Any]) -> Any:
        return await self._workers.run(job)

    def _check(self, route: str, exchange: Exchange) -> None:
        if self._local_only and not is_loopback(_host(exchange.request)):  # DNS rebinding
            raise Refusal(403, "this wrapper answers for localhost only: set RERANKER_TOKEN, or --allow-anonymous")
        if route != "health":
            self._access.check(exchange.authorization, for_operator=route == "metrics")
        if exchange.params.get("format", "json") != "json":
            raise InputError("[format] is not supported: replies are JSON")
        filter_reply({}, exchange.filter_path)  # a mistake in it must show before the reply begins

    async def _refuse(self, exchange: Exchange, error: RerankerError) -> None:
        reply = error_reply(error)
        if reply["status"] == 401 and sign_in.needs_hint(exchange.request):
            await exchange.reply(sign_in.HINT, 401, "text/html; charset=utf-8")
            return
        if reply["status"] == 429:
            await self._admission.pause_refusal()
        else:
            exchange.note = f" {str(error)[:300]!a}"
        await exchange.reply(exchange.encoded(reply, is_error=True), reply["status"])

    async def _send_items(self, exchange: Exchange, endpoint: Endpoint, items: deque[tuple[Json, bytes]]) -> None:
        running: deque[asyncio.Task[_Encoded]] = deque()
        separator = b""
        try:
            while items or running:
                while items and len(running) < min(_LANES, self._admission.most):
                    running.append(asyncio.create_task(self._item(exchange, endpoint, *items.popleft())))
                reply = await running[0]
                if exchange.cancelled.is_set():
                    raise ClientDisconnect
                if reply.body:  # `filter_path` may have left nothing
                    await send_part(exchange.send, separator + reply.body, is_last=False)
                    separator = b","
                reply.release()
                running.popleft()
        finally:
            if running:
                exchange.cancelled.set()
            for outcome in await asyncio.gather(*running, return_exceptions=True):
                if isinstance(outcome, _Encoded):
                    outcome.release()

    async def _item(self, exchange: Exchange, endpoint: Endpoint, header: Json, body: bytes) -> _Encoded:
        def encode(reply: Json) -> bytes:
            kept = filter_reply({"responses": [{"status": 200} | reply]}, exchange.filter_path)
            return msgspec.json.encode(kept["responses"][0]) if kept else b""

        indices = as_text(as_list(header.pop("index", None) or header.pop("indices", None)))
        path = {"indices": indices} if indices else exchange.request.path_params
        try:
            if self.is_draining:
                raise Refusal(503, "the wrapper is stopping: send this search again")
            params = exchange.params | header
            job = _Job(endpoint, path, params, parse_json(body), started=monotonic(), encode=encode)
            return await self._run(exchange, job)
        except Cancelled:
            raise ClientDisconnect from None
        except RerankerError as error:
            reply = error_reply(error)
            return _Encoded(reply["status"], encode(reply))

    async def _run(self, exchange: Exchange, job: _Job) -> _Encoded:
        """Waits for memory and for a turn, and runs the endpoint. The time that it waits counts against the timeout."""
        reservation = await self._replies.reserve(_most_hits(job.params, job.body), self.reranker.config.timeout / 2)
        is_timed = job.endpoint in _SEARCHES and "scroll" not in job.params
        try:
            status, data = await self._in_turn(lambda: self._work(exchange, job), is_timed)
        except BaseException:
            reservation.release()
            raise
        self._replies.settle(reservation, len(data))
        return _Encoded(status, data, reservation)

    def _work(self, exchange: Exchange, job: _Job) -> tuple[int, bytes]:
        """Runs on a worker thread."""
        if exchange.cancelled.is_set():
            raise Cancelled("the caller has gone")
        self._check_config()
        checking = monotonic()
        caller = self._access.caller(exchange.authorization)
        limited = {name: cluster.limited(LARGEST_REPLY) for name, cluster in caller.clusters.items()}
        call = Call(
            pipeline=self.reranker.pipeline,
            metrics=self.metrics,
            signer=self._signer,
            caller=replace(caller, clusters=limited),
            path=dict(job.path),
            params=job.params,
            body=job.body,
            started=job.started + monotonic() - checking,  # the check of rights has a time limit of its own
            cancelled=exchange.cancelled,
        )
        reply = job.endpoint(call)
        return reply.status, job.encode(reply.body)

    async def _in_turn(self, work: Callable[[], tuple[int, bytes]], is_timed: bool) -> tuple[int, bytes]:
        if not self._has_counted_engines:
            engines = await self.in_background(lambda: self.reranker.pipeline.catalog.current(1).engines)
            self._admission.expect(len(engines))
            self._has_counted_engines = any(not engine.problem for engine in engines)
        running = await self._admission.enter()
        self.metrics.in_flight.inc()
        entered = monotonic()
        try:
            return await self._workers.run(work)
        except RerankerError as error:
            is_timed &= isinstance(error, ClusterError) and error.status == 504  # a quick refusal says nothing
            raise
        finally:
            self.metrics.in_flight.dec()
            self._admission.leave(running, monotonic() - entered if is_timed else None)

    def _check_config(self) -> None:
        """A mistake in the config can show only once the cluster answers. Nothing is served past it."""
        try:
            self.reranker.engines(self.reranker.config.timeout)
        except InputError as error:
            raise Refusal(503, f"the wrapper's config needs a fix: {error}") from None


def _most_hits(params: Mapping[str, Any], body: Json) -> int:
    """About how many documents the reply can have. What cannot be told counts as a large page."""
    if "scroll_id" in body or "scroll_id" in params or "source" in body or "id" in body:
        return 100
    with suppress(ValueError, TypeError, OverflowError):
        return len(body.get("docs") or body.get("ids") or ()) or int(params.get("size", body.get("size", 10)))
    return 10


def _host(request: Request) -> str:
    host = request.headers.get("host", "")
    return host.rpartition(":")[0] if ":" in host and not host.endswith("]") else host
