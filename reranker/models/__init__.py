"""Embedding and reranking models: local, over HTTP, or a Python function."""
