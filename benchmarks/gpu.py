"""Times hostjit on a GPU, beside eager PyTorch, torch.compile and its reduce-overhead mode.

Several of these processes may be given one --lock file. They then compile at the same time, and
each measures alone.
"""

import argparse
import collections
import fcntl
import itertools
import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

import gpu_kernels
import gpu_loops
import hostjit
import workloads
from gpu_timing import (
    Contender,
    OutOfTime,
    captured,
    check,
    print_heading,
    print_row,
    until,
    waiting,
)
from timing import seconds_a_call

OURS = ["from_torch", "all by cuBLAS", "hostjit backend"]
PEERS = ["eager", "torch.compile", "reduce-overhead", "CUDA graph"]
CALLS_IN_FLIGHT = 10


def keeping(contender: Contender) -> Callable[..., None]:
    """As a caller who gathers results, so that each has another address."""
    results = collections.deque(maxlen=32)
    return lambda *args: results.append(contender(*args))


def latency(name: str, device: str, deadline: float, be_alone: Callable[[], None]) -> bool:
    """Returns whether both of hostjit's front ends gave eager's result."""
    is_half = name.endswith("_f16")
    workload = workloads.build(name.removesuffix("_f16"), device, small=device == "cpu")
    workload.module.to(torch.float16 if is_half else torch.float32)
    module, args = workload.module, workload.args
    eager = workload.plain or module
    # On the CPU, Inductor would need a C++ compiler.
    peer = "inductor" if device == "cuda" else "eager"
    makers = {
        "from_torch": lambda: hostjit.from_torch(module, args),
        "all by cuBLAS": lambda: hostjit.from_torch(module, args, thin_rows=0),
        "CUDA graph": lambda: captured(eager, args, device),
        "hostjit backend": lambda: torch.compile(
            module, backend="hostjit", options={"strict": True}
        ),
        "reduce-overhead": lambda: torch.compile(eager, backend=peer, mode="reduce-overhead"),
        "torch.compile": lambda: torch.compile(eager, backend=peer),
    }
    if workload.plain:
        # A loop that reads the device cannot be captured, and trying spoils the stream.
        del makers["CUDA graph"]
    expected = eager(*args)
    ready, cells = {"eager": eager}, {}
    for label, make in makers.items():
        try:
            with until(deadline):
                contender = make()
                check(contender, args, expected, 2e-2 if is_half else 1e-3)
            ready[label] = contender
        except (Exception, OutOfTime) as error:
            cells[label] = "out of time" if isinstance(error, OutOfTime) else "failed"
            print(f"{label}: {traceback.format_exc()}", flush=True)

    be_alone()
    times = seconds_a_call([waiting(keeping(it), device) for it in ready.values()], args)
    seconds = dict(zip(ready, times, strict=True))
    cells |= {label: f"{1e6 * it:,.1f}" for label, it in seconds.items()}
    ratios = [
        f"{seconds[it] / seconds['from_torch']:.2f}x" if {it, "from_torch"} <= set(ready) else ""
        for it in PEERS
    ]
    print_heading("workload", *(f"{it} µs" for it in PEERS + OURS), *(f"over {it}" for it in PEERS))
    print_row(name, *(cells.get(it, "") for it in PEERS + OURS), *ratios)
    return set(OURS) <= set(ready)


def bandwidth(device: str, be_alone: Callable[[], None]) -> None:
    """Each kernel reads and writes what a copy does, far more than a GPU's cache holds."""
    size = 2**29 if device == "cuda" else 2**16
    trials = []
    for dtype, width in itertools.product([torch.float32, torch.bfloat16], [1024, 4096]):
        x = torch.randn(size // dtype.itemsize // width, width, dtype=dtype, device=device)
        kernels = {
            "2x + 1": workloads.Function(lambda x: 2 * x + 1),
            "gelu": nn.GELU(),
            "softmax": nn.Softmax(-1),
            "layer norm": nn.LayerNorm(width, dtype=dtype, device=device),
        }
        for name, module in kernels.items():
            compiled = hostjit.from_torch(module, (x,))
            check(compiled, (x,), module(x), 1e-4 if dtype == torch.float32 else 2e-2)
            trials.append((f"{name}, {str(dtype)[6:]}{list(x.shape)}", x, module, compiled))

    be_alone()
    print_heading("kernel", "copy GB/s", "eager GB/s", "hostjit GB/s", "of the copy's")
    for label, x, *contenders in trials:
        batches = [waiting(it, device, CALLS_IN_FLIGHT) for it in (torch.clone, *contenders)]
        times = seconds_a_call(batches, (x,), rounds=5)
        rates = [2 * x.nbytes * CALLS_IN_FLIGHT / it / 1e9 for it in times]
        print_row(label, *(f"{it:,.1f}" for it in rates), f"{rates[-1] / rates[0]:.0%}")


PARTS = {
    "bandwidth": bandwidth,
    "matmuls": gpu_kernels.matmuls,
    "attention": gpu_kernels.attention,
    "tokens": gpu_loops.tokens,
    "training": gpu_loops.training,
}


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "name", choices=[*workloads.WORKLOADS, "minilm_16_f16", "minilm_128_f16", *PARTS]
    )
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses this code"
    )
    parser.add_argument("--lock", type=Path, help="a file to take turns by")
    parser.add_argument(
        "--deadline", type=float, default=time.time() + 600, help="for compiling, as Unix time"
    )
    options = parser.parse_args()
    # hostjit leaves TF32 off, and so does PyTorch but for convolutions.
    torch.backends.cudnn.allow_tf32 = False

    def be_alone() -> None:
        if options.lock:
            fcntl.flock(lock, fcntl.LOCK_EX)

    if options.lock:
        # It stays open, so that this process has ended before the next one measures.
        lock = os.open(options.lock, os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(lock, fcntl.LOCK_SH)
    if options.name in PARTS:
        PARTS[options.name](options.device, be_alone)
        return 0
    return 0 if latency(options.name, options.device, options.deadline, be_alone) else 1


if __name__ == "__main__":
    sys.exit(main())
