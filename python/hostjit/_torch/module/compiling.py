"""Turns a module, or its export, into a `CompiledModule`."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from hostjit import _native, _precision, _ranks
from hostjit._errors import ProgramError
from hostjit._torch.backend import native
from hostjit._torch.capture import caches, prequantized, state, tracing
from hostjit._torch.compat import pytree
from hostjit._torch.module.compiled import CompiledModule
from hostjit._torch.module.exported import import_program
from hostjit._torch.module.saving import Interface
from hostjit._torch.module.signature import Signature
from hostjit._torch.structure import Container

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def compile_module(
    module: object,
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    options: _native.Options,
) -> CompiledModule:
    forward = inspect.signature(module.forward) if isinstance(module, torch.nn.Module) else None
    with prequantized.traceable(module):
        trace = _trace(module, args, kwargs, dynamic_shapes)
        imported = import_program(
            trace, _guard_paths(trace.program, forward), _result_names(trace.program)
        )
        if isinstance(module, torch.nn.Module):
            example = tuple(args or ()), dict(kwargs or {})
            state.refuse_lost_state(module, *example, trace.changes, imported.buffers.values())
    options.device = str(imported.device)
    options.precision = _precision.renamed(options.precision, imported.aliases, imported.names)
    if imported.group is not None:
        _ranks.choose(options, imported.group)
    interface = Interface(
        _signature_of(trace.program, forward, imported.frozen_arguments),
        caches.structure_from(trace.program.call_spec.out_spec, imported.frozen_results),
        options.device,
        imported.moved_results,
        imported.contiguity,
    )
    function = native.compile_text(imported.text, imported.weights, options)
    return CompiledModule(function, interface, imported.buffers)


def _trace(module: object, args: object, kwargs: object, dynamic_shapes: Any) -> tracing.Trace:
    if isinstance(module, ExportedProgram):
        if dynamic_shapes is not None:
            raise ProgramError("an ExportedProgram has its dynamic shapes already")
        return tracing.adopt(module)
    if not isinstance(module, torch.nn.Module):
        kind = type(module).__name__
        raise ProgramError(f"from_torch takes an nn.Module or an ExportedProgram, not a {kind}")
    for given in args if isinstance(args, tuple | list) else [args]:
        if isinstance(given, Mapping) and (given is args or pytree.tree_is_leaf(given)):
            kind = type(given).__name__
            raise ProgramError(
                f"args has a {kind}: to pass its entries as keywords, give it as kwargs"
            )
    if not isinstance(args, tuple | list | None):
        kind = type(args).__name__
        raise ProgramError(f"args must be a tuple of example arguments, but has the type {kind}")
    if not isinstance(kwargs, Mapping | None):
        raise ProgramError(f"kwargs must be a mapping, but has the type {type(kwargs).__name__}")
    return tracing.trace(module, tuple(args or ()), dict(kwargs or {}), dynamic_shapes)


def _signature_of(
    program: ExportedProgram, forward: inspect.Signature | None, frozen: Mapping[int, Any]
) -> Signature:
    """`forward` is the module's own signature, where there is a module to ask."""
    parameters = forward.parameters.values() if forward else ()
    defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
    positional, names = _names(program, forward)
    whole = caches.structure_from(program.call_spec.in_spec, frozen)
    assert isinstance(whole, Container)
    parts = [it for half in whole.children if isinstance(half, Container) for it in half.children]
    return Signature(positional, defaults, dict(zip(names, parts, strict=True)))


def _guard_paths(program: ExportedProgram, forward: inspect.Signature | None) -> list[str]:
    """Each flattened argument, as the export's guards spell it."""
    specs = [it for half in program.call_spec.in_spec.children() for it in half.children()]
    paths = []
    for name, spec in zip(_names(program, forward)[1], specs, strict=True):
        example = pytree.tree_unflatten([0] * spec.num_leaves, spec)
        leaves = pytree.tree_leaves_with_path(example)
        paths += [f"L[{name!r}]{pytree.keystr(path)}" for path, _ in leaves]
    return paths


def _result_names(program: ExportedProgram) -> list[str]:
    """For each flattened result its path, such as `last_hidden_state` or `result_1`."""
    spec = program.call_spec.out_spec
    try:
        leaves = pytree.tree_leaves_with_path(pytree.tree_unflatten([0] * spec.num_leaves, spec))
    except Exception:
        # A container may know no keys, or take only tensors.
        leaves = []
    paths = ["_".join(re.findall(r"\w+", pytree.keystr(path), re.ASCII)) for path, _ in leaves]
    if len(paths) != spec.num_leaves:
        paths = list(map(str, range(spec.num_leaves)))
    return [it if it[:1].isalpha() else f"result_{it}".rstrip("_") for it in paths]


def _names(
    program: ExportedProgram, forward: inspect.Signature | None
) -> tuple[list[str], list[str]]:
    """Those that may be given by position, and those that were exported."""
    args, kwargs = program.call_spec.in_spec.children()
    parameters = forward.parameters.values() if forward else ()
    call = program.module_call_graph[0].signature
    recorded = call.forward_arg_names if call else None
    positional = [it.name for it in parameters if it.kind in _POSITIONAL]
    for position in range(len(positional), args.num_children):
        positional.append(recorded[position] if recorded else f"args_{position}")
    return positional, positional[: args.num_children] + list(kwargs.context)
