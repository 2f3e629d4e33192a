"""Model services and scoring functions. The services are stand-ins that speak each product's documented shape."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf, nan
from threading import Event, Thread
from typing import NamedTuple

import numpy as np
import pytest

from reranker.errors import DeadlineExceeded, InputError, ModelError
from reranker.models import remote, reranking
from reranker.models.embedding import load_embedder
from reranker.models.reranking import load_scorer

KEY = "invented-key-123"
TEXTS = ["x" * length for length in range(1, 71)]
LENGTHS = list(range(1, 71))


class Request(NamedTuple):
    path: str
    authorization: str | None
    body: dict
    client_port: int


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append(Request(self.path, self.headers["authorization"], body, self.client_address[1]))
        status, reply = self.server.answer(body)
        if status is None:
            self.close_connection = True
            return
        content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("content-length", str(len(content)))
            self.send_header("location", "/elsewhere")
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("MODEL_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def hang():
    released = Event()
    yield lambda *arguments: released.wait() and (None, None)
    released.set()


def cohere(body):
    results = [{"index": at, "relevance_score": len(text)} for at, text in enumerate(body["documents"])]
    return 200, {"id": "1", "results": results[::-1]}


def tei(body):
    if "texts" not in body:
        return 422, "Failed to deserialize the JSON body into the target type: missing field `texts` at line 1"
    if len(body["texts"]) > 32:
        return 413, {"error": "batch size > maximum allowed batch size 32"}
    return 200, [{"index": at, "score": len(text)} for at, text in enumerate(body["texts"])][::-1]


def openai(body):
    return 200, {"data": [{"index": at, "embedding": [len(text), 1]} for at, text in enumerate(body["input"])][::-1]}


def in_turn(*answers):
    waiting = iter(answers)
    return lambda body: next(waiting)(body)


def test_the_shape_of_cohere_jina_vllm_and_llama_cpp(service):
    service.answer = cohere
    assert load_scorer("big", service.url, "${MODEL_KEY}").score("q", TEXTS, inf) == LENGTHS
    [request] = service.seen
    assert request[:3] == ("/v1/rerank", f"Bearer {KEY}", {"model": "big", "query": "q", "documents": TEXTS})


def test_the_shape_of_tei_is_learned_once(service):
    service.answer = tei
    scorer = load_scorer(None, service.url + "/rerank")
    assert scorer.score("q", TEXTS, inf) == scorer.score("q", TEXTS, inf) == LENGTHS
    assert ["documents" in request.body for request in service.seen] == [True] + [False] * 6
    assert service.seen[-1].body["truncate"] and service.seen[-1].authorization is None


def test_empty_and_broken_texts_are_sent_as_valid_ones(service):
    service.answer = cohere
    scorer = load_scorer(None, service.url)
    assert scorer.score("q", [], inf) == []
    scorer.score("q", ["", "a\ud83d"], inf)
    assert [request.body["documents"] for request in service.seen] == [[" ", "a?"]]


def test_embeddings_keep_their_order(service):
    service.answer = openai
    embedder = load_embedder("small", service.url)
    assert embedder.embed_query("abc", inf) == [3, 1]
    assert embedder.embed_documents(TEXTS)[:, 0].tolist() == LENGTHS
    assert service.seen[0][:3] == ("/v1/embeddings", None, {"model": "small", "input": ["abc"]})


def test_documents_wait_out_a_rate_limit_but_a_query_does_not(service, monkeypatch):
    monkeypatch.setattr(remote, "_RETRY_PAUSES", (0, 0))
    service.answer = in_turn(*[lambda body: (429, "slow down")] * 3, openai)
    embedder = load_embedder(None, service.url)
    with pytest.raises(ModelError, match="429"):
        embedder.embed_query("a", inf)
    assert embedder.embed_documents(["a"]).tolist() == [[1, 1]]


@pytest.mark.parametrize("vectors", [[[1]], [[1], []], [[1], [1, 2]], [[1], [nan]], [[1], [1e300]], [[1], "AAAA"]])
def test_wrong_vectors_are_refused(service, vectors):
    service.answer = lambda body: (200, {"data": [{"embedding": vector} for vector in vectors]})
    with pytest.raises(ModelError):
        load_embedder(None, service.url).embed_documents(["a", "b"])


@pytest.mark.parametrize("results", [[(0, 1)], [(0, 1), (0, 2)], [(0, 1), (-1, 2)], [(0, 1), (1, nan)], [(0, None)]])
def test_wrong_scores_are_refused(service, results):
    service.answer = lambda body: (200, {"results": [{"index": at, "relevance_score": score} for at, score in results]})
    with pytest.raises(ModelError):
        load_scorer(None, service.url).score("q", ["a", "b"], inf)


@pytest.mark.parametrize(
    ("status", "words"), [(200, "cannot be read"), (307, "redirects"), (401, "credentials"), (500, "no good")]
)
def test_a_failure_is_one_line_without_secrets(service, status, words):
    service.answer = lambda body: (status, f"no good:\n{KEY} in-the-query")
    url = service.url.replace("//", "//user:hunter2@") + "?key=in-the-query"
    with pytest.raises(ModelError, match=words) as caught:
        load_scorer(None, url, "${MODEL_KEY}").score("q", ["a"], inf)
    assert not any(text in str(caught.value) for text in (KEY, "hunter2", "in-the-query", "\n"))
    assert len(service.seen) == 1


def test_a_dropped_connection_is_tried_once_more(service):
    service.answer = in_turn(lambda body: (None, None), cohere, *[lambda body: (None, None)] * 2)
    scorer = load_scorer(None, service.url)
    assert scorer.score("q", ["a"], inf) == [1]
    with pytest.raises(ModelError, match="cannot reach"):
        scorer.score("q", ["a"], inf)


def test_what_hangs_is_left_at_the_deadline(service, hang):
    service.answer = hang
    for scorer in (load_scorer(None, service.url), load_scorer(hang)):
        with pytest.raises(DeadlineExceeded) as caught:
            scorer.score("q", ["a"], time.monotonic() + 0.05)
        assert caught.value.status == 504
    with pytest.raises(DeadlineExceeded):
        load_embedder(None, service.url).embed_query("q", time.monotonic() + 0.05)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_its_own_connection(service):
    service.answer = cohere
    scorer = load_scorer(None, service.url)
    scorer.score("q", ["a"], inf)
    child = os.fork()
    if not child:
        with suppress(BaseException):
            scorer.score("q", ["a"], time.monotonic() + 20)
            os._exit(0)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    scorer.score("q", ["a"], inf)
    before, in_child, after = (request.client_port for request in service.seen)
    assert before == after != in_child


def test_wrong_settings_are_refused_at_once(service):
    for arguments in [(None,), (None, "localhost"), (None, service.url, KEY), ("m", None, KEY), (len, service.url)]:
        with pytest.raises(InputError) as caught:
            load_scorer(*arguments)
        assert KEY not in str(caught.value)


def test_a_function_may_return_any_sequence_of_numbers():
    scorer = load_scorer(lambda query, texts: np.array([text.count(query) for text in texts]))
    assert scorer.score("a", ["aa", "b"], inf) == [2, 0]


@pytest.mark.parametrize("answer", [[1], [1, 2, 3], [1, nan], [1, inf], None, "12", {0: 1, 1: 2}, [[1], [2]]])
def test_a_wrong_answer_of_a_function_is_refused(answer):
    with pytest.raises(ModelError):
        load_scorer(lambda query, texts: answer).score("q", ["a", "b"], inf)


def test_the_error_of_a_function_is_named_but_not_quoted():
    with pytest.raises(ModelError, match=r"KeyError \(test_remote_models.py, line") as caught:
        load_scorer(lambda query, texts: {}[KEY]).score("q", ["a"], inf)
    assert KEY not in str(caught.value) and isinstance(caught.value.__cause__, KeyError)


def test_calls_that_hang_do_not_pile_up(hang, monkeypatch):
    monkeypatch.setattr(reranking, "_MAX_CALLS", 1)
    scorer = load_scorer(hang)
    with pytest.raises(DeadlineExceeded):
        scorer.score("q", ["a"], time.monotonic() + 0.3)
    with pytest.raises(ModelError, match="have not returned"):
        scorer.score("q", ["a"], time.monotonic() + 0.3)


def test_only_local_models_need_the_extra(service):
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["onnxruntime", "onnx", "tokenizers", "huggingface_hub", "safetensors"]))
from reranker.models import embedding, mixing, passages, reranking
reranking.load_scorer(None, "{service.url}"), embedding.load_embedder(None, "{service.url}")
print("remote")
embedding.load_embedder(None)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "remote\n" and "opensearch-reranker[models]" in done.stderr
