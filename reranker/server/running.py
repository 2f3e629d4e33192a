"""Runs the wrapper as a process of its own, or as several."""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from threading import Thread
from time import sleep
from types import FrameType
from typing import Any

import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from reranker.config import ClusterConfig, Config
from reranker.errors import ClusterError, InputError
from reranker.search.reranker import Reranker
from reranker.server.access import is_loopback
from reranker.server.app import create_app
from reranker.server.metrics import SHARED_FOLDER
from reranker.server.streams import STALL_SECONDS

LARGEST_HEAD = 128 << 10  # bytes of a request's line and headers
log = logging.getLogger("reranker")


@dataclass(frozen=True)
class ServerOptions:
    host: str
    port: int
    token: str | None
    allow_anonymous: bool
    max_searches: int  # of each worker
    workers: int = 1


def serve_forever(connect: Callable[[], Reranker], config: Config, options: ServerOptions) -> None:
    """On SIGTERM, finishes the searches under way and exits with status 0."""
    clusters = [config.cluster, *config.clusters.values()]
    forwards = any(isinstance(own, ClusterConfig) and own.forward_credentials for own in clusters)
    is_open = bool(options.token or forwards or options.allow_anonymous)
    if not (is_open or is_loopback(options.host)):
        raise InputError(
            f"anyone who reaches {options.host} could search: set RERANKER_TOKEN, set forward_credentials in the "
            "config, or pass --allow-anonymous"
        )
    with connect() as reranker, _listen(options.host, options.port) as listener:
        engines = _check_engines(reranker)

        def serve() -> None:
            app = create_app(reranker, token=options.token, max_searches=options.max_searches, local_only=not is_open)
            _serve(app, listener, config.timeout)

        host = f"[{options.host}]" if ":" in options.host else options.host
        address = f"http://{host}:{listener.getsockname()[1]}"
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn raises it again once it has drained
        log.info("serving %d engines at %s; the search page is %s/ui", engines, address, address)
        if options.workers == 1:
            serve()
        else:
            _supervise(serve, options.workers)


def _check_engines(reranker: Reranker) -> int:
    """A cluster that is down may come back, so only a mistake stops the start. Returns the number of engines."""
    engines = reranker.engines(2 * max(reranker.config.timeout, 3))
    are_mistakes = (isinstance(own.problem, ClusterError) and own.problem.status in (401, 403, 404) for own in engines)
    if all(are_mistakes):
        raise ClusterError(f"no engine can be served: {engines[0].problem if engines else 'check --indices'}")
    for engine in engines:
        if engine.problem:
            log.warning("%s cannot be asked now: %s", engine.name, engine.problem)
        elif engine.warning:
            log.warning("%s", engine.warning)
    return len(engines)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port} ({error.strerror}): choose another --port") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # so that the last bytes for a client that reads none are dropped too
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(3000 * STALL_SECONDS))
    return listener


def _serve(app: Starlette, listener: socket.socket, timeout: float) -> None:
    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            app.state.wrapper.is_draining = True
            super().handle_exit(sig, frame)

    gc.freeze()  # so that no collection during a search walks over the loaded modules
    settings = uvicorn.Config(
        app,
        http=_Protocol,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,  # longer than load balancers keep a connection
        timeout_graceful_shutdown=int(2 * timeout) + 5,
    )
    Server(settings).run([listener])


class _Protocol(HttpToolsProtocol):
    """uvicorn sets no limit on how long or large a request's headers are."""

    _head_timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def data_received(self, data: Any) -> None:
        super().data_received(data)
        if self._head_timer:
            self._head_bytes += len(data)
            if self._head_bytes > LARGEST_HEAD:
                self.transport.abort()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_timer, self._head_bytes = self.loop.call_later(STALL_SECONDS, self.transport.abort), 0

    def on_headers_complete(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer = None
        super().on_headers_complete()


def _supervise(serve: Callable[[], None], count: int) -> None:
    """Forks the workers, and replaces any that dies."""
    if not hasattr(os, "fork"):
        raise InputError("--workers needs Linux or macOS: run several wrappers instead")

    def work() -> None:
        Thread(target=_follow_parent, daemon=True).start()
        serve()

    with tempfile.TemporaryDirectory() as folder:
        os.environ[SHARED_FOLDER] = folder
        from prometheus_client.multiprocess import mark_process_dead

        workers: list[Any] = []
        try:
            while True:
                while len(workers) < count:
                    workers.append(multiprocessing.get_context("fork").Process(target=work))
                    workers[-1].start()
                wait([worker.sentinel for worker in workers])
                sleep(0.5)
                for worker in [worker for worker in workers if not worker.is_alive()]:
                    log.warning("a worker stopped with status %s, and is replaced", worker.exitcode)
                    mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
                    workers.remove(worker)
        finally:
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.join()


def _follow_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
