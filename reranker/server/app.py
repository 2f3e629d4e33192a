"""The ASGI app: routes, limits and the log."""

import asyncio
import logging
import zlib
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from itertools import product
from time import monotonic
from typing import Any, TypeVar

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from reranker.engines.query import Json
from reranker.engines.resolution import matching
from reranker.errors import InputError, RerankerError, SearchError
from reranker.fusion.methods import METHODS
from reranker.search.reranker import Reranker
from reranker.server.access import Access, is_loopback
from reranker.server.guard import check_dsl
from reranker.server.metrics import Metrics
from reranker.server.protocol import parse_json, parse_msearch, parse_search
from reranker.server.replies import Refusal, error_reply, search_reply

T = TypeVar("T")
Handler = Callable[[Request], Awaitable[Response]]

LARGEST_BODY = 4 << 20  # bytes, packed and unpacked
MOST_IN_FLIGHT = 64
_LANES = 8  # searches of one _msearch that run at once
_PAGES = {"ui": ("ui.html", "text/html"), "ui.js": ("ui.js", "text/javascript"), "ui.css": ("ui.css", "text/css")}
_HEADERS = {
    "x-elastic-product": "Elasticsearch",  # Elastic's clients talk to no server without it
    "x-content-type-options": "nosniff",
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "referrer-policy": "no-referrer",
}
log = logging.getLogger("reranker.requests")


def create_app(
    reranker: Reranker, *, token: str | None = None, max_searches: int = MOST_IN_FLIGHT, local_only: bool = False
) -> Starlette:
    """The wrapper, to serve or to mount in another app.

    Args:
        token: what callers must send, as a bearer token or a password.
        max_searches: past this many under way, the answer is 429.
        local_only: refuse requests addressed to a host other than loopback, as a web page's would be.
    """
    wrapper = _Wrapper(reranker, token, max_searches, local_only)
    both, searches = ["GET", "POST"], {"search": wrapper.search, "msearch": wrapper.msearch}
    routes = [
        Route("/", wrapper.route("info", wrapper.info)),
        *(
            Route(f"{start}/_{name}{end}", wrapper.route(name, handler), methods=both)
            for (name, handler), start, end in product(searches.items(), ("", "/{indices}"), ("", "/"))
        ),
        *(Route(path, wrapper.route("health", wrapper.health)) for path in ("/_health", "/health")),
        *(Route(path, wrapper.route("metrics", wrapper.metrics)) for path in ("/_metrics", "/metrics")),
        Route("/_fusion/methods", wrapper.route("methods", wrapper.methods)),
        Route("/_fusion/suggest", wrapper.route("suggest", wrapper.suggest)),
        *(Route(f"/{name}", wrapper.route("ui", wrapper.page)) for name in _PAGES),
        Route("/{rest:path}", wrapper.route("other", wrapper.other), methods=[*both, "PUT", "DELETE", "PATCH"]),
    ]
    return Starlette(routes=routes)


class _Wrapper:
    def __init__(self, reranker: Reranker, token: str | None, max_searches: int, local_only: bool) -> None:
        self._reranker, self._access, self._local_only = reranker, Access(reranker, token), local_only
        self._pool, self._most, self._in_flight = ThreadPoolExecutor(max_searches, "search"), max_searches, 0
        self._metrics = Metrics()
        self._metrics.in_flight.set_function(lambda: self._in_flight)

    def route(self, name: str, handler: Handler) -> Handler:
        async def respond(request: Request) -> Response:
            started = monotonic()
            try:
                if self._local_only and not is_loopback(_host(request)):  # DNS rebinding
                    raise Refusal(
                        403, "this wrapper answers for localhost only: set RERANKER_TOKEN, or --allow-anonymous"
                    )
                if name != "health":
                    self._access.check(_credentials(request), for_operator=name == "metrics")
                response = await handler(request)
            except RerankerError as error:
                reply = error_reply(error)
                response = _json(request, reply, reply["status"])
            except ClientDisconnect:
                response = Response(status_code=499)
            response.headers.update(_HEADERS)
            if response.status_code == 401:
                response.headers["www-authenticate"] = 'Basic realm="reranker"'
            seconds = monotonic() - started
            self._metrics.requests.labels(name, response.status_code).observe(seconds)
            # Without the query string, which holds what people search for.
            log.info(
                "%s %a %d %.1f ms", request.method, request.scope["path"][:200], response.status_code, seconds * 1000
            )
            return response

        return respond

    async def search(self, request: Request) -> Response:
        body, indices = await _body(request), request.path_params.get("indices")
        params, credentials = dict(request.query_params), _credentials(request)
        return _json(request, await self._work(lambda: self._search(credentials, indices, params, parse_json(body))))

    async def msearch(self, request: Request) -> Response:
        started, lanes, credentials = monotonic(), asyncio.Semaphore(min(_LANES, self._most)), _credentials(request)
        body = await _body(request)
        await self._work(lambda: self._access.view(credentials))
        searches = await self._work(lambda: parse_msearch(body))

        async def one(header: Json, search: Json) -> Json:
            indices = header.pop("index", None) or request.path_params.get("indices")
            names = ",".join(map(str, indices)) if isinstance(indices, list) else indices and str(indices)
            params = dict(request.query_params) | header
            try:
                async with lanes:
                    return await self._work(lambda: self._search(credentials, names, params, search)) | {"status": 200}
            except RerankerError as error:
                return error_reply(error)

        responses = await asyncio.gather(*(one(*search) for search in searches))
        return _json(request, {"took": round((monotonic() - started) * 1000), "responses": responses})

    async def info(self, request: Request) -> Response:
        """Clients read the version to choose their dialect, so it is the cluster's own where that will say."""
        version = await self._work(lambda: self._access.view(_credentials(request)).cluster_version())
        about = {"name": "reranker", "cluster_name": "reranker", "cluster_uuid": "_na_", "version": version}
        return _json(request, about | {"tagline": "You Know, for Search"})

    async def health(self, request: Request) -> Response:
        """Open to all, so it names nothing."""
        is_able = await asyncio.to_thread(self._reranker.is_able)
        return _json(request, {"status": "ok" if is_able else "unavailable"}, 200 if is_able else 503)

    async def metrics(self, request: Request) -> Response:
        return Response(self._metrics.text(), headers={"content-type": CONTENT_TYPE_LATEST})

    async def methods(self, request: Request) -> Response:
        return _json(request, {"default": self._reranker.config.method, "methods": list(METHODS.functions)})

    async def suggest(self, request: Request) -> Response:
        typed = request.query_params.get("q", "")[:200]
        queries = await self._work(lambda: self._access.view(_credentials(request)).recorded_queries(typed, 10))
        return _json(request, {"queries": queries})

    async def page(self, request: Request) -> Response:
        name, kind = _PAGES[request.scope["path"].rpartition("/")[2]]
        return Response((files(__package__) / name).read_bytes(), media_type=kind)

    async def other(self, request: Request) -> Response:
        if "scroll" in (path := request.path_params["rest"]).split("/"):
            raise InputError("[scroll] has no right answer under rank fusion: page with from and size")
        raise InputError(f"no handler for [{request.method} /{path[:200]}]: the wrapper serves _search and _msearch")

    async def _work(self, job: Callable[[], T]) -> T:
        if self._in_flight >= self._most:
            raise Refusal(429, f"{self._most} searches are under way, which is the limit: try again shortly")
        self._in_flight += 1  # only the event loop's thread counts
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, job)
        finally:
            self._in_flight -= 1

    def _search(self, credentials: str, indices: str | None, params: Mapping[str, Any], body: Json) -> Json:
        started = monotonic()
        request = parse_search(params, body, self._reranker.config.timeout)
        view = self._access.view(credentials)
        engines = view.engines(request.arguments["timeout"])
        if indices and request.ignore_unavailable:
            indices = ",".join(part for part in indices.split(",") if matching(engines, part.strip())) or indices
        dsl = [request.arguments[name] for name in ("query", "filter", "post_filter", "highlight", "aggs")]
        check_dsl(dsl, has_filters=any(engine.is_filtered for engine in engines))
        try:
            results = view.search(**request.arguments, indices=indices, started=started)
        except SearchError as error:
            self._metrics.engines({}, error.failures)
            raise
        self._metrics.engines(results.seconds, results.failures)
        if results.failures and not request.allow_partial:
            raise SearchError("an engine failed, and [allow_partial_search_results] is false", results.failures, 503)
        return search_reply(results, monotonic() - started, request)


def _credentials(request: Request) -> str:
    return request.headers.get("authorization", "")


def _host(request: Request) -> str:
    host = request.headers.get("host", "")
    return host.rpartition(":")[0] if ":" in host and not host.endswith("]") else host


def _json(request: Request, value: Any, status: int = 200) -> Response:
    body = msgspec.json.encode(value)
    if b"pretty" in request.scope["query_string"] and request.query_params.get("pretty") not in (None, "false"):
        body = msgspec.json.format(body) + b"\n"
    return Response(body, status, media_type="application/json")


async def _body(request: Request) -> bytes:
    too_large = Refusal(413, f"the body is over {LARGEST_BODY >> 20} MB: send less")
    encoding, data = request.headers.get("content-encoding", "identity").lower(), bytearray()
    if int(request.headers.get("content-length", 0)) > LARGEST_BODY:
        raise too_large
    async for chunk in request.stream():
        data += chunk
        if len(data) > LARGEST_BODY:
            raise too_large
    if encoding == "identity" or not data:
        return bytes(data)
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or deflate
    try:
        unpacked = unpacker.decompress(data, LARGEST_BODY + 1)
    except zlib.error:
        unpacked = b""
    if len(unpacked) > LARGEST_BODY:
        raise too_large
    if not unpacker.eof or unpacker.unused_data:
        raise InputError(f"the body is not one whole {encoding[:20]} stream: send it plain or as gzip")
    return unpacked
