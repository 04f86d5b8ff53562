"""Traces a graph again, into operations that the table converts.

PyTorch breaks up what the table lacks and leaves the rest whole. Mutation stays, but in one form:
an operation in place becomes its pure twin and a `copy_`.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from hostjit._torch import aliasing, compat, graph
from hostjit._torch.capture import corrections
from hostjit._torch.capture.decompositions import after_autograd
from hostjit._torch.importer.conversions import CONVERSIONS
from hostjit._torch.importer.graphs import BUILT_IN
from hostjit._turns import Turns

aten = torch.ops.aten

# Tracing changes PyTorch's tables meanwhile.
TRACING = Turns()


def lower(
    function: Callable[..., Any],
    examples: Sequence[Any],
    fake_mode: Any,
    more: Mapping[Any, Callable[..., Any]] | None = None,
) -> GraphModule:
    """`examples` are fake tensors of `fake_mode`, and numbers. `more` are decompositions."""
    if isinstance(function, GraphModule):
        function = replay(function)
    # Sizes that depend on data are remembered for each fake tensor, until the epoch changes.
    fake_mode.epoch += 1
    with (
        TRACING,
        fake_mode,
        compat.enable_python_dispatcher(),
        torch.fx.traceback.preserve_node_meta(),
        _keeping_whole(),
        without_onednn(),
        corrections.applied(),
    ):
        table = {**in_place_forms(), **decompositions(), **(more or {})}
        module: GraphModule = compat.make_fx(function, table)(*examples)
    _forget_changes_of_shape(module.graph)
    aliasing.forward_writes(module.graph)
    _name_written_arguments(module.graph)
    return module


def replay(module: GraphModule) -> Callable[..., Any]:
    """Runs the graph so that a new trace has its lines in the model and its symbols."""
    return lambda *args: compat.PropagateUnbackedSymInts(module).run(*args)


def is_converted(operation: object) -> bool:
    return str(operation) in CONVERSIONS or str(operation) in BUILT_IN


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = after_autograd()
    return {
        operation: decomposition
        for operation, decomposition in table.items()
        if _may_decompose(operation)
    }


def _may_decompose(operation: compat.OpOverload) -> bool:
    # A random operation runs in PyTorch as it is, so that a seed gives eager's numbers.
    return not (is_converted(operation) or graph.is_random(operation) or twin_of(operation))


@contextlib.contextmanager
def _keeping_whole() -> Iterator[None]:
    """Stops the dispatcher from breaking up such operations as `linear`, as `torch.export` does."""
    kept = _composite_conversions()
    if compat.is_any_autocast_enabled():
        # Autocast must get to see the parts of one for which it has no rule.
        device = "CUDA" if torch.is_autocast_enabled("cuda") else "CPU"
        has_rule = compat.has_kernel_for_key
        kept = [it for it in kept if has_rule(it.name(), f"Autocast{device}")]
    with compat.override_composites(dict.fromkeys(kept, compat.keep_whole)):
        yield


@contextlib.contextmanager
def without_onednn() -> Iterator[None]:
    """With it, PyTorch turns an LSTM into calls of that library and not into matmuls."""
    was_enabled = compat.get_onednn_enabled()
    compat.set_onednn_enabled(False)
    try:
        yield
    finally:
        compat.set_onednn_enabled(was_enabled)


@functools.cache
def _composite_conversions() -> list[compat.OpOverload]:
    operations = (_find(name.removeprefix("aten.")) for name in CONVERSIONS)
    return [it for it in operations if it is not None and compat.can_keep_whole(it)]


def _find(name: str) -> compat.OpOverload | None:
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet, None), overload or "default", None)


@functools.cache
def in_place_forms() -> dict[Any, Callable[..., Any]]:
    forms: dict[Any, Callable[..., Any]] = {}
    for name in compat.all_operator_names():
        packet, _, overload = name.removeprefix("aten::").partition(".")
        if not name.startswith("aten::") or not (packet.endswith("_") or "out" in overload):
            continue
        operation = _find(name.removeprefix("aten::"))
        twin = operation and twin_of(operation)
        if operation and twin and torch.Tag.inplace_view not in operation.tags:
            forms[operation] = functools.partial(_compute_then_store, twin)
    return forms


def _compute_then_store(twin: compat.OpOverload, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    result = twin(*args, **kwargs)
    if out is None:
        return args[0].copy_(result)
    # PyTorch would resize `out`, or compute in its dtype.
    is_alike = result.dtype == out.dtype and result.shape == out.shape
    return out.copy_(result) if is_alike else NotImplemented


@functools.cache
def twin_of(operation: compat.OpOverload) -> compat.OpOverload | None:
    """The pure operation whose result this one writes to its first operand, or to `out`."""
    arguments = compat.schema(operation).arguments
    written = [it for it in arguments if it.alias_info is not None and it.alias_info.is_write]
    if len(written) != 1 or str(written[0].type) != "Tensor" or graph.is_random(operation):
        return None
    name = compat.schema(operation).name.removeprefix("aten::")
    if written[0].kwarg_only and written[0].name == "out":
        arguments = [it for it in arguments if it.name != "out"]
    elif written[0].name == arguments[0].name and name.endswith("_") and name != "copy_":
        name = "__" + name[3:] if name.startswith("__i") else name[:-1]
    else:
        return None
    packet = getattr(aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    wanted = [str(it.type) for it in arguments]
    for twin in overloads:
        if (
            not compat.schema(twin).is_mutable
            and [str(it.type) for it in compat.schema(twin).arguments] == wanted
        ):
            return twin  # type: ignore[no-any-return]
    return None


def _forget_changes_of_shape(body: torch.fx.Graph) -> None:
    """Later nodes read the result of such an operation as `squeeze_`, so a view does as well."""
    for node in body.nodes:
        for region in graph.regions(node):
            _forget_changes_of_shape(region)
        if (
            isinstance(node.target, compat.OpOverload)
            and torch.Tag.inplace_view in node.target.tags
        ):
            twin = twin_of(node.target)
            is_temporary = aliasing.written_tensor(node.args[0]).op == "call_function"
            if twin is not None and twin.is_view and is_temporary:
                node.target = twin


def _name_written_arguments(body: torch.fx.Graph) -> None:
    """The caller gets back its own tensor, and PyTorch changes the shape of that one."""
    for node in body.find_nodes(op="call_function", target=aten.copy_.default):
        if (argument := aliasing.written_tensor(node)).op == "placeholder":
            node.replace_all_uses_with(argument)
