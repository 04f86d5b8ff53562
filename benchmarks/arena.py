"""Sets the arena of MiniLM, compiled once, beside the fewest bytes that any plan could take."""

import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch.export import Dim

import hostjit
import workloads

SIZES = [(1, 16), (8, 37), (4, 128), (1, 512)]
ELEMENT_BYTES = {"f32": 4, "i64": 8, "bool": 1}
VIEWS = ("reshape", "view", "permute", "slice", "select", "expand")


def lower_bound(text: str, symbols: dict[str, int]) -> int:
    """The most bytes of temporaries that are live at once in compiled straight-line IR.

    A buffer is live from the first operation that touches its elements to the last. The compiler's
    own lifetimes, frees and offsets play no part.
    """
    size: dict[str, int] = {}
    base: dict[str, str] = {}
    times: dict[str, list[int]] = {}
    # One item for each operation, with the block of a `fused` in it.
    for time, operation in enumerate(re.split(r"\n  (?=[^ }])", text)[1:]):
        names = re.findall(r"%[\w.]+", operation)
        kind = re.match(r"(?:%\S+ = )?(\w+)", operation)[1]
        if kind in ("alloc", "alloca"):
            dtype, shape = re.search(r" : (\w+)(\[.*\])", operation).groups()
            counts = eval(shape.replace("/", "//"), {"min": min, "max": max}, symbols)
            size[names[0]] = ELEMENT_BYTES[dtype] * math.prod(counts)
        elif kind in VIEWS:
            base[names[0]] = base.get(names[1], names[1])
        elif kind == "return":
            for name in names:
                size.pop(base.get(name, name), None)
        elif kind != "dealloc":
            for name in names:
                times.setdefault(base.get(name, name), []).append(time)
    lives = [(times[name][0], times[name][-1], size[name]) for name in size]
    return max(sum(n for first, last, n in lives if first <= t <= last) for t, _, _ in lives)


@torch.no_grad()
def measure() -> list[tuple[int, int, dict[str, float], int]]:
    """For each batch and length: the statistics of a warm call, and the lower bound."""
    ids = torch.ones(2, 7, dtype=torch.long)
    dims = {0: Dim("batch"), 1: Dim("tokens", max=512)}
    module = workloads.build("minilm_16").module
    compiled = hostjit.from_torch(module, (ids, ids.clone()), dynamic_shapes=((dims, dims),))
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(Path(folder, "minilm.hir"))
        command = [Path(sys.executable).with_name("hostjit"), "opt", Path(folder, "minilm.hir")]
        text = subprocess.check_output(command, text=True)
    symbols = re.search(r"i64\[(\w+), (\w+)\]", text).groups()
    rows = []
    for shape in SIZES:
        ids = torch.ones(shape, dtype=torch.long)
        for _ in range(2):
            compiled(ids, ids)
        bound = lower_bound(text, dict(zip(symbols, shape, strict=True)))
        rows.append((*shape, compiled.stats(), bound))
    return rows


def main() -> None:
    print("| batch | tokens | peak bytes | lower bound | ratio | allocations |")
    print("|--:|--:|--:|--:|--:|--:|")
    for batch, tokens, stats, bound in measure():
        peak, allocations = stats["peak_bytes"], stats["allocations"]
        print(f"| {batch} | {tokens} | {peak:,} | {bound:,} | {peak / bound:.3f} | {allocations} |")


if __name__ == "__main__":
    main()
