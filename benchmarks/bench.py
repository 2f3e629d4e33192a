"""The cluster and the files that benchmarks share, each made when first needed."""

import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from uuid import uuid4

from opensearchpy import helpers

from benchmarks import baselines, invented
from benchmarks.measuring import RERANKER, process
from reranker.local_node import LocalNode

FIELDS = {"url": {"type": "keyword"}, "title": {"type": "text"}, "text": {"type": "text"}}


class Bench:
    def __init__(self, stack: ExitStack, cluster: str | None) -> None:
        self._stack, self._cluster, self._unseen = stack, cluster, iter(invented.queries(200_000))
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.prefix = f"bench{uuid4().hex[:6]}"

    def queries(self, count: int) -> list[str]:
        """Queries that nothing has seen yet."""
        return list(islice(self._unseen, count))

    @cached_property
    def url(self) -> str:
        if not self._cluster:
            return self._stack.enter_context(node(self.prefix)).start()
        self._stack.callback(self.delete, "")
        return self._cluster

    def delete(self, part: str) -> None:
        indices = baselines.client(self.url).indices
        names = list(indices.get(index=f"{self.prefix}-{part}*"))
        for start in range(0, len(names), 50):
            indices.delete(index=names[start : start + 50])

    @cached_property
    def live(self) -> list[str]:
        """Eight indices of 15,000 documents."""
        names, client = [f"{self.prefix}-live-{engine}" for engine in range(8)], baselines.client(self.url)
        for engine, name in enumerate(names):
            body = {"settings": {"auto_expand_replicas": "0-1"}, "mappings": {"properties": FIELDS}}
            client.indices.create(index=name, body=body)
            helpers.bulk(client, invented.documents(engine, 15_000), index=name)
        self.settle("live")
        return names

    @cached_property
    def recorded(self) -> tuple[list[str], list[str]]:
        """The queries that 157 engines have recorded, and the baseline's indices of the same results."""
        texts = self.queries(1000)
        file = invented.write_csv(self.folder / "recorded.csv", invented.results(157, texts))
        process(*RERANKER, "index", file, "--prefix", f"{self.prefix}-rec-pages", "--cluster", self.url)
        names = baselines.index(self.url, file, f"{self.prefix}-rec-rows", 157)
        self.settle("rec")
        return texts, names

    def small_indices(self, count: int) -> str:
        """The pattern of so many indices of 200 documents."""
        client, prefix = baselines.client(self.url), f"{self.prefix}-small{count}"

        def create(engine: int) -> None:
            body = {"settings": {"number_of_replicas": 0}, "mappings": {"properties": FIELDS}}
            client.indices.create(index=f"{prefix}-{engine}", body=body)
            helpers.bulk(client, invented.documents(engine, 200, of=100 * count), index=f"{prefix}-{engine}")

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(create, range(count)))
        self.settle(f"small{count}")
        return f"{prefix}-*"

    def settle(self, part: str) -> None:
        """So that no merge runs beside a measurement."""
        indices = baselines.client(self.url).indices
        indices.forcemerge(index=f"{self.prefix}-{part}*", max_num_segments=1)
        indices.refresh(index=f"{self.prefix}-{part}*")


@contextmanager
def node(name: str, settings: dict[str, str] | None = None) -> Iterator[LocalNode]:
    own = LocalNode(name, settings=settings, plugins=["knn"])
    try:
        yield own
    finally:
        own.stop()
        shutil.rmtree(own.folder, ignore_errors=True)
