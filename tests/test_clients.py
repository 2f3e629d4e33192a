"""What stock clients send. `client_requests.jsonl` was recorded while each ran, unmodified, against the wrapper."""

import json
from pathlib import Path

import pytest
from comparing import at, differences, hits, in_process, scrolled

RECORDED = [json.loads(line) for line in Path(__file__).with_name("client_requests.jsonl").read_text().splitlines()]
SETTINGS = {"knn": True, "knn.derived_source.enabled": False}  # with it, a read by id breaks the shard on 3.5.0
PROPERTIES = {
    "url": {"type": "keyword"},
    "title": {"type": "text", "fields": {"suggest": {"type": "search_as_you_type"}}},
    "content": {"type": "text"},
    "kind": {"type": "keyword"},
    "price": {"type": "integer"},
    "day": {"type": "date"},
    "hint": {"type": "completion"},
    "embedding": {"type": "knn_vector", "dimension": 2, "method": {"name": "hnsw", "engine": "lucene"}},
}


def product(n):
    """Eight of the first 240 are roses."""
    word = "rose" if n % 30 == 0 else "spade"
    return {
        "id": str(n),
        "url": f"https://e.example/{n}",
        "title": f"{word} {n}",
        "content": f"a garden {word}" + " pad" * (n % 7),
        "kind": "abcd"[n % 4],
        "price": n,
        "day": f"{1800 + n}-01-01",
        "hint": f"{word} {n}",
        "embedding": [n, 1],
        "metadata": {"n": n},
    }


def fill(node, prefix):
    for name, numbers in {"one": range(130), "two": range(130, 240)}.items():
        node.ok(f"PUT /{prefix}-{name}", {"settings": SETTINGS, "mappings": {"properties": PROPERTIES}})
        lines = [line for n in numbers for line in ({"index": {"_id": n}}, product(n))]
        node.ok(f"POST /{prefix}-{name}/_bulk?refresh", lines)
