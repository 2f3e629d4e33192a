"""The ASGI app, and which endpoint answers each path."""

from collections.abc import Iterator
from functools import partial

from starlette.applications import Starlette
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from reranker.errors import InputError, RerankerError
from reranker.search.reranker import Reranker
from reranker.server import documents, metadata, page, searches
from reranker.server.calls import Endpoint
from reranker.server.exchange import Exchange
from reranker.server.refusals import Refusal
from reranker.server.wrapper import Handler, Wrapper

MOST_IN_FLIGHT = 64
_READ, _SEND = "GET", "GET POST"
# Each route's name in the metrics, its methods, its paths and its endpoint. `?` stands for an optional `/{indices}`.
_ENDPOINTS: list[tuple[str, str, str, Endpoint]] = [
    ("search", _SEND, "?/_search", searches.search),
    ("count", _SEND, "?/_count", searches.count),
    ("search", _SEND, "?/_search/template", searches.search_template),
    ("scroll", _SEND, "/_search/scroll /_search/scroll/{id}", searches.scroll),
    ("scroll", "DELETE", "/_search/scroll /_search/scroll/{id}", searches.clear_scroll),
    ("pit", "POST", "/{indices}/_search/point_in_time /{indices}/_pit", searches.open_pit),
    ("pit", "DELETE", "/_search/point_in_time /_search/point_in_time/_all /_pit", searches.close_pit),
    ("document", _READ, "/{indices}/_doc/{id:path}", documents.document),
    ("document", _READ, "/{indices}/_source/{id:path}", documents.source),
    ("document", _SEND, "?/_mget", documents.documents),
    ("info", _READ, "/", metadata.info),
    ("info", _READ, "/_cluster/health /_cluster/health/{indices}", metadata.cluster_health),
    ("metadata", _READ, "?/_mapping ?/_mappings", metadata.mapping),
    ("metadata", _READ, "?/_mapping/field/{fields}", metadata.field_mapping),
    ("metadata", _SEND, "?/_field_caps", metadata.field_caps),
    ("metadata", _READ, "?/_settings ?/_settings/{name}", metadata.settings),
    ("metadata", _READ, "?/_alias ?/_aliases ?/_alias/{name}", metadata.aliases),
    ("methods", _READ, "/_fusion/methods", page.methods),
    ("suggest", _READ, "/_fusion/suggest", page.suggest),
]
_MULTI = [("?/_msearch", searches.search), ("?/_msearch/template", searches.search_template)]
_WRITES = {"_doc", "_create", "_update", "_bulk", "_update_by_query", "_delete_by_query", "_reindex", "_refresh"}


def create_app(
    reranker: Reranker, *, token: str | None = None, max_searches: int = MOST_IN_FLIGHT, local_only: bool = False
) -> Starlette:
    """The wrapper, to serve or to mount in another app.

    Args:
        reranker: the engines to serve.
        token: what callers must send, as a bearer token or a password.
        max_searches: past this many running or waiting, the answer is 429.
        local_only: refuse requests addressed to a host other than loopback, as a web page's would be.
    """
    wrapper = Wrapper(reranker, token, max_searches, local_only)
    table: list[tuple[str, str, str, Handler]] = [
        *((name, methods, paths, partial(wrapper.single, endpoint)) for name, methods, paths, endpoint in _ENDPOINTS),
        *(("msearch", _SEND, paths, partial(wrapper.multi, endpoint)) for paths, endpoint in _MULTI),
        ("health", _READ, "/_health /health", partial(_health, wrapper)),
        ("metrics", _READ, "/_metrics /metrics", partial(_metrics, wrapper)),
        *(("ui", _READ, f"/{path}", partial(_file, *file)) for path, file in page.FILES.items()),
        ("metadata", _READ, "/{indices}", partial(_index, wrapper)),
        ("other", "GET POST PUT DELETE PATCH", "/{rest:path}", _not_served),
    ]
    routes = [
        Route(path, _Route(wrapper, name, handler), methods=methods.split())
        for name, methods, paths, handler in table
        for path in _paths(paths)
    ]
    app = Starlette(routes=routes)
    app.state.wrapper = wrapper
    return app


class _Route:
    def __init__(self, wrapper: Wrapper, name: str, handler: Handler) -> None:
        self._respond = partial(wrapper.respond, name, handler)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._respond(Exchange(scope, receive, send))


def _paths(patterns: str) -> Iterator[str]:
    """Each also with a slash at its end, which some clients add."""
    for pattern in patterns.split():
        for path in dict.fromkeys([pattern.replace("?", ""), pattern.replace("?", "/{indices}")]):
            yield path
            if not path.endswith(("/", ":path}")):
                yield f"{path}/"


async def _health(wrapper: Wrapper, exchange: Exchange) -> None:
    """Open to all, so it names nothing."""

    def is_able() -> bool:
        timeout = min(wrapper.reranker.config.timeout, 3)
        responsive = wrapper.reranker.pipeline.catalog.responsive(timeout)
        try:
            return bool(responsive) and any(
                not engine.problem and engine.cluster in responsive for engine in wrapper.reranker.engines(0)
            )
        except RerankerError:
            return False

    is_ok = await wrapper.in_background(is_able)
    await exchange.reply(exchange.encoded({"status": "ok" if is_ok else "unavailable"}), 200 if is_ok else 503)


async def _metrics(wrapper: Wrapper, exchange: Exchange) -> None:
    text, kind = wrapper.metrics.text()
    await exchange.reply(text, kind=kind)


async def _file(name: str, kind: str, exchange: Exchange) -> None:
    await exchange.reply(page.read_file(name), kind=f"{kind}; charset=utf-8")


async def _index(wrapper: Wrapper, exchange: Exchange) -> None:
    indices = exchange.request.path_params["indices"]
    if indices.startswith("_") and indices != "_all":
        await _not_served(exchange)
    else:
        await wrapper.single(metadata.exists if exchange.request.method == "HEAD" else metadata.index, exchange)


async def _not_served(exchange: Exchange) -> None:
    method, path = exchange.request.method, exchange.request.scope["path"][:200]
    if method in ("PUT", "DELETE", "PATCH") or _WRITES.intersection(path.split("/")):
        message = f"[{method} {path}] is a write, and this wrapper only reads: send writes to the cluster itself"
        raise Refusal(405, message, "illegal_argument_exception")
    raise InputError(f"[{method} {path}] is not served by this wrapper: send it to the cluster itself")
