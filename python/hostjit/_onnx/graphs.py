"""Converts the nodes of a graph, in order."""

import functools
from collections import ChainMap
from typing import Any

import onnx

from hostjit._errors import ProgramError
from hostjit._onnx.arrays import SHAPES, Unknown
from hostjit._onnx.functions import NEWEST_OPSET, Functions, Opsets, describe, domain_of, schema_of
from hostjit._onnx.reading import Source
from hostjit._onnx.table import CONVERSIONS, Node
from hostjit._onnx.tensors import Tensor, constant
from hostjit._onnx.writer import writer
from hostjit._writer import Unsupported

Scope = ChainMap[str, Tensor]
# What a node gives rise to whose inputs or attributes are not what its operator takes.
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError)


class Refusal(ProgramError):
    """If it has `origins`, the node could be converted once those are known."""

    origins: frozenset[object] = frozenset()


class Subgraph:
    def __init__(self, graphs: "Graphs", graph: Any, scope: Scope, opsets: Opsets) -> None:
        self.graph = graph
        self._convert = functools.partial(graphs.convert, graph, scope, opsets)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        if len(inputs) != len(self.graph.input):
            raise ValueError(
                f"its subgraph takes {len(self.graph.input)} inputs, not {len(inputs)}"
            )
        stem = writer().stem
        results = self._convert(
            dict(zip((it.name for it in self.graph.input), inputs, strict=True))
        )
        writer().stem = stem
        return results


@functools.cache
def _defaults(schema: Any) -> dict[str, Any]:
    given = [it.default_value for it in schema.attributes.values() if it.default_value.name]
    return {it.name: _plain(onnx.helper.get_attribute_value(it)) for it in given}


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(it) for it in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Graphs:
    def __init__(self, source: Source, functions: Functions) -> None:
        self._source, self._functions = source, functions
        self._notes: dict[int, tuple[Any, list[Any]]] = {}

    def convert(
        self, graph: Any, outer: Scope, opsets: Opsets, inputs: dict[str, Tensor]
    ) -> list[Tensor]:
        scope = outer.new_child(dict(inputs))
        for tensor in (*graph.initializer, *graph.sparse_initializer):
            if (name := getattr(tensor, "values", tensor).name) not in inputs:
                scope[name] = constant(self._source.array(tensor), label=name)
        for node in graph.node:
            try:
                self._convert_node(node, scope, opsets)
            except Unsupported as reason:
                refusal = Refusal(
                    f"from_onnx cannot convert:\n  {describe(node, opsets)}: {reason}"
                )
                refusal.origins = reason.origins if isinstance(reason, Unknown) else frozenset()
                raise refusal from None
            except Refusal as refusal:
                if node.op_type not in ("If", "Loop", "Scan"):
                    refusal.args = (f"{refusal}\n    in {describe(node, opsets)}",)
                raise
            except _FAULTS as fault:
                raise ProgramError(f"{describe(node, opsets)}, is malformed: {fault}") from fault
        if missing := [it.name for it in graph.output if it.name not in scope]:
            raise ProgramError(f"no node gives the output {missing[0]!r}")
        return [scope[it.name] for it in graph.output]

    def _convert_node(self, node: Any, scope: Scope, opsets: Opsets) -> None:
        try:
            inputs = [scope[it] if it else None for it in node.input]
        except KeyError as missing:
            raise ValueError(f"nothing before it gives its input {missing}") from None
        names = list(node.output)
        while names and not names[-1]:
            names.pop()
        writer().stem = "v_" + str(next(filter(None, names), ""))[-40:]
        domain = domain_of(node)
        conversion = CONVERSIONS.get((domain, node.op_type))
        schema = schema_of(domain, node.op_type, opsets.get(domain, 0))
        version = 1 if schema is None else schema.since_version
        results: Any
        if self._functions.local(node) or conversion is None or version > NEWEST_OPSET:
            if schema and not (schema.has_function or schema.has_context_dependent_function):
                raise Unsupported("which has no conversion")
            graph, own = self._functions.inlined(node, opsets, inputs)
            results = Subgraph(self, graph, ChainMap(), own)(*filter(None, inputs))
            names = list(filter(None, names))
        else:
            defaults = {} if schema is None else _defaults(schema)
            attributes = defaults | {
                it.name: self._value(it, scope, opsets)
                for it in node.attribute
                if it.type != it.STRING or it.s or it.name not in defaults
            }
            for name in attributes.keys() - conversion.parameters:
                if (value := attributes.pop(name)) != defaults.get(name):
                    raise Unsupported(f"with {ascii(name)[1:-1]}={value!r}")
            while inputs and inputs[-1] is None:
                inputs.pop()
            leading = []
            if conversion.takes_node:
                leading = [
                    Node(version, len(names), self._notes.setdefault(id(node), (node, []))[1])
                ]
            results = conversion.function(*leading, *inputs, **attributes)
        results = [results] if isinstance(results, Tensor) else results
        if len(results) < len(names):
            raise Unsupported(f"with {len(names)} outputs")
        origins: frozenset[object] = frozenset([SHAPES])
        if node.op_type not in ("Shape", "Size"):
            origins = frozenset().union(*(it.origins for it in inputs if it))
        for name, result in zip(names, results, strict=False):
            if name:
                scope[name] = result
                result.origins = result.origins or (frozenset() if result.is_constant else origins)
                result.label = result.label or name

    def _value(self, attribute: Any, scope: Scope, opsets: Opsets) -> Any:
        if attribute.type == attribute.GRAPH:
            return Subgraph(self, attribute.g, scope, opsets)
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type in (attribute.TENSOR, attribute.SPARSE_TENSOR):
            return constant(self._source.array(value))
        return _plain(value)
