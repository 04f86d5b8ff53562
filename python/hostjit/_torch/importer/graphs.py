"""Turns a segment of a traced graph into the text of one IR function."""

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from hostjit._torch import compat, graph
from hostjit._torch.aliasing import Aliasing, viewed
from hostjit._torch.compat import pytree
from hostjit._torch.importer import parameters, strides
from hostjit._torch.importer.body import DRAWS, Body
from hostjit._torch.importer.conversions import CONVERSIONS, collectives
from hostjit._torch.importer.regions import REGIONS
from hostjit._torch.importer.writer import DTYPE_NAMES, Tensor, Type, Unsupported, Value
from hostjit._torch.symbolic import expression_of

aten = torch.ops.aten

_ITEMS = (aten.item.default, aten._local_scalar_dense.default)
# Converted here, since they concern memory and symbols.
_COPIES = (aten.copy_.default, aten.copy.default)
BUILT_IN = {
    str(it) for it in (*_ITEMS, *_COPIES, *strides.CONVERSIONS, aten.sym_constrain_range.default)
}


@dataclass(frozen=True)
class Lack:
    """Something that has no conversion, and its line in the model."""

    what: str
    place: str


@dataclass
class Imported:
    text: str = ""
    # The node behind each `constant` of the text.
    weights: dict[str, Node] = field(default_factory=dict)
    # By their place among the results: values that tracing fixed, which the text does not return.
    frozen_results: dict[int, Any] = field(default_factory=dict)
    # If there is any, the text is of no use.
    missing: dict[Node, list[Lack]] = field(default_factory=dict)
    # Views that the text copies, although a caller could tell.
    copied_views: list[Node] = field(default_factory=list)
    # The process group of its collectives.
    group: Any = None


class Importer:
    def __init__(
        self,
        nodes: Sequence[Node],
        arguments: Sequence[Node],
        weights: Mapping[Node, str],
        device: torch.device,
        unboxed: Collection[Node] = (),
    ) -> None:
        """`nodes` may read `arguments` and `weights`. Weights of one name are one tensor."""
        self.ir = Body()
        self.nodes = nodes
        self.device = device
        self.weight_names = weights
        self.imported = Imported()
        self.constants: dict[str, Tensor] = {}
        self.needless: set[Node] = set()
        # The outermost node that is being converted.
        self.current: Node | None = None
        self.aliasing = Aliasing(nodes)
        written = self.aliasing.written
        self.signature, self.values = parameters.declare(self.ir, arguments, written, unboxed)
        tensors = [value for value in self.values.values() if isinstance(value, Tensor)]
        for tensor in tensors:
            self.ir.claim(tensor)
        if not written.isdisjoint(arguments):
            self.ir.changing.update(tensor.name for tensor in tensors)

    def run(self, results: Sequence[Any], names: Sequence[str] = ()) -> Imported:
        """`names` are for the results, so that whoever lists the signature can tell them apart."""
        returned = [result for result in results if isinstance(result, Node)]
        self.convert_all(self.nodes, self.aliasing, returned)
        texts = []
        renamed: dict[str, str] = {}
        for position, result in enumerate(results):
            value = self.read(result)
            if not isinstance(value, Value | sympy.Basic):
                self.imported.frozen_results[position] = value
                continue
            try:
                texts.append(self.ir.text(value))
            except Unsupported as reason:
                self.note_missing(result, reason)
            if names and isinstance(value, Value) and f"{value.name}:" not in self.signature:
                renamed.setdefault(value.name, "%" + self.ir.unique(names[position]))
        lines = [*self.ir.lines, f"return {', '.join(texts)}".strip()]
        if self.ir.keys and self.ir.trip is None:
            lines[:0] = f"{DRAWS.name} = alloca() : i64[]", f"store({DRAWS.name}, 0)"
        keys = [f"{self.ir.keys[it].name}: i64" for it in sorted(self.ir.keys)]
        signature = ", ".join(filter(None, [self.signature, *keys]))
        body = "".join(f"  {line}\n" for line in lines)
        if renamed:
            body = re.sub(r'"[^"]*"|%\w+', lambda it: renamed.get(it[0], it[0]), body)
        self.imported.text = f"func @main({signature}) {{\n{body}}}\n"
        self.imported.group = self.ir.group
        return self.imported

    def convert_all(
        self, nodes: Sequence[Node], aliasing: Aliasing, returned: Sequence[Node]
    ) -> None:
        # Memory whose layout and sharing can be seen must be as in eager PyTorch.
        visible = aliasing.written | set(map(aliasing.root, returned))
        for node in nodes:
            if nodes is self.nodes:
                self.current = node
            root = aliasing.root(node)
            try:
                self.ir.must_view = root is not node and root in aliasing.written
                value = self.convert(node)
                self.ir.must_view = False
                if isinstance(value, Tensor) and root is node:
                    value = self.settle(node, value, node in visible, node in aliasing.written)
                elif isinstance(value, Tensor) and root in visible:
                    self.check_view(node, value, root in aliasing.written)
            except Unsupported as reason:
                self.note_missing(node, reason)
                # A stand-in lets the rest of the graph be searched too.
                value = map_aggregate(node.meta.get("val"), self.stand_in)
            self.values[node] = value

    def settle(self, node: Node, tensor: Tensor, is_visible: bool, is_written: bool) -> Tensor:
        """Eager PyTorch makes a new tensor here, where a conversion is free to give a view."""
        if is_visible:
            tensor = self.ir.own(tensor, strides.dimension_order(node.meta["val"]))
        elif self.ir.base(tensor) in self.ir.changing:
            tensor = _typed(self.ir("copy", tensor), tensor)
        self.ir.claim(tensor)
        if is_written:
            self.ir.changing.add(self.ir.base(tensor))
        return tensor

    def check_view(self, node: Node, tensor: Tensor, is_written: bool) -> None:
        if self.ir.base(tensor) == self.ir.base(self.read(viewed(node))):
            return
        if node.graph is self.nodes[0].graph:
            self.imported.copied_views.append(node)
        elif is_written:
            raise Unsupported("of a tensor that is written in place")

    def convert(self, node: Node) -> Any:
        example = node.meta.get("val")
        if node.target is operator.getitem:
            results, position = map(self.read, node.args)
            if results is None:
                raise Unsupported("of what PyTorch runs")
            return results[position]
        if graph.is_arithmetic(node):
            return expression_of(example)
        if node in self.needless:
            return self.read(node.args[0])
        for neighbour in (node, *node.all_input_nodes):
            for tensor in graph.tensors_of(neighbour):
                if reason := obstacle(tensor, self.device):
                    raise Unsupported(reason)
        self.ir.stem = node.name
        result = self.apply_conversion(node, map_aggregate(example, _type_of))
        return self.adopt(result, example, bool(node.meta.get("unbacked_bindings")))

    def apply_conversion(self, node: Node, types: Any) -> Any:
        if isinstance(node.target, compat.HigherOrderOperator):
            return self.write_region(node, types)
        if isinstance(node.target, graph.Own):
            return node.target(self.ir, types, *map_arg(node.args, self.read))
        name = str(node.target)
        if name not in CONVERSIONS and name not in BUILT_IN:
            raise Unsupported
        if name == collectives.WAIT and not self.converts_collective(node.all_input_nodes[0]):
            raise Unsupported("for a collective that PyTorch runs")
        args, kwargs = map_arg(graph.schema_arguments(node), self.read)
        self.ir.stem = node.name
        if node.target in _ITEMS:
            return self.ir.elements.get(args[0].name) or self.ir("item", args[0])
        if node.target in _COPIES:
            return self.assign(node, *args[:2])
        if node.target in strides.CONVERSIONS:
            return strides.CONVERSIONS[node.target](self.ir, node, *args)
        if node.target is aten.sym_constrain_range.default:
            return self.check_range(*args, **kwargs)
        return CONVERSIONS[name](self.ir, types, *args, **kwargs)

    def converts_collective(self, node: Node) -> bool:
        is_collective = getattr(node.target, "namespace", None) == collectives.NAMESPACE
        return is_collective and node not in self.imported.missing

    def assign(self, node: Node, destination: Tensor, source: Any) -> Value:
        if not isinstance(source, Tensor):
            source = _typed(self.ir("full", source, type=destination), destination)
        value: Value = self.ir.cast(source, destination.dtype)
        if source.rank > destination.rank:
            value = self.ir("view", value, shape=source.shape[source.rank - destination.rank :])
        if source.shape != destination.shape:
            value = self.ir("expand", value, shape=destination.shape)
        if node.target is aten.copy.default:
            return value
        if graph.tensors_of(node)[0].device != self.device:
            raise Unsupported(f"into a tensor that is not on {self.device}")
        if value != destination:
            self.ir.store(value, destination)
        return destination

    def check_range(self, size: Any, min: int | None, max: int | None) -> None:
        for comparison, bound in (("ge", min), ("le", max)):
            if bound is not None:
                self.ir.check(self.ir(comparison, size, bound), "a size is out of its range")

    def write_region(self, node: Node, types: Any) -> list[Any]:
        conversion = REGIONS.get(str(node.target))
        if conversion is None:
            raise Unsupported
        args = map_arg(node.args, self.read)
        outs = [
            type if type or example is None else True
            for type, example in zip(types, node.meta["val"], strict=True)
        ]
        results = conversion(self.ir, self.inline, outs, *args)
        # A result may be one of the operands, as when a loop makes no trip.
        operands = [it for it in pytree.tree_leaves(args) if isinstance(it, Tensor)]
        if any(self.ir.base(operand) in self.ir.changing for operand in operands):
            self.ir.changing.update(it.name for it in results if it is not None)
        return results

    def inline(self, region: Graph, carried: Sequence[Any], others: Sequence[Any]) -> list[Any]:
        nodes = graph.live_operations(region)
        aliasing = Aliasing(nodes)
        results = graph.results(region)
        placeholders = region.find_nodes(op="placeholder")
        for node, operand in zip(placeholders, [*carried, *others], strict=True):
            self.values[node] = self.enter(operand, node.meta.get("val"))
            if node in aliasing.written:
                self.ir.changing.add(self.ir.base(operand))
        # The next trip may write what this one yields. Otherwise nobody sees where a result lies,
        # and the copy that PyTorch demands of an unchanged one is not needed.
        is_carried_written = not aliasing.written.isdisjoint(placeholders[: len(carried)])
        returned = [result for result in results if isinstance(result, Node)]
        if not is_carried_written:
            self.needless.update(it for it in returned if it.target is aten.clone.default)
        self.convert_all(nodes, aliasing, returned if is_carried_written else ())
        return [self.read(result) for result in results]

    def enter(self, operand: Any, example: Any) -> Any:
        """A region was traced with symbols of its own for what changes from trip to trip."""
        if isinstance(example, torch.Tensor):
            return self.adopt(operand, example)
        expression = expression_of(example)
        is_new = isinstance(operand, Value) or not self.ir.knows(expression)
        if not is_new or not isinstance(expression, sympy.Basic):
            return operand
        value = operand if isinstance(operand, Value) else self.ir("add", operand, 0)
        self.ir.symbols[expression] = value.name
        return expression

    def adopt(self, result: Any, example: Any, depends_on_data: bool = False) -> Any:
        """Gives a conversion's result its traced type, and binds the symbols that are new in it."""
        if isinstance(example, list | tuple):
            return [
                self.adopt(*pair, depends_on_data) for pair in zip(result, example, strict=True)
            ]
        if result is None:
            return None
        if isinstance(example, torch.Tensor):
            tensor: Tensor = _typed(result, Type.of(example))
            for dim, size in enumerate(tensor.shape):
                # Tracing may have learnt from an assertion what a size that depends on data is.
                if depends_on_data or not self.ir.knows(size):
                    actual = self.ir("size", tensor, dim=dim)
                    parameters.bind(self.ir, size, actual, "a size is not what tracing took it for")
            return tensor
        expression = expression_of(example)
        if isinstance(result, Value):
            parameters.bind(self.ir, expression, result, "a value is not what tracing took it for")
        return expression

    def stand_in(self, example: Any) -> Any:
        is_tensor = isinstance(example, torch.Tensor)
        for size in map(expression_of, example.shape if is_tensor else [example]):
            for symbol in getattr(size, "free_symbols", ()):
                self.ir.symbols.setdefault(symbol, "%missing")
        return _typed(self.ir.fresh(), Type.of(example)) if is_tensor else expression_of(example)

    def note_missing(self, node: Node, reason: Unsupported) -> None:
        lack = Lack(f"{graph.name_of(node)} {reason}".strip(), graph.place_in_model(node))
        is_nested = self.current is not None and node.graph is not self.current.graph
        outermost = self.current if self.current and is_nested else node
        self.imported.missing.setdefault(outermost, []).append(lack)

    def read(self, item: Any) -> Any:
        if not isinstance(item, Node):
            return item
        if item in self.values:
            return self.values[item]
        if item.op == "get_attr":
            attribute = graph.attribute(item)
            if isinstance(attribute, GraphModule):
                return attribute
            name = self.ir.unique(item.name)
            return self.constant(item, name, Type.of(attribute))
        if item not in self.weight_names:
            return expression_of(item.meta.get("val"))
        name = self.weight_names[item]
        if name not in self.constants:
            type = Type.of(item.meta["val"])
            # Rules of `precision` go by the module's own names, and no other name has a dot.
            is_path = re.fullmatch(r"\w+(\.\w+)+", name, re.ASCII)
            self.constants[name] = self.constant(
                item, name if is_path else self.ir.unique(name), type
            )
        return self.constants[name]

    def constant(self, node: Node, name: str, type: Type) -> Tensor:
        self.ir.stem = node.name
        self.imported.weights[name] = node
        tensor: Tensor = _typed(self.ir("constant", name=name, type=type), type)
        return tensor


def obstacle(tensor: torch.Tensor, device: torch.device) -> str | None:
    if tensor.dtype not in DTYPE_NAMES:
        return f"with the dtype {tensor.dtype}"
    if tensor.device.type != "cpu" and tensor.device != device:
        return f"on the device {tensor.device}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return f"with the layout {tensor.layout}"
    if tensor.is_neg():
        return "with the negative bit"
    return None


def _type_of(example: Any) -> Any:
    return Type.of(example) if isinstance(example, torch.Tensor) else None


def _typed(value: Value, type: Type) -> Any:
    return Tensor(type.dtype, type.shape, value.name)
