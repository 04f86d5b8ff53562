"""Measures what embedding hostjit costs: the cache, copies, many compilers and many callers."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
NATIVE = Path(__file__).parents[1] / "build/release/benchmarks/bench_embedding"
# Without the module's wrapper, which would import PyTorch in each process.
COMPILE = """
import sys
from hostjit import _native, _options
options = _options.native_options("cpu", threads=int(sys.argv[2]))
print(_native.load(sys.argv[1], b"").compile(options, False).stats()["compile_seconds"])
"""


def save_model(path: Path) -> None:
    import torch
    from transformers import AutoModel

    import hostjit

    example = {name: torch.ones(2, 9, dtype=torch.long) for name in ("input_ids", "attention_mask")}
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("tokens", max=512)}
    model = AutoModel.from_pretrained(MODEL).eval()
    shapes = dict.fromkeys(example, sizes)
    hostjit.from_torch(model, (), example, shapes, engine="interp").save(path)


def compile_in_new_process(model: Path, threads: int, cache: str) -> tuple[float, float]:
    """The milliseconds without the packing of weights, and those of the packing."""
    settings = {"HOSTJIT_CACHE": "1", "HOSTJIT_CACHE_DIR": cache, "HOSTJIT_LOG": "debug"}
    command = [sys.executable, "-c", COMPILE, str(model), str(threads)]
    run = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, check=True
    )
    packing = sum(map(float, re.findall(r"\] pack weights: ([\d.]+) ms", run.stderr)))
    return 1e3 * float(run.stdout) - packing, packing


def report_cache(model: Path, threads: int) -> None:
    turns = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as cache:
            first = compile_in_new_process(model, threads, cache)
            turns.append(first + compile_in_new_process(model, threads, cache))
    cold, _, warm, packing = map(statistics.median, zip(*turns, strict=True))
    print(
        f"compile in a new process, threads={threads or 'default'}: {cold:.1f} ms cold, "
        f"{warm:.1f} ms warm: {cold / warm:.1f}x; packing weights takes {packing:.1f} ms more",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="a saved program; by default MiniLM")
    parser.add_argument("--cache-only", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = arguments.model or Path(folder, "minilm.hir")
        if arguments.model is None:
            save_model(model)
        report_cache(model, 1)
        report_cache(model, 0)
        if not arguments.cache_only:
            subprocess.run([NATIVE, model], check=True)


if __name__ == "__main__":
    main()
