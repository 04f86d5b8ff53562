"""Gets from a module to a graph whose operations the table can convert."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule

from hostjit._errors import ProgramError
from hostjit._torch import compat, graph
from hostjit._torch.capture import (
    branches,
    caches,
    corrections,
    layouts,
    lowering,
    random,
    recurrent,
    state,
)
from hostjit._torch.compat import pytree


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    # Takes what the program's graph takes, updates in place, and gives the user's results.
    module: GraphModule
    # What the model's own branches found true. Nothing for a program that its user exported.
    branches: list[sympy.Basic] = field(default_factory=list)
    has_only_stored_guards: bool = False
    # What the traced call changed of the module's Python state.
    changes: state.Changes = field(default_factory=state.Changes)


def trace(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> Trace:
    def export() -> Trace:
        with (
            caches.packing(module),
            branches.watch(module) as conditions,
            layouts.recording_contiguous(module),
            state.watching(module) as changes,
            corrections.pooling_without_guards(),
            recurrent.as_loops(),
        ):
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
        # Tracing again is slow, and often needless.
        is_ready = all(map(_is_ready, graph.live_operations(program.graph)))
        lowered = program.graph_module if is_ready else _lower(program)
        return Trace(program, lowered, conditions, changes=changes)

    args, kwargs = caches.pack((args, kwargs))
    _refuse_gradients(args, kwargs)
    with _tracing():
        if isinstance(dynamic_shapes, torch.export.ShapesCollection):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        # One tensor that is the example for two arguments would be read through one of them alone.
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        try:
            return export()
        except (compat.UserError, ValueError):
            # PyTorch freezes a size whose example is 1, unless told not to. That is no default
            # here, since it then keeps many needless guards.
            with (
                contextlib.suppress(Exception),
                compat.symbolic_config.patch(backed_size_oblivious=True),
            ):
                return export()
            raise


def adopt(program: ExportedProgram) -> Trace:
    with _tracing():
        was_loaded = not _fake_mode(program).shape_env.guards
        return Trace(program, _lower(program), has_only_stored_guards=was_loaded)


def _refuse_gradients(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for name, tree in (("args", args), ("kwargs", kwargs)):
        for path, leaf in pytree.tree_leaves_with_path(tree):
            if torch.is_grad_enabled() and getattr(leaf, "requires_grad", False):
                raise ProgramError(
                    f"{name}{pytree.keystr(path)} requires grad, but from_torch computes no "
                    "gradients: use torch.no_grad(), or torch.compile"
                )


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    if compat.is_any_autocast_enabled():
        raise ProgramError("from_torch does not follow autocast: convert the module's dtype")
    try:
        with (
            lowering.TRACING,
            torch.inference_mode(False),
            torch.no_grad(),
            warnings.catch_warnings(),
        ):
            # PyTorch warns itself of its own deprecations when it copies a graph.
            warnings.filterwarnings("ignore", r".*LeafSpec", FutureWarning)
            # hostjit says more exactly which of these matter.
            warnings.filterwarnings("ignore", r"The tensor attributes? .* assigned during export")
            yield
    except ProgramError:
        raise
    except Exception as error:
        raise ProgramError(f"torch.export cannot trace the module: {error}") from error


def _is_ready(node: torch.fx.Node) -> bool:
    is_pure = (
        isinstance(node.target, compat.OpOverload) and not compat.schema(node.target).is_mutable
    )
    return graph.is_arithmetic(node) or (is_pure and lowering.is_converted(node.target))


def _fake_mode(program: ExportedProgram) -> Any:
    examples = [node.meta.get("val") for node in program.graph.nodes]
    return compat.detect_fake_mode(examples) or compat.FakeTensorMode(shape_env=compat.ShapeEnv())


def _lower(program: ExportedProgram) -> GraphModule:
    placeholders = program.graph.find_nodes(op="placeholder")
    signature = program.graph_signature
    positions = {spec.target or spec.arg.name: at for at, spec in enumerate(signature.input_specs)}

    def run(*inputs: Any) -> list[Any]:
        """A program that was made functional gives its updates as results."""
        outputs = lowering.replay(program.graph_module)(*inputs)
        results = []
        for spec, output in zip(signature.output_specs, outputs, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                results.append(output)
            elif spec.target in positions:
                inputs[positions[spec.target]].copy_(output)
        return results

    examples = [node.meta.get("val") for node in placeholders]
    lowered = lowering.lower(run, examples, _fake_mode(program), random.Draws().table())
    for new, old in zip(lowered.graph.find_nodes(op="placeholder"), placeholders, strict=True):
        new.name = old.name
        new.meta.setdefault("val", old.meta.get("val"))
    return lowered
