"""Gets from a module to an exported graph whose operations the table can convert."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental import _config as symbolic_config

from hostjit._errors import ProgramError
from hostjit._torch.conversions import CONVERSIONS
from hostjit._torch.graph import is_arithmetic, live_operations


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    # The program holds only where every dynamic size is at least 2.
    needs_sizes_above_one: bool = False
    # Its user exported it, so sizes 0 and 1 pass a lower bound of 2, as they do in PyTorch.
    is_given: bool = False


def trace(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> Trace:
    """By default PyTorch takes a dynamic size to be above 1, and records nothing when a branch
    depends on that. So trace without the assumption; if that fails, make it and have it checked."""

    def export() -> ExportedProgram:
        return torch.export.export(module, tuple(args), dict(kwargs), dynamic_shapes=dynamic_shapes)

    with _tracing():
        try:
            with symbolic_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
                return Trace(_lower(export()))
        except Exception:
            if dynamic_shapes is not None:
                with contextlib.suppress(Exception):
                    return Trace(_lower(export()), needs_sizes_above_one=True)
            raise


def adopt(program: ExportedProgram) -> Trace:
    with _tracing():
        return Trace(_lower(program), is_given=True)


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
    decompositions = torch.export.default_decompositions()
    for operation in list(decompositions.keys()):
        if str(operation) in CONVERSIONS:
            decompositions.pop(operation)
    return program.run_decompositions(decompositions)
