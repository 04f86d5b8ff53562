"""Branches and loops."""

from typing import Any

from hostjit._errors import ProgramError
from hostjit._onnx import regions, sizes
from hostjit._onnx.arrays import Unknown, flip, integer, moved, require, select
from hostjit._onnx.sizes import Size
from hostjit._onnx.table import Node, converts
from hostjit._onnx.tensors import I64, Tensor, constant, with_rank
from hostjit._writer import Unsupported


@converts("If")
def if_(condition: Tensor, then_branch: Any, else_branch: Any) -> Any:
    if condition.is_constant:
        return then_branch() if condition.known.item() else else_branch()
    try:
        return regions.branch(regions.truth(condition), then_branch, else_branch)
    except (ValueError, ProgramError) as fault:
        if getattr(fault, "origins", None):
            raise
        # The branches differ in rank, or one does not suit these sizes.
        raise Unknown(
            f"branches that do not both fit ({fault}), and a condition", condition.origins
        ) from None


def _never_stops(graph: Any) -> bool:
    """Whether a body only hands its condition on."""
    sources = {it.output[0]: it.input[0] for it in graph.node if it.op_type == "Identity"}
    name = graph.output[0].name
    while name in sources:
        name = sources.pop(name)
    return bool(name == graph.input[1].name)


@converts("Loop")
def loop(
    node: Node,
    most: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Tensor,
    body: Any,
) -> list[Tensor]:
    count = None if most is None else sizes.maximum(integer(most), 0)
    is_open = condition is None or (condition.is_constant and condition.known.item())
    is_counted = count is not None and is_open and _never_stops(body.graph)
    ranks = [len(it.type.tensor_type.shape.dim) for it in body.graph.input[:2]]

    def step(trip: Size, state: list[Tensor]) -> Any:
        leading = map(with_rank, (constant(trip, I64), constant(True)), ranks)
        again, *results = body(*leading, *state)
        return again, results[: len(state)], results[len(state) :]

    return regions.loop(
        count, initial, step, None if is_counted else condition or constant(True), node.notes
    )


@converts("Scan")
def scan(
    node: Node,
    *operands: Tensor,
    body: Any,
    num_scan_inputs: int,
    scan_input_axes: Any = None,
    scan_input_directions: Any = None,
    scan_output_axes: Any = None,
    scan_output_directions: Any = None,
) -> list[Tensor]:
    if node.version < 9:
        raise Unsupported("in its form with a batch")
    initial, sequences = operands[:-num_scan_inputs], operands[-num_scan_inputs:]
    axes = scan_input_axes or [0] * num_scan_inputs
    ways = scan_input_directions or [0] * num_scan_inputs
    count, *others = (it.shape[it.axis(axis)] for it, axis in zip(sequences, axes, strict=True))
    for other in others:
        require(count, other, "the lengths of its sequences")

    def step(trip: Size, state: list[Tensor]) -> Any:
        places = [count - 1 - trip if it else trip for it in ways]
        results = body(*state, *map(select, sequences, axes, places))
        return None, results[: len(state)], results[len(state) :]

    results = regions.loop(count, initial, step, shapes=node.notes)
    stacks, plain = results[len(initial) :], [0] * (len(results) - len(initial))
    settings = zip(stacks, scan_output_axes or plain, scan_output_directions or plain, strict=True)
    return results[: len(initial)] + [
        moved(flip(it, 0) if way else it, 0, axis) for it, axis, way in settings
    ]
