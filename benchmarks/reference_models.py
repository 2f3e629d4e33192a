"""sentence-transformers as a baseline. Another interpreter runs this file, and answers one JSON line with another."""

import json
import sys
from functools import cache

from sentence_transformers import CrossEncoder, SentenceTransformer

cross_encoder, bi_encoder = cache(CrossEncoder), cache(SentenceTransformer)


def score(model: str, query: str, texts: list[str]) -> list[float]:
    return cross_encoder(model, device="cpu").predict([(query, text) for text in texts]).tolist()


def embed(model: str, texts: list[str]) -> list[list[float]]:
    return bi_encoder(model, device="cpu").encode(texts).tolist()


def export(model: str, file: str) -> None:
    """Writes the ONNX graph that model hubs offer: float, with a batch axis and an attention mask."""
    import torch

    encoder = cross_encoder(model, device="cpu")
    names = ["input_ids", "attention_mask", "token_type_ids"]
    example = encoder.tokenizer(["a", "b"], ["short", "a longer text"], padding=True, return_tensors="pt")
    torch.onnx.export(
        encoder.model.eval(),
        tuple(example[name] for name in names),
        file,
        input_names=names,
        output_names=["logits"],
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in names} | {"logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        function, *arguments = json.loads(line)
        answer = {"score": score, "embed": embed, "export": export}[function](*arguments)
        print(json.dumps(answer), file=answers, flush=True)
