"""What tests share besides fixtures. All documents and results in the tests are invented."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
import requests
from opensearchpy import OpenSearch, helpers

from reranker import Reranker
from reranker.config import Config, convert
from reranker.local_node import LocalNode

# Test nodes do little work, so Java's slow optimizing compiler never pays off.
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:-AlwaysPreTouch"
KEYWORD_URL = {"url": {"type": "keyword"}}


class Space:
    """Indices under a prefix of their own. Tests touch no others."""

    def __init__(self, url):
        self.url, self.prefix, self.client = url, f"t{uuid4().hex[:8]}", OpenSearch(url, timeout=120)
        self.all = f"{self.prefix}-*"
        self._rerankers = []

    def __call__(self, name):
        return f"{self.prefix}-{name}"

    def index(self, name, documents, properties=KEYWORD_URL, **settings):
        body = {"settings": {"auto_expand_replicas": "0-1", **settings}, "mappings": {"properties": properties}}
        self.client.indices.create(index=self(name), body=body)
        actions = ({"_index": self(name), "_id": str(n), "_source": doc} for n, doc in enumerate(documents))
        helpers.bulk(self.client, actions, refresh=True)
        return self(name)

    def ranked(self, name, urls, **options):
        """An index in which a search for "x" returns the URLs in this order."""
        documents = [{"url": url, "title": f"{name} {n}", "text": "x" + " pad" * n} for n, url in enumerate(urls)]
        return self.index(name, documents, **options)

    def alias(self, name, index, **body):
        self.client.indices.put_alias(index=index, name=self(name), body=body or None)
        return self(name)

    def reranker(self, indices=None, timeout=30, **config):
        indices = indices or (None if "engines" in config else self.all)
        self._rerankers.append(Reranker(self.url, indices, timeout=timeout, config=convert(config, Config, "config")))
        return self._rerankers[-1]

    def names(self):
        return sorted(self.client.indices.get(index=self.all, expand_wildcards="open,closed"))

    def contents(self, name):
        self.client.indices.refresh(index=self(name))
        return {hit["_id"]: hit["_source"] for hit in helpers.scan(self.client, index=self(name))}

    @property
    def into(self):
        return "--prefix", self.prefix, "--cluster", self.url

    @property
    def engines(self):
        return "--indices", self.all, "--cluster", self.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for reranker in self._rerankers:
            reranker.close()
        if names := self.names():
            self.client.indices.delete(index=",".join(names))
        self.client.close()


class QuickNode(LocalNode):
    def _program(self, distribution, config):
        script, environment = super()._program(distribution, config)
        return script, environment | {"OPENSEARCH_JAVA_OPTS": QUICK_START}


@contextmanager
def fresh_node(name, settings=None):
    node = QuickNode(f"{name}-{uuid4().hex[:6]}", settings=settings)
    try:
        node.start()
        yield node
    finally:
        node.stop()
        shutil.rmtree(node.folder, ignore_errors=True)


@contextmanager
def wrapper(*arguments, **env):
    command = [sys.executable, "-m", "reranker", "serve", "--port", "0", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as file:
        process = subprocess.Popen(command, stderr=file, env=os.environ | env)
        try:
            eventually(lambda: "serving" in log.read_text() or process.poll() is not None, 60)
            port = re.search(r"serving .*? at http://\S+:(\d+)", log.read_text())
            assert port, log.read_text()
            yield SimpleNamespace(url=f"http://127.0.0.1:{port[1]}", process=process, log=log.read_text)
        finally:
            process.kill()
            process.wait()


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may leave before the answer
            super().handle_error(request, address)


@contextmanager
def http_server(answer, port=0):
    """`answer(request)` returns a status, a body and headers. Requests are kept in `.seen`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
            request.at = time.monotonic()
            seen.append(request)
            status, reply, headers = answer(request)
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    seen = []
    with Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", seen=seen)
        finally:
            server.shutdown()


def relay(request, url):
    """An answer for `http_server`: what the real cluster says."""
    headers = {"content-type": request.headers["content-type"]}
    reply = requests.request(request.method, url + request.path, data=request.body, headers=headers)
    return reply.status_code, reply.content, {}


def eventually(check, seconds=10):
    deadline = time.monotonic() + seconds
    while not (outcome := check()):
        assert time.monotonic() < deadline, f"not so after {seconds} s"
        time.sleep(0.02)
    return outcome


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def program(*names):
    folders = os.environ["PATH"] + ":/usr/sbin"
    found = next(filter(None, (shutil.which(name, path=folders) for name in names)), None)
    return found or pytest.skip(f"{names[0]} is not installed")


def urls(hits):
    return [hit.url for hit in hits]
