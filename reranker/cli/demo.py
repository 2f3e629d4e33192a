"""The demo, on invented data."""

import csv
import os
import shutil
import sys
from pathlib import Path

from reranker.cli import options as o
from reranker.cli.terminal import say

EXAMPLE = Path(__file__).parent.parent / "example" / "results.csv"


def demo(cluster: o.ClusterUrl = None) -> None:
    """Index and search invented pages and results. The cluster's own search is shown too."""
    from reranker.local_node import LocalNode

    node = None if cluster else LocalNode()
    was_running = bool(node and node.process())
    try:
        url = node.start() if node else str(cluster)
        _show_live(url)
        _show_recorded(url)
    finally:
        if node and not was_running:
            node.stop()
    command = "reranker" if shutil.which("reranker") else f"{os.path.relpath(sys.executable)} -m reranker"
    say(f"Next: {command} serve --indices 'site-demo-*'")
    say(f"or:   {command} search 'bicycle chain' --indices 'demo-*'")


def _show_live(url: str) -> None:
    from reranker.cli.hits import print_hits
    from reranker.search.reranker import Reranker

    with Reranker(url, _index_pages(url), timeout=30) as reranker:
        print("Two invented sites, one on gardens and one on software, are searched for “prune tree branches”.")
        print("OpenSearch alone puts software first, because those words are rare there:\n")
        print_hits(reranker.search("prune tree branches", size=3, method="opensearch"))
        print("\nreranker sees which index suits the query:\n")
        print_hits(reranker.search("prune tree branches", size=3))
        print()


def _show_recorded(url: str) -> None:
    from reranker.cli.engines import index
    from reranker.cli.hits import print_hits
    from reranker.search.reranker import Reranker

    index([EXAMPLE], "demo", replace=True, cluster=url)
    with Reranker(url, "demo-alder,demo-birch,demo-cedar", timeout=30) as reranker:
        print("\nThree invented web engines were asked for “sourdough starter”. Each column is one engine's rank.")
        print("A line with = is another link to the same page. RRF puts first what the engines agree on:\n")
        print_hits(reranker.search("sourdough starter", size=5, method="rrf"))
        print("\nISR trusts a first place more, even where only one engine gave it:\n")
        print_hits(reranker.search("sourdough starter", size=5, method="isr"))


def _index_pages(url: str) -> list[str]:
    """Makes an ordinary index of each site, and returns their names."""
    from reranker.cluster.connection import Cluster
    from reranker.cluster.mappings import stamp
    from reranker.indexing.indices import Layout, create, existing, refresh
    from reranker.indexing.writing import write

    with EXAMPLE.with_name("pages.csv").open(encoding="utf-8", newline="") as file:
        pages = list(csv.DictReader(file))
    cluster, layout = Cluster(url), Layout("site-demo")
    indices = layout.indices(dict.fromkeys(page["engine"] for page in pages))
    fields = {"url": {"type": "keyword"}, "title": {"type": "text"}, "text": {"type": "text"}}
    new = indices.keys() - existing(cluster, indices, "live").keys()
    stamps = {indices[site]: stamp("live", site, "url", list(fields)) for site in new}
    create(cluster, {own: {"mappings": {"_meta": stamps[own], "properties": fields}} for own in stamps}, layout)
    write(cluster, ((indices[page.pop("engine")], page["url"], page) for page in pages), lambda _: None)
    refresh(cluster, list(indices.values()))
    return list(indices.values())
