"""Greedy generation with distilgpt2, in which the whole loop over tokens is one native call.

Fails unless every prompt gives the tokens of `generate(do_sample=False)`, from one compilation, and
a warm call allocates nothing.
"""

import argparse
import sys
import time

import torch
from torch import Tensor
from torch.export import Dim
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

import hostjit

MODEL = "distilbert/distilgpt2"
PROMPTS = [
    "Compilers",
    "The night train from Vienna",
    "A good way to learn a new language is to",
    "When the rain finally stopped, the children ran down to the river and found that",
    "Most of the time that a small model spends on a request goes not to arithmetic but to the "
    "program around it, and the reason for this is",
]


class Cache:
    """What the model's attention layers call: room for every position, written in place."""

    def __init__(self, keys: list[Tensor], values: list[Tensor], positions: Tensor) -> None:
        self.keys, self.values, self.positions = keys, values, positions

    def update(self, key: Tensor, value: Tensor, layer: int, *_, **__) -> tuple[Tensor, Tensor]:
        self.keys[layer].index_copy_(2, self.positions, key)
        self.values[layer].index_copy_(2, self.positions, value)
        return self.keys[layer], self.values[layer]


class Generator(torch.nn.Module):
    """Up to `count` tokens after a prompt, ending with the first end-of-text token."""

    def __init__(self, model: PreTrainedModel, count: int) -> None:
        super().__init__()
        self.model, self.count = model, count
        config = model.config
        self.layers, self.heads = config.num_hidden_layers, config.num_attention_heads
        self.width, self.end = config.hidden_size // self.heads, config.eos_token_id

    def predict(self, tokens: Tensor, cache: Cache) -> Tensor:
        """The token that follows these, which stand at the cache's positions."""
        slots = torch.arange(cache.keys[0].shape[2], device=tokens.device)
        is_future = slots > cache.positions[:, None]
        mask = torch.where(is_future, -torch.inf, 0.0).to(self.model.dtype)
        hidden = self.model.base_model(
            input_ids=tokens[None],
            position_ids=cache.positions[None],
            attention_mask=mask[None, None],
            past_key_values=cache,
        ).last_hidden_state
        return self.model.lm_head(hidden[0, -1:]).argmax(-1)

    def forward(self, prompt: Tensor) -> Tensor:
        length = prompt.shape[0]
        shape = (1, self.heads, length + self.count, self.width)
        keys, values = (
            [prompt.new_zeros(shape, dtype=self.model.dtype) for _ in range(self.layers)]
            for _ in range(2)
        )
        first = self.predict(
            prompt, Cache(keys, values, torch.arange(length, device=prompt.device))
        )
        tokens = torch.cat([first, first.new_zeros(self.count - 1)])

        def is_unfinished(made: Tensor, last: Tensor) -> Tensor:
            return ((made < self.count) & (last != self.end))[0]

        def step(made: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
            token = self.predict(last, Cache(keys, values, length + made - 1))
            tokens.index_copy_(0, made, token)
            return made + 1, token

        made, _ = torch.while_loop(is_unfinished, step, (first.new_ones(1), first))
        return tokens[torch.arange(self.count, device=prompt.device) < made]


def compile_generator(model: PreTrainedModel, count: int):
    longest = model.config.max_position_embeddings - count
    example = torch.zeros(4, dtype=torch.int64, device=model.device)
    shapes = ({0: Dim("length", max=longest)},)
    return hostjit.from_torch(Generator(model, count), (example,), dynamic_shapes=shapes)


def generate_eagerly(model: PreTrainedModel, prompt: Tensor, count: int) -> Tensor:
    tokens = model.generate(
        prompt[None],
        attention_mask=torch.ones_like(prompt[None]),
        do_sample=False,
        max_new_tokens=count,
        pad_token_id=model.config.eos_token_id,
    )
    return tokens[0, len(prompt) :]


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval().to(options.device)

    generate, seconds = timed(compile_generator, model, options.tokens)
    compiling = generate.stats()["compile_seconds"]
    print(f"traced in {seconds - compiling:.1f} s, compiled in {compiling:.2f} s")
    is_right = True
    for text in options.prompts:
        prompt = tokenizer(text, return_tensors="pt").input_ids[0].to(options.device)
        # The first call at a greater length enlarges the arena.
        generate(prompt)
        tokens, ours = timed(generate, prompt)
        allocations = generate.stats()["allocations"]
        expected, theirs = timed(generate_eagerly, model, prompt, options.tokens)
        is_same = torch.equal(tokens, expected)
        is_right &= is_same and allocations == 0
        print("\n" + " ".join((text + tokenizer.decode(tokens)).split()))
        verdict = "the same as" if is_same else "NOT those of"
        print(f"  {len(prompt)} + {len(tokens)} tokens, {verdict} generate()")
        print(f"  {1e3 * ours:.0f} ms against {1e3 * theirs:.0f} ms, {allocations} allocations")
    counts = hostjit.counts()
    print(f"\n{counts['compilations']} compilation, {counts['native_calls']} native calls")
    return 0 if is_right and counts["compilations"] == 1 else 1


if __name__ == "__main__":
    sys.exit(main())
