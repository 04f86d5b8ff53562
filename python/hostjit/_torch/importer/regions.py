"""PyTorch's structured control flow, as the IR's branches and loops.

Each conversion takes a function that writes a subgraph, given the carried values and its other
operands, and returns its results.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx import Graph, GraphModule

from hostjit._torch.importer.body import Body
from hostjit._torch.importer.writer import Tensor, Unsupported

Inline: TypeAlias = Callable[[Graph, Sequence[Any], Sequence[Any]], list[Any]]


def cond(
    ir: Body,
    inline: Inline,
    outs: Sequence[Any],
    predicate: object,
    if_true: GraphModule,
    if_false: GraphModule,
    operands: Sequence[Any],
) -> list[Any]:
    results = [None if out is None else ir.fresh() for out in outs]
    ir.open([it for it in results if it], f"if {_truth(ir, predicate)}")
    for branch, closing in ((if_true, "} else {"), (if_false, "}")):
        with ir.block(closing):
            yielded = inline(branch.graph, (), operands)
            ir.finish("yield", [it for it in yielded if it is not None])
    return results


def while_loop(
    ir: Body,
    inline: Inline,
    outs: Sequence[Any],
    test: GraphModule,
    step: GraphModule,
    initial: Sequence[Any],
    captured: Sequence[Any],
) -> list[Any]:
    results = [ir.fresh() for _ in initial]
    carried = [ir.fresh() for _ in initial]
    ir.open(results, f"while {ir.carry(carried, initial)}")
    with ir.block("} do {"):
        (predicate,) = inline(test.graph, carried, captured)
        ir.lines.append(f"cond {_truth(ir, predicate)}")
    with ir.block():
        ir.finish("yield", inline(step.graph, carried, captured))
    return results


def scan(
    ir: Body,
    inline: Inline,
    outs: Sequence[Any],
    step: GraphModule,
    initial: Sequence[Any],
    sequences: Sequence[Tensor],
    captured: Sequence[Any],
) -> list[Any]:
    if not sequences:
        raise Unsupported("over no tensor")
    count = len(initial)
    stacks = [out and ir("alloc", type=out) for out in outs[count:]]
    with ir.counting((0, sequences[0].shape[0], 1), initial) as (index, carried, results):
        rows = [ir("select", sequence, dim=0, index=index) for sequence in sequences]
        yielded = inline(step.graph, carried, [*rows, *captured])
        for stack, row in zip(stacks, yielded[count:], strict=True):
            if stack is not None:
                ir.store(row, ir("select", stack, dim=0, index=index))
        carried[:] = yielded[:count]
    return [*results, *stacks]


def map_rows(
    ir: Body, inline: Inline, outs: Sequence[Any], step: GraphModule, *operands: Sequence[Any]
) -> list[Any]:
    return scan(ir, inline, outs, step, (), *operands)


# By the name of the higher-order operator.
REGIONS: dict[str, Callable[..., list[Any]]] = {
    "cond": cond,
    "while_loop": while_loop,
    "scan": scan,
    "map_impl": map_rows,
}


def _truth(ir: Body, predicate: object) -> str:
    if isinstance(predicate, Tensor):
        predicate = ir("item", ir.cast(predicate, torch.bool))
    return ir.text(predicate)
