"""`Reranker`, and the stages of its pipeline, one to a file."""
