"""Records a graph of operations that convert, in one run of Python code over fake tensors.

Unlike `torch.export`, it traces once and follows no arithmetic on sizes: a size stands in a node's
arguments as its expression.
"""

import inspect
import linecache
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from hostjit._torch import compat, graph
from hostjit._torch.capture import lowering
from hostjit._torch.capture.outcomes import Outcomes
from hostjit._torch.symbolic import SYMBOLIC_TYPES, expression_of

aten = torch.ops.aten

# Frames of these packages are no place in the user's code.
_LIBRARIES = ("torch.", "hostjit.")


def fake_mode() -> Any:
    shape_env = compat.ShapeEnv(duck_shape=False)
    return compat.FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True)


def symbols(mode: Any, examples: Sequence[int]) -> list[Any]:
    """A size that may change for each example, but for one of 0 or 1."""
    return list(mode.from_tensor(torch.empty(examples, device="meta"), static_shapes=False).shape)


class Recorder(compat.TorchDispatchMode):
    """Enter it inside its fake mode."""

    def __init__(self, mode: Any) -> None:
        super().__init__()
        self.mode = mode
        self.graph = Graph()
        # The real tensor behind each placeholder that has one.
        self.captured: dict[Node, torch.Tensor] = {}
        # By the id of a tensor, which is kept alive here.
        self._nodes: dict[int, tuple[Node, torch.Tensor]] = {}
        self._parts = lowering.in_place_forms() | lowering.decompositions()
        self._outcomes = Outcomes(mode)

    def argument(self, name: str, example: torch.Tensor) -> Node:
        return self.bind(example, self.graph.placeholder(name))

    def capture(self, name: str, real: torch.Tensor) -> torch.Tensor:
        """A fake tensor that stands for this one."""
        with compat.disable_modes(), self.mode:
            example = torch.empty_strided(
                real.shape, real.stride(), dtype=real.dtype, device=real.device
            )
        self.captured[self.argument(name, example)] = real
        return example

    def bind(self, tensor: torch.Tensor, node: Node) -> Node:
        node.meta["val"] = tensor
        self._nodes[id(tensor)] = node, tensor
        return node

    def node_of(self, value: Any) -> Any:
        """What stands for an argument in the graph."""
        if isinstance(value, list | tuple):
            return [self.node_of(it) for it in value]
        if not isinstance(value, torch.Tensor):
            return expression_of(value)
        if id(value) not in self._nodes:
            self._nodes[id(value)] = self.node_of(self.capture("tensor", value)), value
        return self._nodes[id(value)][0]

    def record(
        self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> Node:
        name = getattr(getattr(target, "overloadpacket", None), "__name__", "own")
        keywords = {key: self.node_of(it) for key, it in kwargs.items()}
        node = self.graph.create_node(
            "call_function", target, tuple(self.node_of(args)), keywords, name.strip("_")
        )
        node.meta.update(val=result, stack_trace=_place())

        def bind(tensor: torch.Tensor, place: Node) -> None:
            is_view = self._outcomes.is_view(tensor) or (bool(args) and tensor is args[0])
            self.bind(tensor, place).meta["is_view"] = is_view

        if isinstance(result, torch.Tensor):
            bind(result, node)
        for position, part in enumerate(result if isinstance(result, list | tuple) else ()):
            if isinstance(part, torch.Tensor):
                bind(part, self.graph.call_function(operator.getitem, (node, position)))
        return node

    def own(self, target: graph.Own, make_result: Callable[[], Any], *args: Any) -> Any:
        with compat.disable_modes(), self.mode:
            result = make_result()
        self.record(target, args, {}, result)
        return result

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default:
            return args[0].fake_device if not self.mode.in_kernel_invocation else func(*args)
        if not lowering.is_converted(func):
            with self:
                parts = self._parts.get(func)
                result = parts(*args, **kwargs) if parts else NotImplemented
                result = func.decompose(*args, **kwargs) if result is NotImplemented else result
            if result is not NotImplemented:
                return result
        if torch.Tag.inplace_view in func.tags and (twin := lowering.twin_of(func)):
            # The nodes so far must keep the shape that it had.
            before = aten.alias(args[0])
            self.bind(before, self.node_of(args[0]))
            self.record(twin, (before, *args[1:]), kwargs, func(*args, **kwargs))
            self._outcomes.forget(args[0])
            self.node_of(args[0]).meta["is_view"] = True
            return args[0]
        result = self._outcomes.run(func, args, kwargs)
        # Anything else answers a question about a layout.
        if not isinstance(result, (int, float, *SYMBOLIC_TYPES)) or is_reading(func):
            self.record(func, args, kwargs, result)
        return result


def is_reading(operation: Any) -> bool:
    """Whether it gives the element of a tensor as a number."""
    return torch.Tag.data_dependent_output in operation.tags


def _place() -> str:
    frame = inspect.currentframe()
    while frame is not None and f"{frame.f_globals.get('__name__')}.".startswith(_LIBRARIES):
        frame = frame.f_back
    if frame is None:
        return ""
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f'File "{file}", line {line}\n  {linecache.getline(file, line).strip()}'
