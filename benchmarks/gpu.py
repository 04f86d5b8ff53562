"""Times hostjit on a GPU, beside eager PyTorch, torch.compile and its reduce-overhead mode.

Several of these processes may be given one --lock file. They then compile at the same time, and
each measures alone.
"""

import argparse
import contextlib
import fcntl
import itertools
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

import hostjit
import workloads
from timing import seconds_a_call

Contender = Callable[..., Tensor]

OURS = ["from_torch", "hostjit backend"]
PEERS = ["eager", "torch.compile", "reduce-overhead"]
CALLS_IN_FLIGHT = 10


class OutOfTime(BaseException):
    """Not an Exception, which torch.compile would catch."""


@contextlib.contextmanager
def until(deadline: float) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise OutOfTime("no time was left to compile it")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, max(deadline - time.time(), 1e-3))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print_row("---", *["--:"] * (len(cells) - 1))


def check(contender: Contender, args: tuple, expected: Tensor, tolerance: float) -> None:
    """Several calls, so that it is a replayed graph that is checked, and later timed."""
    bound = tolerance * expected.abs().max().item()
    for _ in range(4):
        torch.testing.assert_close(contender(*args), expected, rtol=0, atol=bound)


def waiting(contender: Contender, device: str, calls: int = 1) -> Callable[..., None]:
    synchronize = torch.get_device_module(device).synchronize

    def run(*args: Tensor) -> None:
        for _ in range(calls):
            contender(*args)
        synchronize()

    return run


def latency(name: str, device: str, deadline: float, be_alone: Callable[[], None]) -> bool:
    """Returns whether both of hostjit's front ends gave eager's result."""
    workload = workloads.build(name, device, small=device == "cpu")
    module, args = workload.module, workload.args
    eager = workload.plain or module
    # On the CPU, Inductor would need a C++ compiler.
    peer = "inductor" if device == "cuda" else "eager"
    makers = {
        "from_torch": lambda: hostjit.from_torch(module, args),
        "hostjit backend": lambda: torch.compile(
            module, backend="hostjit", options={"strict": True}
        ),
        "reduce-overhead": lambda: torch.compile(eager, backend=peer, mode="reduce-overhead"),
        "torch.compile": lambda: torch.compile(eager, backend=peer),
    }
    expected = eager(*args)
    ready, cells = {"eager": eager}, {}
    for label, make in makers.items():
        try:
            with until(deadline):
                contender = make()
                check(contender, args, expected, 1e-3)
            ready[label] = contender
        except (Exception, OutOfTime) as error:
            cells[label] = "out of time" if isinstance(error, OutOfTime) else "failed"
            print(f"{label}: {traceback.format_exc()}", flush=True)

    be_alone()
    times = seconds_a_call([waiting(it, device) for it in ready.values()], args)
    seconds = dict(zip(ready, times, strict=True))
    cells |= {label: f"{1e6 * it:,.1f}" for label, it in seconds.items()}
    ratios = [
        f"{seconds[it] / seconds['from_torch']:.2f}x" if {it, "from_torch"} <= set(ready) else ""
        for it in PEERS
    ]
    print_heading("workload", *(f"{it} µs" for it in PEERS + OURS), *(f"over {it}" for it in PEERS))
    print_row(name, *(cells[it] for it in PEERS + OURS), *ratios)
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


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*workloads.WORKLOADS, "bandwidth"])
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
    if options.name == "bandwidth":
        bandwidth(options.device, be_alone)
        return 0
    return 0 if latency(options.name, options.device, options.deadline, be_alone) else 1


if __name__ == "__main__":
    sys.exit(main())
