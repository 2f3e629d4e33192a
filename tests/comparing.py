"""Compares the wrapper's replies with a node's."""

import json
import math
from contextlib import contextmanager

import requests
from starlette.testclient import TestClient

from reranker import create_app

# These say how the work was done, or are the wrapper's own.
MAY_DIFFER = {"took", "_shards", "_shard", "_node", "_scroll_id", "pit_id", "_explanation", "_fusion", "fusion"}
ONLY_PRESENT = {"profile", "phase_took", "processor_results"}


class Host:
    """A node or a wrapper. A request is a line such as "GET /_search?q=x", and a body. A list is sent as NDJSON."""

    def __init__(self, send):
        self._send = send

    def __call__(self, line, body=None):
        method, _, path = line.partition(" ")
        lines = body if isinstance(body, list) else [body]
        data = "".join(json.dumps(own) + "\n" for own in lines if own is not None)
        kind = "application/x-ndjson" if isinstance(body, list) else "application/json"
        reply = self._send(method, path, data.encode(), {"content-type": kind})
        return reply.status_code, reply.json() if reply.content else {}

    def text(self, line):
        return self._send(*line.split(), b"", {}).text

    def ok(self, line, body=None):
        status, reply = self(line, body)
        assert status in (200, 201), reply
        return reply

    def search(self, indices, **body):
        return self.ok(f"POST /{indices}/_search", body)

    def refusal(self, line, body=None):
        status, reply = self(line, body)
        assert status == 400, reply
        return reply["error"]["reason"]


def at(url):
    return Host(lambda method, path, data, headers: requests.request(method, url + path, data=data, headers=headers))


@contextmanager
def in_process(reranker):
    with TestClient(create_app(reranker)) as client:
        yield Host(lambda method, path, data, headers: client.request(method, path, content=data, headers=headers))


def differences(theirs, ours, where=""):
    """Each place at which two replies differ. Of an error, only its type counts."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        theirs, ours = _essence(theirs), _essence(ours)
        parts = [(theirs.get(name, "absent"), ours.get(name, "absent"), f"{where}.{name}") for name in theirs | ours]
    elif isinstance(theirs, list | tuple) and isinstance(ours, list | tuple) and len(theirs) == len(ours):
        parts = [(a, b, f"{where}[{n}]") for n, (a, b) in enumerate(zip(theirs, ours, strict=True))]
    else:
        is_close = isinstance(theirs, float) and isinstance(ours, float) and math.isclose(theirs, ours, rel_tol=1e-5)
        return [] if is_close or theirs == ours else [f"{where}: {str(ours)[:200]}, not {str(theirs)[:200]}"]
    return [difference for part in parts for difference in differences(*part)]


def _essence(reply):
    kept = {name: name in ONLY_PRESENT or own for name, own in reply.items() if name not in MAY_DIFFER}
    if isinstance(kept.get("error"), dict):
        kept["error"] = kept["error"]["type"]
    if kept.get("ext", {}).keys() <= MAY_DIFFER:
        kept.pop("ext", None)
    if kept.get("terminated_early") is False:
        del kept["terminated_early"]
    return kept


def hits(reply):
    return reply["hits"]["hits"]


def sources(reply, field="url"):
    return [hit["_source"].get(field) for hit in hits(reply)]


def scrolled(hosts, path, body):
    """Every reply of a scroll but the last, empty one. The hosts take turns."""
    replies = [hosts[0].ok(f"POST {path}", body)]
    while hits(replies[-1]):
        assert len(replies) < 100
        step = {"scroll": "1m", "scroll_id": replies[-1]["_scroll_id"]}
        replies.append(hosts[len(replies) % len(hosts)].ok("POST /_search/scroll", step))
    hosts[-1].ok("DELETE /_search/scroll", {"scroll_id": replies[-1]["_scroll_id"]})
    return replies[:-1]


def searched_after(hosts, path, body):
    """Every page but the last, empty one. The hosts take turns."""
    replies = [hosts[0].ok(f"POST {path}", body)]
    while hits(replies[-1]):
        assert len(replies) < 100
        after = {"search_after": hits(replies[-1])[-1]["sort"]}
        replies.append(hosts[len(replies) % len(hosts)].ok(f"POST {path}", body | after))
    return replies[:-1]
