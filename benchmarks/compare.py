"""Times hostjit beside eager PyTorch, in one run and at equal threads, and times the compiler."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Sequence

import torch

import arena
import hostjit
import workloads

ROUNDS = 15
SECONDS_A_ROUND = 0.02


def seconds_a_call(
    functions: Sequence[Callable[..., object]], args: tuple, rounds: int = ROUNDS
) -> list[float]:
    """The median of each function. They take turns, so that noise falls on all alike."""

    def measure(function: Callable[..., object], calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function(*args)
        return (time.perf_counter() - start) / calls

    counts = [max(3, int(SECONDS_A_ROUND / measure(function, 3))) for function in functions]
    turns = [list(map(measure, functions, counts)) for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def compare(name: str, thread_counts: Sequence[int]) -> None:
    workload = workloads.build(name)
    eager = workload.plain or workload.module
    for threads in thread_counts:
        torch.set_num_threads(threads)
        try:
            compiled = hostjit.from_torch(workload.module, workload.args, threads=threads)
        except hostjit.ProgramError as error:
            lacking = [line.strip() for line in str(error).splitlines() if line[:3] != "   "]
            print(f"| {name} | | | | | | | {' '.join(lacking)[:100]} |")
            return
        expected = eager(*workload.args)
        tolerance = 1e-4 * expected.abs().max().item()
        torch.testing.assert_close(compiled(*workload.args), expected, rtol=0, atol=tolerance)
        theirs, ours = seconds_a_call([eager, compiled], workload.args)
        stats = compiled.stats()
        print(
            f"| {name} | {threads} | {1e6 * theirs:,.1f} | {1e6 * ours:,.1f} | {theirs / ours:.2f}x"
            f" | {stats['compile_seconds']:.3f} | {stats['allocations']} | |",
            flush=True,
        )


def chain_text(operations: int) -> str:
    """Matmuls and element-wise operations in turn, with few distinct kernels."""
    steps = ["matmul({}, %w)", "add({}, %b)", "matmul({}, %w)", "tanh({})"]
    lines = [f"%x{i + 1} = " + steps[i % 4].format(f"%x{i}") for i in range(operations)]
    signature = "%x0: f32[B, 64], %w: f32[64, 64], %b: f32[64]"
    return "\n".join([f"func @chain({signature}) {{", *lines, f"return %x{operations}", "}"])


def time_the_compiler() -> None:
    print("\n| chain length | compile s | with parsing s | against 1,000 |\n|--:|--:|--:|--:|")
    first = None
    for operations in (1_000, 10_000):
        text, compiling, whole = chain_text(operations), [], []
        for _ in range(3):
            start = time.perf_counter()
            function = hostjit.compile(text)
            whole.append(time.perf_counter() - start)
            compiling.append(function.stats()["compile_seconds"])
        median, with_parsing = statistics.median(compiling), statistics.median(whole)
        first = first or median
        print(f"| {operations:,} | {median:.3f} | {with_parsing:.3f} | {median / first:.1f}x |")


@torch.no_grad()
def main() -> None:
    os.environ["HOSTJIT_CACHE"] = "0"
    known = [*workloads.WORKLOADS, "compiler", "arena"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(known)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    if min(options.threads) < 1:
        parser.error("--threads must be at least 1")

    print(
        f"hostjit {hostjit.__version__}, PyTorch {torch.__version__}; medians of {ROUNDS} rounds\n"
    )
    print("| workload | threads | eager µs | hostjit µs | speed-up | compile s | allocations | |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    for name in options.names or known:
        if name in workloads.WORKLOADS:
            compare(name, options.threads)
    if "compiler" in (options.names or known):
        time_the_compiler()
    if "arena" in (options.names or known):
        arena.report()


if __name__ == "__main__":
    main()
