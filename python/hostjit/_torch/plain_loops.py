"""What the loops mean. A body may write its carry, which is a copy of the initial one."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from hostjit._loops import REPORTS, TRIPS_A_REPORT, Progress
from hostjit._torch.trees import Tree, pair_of, truth_of


def scan(
    body: Callable[..., Any],
    init: Any,
    xs: Any,
    length: Any,
    reverse: bool,
    checkpoint: bool,
    progress: Progress | None,
) -> tuple[Any, Any]:
    carry, inputs = Tree("carry", init), Tree("xs", xs)
    count, tensors = int(inputs.length(length)), [it.clone() for it in carry.tensors]
    if count == 0:
        # Only the body knows what it would stack.
        zeros = [it.new_zeros(it.shape[1:]) for it in inputs.tensors]
        y = Tree("y", pair_of(body(carry.of([it.clone() for it in tensors]), inputs.of(zeros)))[1])
        return carry.of(tensors), y.of([it.new_empty(0, *it.shape) for it in y.tensors])
    rows, ys, first = [it.unbind() for it in inputs.tensors], [], None
    for done, at in enumerate(range(count)[:: -1 if reverse else 1], 1):
        after, value = pair_of(body(carry.of(tensors), inputs.of([it[at] for it in rows])))
        tensors, first = carry.next(after), first or Tree("y", value)
        ys.append([it.clone() for it in first.alike(value, "in one trip", "in another")])
        if progress and (done % -(-count // REPORTS) == 0 or done == count):
            progress(done, count)
    assert first is not None
    stacks = [torch.stack(it[:: -1 if reverse else 1]) for it in zip(*ys, strict=True)]
    return carry.of(tensors), first.of(stacks)


def while_loop(
    condition: Callable[..., Any], body: Callable[..., Any], init: Any, progress: Progress | None
) -> Any:
    state = Tree("state", init)
    tensors = [it.clone() for it in state.tensors]
    for done in itertools.count(1):
        if not truth_of(condition(state.of(tensors)), "the condition"):
            break
        tensors = state.next(body(state.of(tensors)))
        if progress and done % TRIPS_A_REPORT == 0:
            progress(done, None)
    return state.of(tensors)


def cond(
    predicate: Any,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    operands: Sequence[Any],
) -> Any:
    return (if_true if truth_of(predicate, "the predicate") else if_false)(*operands)
