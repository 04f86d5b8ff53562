"""Gets from a module to an exported graph whose operations the table can convert."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx.experimental import _config as symbolic_config
from torch.utils import _pytree as pytree

from hostjit._errors import ProgramError
from hostjit._torch import branches, decompositions
from hostjit._torch.conversions import CONVERSIONS
from hostjit._torch.graph import is_arithmetic, live_operations


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    # What the model's own branches found true. None for a program that its user exported.
    branches: list[sympy.Basic] | None


def trace(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> Trace:
    def export() -> Trace:
        with branches.watch(module) as conditions:
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
        return Trace(_lower(program), conditions)

    with _tracing():
        if isinstance(dynamic_shapes, torch.export.ShapesCollection):
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        # One tensor that is the example for two arguments would be read through one of them alone.
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        try:
            return export()
        except (torch._dynamo.exc.UserError, ValueError):
            # PyTorch freezes a size whose example is 1, unless told not to. That is no default
            # here, since it then keeps many needless guards.
            with (
                contextlib.suppress(Exception),
                symbolic_config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
            ):
                return export()
            raise


def adopt(program: ExportedProgram) -> Trace:
    with _tracing():
        return Trace(_lower(program), None)


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    if torch.is_autocast_enabled("cpu"):
        raise ProgramError("from_torch does not follow autocast: convert the module's dtype")
    try:
        with torch.no_grad(), warnings.catch_warnings():
            # PyTorch warns itself of its own deprecations when it copies a graph.
            warnings.filterwarnings("ignore", r".*LeafSpec", FutureWarning)
            yield
    except Exception as error:
        raise ProgramError(f"torch.export cannot trace the module: {error}") from error


def _lower(program: ExportedProgram) -> ExportedProgram:
    """Has PyTorch remove mutation and break up what the table lacks, if need be: it is slow."""
    nodes = live_operations(program.graph)
    if all(is_arithmetic(node) or str(node.target) in CONVERSIONS for node in nodes):
        return program
    lowered: ExportedProgram = program.run_decompositions(decompositions.for_export())
    return lowered
