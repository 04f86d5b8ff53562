"""A token loop and a training step on a GPU, beside eager PyTorch and its CUDA graphs."""

import copy
import sys
import traceback
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch
import torch.nn.functional as F

import hostjit
import loops
from gpu_timing import captured, print_heading, print_row, waiting
from timing import seconds_a_call

SKIPPED = 77
TOKENS = 64


def race(
    title: str,
    makers: dict[str, Callable],
    device: str,
    be_alone: Callable[[], None],
    count: int = 1,
) -> None:
    """One that fails is left out. If it is one of hostjit's, so does the whole."""
    ready = {}
    for label, make in makers.items():
        try:
            call = waiting(make(), device)
            for _ in range(3):
                call()
            ready[label] = call
        except Exception:
            print(f"{label}: {traceback.format_exc()}", flush=True)
    be_alone()
    seconds = dict(zip(ready, seconds_a_call(list(ready.values()), (), rounds=3), strict=True))
    print_heading(title, "µs", "over eager")
    for label, each in seconds.items():
        print_row(label, f"{1e6 * each / count:,.0f}", f"{seconds['eager'] / each:.2f}x")
    if any("hostjit" in it for it in makers.keys() - ready.keys()):
        sys.exit(1)


def tokens(device: str, be_alone: Callable[[], None]) -> None:
    """SmolLM2-135M's architecture. The workload `decode` has one step beside a captured graph."""
    if not find_spec("transformers"):
        print("it needs transformers")
        sys.exit(SKIPPED)
    import transformers

    sizes = {
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
    }
    config = transformers.LlamaConfig(
        **sizes,
        vocab_size=49152 if device == "cuda" else 99,
        num_hidden_layers=30 if device == "cuda" else 1,
    )
    model = transformers.LlamaForCausalLM(config).to(device, torch.float16).eval()
    ids, settings = (
        torch.randint(99, (1, 8), device=device),
        {"max_new_tokens": TOKENS, "min_new_tokens": TOKENS},
    )

    def ours(**options: object) -> Callable:
        return partial(
            hostjit.from_transformers(model, device=device, **options).generate, ids, **settings
        )

    makers = {
        "eager": lambda: partial(model.generate, ids, **settings),
        # On a GPU, Transformers compiles its step so for a static cache.
        "reduce-overhead": lambda: partial(
            copy.deepcopy(model).generate, ids, cache_implementation="static", **settings
        ),
        "hostjit": ours,
        "hostjit, all by cuBLAS": partial(ours, thin_rows=0),
        "hostjit, int8": partial(ours, precision="int8"),
    }
    race("a token", makers, device, be_alone, TOKENS)


@torch.enable_grad()
def training(device: str, be_alone: Callable[[], None]) -> None:
    batch = tuple(torch.randint(100, (2, 8, 32), device=device))

    def step(wrap: Callable = lambda it: it, **options: bool) -> Callable:
        model = loops.encoder(0.1).to(device)
        optimizer, forward = torch.optim.AdamW(model.parameters(), **options), wrap(model)

        def run(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            optimizer.zero_grad()
            loss = F.cross_entropy(forward(x).flatten(0, 1), y.flatten())
            loss.backward()
            optimizer.step()
            return loss.detach()

        return run

    compiled = partial(
        torch.compile, backend="inductor" if device == "cuda" else "eager", mode="reduce-overhead"
    )
    makers = {
        "eager": lambda: partial(step(fused=True), *batch),
        "hostjit.jit": lambda: partial(hostjit.jit(step()), *batch),
        "CUDA graph": lambda: partial(
            captured(step(fused=True, capturable=device == "cuda"), batch, device), *batch
        ),
        "reduce-overhead": lambda: partial(step(compiled, fused=True), *batch),
    }
    race("a training step of two Transformer layers", makers, device, be_alone)
