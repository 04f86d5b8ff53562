"""Records a graph of operations that convert, in one run of Python code over fake tensors.

Unlike `torch.export`, it traces once and follows no arithmetic on sizes: a size stands in a node's
arguments as its expression.
"""

import inspect
import linecache
import operator
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from hostjit._errors import ProgramError
from hostjit._torch import compat
from hostjit._torch.capture import lowering
from hostjit._torch.capture.outcomes import Outcomes
from hostjit._torch.symbolic import SYMBOLIC_TYPES, expression_of

aten = torch.ops.aten

# Frames of these packages are no place in the user's code.
_LIBRARIES = ("torch.", "hostjit.", "sympy.", "contextlib.")


def fake_mode() -> Any:
    shape_env = compat.ShapeEnv(duck_shape=False)
    return compat.FakeTensorMode(shape_env=shape_env, allow_non_fake_inputs=True)


def size(mode: Any, name: str, example: int) -> Any:
    """One that may change, unless the example is 0 or 1."""
    if example < 2:
        return example
    source = compat.ConstantSource(name)
    symbol = mode.shape_env.create_symbol(example, source, compat.DimDynamic.DYNAMIC)
    return mode.shape_env.create_symintnode(symbol, hint=example, source=source)


def number(mode: Any, name: str, example: int | float) -> Any:
    """One that may be any other of its type."""
    shape_env, source = mode.shape_env, compat.ConstantSource(name)
    symbol = shape_env.create_unspecified_symbol(example, source, compat.DimDynamic.DYNAMIC)
    make = shape_env.create_symintnode if type(example) is int else shape_env.create_symfloatnode
    return make(symbol, hint=example, source=source)


class Recorder(compat.TorchDispatchMode):
    """Enter it inside its fake mode. A real tensor that the code uses becomes a placeholder."""

    def __init__(self, mode: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.mode = mode
        self.graph = Graph()
        # The real tensor behind each placeholder that has one.
        self.captured: dict[Node, torch.Tensor] = {}
        # These go by the id of a tensor, and keep it alive.
        self.nodes: dict[int, tuple[Node, torch.Tensor]] = {}
        self._fakes: dict[int, torch.Tensor] = {}
        self._parts = lowering.in_place_forms() | lowering.decompositions()
        self._outcomes = Outcomes(mode)
        self._symbols = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Dynamo's wrapper is slow, and turns off the checks of `torch.distributions` for good."""
        return False

    def argument(self, name: str, example: Any) -> Node:
        node = self.graph.placeholder(name)
        node.meta["val"] = example
        return self.bind(example, node) if isinstance(example, torch.Tensor) else node

    def empty(
        self, shape: Sequence[Any], like: torch.Tensor, dtype: Any = None, strides: Any = None
    ) -> torch.Tensor:
        """A fake tensor that no node stands for yet."""
        with compat.disable_modes(), self.mode:
            if strides is not None:
                return torch.empty_strided(shape, strides, dtype=like.dtype, device=like.device)
            return torch.empty(shape, dtype=dtype or like.dtype, device=like.device)

    def capture(self, name: str, real: torch.Tensor) -> torch.Tensor:
        """The fake tensor that stands for this one."""
        example = self.empty(real.shape, real, strides=real.stride())
        self.captured[self.argument(name, example)] = real
        self._fakes[id(real)] = example
        return example

    def fake_of(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.fake_of(it) for it in value]
        if not isinstance(value, torch.Tensor) or isinstance(value, compat.FakeTensor):
            return value
        return self._fakes[id(value)] if id(value) in self._fakes else self.capture("tensor", value)

    def bind(self, tensor: torch.Tensor, node: Node) -> Node:
        node.meta["val"] = tensor
        self.nodes[id(tensor)] = node, tensor
        return node

    def node_of(self, value: Any) -> Any:
        """What stands for an argument in the graph."""
        if isinstance(value, list | tuple):
            return [self.node_of(it) for it in value]
        if not isinstance(value, torch.Tensor):
            return expression_of(value)
        return self.nodes[id(self.fake_of(value))][0]

    def add(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], name: str) -> Node:
        return self.graph.create_node("call_function", target, tuple(args), dict(kwargs), name)

    def record(
        self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> Node:
        name = getattr(getattr(target, "overloadpacket", None), "__name__", "own")
        keywords = {key: self.node_of(it) for key, it in kwargs.items()}
        node = self.add(target, self.node_of(args), keywords, name.strip("_"))
        node.meta.update(val=result, stack_trace=place_in_code(inspect.currentframe()))
        # Other nodes use a size or a number that it finds by its symbol, and are not its users.
        symbols = len(self.mode.shape_env.var_to_range)
        node.meta["has_effect"] = isinstance(result, SYMBOLIC_TYPES) or (
            symbols > self._symbols
            and torch.Tag.dynamic_output_shape in getattr(target, "tags", ())
        )
        self._symbols = symbols

        def bind(tensor: torch.Tensor, place: Node) -> None:
            is_view = self._outcomes.is_view(tensor) or (bool(args) and tensor is args[0])
            self.bind(tensor, place).meta["is_view"] = is_view

        if isinstance(result, torch.Tensor):
            bind(result, node)
        for position, part in enumerate(result if isinstance(result, list | tuple) else ()):
            if isinstance(part, torch.Tensor):
                bind(part, self.add(operator.getitem, (node, position), {}, "part"))
        return node

    def finish(self, results: Sequence[Any]) -> None:
        """Tracing may have learnt since that a size equals another, or a number."""
        shape_env = self.mode.shape_env
        self.graph.output(self.node_of(results))

        def latest(item: Any) -> Any:
            item = shape_env.replace(item) if isinstance(item, sympy.Basic) else item
            return plain(item) if isinstance(item, sympy.Basic) else item

        for node in self.graph.nodes if shape_env.replacements else ():
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), latest)

    def parts_of(self, func: Any) -> Callable[..., Any] | None:
        """What to run in its place. That may decline."""
        return None if lowering.is_converted(func) else self._parts.get(func, func.decompose)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default:
            return args[0].fake_device if not self.mode.in_kernel_invocation else func(*args)
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        if parts := self.parts_of(func):
            with self:
                result = parts(*args, **kwargs)
                result = func.decompose(*args, **kwargs) if result is NotImplemented else result
            if result is not NotImplemented:
                return result
        given, args = args, self.fake_of(args)
        kwargs = {name: self.fake_of(it) for name, it in kwargs.items()}
        if torch.Tag.inplace_view in func.tags and (twin := lowering.twin_of(func)):
            if args[0] is not given[0]:
                raise ProgramError(f"{func} would change the shape of a tensor outside the trace")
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
        return given[0] if args and result is args[0] else result


def plain(expression: sympy.Basic) -> Any:
    if expression.is_Number:
        return int(expression) if expression.is_Integer else float(expression)
    return expression


def is_reading(operation: Any) -> bool:
    """Whether it gives the element of a tensor as a number."""
    return torch.Tag.data_dependent_output in operation.tags


def place_in_code(frame: FrameType | None) -> str:
    """The innermost line of the user's, as a traceback has it."""
    while frame is not None and not is_users(frame):
        frame = frame.f_back
    if frame is None:
        return ""
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f'File "{file}", line {line}\n  {linecache.getline(file, line).strip()}'


def is_users(frame: FrameType) -> bool:
    return not f"{frame.f_globals.get('__name__')}.".startswith(_LIBRARIES)
