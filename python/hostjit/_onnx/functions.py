"""What each node stands for: a conversion, or a function of the model's or of ONNX's own."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import onnx
import onnx.inliner

from hostjit._errors import ProgramError
from hostjit._onnx import operators  # noqa: F401
from hostjit._onnx.arrays import fixed
from hostjit._onnx.table import CONVERSIONS
from hostjit._writer import Unsupported

OLDEST_OPSET, NEWEST_OPSET = 7, 29
MAX_NESTING = 24
MAX_NODES = 1_000_000

Opsets = dict[str, int]


def domain_of(item: Any) -> str:
    return "" if item.domain == "ai.onnx" else str(item.domain)


def opsets_of(owner: Any) -> Opsets:
    return {domain_of(it): it.version for it in owner.opset_import}


@functools.cache
def schema_of(domain: str, operator: str, opset: int) -> Any:
    try:
        return onnx.defs.get_schema(operator, min(opset, 2**31 - 1), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def describe(node: Any, opsets: Opsets) -> str:
    domain = domain_of(node)
    operator = ascii(f"{domain}.{node.op_type}".lstrip("."))[1:-1]
    name = node.name or next(iter(node.output), "")
    return f"{operator} (opset {opsets.get(domain, 'not imported')}), at the node {name!r}"


def _subgraphs(node: Any) -> Iterator[Any]:
    return (it.g for it in node.attribute if it.type == onnx.AttributeProto.GRAPH)


class Functions:
    def __init__(self, model: Any) -> None:
        self._local = {(domain_of(it), it.name, it.overload): it for it in model.functions}
        self._extents: dict[int, tuple[int, int]] = {}
        self._missing: dict[tuple[str, str], str] = {}
        self._survey(model.graph.node, opsets_of(model), 0)
        if self._missing:
            listing = "".join(f"\n  {it}" for it in self._missing.values())
            raise ProgramError(f"from_onnx cannot convert:{listing}")

    def local(self, node: Any) -> Any:
        return (
            self._local.get((domain_of(node), node.op_type, node.overload)) if self._local else None
        )

    def _survey(self, nodes: Sequence[Any], opsets: Opsets, depth: int) -> tuple[int, int]:
        """Notes what is missing. Gives the number of nodes when all is inlined, and their depth."""
        count, height = len(nodes), 0
        for node in nodes if depth <= MAX_NESTING else ():
            extents = [self._survey(it.node, opsets, depth + 1) for it in _subgraphs(node)]
            if function := self.local(node):
                if id(function) not in self._extents:
                    own = opsets | opsets_of(function)
                    self._extents[id(function)] = self._survey(function.node, own, depth + 1)
                extents.append(self._extents[id(function)])
            elif reason := _objection(domain_of(node), node.op_type, opsets.get(domain_of(node))):
                described = describe(node, opsets) + reason.rstrip(".")
                self._missing.setdefault((node.domain, node.op_type), described)
            count += sum(it for it, _ in extents)
            height = max([height, *(it + 1 for _, it in extents)])
        if depth + height > MAX_NESTING:
            raise ProgramError(f"subgraphs and functions are nested more than {MAX_NESTING} deep")
        if count > MAX_NODES:
            raise ProgramError(f"with its functions, the model has more than {MAX_NODES:,} nodes")
        return count, height

    def inlined(self, node: Any, opsets: Opsets, inputs: Sequence[Any]) -> tuple[Any, Opsets]:
        """The graph that a node stands for, with the inputs and outputs that the node has."""
        call, function = onnx.NodeProto(op_type="call", domain="local"), onnx.FunctionProto()
        call.attribute.extend(node.attribute)
        if local := self.local(node):
            function.CopyFrom(local)
            defaults = list(function.attribute_proto)
        else:
            opset = opsets[domain_of(node)]
            schema = schema_of(domain_of(node), node.op_type, opset)
            function.ParseFromString(_body(schema, opset, node, inputs))
            defaults = [
                it.default_value for it in schema.attributes.values() if it.default_value.name
            ]
        given = {it.name for it in node.attribute}
        call.attribute.extend(it for it in defaults if it.name not in given)
        call.input.extend(name and f"input {at}" for at, name in enumerate(node.input))
        call.output.extend(name and f"output {at}" for at, name in enumerate(node.output))
        del call.output[len(function.output) :]
        function.name, function.domain, function.overload = call.op_type, call.domain, ""
        model = onnx.ModelProto(ir_version=onnx.IR_VERSION, functions=[function])
        model.opset_import.extend(function.opset_import)
        model.graph.node.append(call)
        model.graph.input.extend(onnx.ValueInfoProto(name=it) for it in call.input if it)
        model.graph.output.extend(onnx.ValueInfoProto(name=it) for it in call.output if it)
        return onnx.inliner.inline_local_functions(model).graph, opsets | opsets_of(function)


@functools.cache
def _objection(domain: str, operator: str, opset: int | None) -> str:
    """Empty if there is none, and a full stop if the operator is simply missing."""
    if opset is None:
        return "."
    schema = schema_of(domain, operator, opset)
    if schema is None:
        return "" if domain and (domain, operator) in CONVERSIONS else "."
    if not domain and opset > max(onnx.defs.onnx_opset_version(), NEWEST_OPSET):
        return ": the opset is newer than the onnx package"
    if (domain, operator) in CONVERSIONS and schema.since_version <= NEWEST_OPSET:
        is_kept = (
            domain
            or schema.since_version
            == schema_of("", operator, max(opset, OLDEST_OPSET)).since_version
        )
        return "" if is_kept else f": its meaning before opset {OLDEST_OPSET} is not supported"
    return "" if schema.has_function or schema.has_context_dependent_function else "."


def _body(schema: Any, opset: int, node: Any, inputs: Sequence[Any]) -> bytes:
    def version(versions: list[int]) -> int:
        return max((it for it in versions if it <= opset), default=min(versions))

    if schema.has_function:
        return bytes(
            schema.get_function_with_opset_version(version(schema.function_opset_versions))
        )
    types = [
        onnx.TypeProto()
        if it is None
        else onnx.helper.make_tensor_type_proto(
            onnx.helper.np_dtype_to_tensor_dtype(it.dtype),
            [size if isinstance(size, int) else None for size in it.shape],
        )
        for it in inputs
    ]
    body = schema.get_context_dependent_function_with_opset_version(
        version(schema.context_dependent_function_opset_versions),
        node.SerializeToString(),
        [it.SerializeToString() for it in types],
    )
    if not body:
        fixed(sum(it.count for it in inputs if it))
        raise Unsupported("in a form that ONNX gives no function for")
    return bytes(body)
