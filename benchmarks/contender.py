"""One engine with one workload, in a process of its own that is stopped between its turns."""

import ctypes
import gc
import json
import multiprocessing
import os
import re
import signal
import sys
import time
import traceback
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

import timing
import workloads
from engines import ENGINES, Runner, Stopwatch

TOLERANCE = 1e-4
# Calls that are longer than this get one round.
SLOW_SECONDS = 1.0

# Each process starts as a fork of one that has imported these and has started no thread.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        __name__,
        "torch._inductor.compile_fx",
        "hostjit._torch.backend.entry",
        "hostjit._torch.module.compiling",
        "transformers.modeling_utils",
        "torch.onnx._internal.exporter._compat",
    ]
)


@dataclass
class Result:
    workload: str
    engine: str
    threads: int
    device: str
    # Why there are no figures.
    failure: str | None = None
    tracing_seconds: float = 0
    compile_seconds: float = 0
    # The largest difference from eager's result, over its largest element.
    error: float = 0
    # A call's mean time in each round.
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0


class Contender:
    def __init__(self, result: Result, folder: Path) -> None:
        """`folder` is for the engine's compile cache, and for what it prints."""
        self.result = result
        folder.mkdir(parents=True, exist_ok=True)
        self._pipe, theirs = PROCESSES.Pipe()
        self._process = PROCESSES.Process(target=serve, args=(theirs, result, folder))
        self._process.start()
        theirs.close()
        self._receive()

    def take_turn(self) -> None:
        is_slow = min(self.result.seconds, default=0) > SLOW_SECONDS
        if not (self.result.failure or is_slow):
            self._signal(signal.SIGCONT)
            self._pipe.send(None)
            self._receive()

    def close(self) -> None:
        self._pipe.close()
        self._signal(signal.SIGCONT)
        self._process.join()

    def _receive(self) -> None:
        try:
            self.result = self._pipe.recv()
        except EOFError:
            self._process.join()
            self.result.failure = f"its process ended with code {self._process.exitcode}"
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        if self._process.is_alive():
            os.kill(self._process.pid, number)


@torch.no_grad()
def serve(pipe: Connection, result: Result, folder: Path) -> None:
    log = os.open(folder / "log.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    os.dup2(log, sys.stdout.fileno())
    os.dup2(log, sys.stderr.fileno())
    os.environ.update(HOSTJIT_CACHE="0", TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"))
    torch.set_num_threads(result.threads)
    # hostjit leaves TF32 off, and so does PyTorch but for convolutions.
    torch.backends.cudnn.allow_tf32 = False
    # Spares Inductor the trials of vector instructions, which a user pays for only once.
    torch._inductor.config.cpp.vec_isa_ok = True
    try:
        idle_bytes = memory("VmRSS")
        function, args = prepare(result, folder)
        gc.collect()
        gc.freeze()
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        calls = 0
        while True:
            pipe.send(result)
            pipe.recv()
            # The first call finds the processor's caches full of another engine's data.
            is_slow = timing.mean_seconds(function, args, 1) > SLOW_SECONDS
            if not (calls or is_slow):
                calls = timing.calls_a_round(function, args)
            result.seconds.append(timing.mean_seconds(function, args, calls or 1))
            result.peak_bytes = memory("VmHWM") - idle_bytes
    except (EOFError, BrokenPipeError):
        pass
    except Exception as error:
        traceback.print_exc()
        result.failure = reason(error)
        pipe.send(result)


def prepare(result: Result, folder: Path) -> tuple[Runner, tuple]:
    """Compiles, and checks the results against eager PyTorch's."""
    engine, workload = ENGINES[result.engine], workloads.build(result.workload, result.device)
    expected = [(workload.plain or workload.module)(*args) for args in workload.calls]
    stopwatch = Stopwatch()
    with stopwatch.watching(engine.compilers):
        start = time.perf_counter()
        function, calls = engine.prepare(workload, result.threads, folder)
        for args in calls:
            function(*args)
        note_cold_times(result, time.perf_counter() - start, stopwatch.seconds, folder)
    for args in calls * (3 if result.device == "cuda" else 0):
        function(*args)  # by now a recorded graph
    result.error = max(check(function(*args), it) for args, it in zip(calls, expected, strict=True))
    function = waiting(function) if result.device == "cuda" else function
    return (in_turn, (function, calls)) if workload.later else (function, calls[0])


def in_turn(function: Runner, calls: list[tuple]) -> None:
    for args in calls:
        function(*args)


def note_cold_times(result: Result, whole: float, compiling: float, folder: Path) -> None:
    """A peer whose cache was kept from an earlier run reports the times of that run."""
    record = folder / "cold.json"
    if not (ENGINES[result.engine].is_peer and record.exists()):
        record.write_text(json.dumps([whole - compiling, compiling]))
    result.tracing_seconds, result.compile_seconds = json.loads(record.read_text())


def check(value: object, expected: torch.Tensor) -> float:
    actual = torch.as_tensor(pytree.tree_leaves(value)[0], device=expected.device)
    scale = expected.abs().max().item()
    torch.testing.assert_close(actual, expected, rtol=0, atol=TOLERANCE * scale)
    return (actual - expected).abs().max().item() / scale


def waiting(function: Runner) -> Runner:
    def run(*args: object) -> None:
        function(*args)
        torch.cuda.synchronize()

    return run


def memory(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def reason(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:200]
