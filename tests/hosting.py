"""A wrapper in the test's own process, which starts much faster than `reranker serve`, and an embedding service."""

import json
import socket
import threading
from contextlib import closing, contextmanager
from math import cos, sin
from zlib import crc32

import requests
import uvicorn
from support import eventually, http_server

from reranker import Reranker
from reranker.config import Config, convert
from reranker.server.app import create_app


def reranker_of(**config):
    return closing(Reranker(config=convert({"timeout": 30} | config, Config, "config")))


@contextmanager
def serving(app):
    """The URL of an ASGI app that runs on a thread."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def hosted(**config):
    """The URL of a wrapper with this config."""
    with reranker_of(**config) as reranker, serving(create_app(reranker)) as url:
        yield url


def ask(url, path, body=None, user=None, method=None):
    """A list as the body is sent as lines."""
    lines = body if isinstance(body, list) else [body]
    return requests.request(
        method or ("GET" if body is None else "POST"),
        f"{url}/{path}",
        data=None if body is None else "".join(json.dumps(line) + "\n" for line in lines),
        headers={"content-type": "application/json"},
        auth=user and (user.name, user.password),
        timeout=60,
    )


def answer(url, path, body=None, user=None, method=None):
    """A reply in which nothing failed."""
    reply = ask(url, path, body, user, method)
    assert reply.ok and not reply.json().get("_shards", {}).get("failed"), reply.text
    return reply.json()


def ids(reply):
    return [hit["_id"] for hit in reply["hits"]["hits"]]


def direction(angle):
    return [cos(angle), sin(angle)]


def invented_vector(text):
    return direction(crc32(text.encode()) % 1000 / 1000)


def embedding_service():
    """In the shape of OpenAI's. Its vectors mean nothing."""

    def embed(request):
        texts = json.loads(request.body)["input"]
        return 200, {"data": [{"embedding": invented_vector(text)} for text in texts]}, {}

    return http_server(embed)


def relay(request, url):
    """Passes on a request that `http_server` got."""
    headers = {name: request.headers[name] for name in ("content-type", "authorization") if name in request.headers}
    reply = requests.request(request.method, url + request.path, data=request.body, headers=headers, timeout=60)
    return reply.status_code, reply.content, {}
