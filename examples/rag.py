"""Passages for a language model, behind FastAPI.

RERANKER_CLUSTER=http://localhost:9200 INDICES='docs,forum-*' uvicorn examples.rag:app
"""

import os

from fastapi import FastAPI

from reranker import Reranker

app = FastAPI()
search = Reranker(os.environ["RERANKER_CLUSTER"], os.environ["INDICES"], rerank="cross-encoder/ms-marco-TinyBERT-L2-v2")


@app.get("/prompt")
async def prompt(question: str) -> dict[str, object]:
    results = await search.asearch(question, size=3)
    # If the model was late, hits have no passage, and `failures` says so.
    sources = [f"[{number}] {hit.passage or hit.source}" for number, hit in enumerate(results.hits, 1)]
    return {
        "prompt": "\n\n".join(["Answer from these sources, and cite them.", *sources, question]),
        "links": [hit.url for hit in results.hits],
        "failures": results.failures,
    }
