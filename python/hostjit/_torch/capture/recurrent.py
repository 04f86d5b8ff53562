"""`nn.LSTM`, `GRU` and `RNN` as loops of any length, with the input's matmul taken out of them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from hostjit import _loops
from hostjit._errors import ProgramError
from hostjit._torch import cells, compat

torch.library.define(
    "hostjit::recurrence",
    "(str kind, Tensor given, Tensor[] state, Tensor weight, Tensor? bias, "
    "Tensor? projection, bool reverse) -> Tensor[]",
)
torch.library.register_fake(
    "hostjit::recurrence",
    lambda kind, given, state, *_: [
        given.new_empty(given.shape[0], *state[0].shape),
        *(it.new_empty(it.shape) for it in state),
    ],
)


@contextlib.contextmanager
def as_loops() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for kind in cells.GATES:
            wrap = functools.partial(functools.partial, _layers_or, kind)
            stack.enter_context(compat.wrapping(compat.variable_functions, kind, wrap))
        wrap = functools.partial(functools.partial, _refuse_packing)
        stack.enter_context(compat.wrapping(compat.variable_functions, compat.PACKING, wrap))
        yield


def _is_traced(x: Tensor) -> bool:
    """Other threads may run such layers meanwhile."""
    return _loops.tracing.recorder is not None or isinstance(x, compat.FakeTensor)


def _refuse_packing(original: Callable[..., Any], x: Tensor, *rest: Any) -> Any:
    if _is_traced(x):
        raise ProgramError("a PackedSequence is not supported: pass the padded batch, and mask it")
    return original(x, *rest)


def _layers_or(kind: str, original: Callable[..., Any], x: Tensor, *rest: Any) -> Any:
    """A packed sequence has its weights one later."""
    is_packed = not isinstance(rest[2], bool)
    return _layers(kind, x, *rest) if _is_traced(x) and not is_packed else original(x, *rest)


def _layers(
    kind: str,
    x: Tensor,
    initial: Any,
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[Tensor, ...]:
    directions, finals = 1 + is_bidirectional, list[Sequence[Tensor]]()
    each = len(parameters) // (layers * directions)
    x = x.transpose(0, 1) if is_batch_first else x
    for layer in range(layers):
        x = F.dropout(x, dropout) if layer and is_training and dropout else x
        outputs = []
        for at in range(layer * directions, (layer + 1) * directions):
            of_input, weight, *rest = parameters[at * each : (at + 1) * each]
            input_bias, bias = (rest.pop(0), rest.pop(0)) if has_biases else (None, None)
            if kind != "gru" and input_bias is not None and bias is not None:
                input_bias, bias = input_bias + bias, None
            state = [it[at] for it in (initial if kind == "lstm" else [initial])]
            recur = _scanned if _loops.tracing.recorder else torch.ops.hostjit.recurrence
            output, *final = recur(
                kind,
                F.linear(x, of_input, input_bias),
                state,
                weight,
                bias,
                rest[0] if rest else None,
                at % directions == 1,
            )
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, -1) if is_bidirectional else outputs[0]
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*finals, strict=True))


def _do(operation: str, *operands: Any, **bounds: Any) -> Any:
    if operation == "slice":
        return operands[0][..., bounds["start"] : bounds["stop"]]
    return getattr(F if operation == "linear" else torch, operation)(*operands)


def _scanned(
    kind: str,
    given: Tensor,
    state: list[Tensor],
    weight: Tensor,
    bias: Any,
    projection: Any,
    reverse: bool,
) -> list[Tensor]:
    """Under `jit`, where it may need a gradient."""

    def step(before: list[Tensor], row: Tensor) -> Any:
        after = cells.step(_do, kind, state[-1].shape[-1], row, before, weight, bias, projection)
        return [it.to(state[0].dtype) for it in after], after[0]

    final, outputs = _loops.scan(step, state, given, reverse=reverse)
    return [outputs, *final]
