"""Ranks sentences against a query with all-MiniLM-L6-v2, compiled once for every batch and length.

Fails unless every embedding is within 1e-4 of eager PyTorch's, and in int8 has a cosine of 0.995.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import torch
from transformers import AutoModel, AutoTokenizer

import hostjit

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOLERANCE = 1e-4
LEAST_COSINE = 0.995
QUERY = "How can I make my neural network run faster on a laptop without a GPU?"
SENTENCES = [
    "Fusing small operations into one kernel speeds up model inference on a CPU.",
    "The cat fell asleep on the warm keyboard.",
    "Quantising the weights to eight bits makes deep learning models smaller and quicker.",
    "Simmer the tomatoes with garlic and basil for twenty minutes, then season to taste.",
    "A just-in-time compiler turns a program into machine code while it runs.",
    "Rain is expected on Tuesday.",
    "My old laptop gets hot and loud whenever I open more than ten browser tabs.",
    "The night train from Vienna crosses the Alps in the dark, stops twice in the small hours, and "
    "reaches Venice just as the market traders are setting out their fish and vegetables.",
]


class Embedder(torch.nn.Module):
    """The encoder, the mean over the tokens that are not padding, and unit length."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder(input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).to(tokens.dtype)
        mean = (tokens * mask).sum(1) / mask.sum(1).clamp(min=1e-9)
        return torch.nn.functional.normalize(mean, dim=1)


def milliseconds(functions: list[Callable[..., object]], inputs: dict) -> list[float]:
    """The median latency of each function. They take turns, so that noise falls on all alike."""
    samples: list[list[float]] = [[] for _ in functions]
    for _ in range(15):
        for function, times in zip(functions, samples, strict=True):
            start = time.perf_counter()
            function(**inputs)
            times.append(time.perf_counter() - start)
    return [1e3 * statistics.median(times) for times in samples]


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    query = parser.parse_args().query

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = Embedder(AutoModel.from_pretrained(MODEL)).eval()
    longest = model.encoder.config.max_position_embeddings

    def tokenize(texts: list[str]) -> dict[str, torch.Tensor]:
        batch = tokenizer(
            texts, padding=True, truncation=True, max_length=longest, return_tensors="pt"
        )
        return {name: batch[name] for name in ("input_ids", "attention_mask")}

    example = tokenize(SENTENCES[:2])
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("tokens", max=longest)}
    start = time.perf_counter()
    shapes = dict.fromkeys(example, sizes)
    embed = hostjit.from_torch(model, (), example, shapes)
    total, stats = time.perf_counter() - start, embed.stats()
    print(
        f"\n{MODEL}: compiled once in {stats['compile_seconds']:.2f} s to {stats['kernels']} "
        f"kernels, after {total - stats['compile_seconds']:.1f} s of tracing and import"
    )

    embed_int8 = hostjit.from_torch(model, (), example, shapes, precision="int8")

    print(f"\nQuery: {query}")
    scores = embed(**tokenize(SENTENCES)) @ embed(**tokenize([query]))[0]
    for score, sentence in sorted(zip(scores.tolist(), SENTENCES, strict=True), reverse=True):
        print(f"  {score:6.3f}  {sentence if len(sentence) <= 88 else sentence[:85] + '...'}")

    print(f"\nAt {torch.get_num_threads()} threads:")
    print("  batch  tokens  eager ms  exact ms  speed-up  difference  int8 ms  speed-up  cosine")
    agrees = True
    for texts in (SENTENCES[5:6], [query], SENTENCES[7:], SENTENCES[:3], SENTENCES):
        inputs = tokenize(texts)
        difference = (embed(**inputs) - model(**inputs)).abs().max().item()
        cosine = (embed_int8(**inputs) * model(**inputs)).sum(1).min().item()
        agrees = agrees and difference <= TOLERANCE and cosine >= LEAST_COSINE
        eager, exact, int8 = milliseconds([model, embed, embed_int8], inputs)
        batch, tokens = inputs["input_ids"].shape
        print(
            f"  {batch:5}  {tokens:6}  {eager:8.2f}  {exact:8.2f}  {eager / exact:7.2f}x"
            f"  {difference:10.1e}  {int8:7.2f}  {eager / int8:7.2f}x  {cosine:.4f}"
        )
    if not agrees:
        print("error: hostjit is too far from eager PyTorch", file=sys.stderr)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
