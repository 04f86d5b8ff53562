"""What the benchmarks for a GPU share."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

Contender = Callable[..., Tensor]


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


def captured(function: Contender, args: tuple, device: str) -> Contender:
    """A CUDA graph of it, by hand. A call copies the arguments in, and the result out."""
    if device != "cuda":
        return function
    fixed, stream = [it.clone() for it in args], torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function(*fixed)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*fixed)

    def replay(*given: Tensor) -> Tensor:
        for place, it in zip(fixed, given, strict=True):
            place.copy_(it)
        graph.replay()
        return result.clone()

    return replay
