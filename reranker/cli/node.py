"""The local node, and the demo that runs on it."""

import os
import shutil
import sys
from pathlib import Path

import typer

from reranker.cli import options as o
from reranker.cli.terminal import say

local = typer.Typer(help="Run a real OpenSearch on this machine, with no Docker or Java needed.", rich_markup_mode=None)
EXAMPLE = Path(__file__).parent.parent / "example" / "results.csv"


@local.command()
def start() -> None:
    """Install and start the node, as far as that is needed, and print its URL."""
    from reranker.local_node import LocalNode

    print(LocalNode().start())


@local.command()
def stop() -> None:
    """Stop the node. Its data stays."""
    from reranker.local_node import LocalNode

    print("stopped" if LocalNode().stop() else "not running")


@local.command()
def status() -> None:
    """Say whether the node runs, and where."""
    from reranker.local_node import LocalNode

    node = LocalNode()
    state = f"running at {url}" if (url := node.url()) else "starting" if node.process() else "stopped"
    print(f"{state}; its data is in {node.folder}")


def demo(cluster: o.ClusterUrl = None) -> None:
    """Index invented results of three engines, and show a fused search."""
    from reranker.cli.engines import index
    from reranker.cli.hits import print_hits
    from reranker.local_node import LocalNode
    from reranker.search.reranker import Reranker

    node = None if cluster else LocalNode()
    is_borrowed = not node or node.process()
    try:
        url = node.start() if node else cluster
        index([EXAMPLE], "demo", replace=True, cluster=url)
        with Reranker(url, "demo-alder,demo-birch,demo-cedar", timeout=30) as reranker:
            print("\nThree invented engines were asked for “sourdough starter”. Each column is one engine's rank.")
            print("A line with = is another link to the same page. RRF puts first what the engines agree on:\n")
            print_hits(reranker.search("sourdough starter", size=5))
            print("\nISR trusts a first place more, even where only one engine gave it:\n")
            print_hits(reranker.search("sourdough starter", size=5, method="isr"))
    finally:
        if node and not is_borrowed:
            node.stop()
    command = "reranker" if shutil.which("reranker") else f"{os.path.relpath(sys.executable)} -m reranker"
    say(f"Next: {command} search 'bicycle chain' --indices 'demo-*'")
    say(f"or:   {command} serve --indices 'demo-*'")
