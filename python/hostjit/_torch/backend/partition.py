"""Splits a traced graph into segments that hostjit compiles, and the nodes that PyTorch runs."""

import itertools
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import sympy
import torch
from torch.fx import Graph, Node

from hostjit._torch import graph
from hostjit._torch.aliasing import Aliasing, viewed
from hostjit._torch.importer.conversions.collectives import WAIT
from hostjit._torch.importer.graphs import Imported, Importer, Lack, obstacle
from hostjit._torch.symbolic import SYMBOLIC_TYPES, expression_of


@dataclass(frozen=True)
class Segment:
    nodes: list[Node]
    arguments: list[Node]
    # Arguments of rank 0 on the host, which a function for a GPU takes as numbers.
    unboxed: set[Node]
    results: list[Node]
    imported: Imported


def partition(
    body: Graph, frozen: Collection[Node], device: torch.device
) -> tuple[list[Segment | Node], dict[Node, list[Lack]]]:
    """The parts in order, and why nodes are left to PyTorch. A node that is left with no reason
    only makes a view or a number."""
    nodes = graph.live_operations(body)
    frozen = set(frozen) - Aliasing(nodes).written
    # No function could even be declared to take these.
    missing = {
        node: [Lack(f"{graph.name_of(node)} {reason}", graph.place_in_model(node))]
        for node in nodes
        if (reason := _unusable_operand(node, device))
    }
    left = {it for node in missing for it in _inseparable(node)}
    while True:
        parts = _split(body, nodes, left, frozen, device)
        count = len(left)
        for part in parts:
            if isinstance(part, Segment):
                missing |= part.imported.missing
                for node in [*part.imported.missing, *part.imported.copied_views]:
                    left.update(_inseparable(node))
        if len(left) == count:
            return parts, missing


def _inseparable(node: Node) -> Iterator[Node]:
    """What PyTorch must run if it runs this node."""
    while node.target is operator.getitem:
        node = node.all_input_nodes[0]
    yield from _with_parts(node)
    yield from (user for user in node.users if str(user.target) == WAIT)
    if "as_strided" in str(node.target):
        # It counts from the start of the storage, which a view that hostjit returns has lost.
        source: Node | None = node.all_input_nodes[0]
        while source is not None and viewed(source) is not None:
            yield from _inseparable(source)
            source = viewed(source)


def _with_parts(node: Node) -> Iterator[Node]:
    yield node
    for user in node.users:
        if user.target is operator.getitem:
            yield from _with_parts(user)


def _unusable_operand(node: Node, device: torch.device) -> str | None:
    operands = [] if node.target is operator.getitem else node.all_input_nodes
    reasons = (obstacle(it, device) for operand in operands for it in graph.tensors_of(operand))
    return next(filter(None, reasons), None)


def _split(
    body: Graph, nodes: list[Node], left: set[Node], frozen: Collection[Node], device: torch.device
) -> list[Segment | Node]:
    groups = [list(group) for _, group in itertools.groupby(nodes, left.__contains__)]
    # The last first, since a segment may need more of the earlier ones than its nodes name.
    needed = {it for it in graph.results(body) if isinstance(it, Node)}
    parts: list[Segment | Node] = []
    for group in reversed(groups):
        if group[0] in left or (left and not any(map(_computes, group))):
            parts += reversed(group)
            needed.update(it for node in group for it in node.all_input_nodes)
        else:
            earlier = [*body.find_nodes(op="placeholder"), *nodes[: nodes.index(group[0])]]
            results = [node for node in group if node in needed]
            parts.append(segment := _import(earlier, group, results, frozen, device))
            needed.update(segment.arguments)
    return parts[::-1]


def _computes(node: Node) -> bool:
    return not (graph.is_arithmetic(node) or viewed(node))


def _import(
    earlier: list[Node],
    nodes: list[Node],
    results: list[Node],
    frozen: Collection[Node],
    device: torch.device,
) -> Segment:
    inside = set(nodes)
    inputs = dict.fromkeys(it for node in nodes for it in node.all_input_nodes if it not in inside)
    aliasing = Aliasing(nodes)
    shared = aliasing.written | set(map(aliasing.root, results))
    weights = {node: node.name for node in inputs if node in frozen and node not in shared}
    arguments = [node for node in inputs if _varies(node) and node not in weights]
    arguments += _providers(earlier, nodes, arguments)
    unboxed = {
        node
        for node in arguments
        for tensor in graph.tensors_of(node)
        if tensor.device != device and tensor.ndim == 0 and node not in shared
    }
    imported = Importer(nodes, arguments, weights, device, unboxed).run(results)
    return Segment(nodes, arguments, unboxed, results, imported)


def _varies(node: Node) -> bool:
    example = expression_of(node.meta.get("val"))
    return node.op != "get_attr" and isinstance(example, torch.Tensor | sympy.Basic)


def _providers(
    earlier: Sequence[Node], nodes: Sequence[Node], arguments: Sequence[Node]
) -> list[Node]:
    """Earlier nodes that give the symbols which the segment uses, but its arguments do not show."""
    wanted = {
        symbol
        for node in (*arguments, *nodes)
        for size in _sizes(node)
        for symbol in size.free_symbols
    }
    wanted.difference_update(*map(_sizes, arguments))
    providers = []
    for node in earlier:
        if wanted and _varies(node) and not wanted.isdisjoint(_sizes(node)):
            wanted.difference_update(_sizes(node))
            providers.append(node)
    return providers


def _sizes(node: Node) -> list[sympy.Basic]:
    example = node.meta.get("val")
    numbers: list[object] = [size for tensor in graph.tensors_of(node) for size in tensor.shape]
    numbers += [example] if isinstance(example, SYMBOLIC_TYPES) else []
    return [it for it in map(expression_of, numbers) if isinstance(it, sympy.Basic)]
