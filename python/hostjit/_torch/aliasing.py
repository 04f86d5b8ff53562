"""Which values of a traced graph share memory in eager PyTorch, and which memory is written.

Graphs keep their mutation, since the IR gives a write the meaning that it has in PyTorch. After
lowering, the only operation that writes is `copy_`, unless PyTorch is to run it.
"""

import operator
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from hostjit._torch import compat, graph
from hostjit._torch.compat import pytree
from hostjit._torch.symbolic import expression_of

aten = torch.ops.aten


class Aliasing:
    """Of a segment of nodes. What they read from outside it counts as memory of its own."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._roots: dict[Node, Node] = {}
        self.written: set[Node] = set()
        for node in nodes:
            if (source := viewed(node)) is not None:
                self._roots[node] = self.root(source)
            self.written.update(map(self.root, destinations(node)))

    def root(self, node: Node) -> Node:
        """The node that made the memory which this one shows."""
        return self._roots.get(node, node)


def viewed(node: Node) -> Node | None:
    """The operand whose memory the node's result shares."""
    if node.op != "call_function" or node.target is aten.copy.default:
        return None
    if node.target is operator.getitem:
        (parent,) = node.all_input_nodes
        operands = parent.all_input_nodes if isinstance(parent.target, compat.OpOverload) else []
    elif isinstance(node.target, compat.OpOverload):
        operands = node.all_input_nodes
    else:
        return None
    if "is_view" in node.meta:
        # The recorder says so, since the storages of its examples mean nothing.
        return operands[0] if operands and node.meta["is_view"] else None
    memory = _memory(node)
    if memory is None:
        return None
    return next((operand for operand in operands if _memory(operand) == memory), None)


def _memory(node: Node) -> int | None:
    example = node.meta.get("val")
    if isinstance(example, torch.Tensor) and example.layout == torch.strided:
        return compat.storage_of(example)
    return None


def destinations(node: Node) -> Iterator[Node]:
    """The operands that the node writes."""
    if isinstance(node.target, compat.OpOverload) and compat.schema(node.target).is_mutable:
        for position, argument in enumerate(compat.schema(node.target).arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                is_positional = position < len(node.args)
                given: Any = (
                    node.args[position] if is_positional else node.kwargs.get(argument.name)
                )
                yield from (it for it in pytree.tree_leaves(given) if isinstance(it, Node))
    for region in graph.regions(node):
        written = Aliasing(list(region.nodes)).written
        parameters = region.find_nodes(op="placeholder")
        # The operands end with what the regions take, whatever comes before.
        operands = pytree.tree_leaves(node.args)
        for parameter, operand in zip(reversed(parameters), reversed(operands), strict=False):
            if parameter in written and isinstance(operand, Node):
                yield operand


def written_tensor(value: Any) -> Any:
    """The node whose very tensor this is: a write gives its destination back."""
    while isinstance(value, Node) and value.target is aten.copy_.default:
        value = value.args[0]
    return value


def forward_writes(body: Graph, unshared: Collection[Node] = ()) -> dict[Node, Node]:
    """Turns each write that only its own result can show into a new value, which may fuse. Of the
    `unshared` placeholders it gives the last values, latest first, which the caller must store."""
    nodes = list(body.nodes)
    order = {node: position for position, node in enumerate(nodes)}
    roots: dict[Node, Node] = {}
    # For each root, where the last reader stands of all its views so far.
    last_read: dict[Node, int] = {}
    stands_for = {node: node for node in unshared}
    for node in nodes:
        for region in graph.regions(node):
            forward_writes(region)
        source = viewed(node)
        root = node if source is None else roots[source]
        is_own = root.op == "call_function" or root in stands_for
        # A write in a loop to what lies outside it is there for the next trip.
        is_near = root.meta.get("region") is node.meta.get("region")
        is_private = is_own and is_near and last_read.get(root, 0) <= order[node]
        if node.target is aten.copy_.default and is_private and _covers(node, root):
            if root not in stands_for:
                node.target, root = aten.copy.default, node
            elif _is_alias(source, root):
                stands_for[node] = stands_for.pop(root)
                node.target, root = aten.copy.default, node
        roots[node] = root
        last_read[root] = max([last_read.get(root, 0), *(order[user] for user in node.users)])
    return {it: last for last, it in reversed(stands_for.items()) if last is not it}


def _is_alias(node: Node | None, root: Node) -> bool:
    """Whether it has the root's very shape and order of elements."""
    same = (aten.copy_.default, aten.detach.default, aten.alias.default)
    while node is not None and node is not root and node.target in same:
        node = viewed(node)
    return node is root


def _covers(view: Node, root: Node) -> bool:
    """A new value in place of a part would lack that part's strides and surroundings."""
    counts = [expression_of(it.numel()) for node in (view, root) for it in graph.tensors_of(node)]
    return len(set(counts)) == 1


def span(tensor: torch.Tensor) -> tuple[int, int]:
    """The addresses at which a real tensor starts and ends."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    length = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + length * tensor.element_size()


def may_overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    starts, ends = zip(span(first), span(second), strict=True)
    return bool(max(starts) < min(ends))
