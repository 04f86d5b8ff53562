"""Makes one matmul of the linear layers that read one tensor: Q, K and V; gate and up."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from hostjit._torch import graph
from hostjit._torch.aliasing import Aliasing
from hostjit._torch.importer.body import Body
from hostjit._torch.importer.writer import Tensor, Type, Value

aten = torch.ops.aten


def join_linear_layers(body: Graph, kind_of: Callable[[Node], Hashable]) -> None:
    """`kind_of` is equal for placeholders that may be joined, and None for what is no weight."""
    aliasing = Aliasing(list(body.nodes))
    groups: dict[Hashable, dict[Node, list[Any]]] = {}
    for node in body.find_nodes(op="call_function", target=aten.linear.default):
        x, *given = graph.schema_arguments(node)[0]
        weight, bias = (it and _unwidened(it) for it in given)
        matrix = graph.tensors_of(weight)[0]
        # A weight that something else reads too would be held twice.
        is_own = len(weight.users) == len(given[0].users) == 1 and kind_of(weight) is not None
        has_plain_bias = bias is None or bias.meta["val"].shape == matrix.shape[:1]
        is_ready = bias is None or kind_of(bias) is not None
        if (
            is_own
            and matrix.ndim == 2
            and has_plain_bias
            and is_ready
            and aliasing.root(x) not in aliasing.written
        ):
            key = x, kind_of(weight), matrix.dtype
            groups.setdefault(key, {})[node] = [weight, bias]
    for members in groups.values():
        if len(members) < 2:
            continue
        first = next(iter(members))
        with body.inserting_before(first):
            arguments = first.args[0], *zip(*members.values(), strict=True)
            joined = body.create_node("call_function", graph.Own(_joined), arguments, name="joined")
        joined.meta["val"] = [it.meta["val"] for it in members]
        for position, node in enumerate(members):
            node.target, node.args, node.kwargs = operator.getitem, (joined, position), {}


def _unwidened(node: Node) -> Node:
    if node.target is not aten.to.dtype:
        return node
    (source,) = node.all_input_nodes
    return source if source.meta["val"].itemsize == 2 else node


def _joined(
    ir: Body, outs: list[Type], x: Tensor, weights: Sequence[Tensor], biases: Sequence[Any]
) -> list[Value]:
    def whole(parts: Sequence[Value]) -> Value:
        return ir("cast", ir("concat", *parts), dtype=x.dtype)

    matrix = ir("concat", *weights)
    matrix = matrix if weights[0].dtype == x.dtype else ir("cast", matrix, dtype=x.dtype)
    offsets = (
        [
            bias or ir("full", 0, type=Type(weight.dtype, weight.shape[:1]))
            for weight, bias in zip(weights, biases, strict=True)
        ]
        if any(biases)
        else None
    )
    sums, start, parts = ir("linear", x, matrix, offsets and whole(offsets)), 0, []
    for out in outs:
        parts.append(ir("slice", sums, dim=-1, start=start, stop=start + out.shape[-1]))
        start += out.shape[-1]
    return parts
