"""Times calls."""

import statistics
import time
from collections.abc import Callable, Sequence

SECONDS_A_ROUND = 0.02


def mean_seconds(function: Callable[..., object], args: tuple, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function(*args)
    return (time.perf_counter() - start) / calls


def calls_a_round(function: Callable[..., object], args: tuple) -> int:
    calls = 1
    while calls * mean_seconds(function, args, calls) < SECONDS_A_ROUND:
        calls *= 2
    return calls


def seconds_a_call(
    functions: Sequence[Callable[..., object]], args: tuple, rounds: int = 15
) -> list[float]:
    """The median of each function, in this process. They take turns, so noise falls on all."""
    trials = [(function, args, calls_a_round(function, args)) for function in functions]
    turns = [[mean_seconds(*trial) for trial in trials] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]
