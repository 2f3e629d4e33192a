"""Other libraries as baselines. Another interpreter runs this file, and answers one JSON line with another."""

import json
import sys
from functools import cache
from pathlib import Path

import flashrank
import rerankers
from sentence_transformers import CrossEncoder, SentenceTransformer

cross_encoder, bi_encoder = cache(CrossEncoder), cache(SentenceTransformer)
flash_ranker, any_ranker = cache(flashrank.Ranker), cache(rerankers.Reranker)
# FlashRank takes only names that it knows, so the model under test goes into the folder of this one.
FLASHRANK_MODEL = "ms-marco-MiniLM-L-12-v2"


def score(model: str, query: str, texts: list[str]) -> list[float]:
    return cross_encoder(model, device="cpu").predict([(query, text) for text in texts]).tolist()


def with_rerankers(model: str, query: str, texts: list[str]) -> list[float]:
    ranked = any_ranker(model, model_type="cross-encoder", device="cpu").rank(query, texts)
    return [float(ranked.get_score_by_docid(place)) for place in range(len(texts))]


def with_flashrank(folder: str, query: str, texts: list[str]) -> list[float]:
    passages = [{"id": place, "text": text} for place, text in enumerate(texts)]
    ranked = flash_ranker(FLASHRANK_MODEL, folder).rerank(flashrank.RerankRequest(query, passages))
    return [float(own["score"]) for own in sorted(ranked, key=lambda own: own["id"])]


def embed(model: str, texts: list[str]) -> list[list[float]]:
    return bi_encoder(model, device="cpu").encode(texts).tolist()


def export_for_flashrank(model: str, folder: str) -> None:
    """As its own models are: an ONNX graph with a batch axis, an attention mask and 8-bit weights."""
    import torch
    from onnxruntime.quantization import quantize_dynamic

    encoder, home = cross_encoder(model, device="cpu"), Path(folder, FLASHRANK_MODEL)
    encoder.tokenizer.save_pretrained(home)
    encoder.model.config.save_pretrained(home)
    names = ["input_ids", "attention_mask", "token_type_ids"]
    example = encoder.tokenizer(["a", "b"], ["short", "a longer text"], padding=True, return_tensors="pt")
    torch.onnx.export(
        encoder.model.eval(),
        tuple(example[name] for name in names),
        home / "float.onnx",
        input_names=names,
        output_names=["logits"],
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in names} | {"logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    quantize_dynamic(home / "float.onnx", home / flashrank.Config.model_file_map[FLASHRANK_MODEL])


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        answer = globals()[function](*arguments)
        print(json.dumps(answer), file=answers, flush=True)
