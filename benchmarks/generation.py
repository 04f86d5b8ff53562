"""`from_transformers` beside llama.cpp and CTranslate2, on equal threads.

The contenders take turns in this process, and each figure is the median of its rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

import generation_peers as peers
import hostjit
from report import figure, print_table

SMOL, FLAN = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
RIVALS = {"int8": "Q8_0", "int4": "Q4_0"}
PROMPT, CONTEXT = 256, 2000
TEXT = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())
RANDOM = np.random.default_rng(0)

FIRST_TOKEN = """
import json, sys, time
start = time.perf_counter()
import hostjit
source = sys.argv[1]
saved = source.endswith(".hir")
lm = hostjit.load(source) if saved else hostjit.from_transformers(source, precision="int8")
lm.generate([[1, 504, 905, 314]], max_new_tokens=1)
peak = next(it for it in open("/proc/self/status") if it.startswith("VmHWM")).split()[1]
print(json.dumps([time.perf_counter() - start, int(peak) / 1024]))
"""


def medians(trials: list[Callable[[], object]], rounds: int) -> list[float]:
    def seconds(trial: Callable[[], object]) -> float:
        # Until the last contender's idle threads have stopped spinning.
        time.sleep(0.03)
        start = time.perf_counter()
        trial()
        return time.perf_counter() - start

    turns = [[seconds(it) for it in trials] for _ in range(rounds + 1)]
    return [statistics.median(it) for it in zip(*turns[1:], strict=True)]


def prompt(length: int) -> np.ndarray:
    """A new one each time, so that no cache knows it."""
    return RANDOM.integers(100, 30000, (1, length))


def speeds(ours, theirs: list[peers.LlamaCpp], new: int, rounds: int, context: int) -> list[str]:
    """The peer runs with flash attention and without, and the quicker counts."""
    generate = partial(ours.generate, eos_token_id=[])

    def compare(tokens: int, first: Callable[[], object], each: Callable[..., object]) -> str:
        mine, *others = medians([first, *(partial(each, it) for it in theirs)], rounds)
        return (
            f"{figure(tokens / mine)} / {figure(tokens / min(others))} = {min(others) / mine:.2f}x"
        )

    cells = [
        compare(
            PROMPT,
            lambda: generate(prompt(PROMPT), max_new_tokens=1),
            lambda it: it.generate(prompt(PROMPT), 1),
        ),
        compare(
            new,
            lambda: generate(prompt(1), max_new_tokens=new),
            lambda it: it.generate(prompt(1), new),
        ),
    ]
    if not context:
        return [*cells, ""]
    ids = generate(prompt(context), max_new_tokens=1)
    for it in theirs:
        it.generate(ids[:, :-1], 1)
    late = compare(
        new, lambda: generate(ids, max_new_tokens=new), lambda it: it.generate(ids, new, context)
    )
    return [*cells, late]


def divergence(model, engines: list) -> list[float]:
    """Mean KL from `f32`, over passages of 256 tokens."""
    tokens = transformers.AutoTokenizer.from_pretrained(SMOL)(TEXT).input_ids
    sums = []
    for ids in np.array(tokens[: len(tokens) // PROMPT * PROMPT]).reshape(-1, 1, PROMPT):
        wanted = model(torch.from_numpy(ids)).logits.double().log_softmax(-1)
        got = [torch.from_numpy(it.logits(ids)).double().log_softmax(-1) for it in engines]
        sums.append([float((wanted.exp() * (wanted - it)).sum(-1).mean()) for it in got])
    return np.mean(sums, axis=0).tolist()


def beside_llama_cpp(model, folder: Path, is_large: bool) -> None:
    peers.write_gguf(model, folder / "f16.gguf")
    rows, errors = [], []
    for precision, kind in RIVALS.items():
        file, saved = peers.quantize_gguf(folder / "f16.gguf", kind), folder / f"{precision}.hir"
        hostjit.from_transformers(model, precision=precision).save(saved)
        for threads in (1, 2):
            theirs = [peers.LlamaCpp(file, threads, flash) for flash in (False, True)]
            plan = (12, 2, 0) if is_large else (32, 5, CONTEXT)
            cells = speeds(hostjit.load(saved, threads=threads), theirs, *plan)
            rows.append([f"`{precision}` / {kind}", str(threads), *cells])
        if not is_large:
            ours, peer = divergence(
                model, [hostjit.load(saved), peers.LlamaCpp(file, 2, False, True)]
            )
            errors.append(
                [f"`{precision}` / {kind}", f"{ours:.4f} / {peer:.4f} = {ours / peer:.2f}x"]
            )
    heading = ["tokens/s", "threads", f"prompt of {PROMPT}", "decode", f"decode after {CONTEXT:,}"]
    print_table(heading, rows)
    if errors:
        print_table(["", "mean KL divergence from `f32`"], errors)


def smol(folder: Path) -> None:
    beside_llama_cpp(transformers.AutoModelForCausalLM.from_pretrained(SMOL).float(), folder, False)


def large(folder: Path) -> None:
    """Random weights, in the sizes of Llama 3.2 1B."""
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=4096,
        tie_word_embeddings=True,
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).half()
    model.to_empty(device="cpu").tie_weights()
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    noise = (0.02 * torch.randn(config.vocab_size // 8 * config.hidden_size + 4096)).half()
    for index, it in enumerate(model.parameters()):
        parts = it.view(8, -1)
        parts.copy_(noise[index : index + parts.shape[1]] + (it.ndim == 1))
    beside_llama_cpp(model, folder, True)


def flan(folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(FLAN)
    ids = tokenizer(f"summarize: {TEXT}", truncation=True, max_length=128).input_ids
    words, rows = tokenizer.convert_ids_to_tokens(ids), []
    peers.convert_for_ctranslate2(FLAN, folder / "ct2")
    for precision in ("exact", "int8"):
        hostjit.from_transformers(FLAN, precision=precision).save(folder / "flan.hir")
        for threads in (1, 2):
            ours = hostjit.load(folder / "flan.hir", threads=threads)
            theirs, cells = peers.translator(folder / "ct2", precision, threads), []
            for beams in (1, 4):
                mine, other = medians(
                    [
                        partial(
                            ours.generate,
                            [ids],
                            num_beams=beams,
                            min_new_tokens=32,
                            max_new_tokens=32,
                        ),
                        partial(
                            theirs.translate_batch,
                            [words],
                            beam_size=beams,
                            min_decoding_length=32,
                            max_decoding_length=32,
                        ),
                    ],
                    rounds=3,
                )
                cells.append(f"{figure(1e3 * mine)} / {figure(1e3 * other)} = {other / mine:.2f}x")
            rows.append([f"`{precision}`", str(threads), *cells])
    print_table(["ms for 128 tokens in, 32 out", "threads", "greedy", "4 beams"], rows)


def start(folder: Path) -> None:
    """In new processes, from before `import hostjit`."""
    hostjit.from_transformers(SMOL, precision="int8").save(folder / "start.hir")
    rows = []
    for title, source in (("the name", SMOL), ("a saved file", str(folder / "start.hir"))):
        environment = os.environ | {"HOSTJIT_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
        command = [sys.executable, "-c", FIRST_TOKEN, source]
        runs = (
            subprocess.run(command, env=environment, capture_output=True, check=True)
            for _ in range(2)
        )
        cells = ["{:.2f} s, {:.0f} MiB".format(*json.loads(it.stdout)) for it in runs]
        rows.append([title, *cells])
    print_table(["to the first `int8` token, from", "cold", "second time"], rows)


PARTS = {it.__name__: it for it in (smol, large, flan, start)}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    for name in parser.parse_args().parts or PARTS:
        if name not in PARTS:
            parser.error(f"there is no part {name!r}")
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
