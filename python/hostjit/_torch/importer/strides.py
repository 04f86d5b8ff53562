"""`as_strided`, which counts in memory as eager PyTorch lays it out, whatever our layout is."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node

from hostjit._torch import compat, graph
from hostjit._torch.aliasing import viewed
from hostjit._torch.importer.conversions.shaping import (
    inverse,
    permuted,
    positions,
    reshaped,
    typed,
)
from hostjit._torch.importer.writer import Size, Tensor, Type, Unsupported, Value, Writer
from hostjit._torch.symbolic import expression_of

aten = torch.ops.aten

_RAW_NAMES = ("set_", "resize_", "resize_as_", "_reshape_alias")


def dimension_order(example: torch.Tensor) -> list[int]:
    """From outermost to innermost. Asking PyTorch to compare symbolic strides would add guards."""

    def when_large(number: Any) -> Any:
        expression = expression_of(number)
        if isinstance(expression, int):
            return expression
        return expression.xreplace(dict.fromkeys(expression.free_symbols, sympy.Integer(720_720)))

    sizes, strides = map(when_large, example.shape), map(when_large, example.stride())
    keys = [(-stride, size == 1) for size, stride in zip(sizes, strides, strict=True)]
    return sorted(range(example.ndim), key=keys.__getitem__)


def _in_memory_order(ir: Writer, node: Node, x: Tensor) -> tuple[Tensor, list[int]]:
    """The first operand, which must be all of a new tensor, with its dimensions as they lie."""
    source = node.all_input_nodes[0]
    example = source.meta["val"]
    order, count = dimension_order(example), 1
    is_whole = source.op == "call_function" and viewed(source) is None
    for dim in reversed(order):
        is_whole &= x.shape[dim] == 1 or expression_of(example.stride(dim)) == count
        count *= x.shape[dim]
    if not is_whole or expression_of(example.storage_offset()) != 0:
        raise Unsupported("of an argument or a view")
    return permuted(ir, x, order), order


def _addresses(ir: Writer, shape: Sequence[Size], strides: Sequence[Size], offset: Any) -> Value:
    addresses = ir("full", offset or 0, type=Type(torch.int64, ()))
    for dim, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        addresses = ir("add", addresses, ir("mul", positions(ir, size, dim, len(shape)), stride))
    return addresses


def _gather(ir: Writer, node: Node, x: Tensor, *pattern: Any) -> Value:
    laid, _ = _in_memory_order(ir, node, x)
    return ir("index", reshaped(ir, laid, [math.prod(x.shape)]), _addresses(ir, *pattern))


def _scatter(ir: Writer, node: Node, x: Tensor, values: Tensor, *pattern: Any) -> Value:
    laid, order = _in_memory_order(ir, node, x)
    flat = reshaped(ir, laid, [math.prod(x.shape)])
    updated = ir("index_put", flat, ir.cast(values, x.dtype), _addresses(ir, *pattern))
    return permuted(ir, reshaped(ir, typed(flat, updated), laid.shape), inverse(order))


# Each takes the node, for the strides that tracing gave its operand.
CONVERSIONS: dict[object, Callable[..., Value]] = {
    aten.as_strided.default: _gather,
    aten.as_strided_scatter.default: _scatter,
}


def first_in_doubt(module: GraphModule, has_gradients: bool) -> Node | None:
    """In a graph of Dynamo's, a use of raw strides on a tensor whose layout is not sure to be the
    same in eager PyTorch and in the trace. It is sure where all that led to it is row-major."""
    for part in module.modules():
        doubtful: set[Node] = set()
        nodes: list[Node] = list(part.graph.nodes) if isinstance(part, GraphModule) else []
        for node in nodes:
            sources = node.all_input_nodes
            if _is_raw(node) and any(
                it.op != "placeholder" and (has_gradients or it in doubtful)
                for it in sources[:2]
                if graph.traced_tensors(it)
            ):
                return node
            tensors = graph.traced_tensors(node)
            is_row_major = all(
                it.layout == torch.strided and compat.is_contiguous_or_false(it) for it in tensors
            )
            if not is_row_major or not doubtful.isdisjoint(sources):
                doubtful.add(node)
    return None


def _is_raw(node: Node) -> bool:
    name = graph.name_of(node).removeprefix("aten.") if node.op.startswith("call_") else ""
    return name.startswith("as_strided") or name.partition(".")[0] in _RAW_NAMES
