"""Questions about the nodes of a traced graph."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from hostjit._torch import compat
from hostjit._torch.compat import pytree
from hostjit._torch.symbolic import SYMBOLIC_TYPES

_SIZE_QUERIES = {
    "aten.sym_size.int",
    "aten.sym_stride.int",
    "aten.sym_numel.default",
    "aten.sym_storage_offset.default",
}


@dataclass(frozen=True)
class Own:
    """The target of a node that is no operation of PyTorch's. It is its own conversion."""

    conversion: Callable[..., Any]
    has_effect: bool = False

    def __call__(self, *args: Any) -> Any:
        return self.conversion(*args)


def is_arithmetic(node: Node) -> bool:
    """Whether the node picks one of several results, or its traced expression says all about it."""
    if node.target is operator.getitem or str(node.target) in _SIZE_QUERIES:
        return True
    is_number = isinstance(node.meta.get("val"), (int, float, *SYMBOLIC_TYPES))
    return is_number and not isinstance(node.target, compat.OperatorBase)


def live_operations(graph: Graph) -> list[Node]:
    """In order, the calls that a result or an effect depends on."""
    return needed_for(graph, [it for it in graph.nodes if it.op == "output" or has_effect(it)])


def needed_for(graph: Graph, wanted: Iterable[Node]) -> list[Node]:
    """In order, the calls among these nodes and those that they depend on."""
    live = set(wanted)
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.users):
            live.add(node)
    return [node for node in graph.nodes if node.op == "call_function" and node in live]


def has_effect(node: Node) -> bool:
    if node.meta.get("has_effect"):
        return True
    if isinstance(node.target, Own):
        return node.target.has_effect
    if isinstance(node.target, compat.OpOverload):
        schema = compat.schema(node.target)
        if node.target.namespace == "_c10d_functional":
            return True
        return bool(schema.is_mutable or not schema.returns or is_random(node.target))
    return isinstance(node.target, compat.HigherOrderOperator)


def is_random(operation: compat.OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in operation.tags


def tensors_of(node: Node) -> list[torch.Tensor]:
    """The traced examples of its results."""
    example = node.meta.get("val")
    examples = example if isinstance(example, list | tuple) else [example]
    return [it for it in examples if isinstance(it, torch.Tensor)]


def traced_tensors(node: object) -> list[torch.Tensor]:
    """The same in a graph of Dynamo's."""
    example = node.meta.get("example_value") if isinstance(node, Node) else None
    return [it for it in pytree.tree_leaves(example) if isinstance(it, torch.Tensor)]


def attribute(node: Node) -> Any:
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def regions(node: Node) -> list[Graph]:
    if not isinstance(node.target, compat.HigherOrderOperator):
        return []
    held = [attribute(it) for it in node.all_input_nodes if it.op == "get_attr"]
    return [it.graph for it in held if isinstance(it, GraphModule)]


def results(graph: Graph) -> list[Any]:
    return list(pytree.tree_leaves(graph.output_node().args[0]))


def device_of(graph: Graph) -> torch.device:
    """The first GPU that the graph uses, or else the CPU."""
    devices = (tensor.device for node in graph.nodes for tensor in tensors_of(node))
    return next((device for device in devices if device.type == "cuda"), torch.device("cpu"))


def misplaced(
    results: Sequence[Any], arguments: Sequence[Node], device: torch.device
) -> dict[int, str]:
    """By position, the devices of results that a function compiled for `device` leaves elsewhere.
    It leaves all on that device, unless all of its arguments are on the host."""
    given = [tensor.device for node in arguments for tensor in tensors_of(node)]
    place = device if device in given else torch.device("cpu")
    return {
        position: str(tensor.device)
        for position, result in enumerate(results)
        if isinstance(result, Node)
        for tensor in tensors_of(result)
        if tensor.device != place
    }


def name_of(node: Node) -> str:
    """The operation, and the one of which a decomposition made it a part."""
    is_operator = isinstance(node.target, compat.OperatorBase)
    name = str(node.target) if is_operator else getattr(node.target, "__name__", str(node.target))
    whole = node.meta.get("original_aten")
    return name if whole is None or str(whole) == name else f"{name} (in {whole})"


def schema_arguments(node: Node) -> tuple[list[Any], dict[str, Any]]:
    """The arguments with their defaults filled in, by keyword only where the schema demands it."""
    assert isinstance(node.target, compat.OpOverload)
    positional, keywords = list(node.args), {}
    for argument in compat.schema(node.target).arguments[len(node.args) :]:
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
