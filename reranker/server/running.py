"""Runs the wrapper as a process of its own."""

import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable

import uvicorn

from reranker.config import ClusterConfig, Config
from reranker.errors import ClusterError, InputError
from reranker.search.reranker import Reranker
from reranker.server.access import is_loopback
from reranker.server.app import create_app

log = logging.getLogger("reranker")


def serve_forever(
    connect: Callable[[], Reranker],
    config: Config,
    host: str,
    port: int,
    token: str | None,
    allow_anonymous: bool,
    max_searches: int,
) -> None:
    """On SIGTERM, finishes the searches under way and exits with status 0."""
    clusters = [config.cluster, *config.clusters.values()]
    is_checked = token or any(isinstance(own, ClusterConfig) and own.forward_credentials for own in clusters)
    if not (is_checked or allow_anonymous or is_loopback(host)):
        raise InputError(
            f"anyone who reaches {host} could search: set RERANKER_TOKEN, set forward_credentials in the config, "
            "or pass --allow-anonymous"
        )
    with connect() as reranker:
        engines = reranker.engines()
        if all(engine.problem for engine in engines):
            raise ClusterError(f"no engine can be served: {engines[0].problem if engines else 'check --indices'}")
        for engine in (engine for engine in engines if engine.problem):
            log.warning("%s cannot be asked now: %s", engine.name, engine.problem)
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port} ({error.strerror}): choose another --port") from None
        app = create_app(
            reranker, token=token, max_searches=max_searches, local_only=not (is_checked or allow_anonymous)
        )
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        log.info("serving %d engines at %s; the search page is %s/ui", len(engines), address, address)
        gc.freeze()  # so that no collection during a search walks over the loaded modules
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again once it has drained
        settings = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than load balancers keep a connection
            timeout_graceful_shutdown=int(config.timeout) + 5,
        )
        uvicorn.Server(settings).run([listener])
