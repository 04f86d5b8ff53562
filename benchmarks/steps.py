"""`hostjit.jit` beside JAX, eager PyTorch and Inductor, on the programs of `loops.py`.

Each runs in a process of its own, pinned to one core, in which its contenders take turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch

import hostjit
import loops
import timing
from report import figure, print_table


def ours(name: str) -> loops.Workload:
    function, args = (
        loops.LOOPS[name](hostjit.scan) if name in loops.LOOPS else loops.WORKLOADS[name]()
    )
    return hostjit.jit(function, threads=1), args


def jax_of(name: str) -> tuple[Callable[..., object], tuple]:
    import jax

    import loops_jax

    function, args = loops_jax.WORKLOADS[name]()
    return lambda *args: jax.block_until_ready(function(*args)), args


def inductor(name: str) -> loops.Workload:
    """The loss and the optimizer are compiled apart, as PyTorch's own recipe has it."""

    def training_step(model: torch.nn.Module, loss_of: Callable[..., torch.Tensor]):
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
        compiled_loss, update = torch.compile(loss_of), torch.compile(optimizer.step)

        def step(*batch: torch.Tensor) -> None:
            optimizer.zero_grad()
            compiled_loss(*batch).backward()
            update()

        return step

    original, loops.training_step = loops.training_step, training_step
    try:
        return loops.WORKLOADS[name]()
    finally:
        loops.training_step = original


ENGINES = {
    "hostjit": ours,
    "JAX": jax_of,
    "eager": lambda it: loops.WORKLOADS[it](),
    "Inductor": inductor,
}


def race(name: str) -> dict[str, float]:
    engines = [it for it in ENGINES if it != "Inductor" or name not in loops.LOOPS]
    built = [ENGINES[it](name) for it in engines]
    calls = [lambda function=function, args=args: function(*args) for function, args in built]
    for call in calls * 3:
        call()
    return dict(zip(engines, timing.seconds_a_call(calls, (), rounds=7), strict=True))


def first_call(name: str, engine: str) -> float:
    function, args = ENGINES[engine](name)
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def overhead() -> float:
    """Of a call with 50 parameters of one element, their gradients and Adam's state. It counts the
    little native work too."""
    parameters = torch.nn.ParameterList(torch.ones(()) for _ in range(50))
    step = hostjit.jit(loops.training_step(parameters, lambda x: sum(parameters) * x))
    step(x := torch.ones(()))
    step(x)
    return timing.seconds_a_call([step], (x,))[0]


def alone(*words: str):
    environment = os.environ | {
        "HOSTJIT_CACHE": "0",
        "OMP_NUM_THREADS": "1",
        "JAX_PLATFORMS": "cpu",
    }
    command = [sys.executable, __file__, "--alone", *words]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(loops.WORKLOADS))
    parser.add_argument("--alone", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.alone:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        print(json.dumps(globals()[options.alone[0]](*options.alone[1:])))
        return
    rows, ratios = [], []
    for name in options.names:
        seconds = alone("race", name)
        ratios.append(min(seconds["JAX"], seconds["eager"]) / seconds["hostjit"])
        cold = [f"{alone('first_call', name, it):.2f}" for it in ("hostjit", "JAX")]
        times = [figure(1e6 * seconds[it]) if it in seconds else "" for it in ENGINES]
        rows.append([name, *times, f"{ratios[-1]:.2f}x", " / ".join(cold)])
    print_table(
        [
            "µs a call",
            *ENGINES,
            "over the quicker of JAX and eager",
            "first call, s: hostjit / JAX",
        ],
        rows,
    )
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")
    print(f"a call with 50 parameters and their state: {1e6 * alone('overhead'):.1f} µs")


if __name__ == "__main__":
    main()
