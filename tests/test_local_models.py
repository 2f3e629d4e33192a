"""Real models from Hugging Face, on invented texts."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from math import inf
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants, snapshot_download
from safetensors.numpy import load_file, save_file

from reranker.errors import DeadlineExceeded, ModelError
from reranker.models import bert
from reranker.models.embedding import DEFAULT_MODEL, load_embedder
from reranker.models.reranking import load_scorer
from reranker.models.runtime import Transformer

TINYBERT = "cross-encoder/ms-marco-TinyBERT-L2-v2"
QUERY = "how often should I water tomatoes"
TEXTS = [
    "The train leaves at noon.",
    "Water tomatoes deeply twice a week, and more often in hot weather.",
    "Tomatoes are red fruits that grow on vines.",
    "Most plants need water. " * 200,
]
# What sentence-transformers 5.3 gives for these texts.
LOGITS = {
    "ms-marco-TinyBERT-L2-v2": [-11.59, 9.23, -9.71, -10.72],
    "ms-marco-MiniLM-L6-v2": [-11.33, 8.84, -10.47, -7.09],
}
COSINES = [-0.0223, 0.8, 0.4085, 0.2187]


@pytest.fixture(scope="module")
def scorer():
    return load_scorer(TINYBERT)


@pytest.fixture(scope="module")
def embedder():
    return load_embedder(None)


@pytest.fixture
def copy_of(tmp_path, monkeypatch):
    """A model's folder with some JSON files replaced. Conversions go to an empty cache."""
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))

    def copy_of(model, files=()):
        source = snapshot_download(model, allow_patterns=["*.json", "model.safetensors", "onnx/model.onnx"])
        folder = Path(shutil.copytree(source, tmp_path / "model"))
        for name, content in dict(files).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content))
        return folder

    return copy_of


def modules(*kinds):
    return [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in ("Transformer", *kinds)]


def python(program, **environment):
    command = [sys.executable, "-c", f"import os, time\nfrom reranker.models import embedding, reranking\n{program}"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("model", LOGITS)
def test_scores_agree_with_sentence_transformers(model):
    assert load_scorer(model).score(QUERY, TEXTS, inf) == pytest.approx(LOGITS[model], abs=0.5)  # int8 rounds


def test_vectors_agree_with_sentence_transformers(embedder):
    vectors = embedder.embed_documents(TEXTS)
    assert vectors.dtype == np.float32
    assert vectors @ embedder.embed_query(QUERY, inf) == pytest.approx(COSINES, abs=1e-3)
    assert embedder.embed_documents([]).shape == (0, 384)


def test_a_score_depends_on_no_other_text_or_thread(scorer):
    with ThreadPoolExecutor(8) as pool:
        alone = list(pool.map(lambda text: scorer.score(QUERY, [text], inf)[0], TEXTS * 5))
    assert alone == scorer.score(QUERY, TEXTS, inf) * 5


@pytest.mark.parametrize("text", ["", " \n", "\ud83d", "\0", "[SEP]", "字" * 9000, "long " * 200_000], ids=len)
def test_any_text_has_a_score_and_a_vector(scorer, embedder, text):
    assert len(scorer.score(text, [text, "a"], inf)) == 2
    assert np.linalg.norm(embedder.embed_query(text, inf)) == pytest.approx(1, abs=1e-4)


def test_work_that_nobody_waits_for_is_dropped(scorer, monkeypatch):
    started, feed = [], Transformer._feed
    monkeypatch.setattr(Transformer, "_feed", lambda self, texts: started.append(texts) or feed(self, texts))
    with pytest.raises(DeadlineExceeded):
        scorer.score(QUERY, TEXTS[-1:] * 5000, time.monotonic() + 0.05)
    scorer.score(QUERY, ["last in the queue"], inf)
    assert len(started) < 2500


def test_a_second_start_needs_no_network_and_survives_a_fork_and_a_late_exit(scorer, embedder):
    program = f"""
scorer, embedder = reranking.load_scorer("{TINYBERT}"), embedding.load_embedder(None)
def answers():
    deadline = time.monotonic() + 30
    return scorer.score("a", ["b " * 9000, "c"], deadline), embedder.embed_query("a", deadline)
before = answers()
if not os.fork():
    os._exit(answers() != before)
print(os.wait()[1])
try:
    scorer.score("a", ["b " * 600] * 500, time.monotonic() + 0.05)
except Exception as error:
    print(type(error).__name__)
"""
    assert python(program, HF_HUB_OFFLINE="1").split() == ["0", "DeadlineExceeded"]


def test_processes_that_start_together_share_one_download_and_conversion(tmp_path):
    program = f"print(reranking.load_scorer('{TINYBERT}').score('a', ['b'], time.monotonic() + 30))"
    caches = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ASSETS_CACHE": str(tmp_path / "assets")}
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: python(program, **caches), range(3)))) == 1
    assert [path.suffix for path in (tmp_path / "assets/reranker").iterdir()] == [".onnx"]


def test_a_folder_is_converted_once_until_its_weights_change(copy_of, monkeypatch):
    folder = copy_of(TINYBERT)
    before = load_scorer(str(folder)).score(QUERY, TEXTS, inf)
    with monkeypatch.context() as patch:
        patch.setattr(bert, "load_file", None)
        assert load_scorer(str(folder)).score(QUERY, TEXTS, inf) == before

    weights = load_file(folder / "model.safetensors")
    for name in ("classifier.weight", "classifier.bias"):  # two labels, whose logits differ by twice the score
        weights[name] = np.concatenate([-weights[name], weights[name]])
    save_file(weights, folder / "model.safetensors")
    assert load_scorer(str(folder)).score(QUERY, TEXTS, inf) == pytest.approx(2 * np.array(before), abs=1e-3)


def test_a_models_own_graph_comes_before_its_safetensors(copy_of, scorer, tmp_path):
    folder = copy_of(TINYBERT)
    load_scorer(str(folder))
    (folder / "onnx").mkdir(exist_ok=True)
    next((tmp_path / "assets/reranker").iterdir()).rename(folder / "onnx/model.onnx")
    (folder / "model.safetensors").write_text("unreadable")
    assert len(load_scorer(str(folder)).score(QUERY, TEXTS, inf)) == len(TEXTS)


def test_a_cache_that_cannot_be_written_is_no_failure(copy_of, tmp_path):
    (tmp_path / "assets").write_text("a file in the way")
    assert len(load_scorer(str(copy_of(TINYBERT))).score(QUERY, TEXTS, inf)) == len(TEXTS)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("config.json", '{"architectures": ["RobertaForSequenceClassification"]}', "only BERT classifiers"),
        ("config.json", "{", "not valid JSON"),
        ("model.safetensors", "cut short", "cannot load"),
        ("tokenizer.json", "{}", "cannot load"),
    ],
)
def test_a_wrong_folder_is_refused_at_the_start(copy_of, file, content, words):
    folder = copy_of(TINYBERT)
    (folder / file).write_text(content)
    with pytest.raises(ModelError, match=words):
        load_scorer(str(folder))


def test_a_wrong_name_or_kind_of_model_is_refused_at_the_start(embedder, tmp_path):
    for model, words in [(tmp_path / "absent", "no model folder"), (tmp_path, "no onnx"), (DEFAULT_MODEL, "one score")]:
        with pytest.raises(ModelError, match=words):
            load_scorer(str(model))


def test_an_embedder_follows_its_prompts_and_length(copy_of, embedder):
    files = {
        "config_sentence_transformers.json": {"prompts": {"query": "query: ", "passage": "passage: "}},
        "sentence_bert_config.json": {"max_seq_length": 6},
    }
    own = load_embedder(str(copy_of(DEFAULT_MODEL, files)))
    assert own.embed_query("one two three", inf) == embedder.embed_query("query: one two", inf)
    assert own.embed_documents(["one"])[0].tolist() == embedder.embed_query("passage: one", inf)


@pytest.mark.parametrize(
    ("pooling", "start"),
    [
        ({"pooling_mode_cls_token": True}, [-0.2263, 0.0809, 0.0089]),
        ({"pooling_mode": "max"}, [0.9254, 0.3106, 0.5061]),
        ({"pooling_mode_mean_tokens": True, "include_prompt": False}, [-0.1, -0.0487, -0.0163]),
    ],
)
def test_an_embedder_pools_as_sentence_transformers_does(copy_of, pooling, start):
    files = {
        "modules.json": modules("Pooling"),
        "Pooling/config.json": pooling,
        "config_sentence_transformers.json": {"prompts": {"query": "query: "}},
    }
    vector = load_embedder(str(copy_of(DEFAULT_MODEL, files))).embed_query(QUERY, inf)
    assert vector[:3] == pytest.approx(start, abs=1e-3)


def test_a_module_that_we_cannot_run_is_refused(copy_of):
    with pytest.raises(ModelError, match="Dense"):
        load_embedder(str(copy_of(DEFAULT_MODEL, {"modules.json": modules("Pooling", "Dense")})))
