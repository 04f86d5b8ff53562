"""Under `torch.export`, hostjit's loops are PyTorch's own, which let no result alias an input."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from hostjit._errors import ProgramError
from hostjit._loops import Progress
from hostjit._torch import compat
from hostjit._torch.compat import pytree
from hostjit._torch.trees import Tree


def _copies(tree: Any) -> Any:
    return pytree.tree_map_only(
        Tensor, lambda it: it.clone(memory_format=torch.contiguous_format), tree
    )


def _refuse(progress: Progress | None) -> None:
    if progress is not None:
        raise ProgramError("a loop reports its progress under jit, and not under from_torch")


def scan(
    body: Callable[..., Any],
    init: Any,
    xs: Any,
    length: Any,
    reverse: bool,
    checkpoint: bool,
    progress: Progress | None,
) -> tuple[Any, Any]:
    _refuse(progress)
    carry, inputs = Tree("carry", init), Tree("xs", xs)
    has_rows = bool(inputs.tensors)

    def step(state: Any, x: Any) -> Any:
        return _copies(body(_copies(state), x if has_rows else None))

    rows = xs if has_rows else torch.arange(inputs.length(length))
    return tuple(compat.scan(step, _copies(carry.of(carry.tensors)), rows, reverse=reverse))


def while_loop(
    condition: Callable[..., Any], body: Callable[..., Any], init: Any, progress: Progress | None
) -> Any:
    _refuse(progress)
    state = Tree("state", init)
    return torch.while_loop(
        lambda it: condition(it).reshape(()).clone(),
        lambda it: (_copies(body(_copies(it))),),
        (_copies(state.of(state.tensors)),),
    )[0]


def cond(
    predicate: Any,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    operands: Sequence[Any],
) -> Any:
    return torch.cond(
        predicate, lambda: _copies(if_true(*operands)), lambda: _copies(if_false(*operands))
    )
