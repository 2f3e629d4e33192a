"""The commands of the local node."""

import typer

local = typer.Typer(help="Run a real OpenSearch on this machine. It needs no Docker or Java.", rich_markup_mode=None)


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
    url = node.url()
    if url:
        state = f"running at {url}"
    elif node.process():
        state = "starting"
    else:
        state = "stopped"
    print(f"{state}; its data is in {node.folder}")
