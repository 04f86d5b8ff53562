"""Questions about the nodes of an exported graph."""

import operator
import re
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, Node

from hostjit._torch.symbolic import SYMBOLIC_TYPES

_SIZE_QUERIES = {"aten.sym_size.int", "aten.sym_numel.default"}


def is_arithmetic(node: Node) -> bool:
    """Whether the node picks one of several results, or its traced expression says all about it."""
    if node.target is operator.getitem or str(node.target) in _SIZE_QUERIES:
        return True
    is_number = isinstance(node.meta.get("val"), (int, float, *SYMBOLIC_TYPES))
    return is_number and not isinstance(node.target, torch._ops.OperatorBase)


def live_operations(graph: Graph) -> list[Node]:
    """In order, the calls that a result or an effect depends on."""
    live: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.op == "output" or _has_effect(node) or not live.isdisjoint(node.users):
            live.add(node)
    return [node for node in graph.nodes if node.op == "call_function" and node in live]


def _has_effect(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable or not node.target._schema.returns)
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def schema_arguments(node: Node) -> tuple[list[Any], dict[str, Any]]:
    """The arguments with their defaults filled in, by keyword only where the schema demands it."""
    assert isinstance(node.target, torch._ops.OpOverload)
    positional, keywords = list(node.args), {}
    for argument in node.target._schema.arguments[len(node.args) :]:
        value = node.kwargs.get(argument.name, argument.default_value)
        if argument.kwarg_only:
            keywords[argument.name] = value
        else:
            positional.append(value)
    return positional, keywords


def place_in_model(node: Node) -> str:
    """The innermost line outside PyTorch itself that led to the node."""
    frames = re.findall(r'File "(.*)", line (\d+).*\n\s*(.*)', node.meta.get("stack_trace") or "")
    if not frames:
        return f"node {node.name}"
    library = Path(torch.__file__).parent
    outside = [frame for frame in frames if not Path(frame[0]).is_relative_to(library)]
    return "{}:{}: {}".format(*(outside or frames)[-1])
