"""Imports the whole of an exported program, or says all that stands in the way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind
from torch.fx import Node

from hostjit._errors import ProgramError
from hostjit._torch import compat, graph
from hostjit._torch.aliasing import Aliasing
from hostjit._torch.backend.settings import describe
from hostjit._torch.capture import layouts
from hostjit._torch.capture.tracing import Trace
from hostjit._torch.importer import strides
from hostjit._torch.importer.graphs import Importer, Lack, obstacle
from hostjit._torch.module import guards
from hostjit._torch.module.signature import COMPLAINT
from hostjit._torch.symbolic import SYMBOLIC_TYPES, expression_of

_WEIGHT_KINDS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_TRAINING = "in training mode (call eval() on the module)"


@dataclass(frozen=True)
class ImportedProgram:
    text: str
    device: torch.device
    weights: dict[str, torch.Tensor]
    # The module's names for each, and all the names that it has.
    aliases: dict[str, list[str]]
    names: list[str]
    # What the module mutates of its own. The function takes these last.
    buffers: dict[str, torch.Tensor]
    # By their place among the flattened arguments and results: values that tracing fixed, which
    # the function neither takes nor returns.
    frozen_arguments: dict[int, Any]
    frozen_results: dict[int, Any]
    # The device of each of the function's results that does not lie where the function leaves it.
    moved_results: dict[int, str]
    # By their place among the function's arguments: those that must be contiguous, or must not.
    contiguity: dict[int, bool]
    # The process group of its collectives.
    group: Any


def import_program(
    trace: Trace, paths: Sequence[str], result_names: Sequence[str]
) -> ImportedProgram:
    """`paths` spells each flattened argument as the export's guards do."""
    program, body = trace.program, trace.module.graph
    specs = program.graph_signature.input_specs
    inputs = dict(zip(body.find_nodes(op="placeholder"), specs, strict=True))
    nodes, results = graph.live_operations(body), graph.results(body)
    device, aliasing = graph.device_of(body), Aliasing(nodes)

    given = [node for node, spec in inputs.items() if spec.kind == InputKind.USER_INPUT]
    examples = [node.meta.get("val") for node in given]
    frozen = {at: expression_of(it) for at, it in enumerate(examples) if _is_frozen(it)}
    arguments = [node for position, node in enumerate(given) if position not in frozen]
    names = {node: str(spec.target) for node, spec in inputs.items() if spec.kind in _WEIGHT_KINDS}
    held: dict[str, Any] = {**program.constants, **program.state_dict}
    tensors = {node: held[name] for node, name in names.items() if node.users}
    for node in (*arguments, *tensors):
        for example in graph.tensors_of(node):
            if reason := obstacle(example, device):
                what = f"weight {names[node]}" if node in names else f"argument {node.name}"
                raise ProgramError(f"from_torch cannot take the {what} {reason}")
    written = {compat.storage_of(tensors[node]) for node in tensors if node in aliasing.written}
    buffers = [node for node, tensor in tensors.items() if compat.storage_of(tensor) in written]
    weights = _tie({node: it for node, it in tensors.items() if node not in buffers}, names)

    importer = Importer(nodes, [*arguments, *buffers], weights, device)
    _check_sizes(importer, trace, dict(zip(paths, examples, strict=True)))
    imported = importer.run(results, result_names)
    lacks = [lack for found in imported.missing.values() for lack in found]
    for node in imported.copied_views:
        if aliasing.root(node) in aliasing.written:
            what = f"{graph.name_of(node)} of a tensor that is written in place"
            lacks.append(Lack(what, graph.place_in_model(node)))
    # Nothing checks the strides of the arguments, which decide those of all else.
    lacks += [
        Lack(graph.name_of(it), graph.place_in_model(it))
        for it in nodes
        if it.target in strides.CONVERSIONS
    ]
    training = list(_training_layers(program.graph_module))
    # What dropout was broken into would only confuse.
    places = {lack.place for lack in training}
    if lacks := training + [lack for lack in lacks if lack.place not in places]:
        raise ProgramError(describe("from_torch cannot convert:", lacks))

    aliases: dict[object, list[str]] = {}
    for name, it in held.items():
        aliases.setdefault(_identity(it), []).append(name)
    computed = [it for at, it in enumerate(results) if at not in imported.frozen_results]
    return ImportedProgram(
        imported.text,
        device,
        {
            name: tensors[node] if node in tensors else graph.attribute(node)
            for name, node in imported.weights.items()
        },
        {name: aliases[_identity(held[name])] for name in imported.weights if name in held},
        list(held),
        {names[node]: tensors[node].detach() for node in buffers},
        frozen,
        imported.frozen_results,
        graph.misplaced(computed, [*arguments, *buffers], device),
        layouts.assumed_contiguity(program, [node.name for node in arguments]),
        imported.group,
    )


def _is_frozen(example: object) -> bool:
    return not isinstance(expression_of(example), torch.Tensor | sympy.Basic)


def _tie(tensors: dict[Node, torch.Tensor], names: dict[Node, str]) -> dict[Node, str]:
    """One name for each weight, however many the module has for it."""
    first: dict[object, str] = {}
    return {node: first.setdefault(_identity(it), names[node]) for node, it in tensors.items()}


def _identity(it: Any) -> object:
    if type(it) not in (torch.Tensor, torch.nn.Parameter) or it.layout != torch.strided:
        return id(it)
    return it.data_ptr(), it.dtype, it.shape, it.stride()


def _training_layers(module: torch.fx.GraphModule) -> Iterator[Lack]:
    graphs = [it.graph for it in module.modules() if isinstance(it, torch.fx.GraphModule)]
    for node in (node for body in graphs for node in body.nodes):
        if not isinstance(node.target, compat.OpOverload):
            continue
        positional, keywords = graph.schema_arguments(node)
        names = (argument.name for argument in compat.schema(node.target).arguments)
        given = dict(zip(names, positional, strict=False), **keywords)
        drops = "dropout" in str(node.target) and given.get("train") and given.get("p")
        # Without running statistics a batch norm is the same in both modes.
        learns = given.get("training") and given.get("running_mean") is not None
        if drops or learns or given.get("dropout_p"):
            yield Lack(f"{node.target} {_TRAINING}", graph.place_in_model(node))


def _check_sizes(importer: Importer, trace: Trace, examples: dict[str, Any]) -> None:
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
    conditions = [*guards.range_conditions(trace), *guards.traced_conditions(trace, shape_env)]
    if trace.has_only_stored_guards:
        expressions = {path: expression_of(size) for path, size in sizes.items()}
        conditions += guards.stored_conditions(trace, expressions)
    ir = importer.ir
    for condition in dict.fromkeys(conditions):
        # Other symbols stand for strides, which may be anything, or for data.
        if condition is not sympy.true and condition.free_symbols <= ir.symbols.keys():
            wording = guards.Wording(ir.symbols).doprint(condition)
            ir.check(condition, f"the module was {COMPLAINT} {wording}")
