"""What ten times the operations, or ten times the elements, cost."""

import os
import statistics
from collections.abc import Callable
from functools import partial

import numpy as np

import hostjit
from timing import seconds_a_call

WIDTH = 1024
BLOCK = f"""
func @block(%x: f32[B, {WIDTH}]) {{
  %normal = layer_norm(%x)
  %hidden = gelu(%normal)
  %columns = mean(%hidden, dims=[0], keepdim=true)
  %centred = sub(%hidden, %columns)
  %y = softmax(%centred, dim=1)
  return %y
}}"""


def chain(operations: int) -> str:
    """Products and element-wise operations in turn, with few distinct kernels."""
    steps = ["matmul({}, %w)", "add({}, %b)", "matmul({}, %w)", "tanh({})"]
    lines = [f"%x{i + 1} = " + steps[i % 4].format(f"%x{i}") for i in range(operations)]
    signature = "%x0: f32[B, 64], %w: f32[64, 64], %b: f32[64]"
    return "\n".join([f"func @chain({signature}) {{", *lines, f"return %x{operations}", "}"])


def shrinking(operations: int) -> str:
    """Each softmax has a width, and so a kernel, of its own."""
    lines = [
        f"%s{i} = slice(%x{i}, dim=1, stop=-1) %x{i + 1} = softmax(%s{i}, dim=1)"
        for i in range(operations)
    ]
    return "\n".join(["func @f(%x0: f32[B, 1000]) {", *lines, f"return %x{operations}", "}"])


def print_row(label: str, once: float, tenfold: float, unit: str) -> None:
    print(f"| {label} | {once:.4g} {unit} | {tenfold:.4g} {unit} | {tenfold / once:.1f}x |")


def time_compiling(label: str, count: int, program: Callable[[int], str]) -> None:
    texts = [program(count), program(10 * count)]
    rounds = [[hostjit.compile(it).stats()["compile_seconds"] for it in texts] for _ in range(5)]
    once, tenfold = map(statistics.median, zip(*rounds, strict=True))
    print_row(f"compiling {count:,} {label}", once, tenfold, "s")


def time_running(rows: int) -> None:
    function = hostjit.compile(BLOCK)
    random = np.random.default_rng(0)
    inputs = [random.standard_normal((count, WIDTH), np.float32) for count in (rows, 10 * rows)]
    times = seconds_a_call([partial(function, x) for x in inputs], (), rounds=7)
    print_row(f"running on {inputs[0].nbytes >> 20} MiB", *times, "s")
    sizes = [(function(x).nbytes + function.stats()["peak_bytes"]) / 2**20 for x in inputs]
    print_row("its memory, with the result", *sizes, "MiB")


def main() -> None:
    os.environ["HOSTJIT_CACHE"] = "0"
    print("| | once | ten times | ratio |\n|---|--:|--:|--:|")
    time_compiling("operations with two kernels", 1000, chain)
    time_compiling("distinct kernels", 30, shrinking)
    time_running(rows=16384)


if __name__ == "__main__":
    main()
