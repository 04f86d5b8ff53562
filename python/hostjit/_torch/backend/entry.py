"""The backend that `torch.compile(model, backend="hostjit")` finds by its entry point.

A graph that needs no gradients is traced once more and compiled as it stands, writes and views
included, so nothing lies between Dynamo's guards and the native call. Others go through
AOTAutograd.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from hostjit._errors import Error
from hostjit._torch import compat, graph
from hostjit._torch.backend import freezing, gradients, native, settings
from hostjit._torch.backend.freezing import Freezer
from hostjit._torch.backend.settings import Settings
from hostjit._torch.backend.stitching import compile_graph
from hostjit._torch.capture import lowering
from hostjit._torch.compat import pytree
from hostjit._torch.importer import strides
from hostjit._torch.importer.graphs import Lack


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """hostjit has one way to compile, whatever the `mode`."""
    try:
        chosen = Settings.read(options)
        return gradients.or_left_to_pytorch(
            lambda: _compile(module, example_inputs, chosen),
            lambda lack: _unfrozen(
                gradients.left_to_pytorch(module, lack, chosen), example_inputs, chosen
            ),
        )
    except Error as error:
        return _refusing(type(error), str(error))


def _reset() -> None:
    settings.reported.clear()
    freezing.forget()
    native.forget()


# Dynamo calls this from `torch.compiler.reset()`.
backend.reset = _reset  # type: ignore[attr-defined]


def _compile(module: GraphModule, examples: Sequence[Any], chosen: Settings) -> Callable[..., Any]:
    is_inference = _is_plain_inference(module, examples)
    if lack := _obstacle(module, is_inference):
        compiled = gradients.left_to_pytorch(module, lack, chosen)
    elif is_inference and (inference := _compile_inference(module, examples, chosen)):
        return inference
    else:
        compiled = gradients.compile_with_autograd(module, examples, chosen)
    return _unfrozen(compiled, examples, chosen)


def _unfrozen(
    compiled: Callable[..., Any], examples: Sequence[Any], chosen: Settings
) -> Callable[..., Any]:
    return freezing.with_live_parameters(compiled, examples) if chosen.freeze else compiled


def _obstacle(module: GraphModule, is_inference: bool) -> Lack | None:
    """Why PyTorch must run the whole graph."""
    if _may_have_tangents():
        return Lack("forward-mode gradients", "under a dual level")
    if _switches_autocast(module):
        return Lack("torch.set_autocast_enabled", "in place of `with torch.autocast`")
    if node := strides.first_in_doubt(module, has_gradients=not is_inference):
        what = f"{graph.name_of(node)} of a tensor whose layout in eager PyTorch is not certain"
        return Lack(what, graph.place_in_model(node))
    return None


def compile_function(
    function: Callable[..., Any], examples: Sequence[torch.Tensor], **options: Any
) -> Callable[..., Any]:
    """The backend's way with inference, for a function of tensors, at their sizes, without the
    cost of Dynamo. The result gives the function's results as a flat tuple."""
    chosen = Settings.read(options)
    fake_mode = compat.FakeTensorMode(shape_env=compat.ShapeEnv(), allow_non_fake_inputs=True)
    fakes = [fake_mode.from_tensor(it.detach(), static_shapes=True) for it in examples]
    lowered = lowering.lower(lambda *args: pytree.tree_leaves(function(*args)), fakes, fake_mode)
    return compile_graph(lowered, chosen)


def _refusing(kind: type[Error], message: str) -> Callable[..., Any]:
    """Dynamo would wrap an error of compilation in one of its own, or hide it if told to."""

    def refuse(*_: Any) -> Any:
        raise kind(message)

    return refuse


def _may_have_tangents() -> bool:
    """Has Dynamo compile again when this changes. Its guards do not tell a dual tensor."""
    if compat.TracingContext.try_get() is not None:
        compat.install_guard(compat.GlobalStateSource().make_guard(compat.GuardBuilder.DUAL_LEVEL))
    return compat.dual_level() >= 0


def _switches_autocast(module: GraphModule) -> bool:
    """Tracing the graph again would lose the switch, which may also outlast the call."""
    targets = [node.target for node in module.graph.nodes]
    return torch.set_autocast_enabled in targets and torch.autocast_increment_nesting not in targets


def _is_plain_inference(module: GraphModule, example_inputs: Sequence[Any]) -> bool:
    tensors = graph.traced_tensors
    plain = (torch.Tensor, torch.nn.Parameter, torch.SymInt, int)
    if any(type(example) not in plain for example in example_inputs):
        return False
    if any(tensors(node) for node in module.graph.find_nodes(op="get_attr")):
        return False
    has_grad = torch.is_grad_enabled()
    for node in module.graph.nodes:
        if node.target is compat.set_grad_enabled:
            has_grad = bool(node.args[0])
        # A statement such as `x[0] = y` has no result to show that autograd recorded it.
        is_statement = node.op.startswith("call_") and node.meta.get("example_value") is None
        operands = [it for operand in node.all_input_nodes for it in tensors(operand)]
        if has_grad and is_statement and any(it.requires_grad for it in operands):
            return False
    made = [it for node in module.graph.nodes if node.op != "placeholder" for it in tensors(node)]
    returned = [it for result in graph.results(module.graph) for it in tensors(result)]
    return not any(it.grad_fn for it in made) and not any(it.requires_grad for it in returned)


def _compile_inference(
    module: GraphModule, example_inputs: Sequence[Any], chosen: Settings
) -> Callable[..., Any] | None:
    """None if the graph leaves gradients switched the other way, which AOTAutograd replays."""
    context = compat.TracingContext.try_get()
    fake_mode = compat.detect_fake_mode(example_inputs)
    fake_mode = fake_mode or compat.FakeTensorMode(shape_env=compat.ShapeEnv())
    fakes = [_fake(example, fake_mode, context) for example in example_inputs]
    has_grad = torch.is_grad_enabled()
    with torch.set_grad_enabled(has_grad):
        lowered = lowering.lower(module, fakes, fake_mode)
        if torch.is_grad_enabled() != has_grad:
            return None
    inputs = zip(lowered.graph.find_nodes(op="placeholder"), example_inputs, strict=True)
    parameters = {node for node, it in inputs if isinstance(it, torch.nn.Parameter)}
    freezer = Freezer(parameters if chosen.freeze else ())
    compiled = compile_graph(lowered, chosen, freezer)
    if freezer.candidates:
        names = enumerate(node.name for node in module.graph.find_nodes(op="placeholder"))
        buffers = {at for at, name in names if compat.BUFFER_MARK in name}
        compile_live = functools.partial(compile_graph, lowered, chosen, None)
        is_part = freezing.is_part_of_model(example_inputs)
        compiled = freezer.guard(lowered.graph, buffers, is_part, compiled, compile_live)
    if has_grad and any(getattr(example, "requires_grad", False) for example in example_inputs):
        return torch.no_grad()(compiled)
    return compiled


def _fake(example: Any, fake_mode: Any, context: Any) -> Any:
    """With the sizes that Dynamo made symbolic."""
    if not isinstance(example, torch.Tensor):
        return example
    known = context.tensor_to_context.get(example) if context else None
    if known is None:
        return fake_mode.from_tensor(example, static_shapes=True)
    return fake_mode.from_tensor(
        example, symbolic_context=known, source=known.tensor_source, trace=False
    )
