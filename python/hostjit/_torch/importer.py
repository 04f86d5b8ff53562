"""Turns an exported graph into the text of one IR function, and its weights."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from hostjit._errors import ProgramError
from hostjit._torch import graph, guards
from hostjit._torch.conversions import CONVERSIONS
from hostjit._torch.symbolic import SYMBOLIC_TYPES, expression_of
from hostjit._torch.tracing import Trace
from hostjit._torch.writer import DTYPE_NAMES, Tensor, Type, Unsupported, Value, Writer

_WEIGHT_KINDS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


@dataclass(frozen=True)
class Imported:
    text: str
    weights: dict[str, torch.Tensor]
    # By their place among the flattened arguments and results: values that tracing fixed, which
    # the IR function neither takes nor returns.
    frozen_arguments: dict[int, Any]
    frozen_results: dict[int, Any]
    takes_tensors: bool


def import_program(trace: Trace, paths: Sequence[str]) -> Imported:
    """`paths` spells each flattened argument as the export's guards do."""
    return _Importer(trace).run(paths)


class _Importer:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.program = trace.program
        self.ir = Writer()
        self.values: dict[Node, Any] = {}
        self.weights: dict[str, torch.Tensor] = {}
        # For each thing that cannot be converted, its places in the model.
        self.missing: dict[str, dict[str, None]] = {}
        nodes = self.program.graph.find_nodes(op="placeholder")
        self.inputs = dict(zip(nodes, self.program.graph_signature.input_specs, strict=True))

    def run(self, paths: Sequence[str]) -> Imported:
        self.note_mutations()
        arguments = [n for n, spec in self.inputs.items() if spec.kind == InputKind.USER_INPUT]
        examples = [node.meta.get("val") for node in arguments]
        frozen = {at: expression_of(it) for at, it in enumerate(examples) if _is_frozen(it)}
        signature = self.declare([node for at, node in enumerate(arguments) if at not in frozen])
        self.check_sizes(dict(zip(paths, examples, strict=True)))
        for node in graph.live_operations(self.program.graph):
            self.values[node] = self.convert(node)

        results = [self.read(result) for result in self.program.graph.output_node().args[0]]
        constants = {at: it for at, it in enumerate(results) if not _is_computed(it)}
        returned = ", ".join(self.ir.text(result) for result in results if _is_computed(result))
        if self.missing:
            raise ProgramError(self.describe_missing())
        body = "".join(f"  {line}\n" for line in [*self.ir.lines, f"return {returned}".strip()])
        takes_tensors = any(isinstance(example, torch.Tensor) for example in examples)
        text = f"func @main({signature}) {{\n{body}}}\n"
        return Imported(text, self.weights, frozen, constants, takes_tensors)

    def note_mutations(self) -> None:
        for spec in self.program.graph_signature.output_specs:
            if spec.kind != OutputKind.USER_OUTPUT:
                kind = spec.kind.name.lower().replace("_", " ")
                self.missing.setdefault(kind, {})[str(spec.target or spec.arg.name)] = None

    def declare(self, nodes: list[Node]) -> str:
        """The parameter list. Each size symbol is named after the first place that shows it."""
        names = {node: self.ir.unique(node.name) for node in nodes}
        for node, name in names.items():
            example = node.meta["val"]
            if isinstance(example, torch.Tensor):
                if reason := _obstacle(example):
                    raise ProgramError(f"from_torch cannot take the argument {name} {reason}")
                self.values[node] = _typed(Value(f"%{name}"), Type.of(example))
                for dim, size in enumerate(self.values[node].shape):
                    if isinstance(size, sympy.Symbol) and size not in self.ir.symbols:
                        self.ir.symbols[size] = self.ir.unique(f"{name}_dim{dim}")
        parameters = []
        for node, name in names.items():
            if node in self.values:
                for dim, size in enumerate(self.values[node].shape):
                    # A derived size, such as 2*B, has one symbol.
                    for symbol in sympy.sympify(size).free_symbols - self.ir.symbols.keys():
                        self.ir.symbols[symbol] = self.ir.unique(f"{name}_dim{dim}_base")
                parameters.append(f"%{name}: {self.ir.type_text(self.values[node])}")
            else:
                parameters.append(f"%{name}: {self.declare_scalar(node, Value(f'%{name}'))}")
        return ", ".join(parameters)

    def declare_scalar(self, node: Node, value: Value) -> str:
        example = node.meta["val"]
        expression = self.values[node] = expression_of(example)
        if expression.is_Symbol and expression not in self.ir.symbols:
            self.ir.symbols[expression] = value.name
        else:
            self.ir.check(self.ir("eq", value, expression), f"{node.name} must equal a traced size")
        return {int: "i64", float: "f64", bool: "bool"}[example.node.pytype]

    def check_sizes(self, examples: dict[str, Any]) -> None:
        sizes: dict[str, Any] = {}
        for path, example in examples.items():
            if isinstance(example, torch.Tensor):
                sizes |= {f"{path}.size()[{dim}]": it for dim, it in enumerate(example.shape)}
            else:
                sizes[path] = example
        dynamic = [size for size in sizes.values() if isinstance(size, SYMBOLIC_TYPES)]
        if not dynamic:
            return
        shape_env: Any = dynamic[0].node.shape_env
        conditions = [
            *guards.range_conditions(self.trace),
            *guards.traced_conditions(self.trace, shape_env),
        ]
        if self.trace.branches is None and not shape_env.guards:
            expressions = {path: expression_of(size) for path, size in sizes.items()}
            conditions += guards.stored_conditions(self.trace, expressions)
        for condition in dict.fromkeys(conditions):
            # Other symbols stand for strides, which may be anything, or for data.
            if condition is not sympy.true and condition.free_symbols <= self.ir.symbols.keys():
                wording = guards.Wording(self.ir.symbols).doprint(condition)
                self.ir.check(condition, f"the module was traced only for {wording}")

    def convert(self, node: Node) -> Any:
        example = node.meta.get("val")
        if node.target is operator.getitem:
            results, position = map(self.read, node.args)
            return results[position]
        if graph.is_arithmetic(node):
            return expression_of(example)
        types = torch.fx.node.map_aggregate(example, _type_of)
        try:
            return _typed(self.apply_conversion(node, types), types)
        except Unsupported as reason:
            what = f"{node.target} {reason}".strip()
            self.missing.setdefault(what, {})[graph.place_in_model(node)] = None
            # A stand-in lets the rest of the graph be searched too.
            return torch.fx.node.map_aggregate(example, _stand_in)

    def apply_conversion(self, node: Node, types: Any) -> Any:
        if str(node.target) not in CONVERSIONS:
            raise Unsupported
        example = node.meta.get("val")
        if isinstance(example, torch.Tensor) and (reason := _obstacle(example)):
            raise Unsupported(reason)
        args, kwargs = torch.fx.node.map_arg(graph.schema_arguments(node), self.read)
        self.ir.stem = node.name
        return CONVERSIONS[str(node.target)](self.ir, types, *args, **kwargs)

    def read(self, item: Any) -> Any:
        if not isinstance(item, Node):
            return item
        if item not in self.values:
            is_weight = self.inputs[item].kind in _WEIGHT_KINDS
            example = item.meta.get("val")
            self.values[item] = self.weight(item) if is_weight else expression_of(example)
        return self.values[item]

    def weight(self, node: Node) -> Tensor:
        """Written at its first use, and once however many names the module has for it."""
        target = str(self.inputs[node].target)
        source = self.program.state_dict.get(target, self.program.constants.get(target))
        assert isinstance(source, torch.Tensor)
        if reason := _obstacle(source):
            raise ProgramError(f"from_torch cannot take the weight {target} {reason}")
        tensor = source.detach().resolve_neg()

        def write() -> Tensor:
            self.ir.stem = node.name
            name = self.ir.unique(target)
            self.weights[name] = tensor
            value = self.ir("constant", name=name, type=Type.of(tensor))
            return Tensor(tensor.dtype, tuple(tensor.shape), value.name)

        key = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        written: Tensor = self.ir.once(key, write)
        return written

    def describe_missing(self) -> str:
        lines = ["from_torch cannot convert:"]
        for what, places in self.missing.items():
            lines += [f"  {what}", *(f"    {place}" for place in places)]
        return "\n".join(lines)


def _is_frozen(example: object) -> bool:
    return not isinstance(expression_of(example), torch.Tensor | sympy.Basic)


def _is_computed(result: object) -> bool:
    return isinstance(result, Value | sympy.Basic)


def _obstacle(tensor: torch.Tensor) -> str | None:
    if tensor.dtype not in DTYPE_NAMES:
        return f"with the dtype {tensor.dtype}"
    if tensor.device.type != "cpu":
        return f"on the device {tensor.device}"
    if tensor.layout != torch.strided:
        return f"with the layout {tensor.layout}"
    return None


def _type_of(example: Any) -> Any:
    return Type.of(example) if isinstance(example, torch.Tensor) else None


def _stand_in(example: Any) -> Any:
    if isinstance(example, torch.Tensor):
        return _typed(Value("%missing"), Type.of(example))
    return expression_of(example)


def _typed(result: Any, type: Any) -> Any:
    if isinstance(result, list):
        return [_typed(*pair) for pair in zip(result, type, strict=True)]
    return None if result is None else Tensor(type.dtype, type.shape, result.name)
