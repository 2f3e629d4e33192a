"""Six judged collections, laid out in indices in the ways that real clusters hold documents."""

import gzip
import json
import os
import random
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from opensearchpy import OpenSearch, helpers

COLLECTIONS = ("cranfield", "cisi", "med", "scifact", "dbpedia-5k", "trec-dl19")
FOLDER = Path(os.environ.get("RERANKER_DATA") or Path(__file__).parents[2] / "shared/data") / "collections"
_ENGLISH = {"type": "text", "analyzer": "english"}
PROPERTIES = {"url": {"type": "keyword"}, "title": _ENGLISH, "text": _ENGLISH}
_SCHEMAS = (
    ("title", "text"), ("headline", "body"), ("name", "content"),
    ("subject", "abstract"), ("label", "description"), ("heading", "passage"),
)  # fmt: skip
_CHUNK_WORDS = 40

Document = dict[str, Any]


class Collection(NamedTuple):
    documents: list[Document]
    queries: dict[str, str]
    qrels: dict[str, dict[str, int]]  # by URL

    def sample(self) -> dict[str, str]:
        """Up to 50 queries, evenly spread."""
        return dict(list(self.queries.items())[:: max(len(self.queries) // 50, 1)][:50])


@cache
def read(name: str) -> Collection:
    site = f"https://{name}.example/"
    with gzip.open(FOLDER / name / "corpus.jsonl.gz", "rt") as lines:
        rows = list(map(json.loads, lines))
    documents = [{"url": site + row["_id"], "title": row.get("title", ""), "text": row["text"]} for row in rows]
    qrels: dict[str, dict[str, int]] = {}
    for query, _, doc, grade in map(str.split, (FOLDER / name / "qrels.txt").read_text().splitlines()):
        qrels.setdefault(query, {})[site + doc] = int(grade)
    topics = map(json.loads, (FOLDER / name / "queries.jsonl").read_text().splitlines())
    return Collection(documents, {topic["_id"]: topic["text"] for topic in topics if topic["_id"] in qrels}, qrels)


def create(client: OpenSearch, index: str, documents: Iterable[Document], properties: Any, shards: int = 1) -> str:
    settings = {"number_of_shards": shards, "number_of_replicas": 0, "index.knn": "vector" in properties or None}
    body = {"settings": {name: value for name, value in settings.items() if value is not None}}
    client.indices.create(index=index, body=body | {"mappings": {"properties": properties}})
    helpers.bulk(client, ({"_id": number, **document} for number, document in enumerate(documents)), index=index)
    client.indices.refresh(index=index)
    return index


def build(client: OpenSearch, prefix: str, layout: str, shards: int = 1) -> dict[str, list[str]]:
    """Creates the layout. Returns the indices that each collection's queries search."""
    made: dict[str, list[str]] = {}
    for number, name in enumerate(COLLECTIONS):
        properties = {} if layout == "schemas" else PROPERTIES
        parts = enumerate(_parts(layout, number, read(name).documents))
        made[name] = [create(client, f"{prefix}-{name}-{part}", own, properties, shards) for part, own in parts]
    if layout == "dated":
        return made
    return dict.fromkeys(COLLECTIONS, [index for own in made.values() for index in own])  # noqa: RUF024


def _parts(layout: str, number: int, documents: list[Document]) -> Iterator[Iterable[Document]]:
    if layout == "schemas":
        title, text = _SCHEMAS[number]
        yield ({"url": own["url"], title: own["title"], text: own["text"]} for own in documents)
    elif layout == "dated":
        rest = random.Random(0).sample(documents, len(documents))
        for _ in range(5):
            half = len(rest) // 2
            yield rest[:half]
            rest = rest[half:]
        yield rest
    else:
        yield documents
    if layout == "copies" and number % 2 == 0:
        yield (chunk for document in documents for chunk in _chunks(document))


def _chunks(document: Document) -> Iterator[Document]:
    words = document["text"].split()
    for part, start in enumerate(range(0, len(words), _CHUNK_WORDS)):
        yield document | {
            "url": f"{document['url']}#part-{part}",
            "text": " ".join(words[start : start + _CHUNK_WORDS]),
        }
