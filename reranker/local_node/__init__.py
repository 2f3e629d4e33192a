"""The local node: a real OpenSearch from conda-forge, with its own Java, on loopback."""

from reranker.local_node.node import VERSION, LocalNode

__all__ = ["VERSION", "LocalNode"]
