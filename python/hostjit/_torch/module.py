"""A compiled PyTorch module, called as the module was."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from hostjit import _native
from hostjit._errors import ArgumentError, ProgramError
from hostjit._torch import native, tracing
from hostjit._torch.exported import ImportedProgram as Imported
from hostjit._torch.exported import import_program
from hostjit._torch.signature import Signature, is_same

# Much quicker than asking about one device.
_is_any_autocast_enabled = torch._C._is_any_autocast_enabled


class CompiledModule:
    """Takes the module's arguments and gives its result structure, in one native call."""

    __slots__ = (
        "_buffers",
        "_flat_count",
        "_frozen",
        "_function",
        "_names",
        "_rebuild",
        "_signature",
    )

    def __init__(
        self,
        function: _native.Function,
        signature: Signature,
        imported: Imported,
        results: pytree.TreeSpec,
    ) -> None:
        self._function = function
        self._signature = signature
        self._buffers = tuple(imported.buffers.values())
        self._frozen = imported.frozen_arguments
        self._names = [name + path for name, path in signature.leaves()]
        # With this many arguments by position, they go to the native function as they are.
        self._flat_count = len(self._names) if signature.is_flat and not self._frozen else -1
        self._rebuild = _rebuilder(results, imported.frozen_results)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_any_autocast_enabled() and torch.is_autocast_enabled("cpu"):
            raise ArgumentError("the module was compiled without autocast, which is now enabled")
        if kwargs or len(args) != self._flat_count:
            results = self._function(
                *self._without_frozen(self._signature.flatten(args, kwargs)), *self._buffers
            )
        else:
            results = self._function(*args, *self._buffers)
        return results if self._rebuild is None else self._rebuild(results)

    def stats(self) -> "_native.Stats":
        """Figures of the compilation, and of this thread's last call."""
        return self._function.stats()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the IR text to `path`, and the weights to a .safetensors file beside it."""
        self._function.save(path)

    def _without_frozen(self, leaves: list[Any]) -> list[Any]:
        if not self._frozen:
            return leaves
        for position, traced in self._frozen.items():
            given = leaves[position]
            if not is_same(given, traced):
                shown = "a tensor" if isinstance(given, torch.Tensor) else repr(given)
                name = self._names[position]
                raise ArgumentError(f"argument {name} was traced as {traced!r}, but is {shown}")
        return [leaf for position, leaf in enumerate(leaves) if position not in self._frozen]


def _rebuilder(spec: pytree.TreeSpec, frozen: dict[int, Any]) -> Callable[[Any], Any] | None:
    """How to give the native results the module's structure. None if they have it already."""
    count = spec.num_leaves - len(frozen)
    is_flat = all(child.is_leaf() for child in spec.children())
    if not frozen and (spec.is_leaf() or (spec.type is tuple and is_flat and count > 1)):
        return None

    def rebuild(results: Any) -> Any:
        leaves = [results] if count == 1 else list(results or ())
        for position, value in frozen.items():
            leaves.insert(position, value)
        return spec.unflatten(leaves)

    return rebuild


def compile_module(
    module: object,
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    options: _native.Options,
) -> CompiledModule:
    trace = _trace(module, args, kwargs, dynamic_shapes)
    forward = inspect.signature(module.forward) if isinstance(module, torch.nn.Module) else None
    signature = Signature(trace.program, forward)
    imported = import_program(trace, [f"L[{name!r}]{path}" for name, path in signature.leaves()])
    function = native.compile_text(imported.text, imported.weights, options)
    return CompiledModule(function, signature, imported, trace.program.call_spec.out_spec)


def _trace(module: object, args: object, kwargs: object, dynamic_shapes: Any) -> tracing.Trace:
    if isinstance(module, ExportedProgram):
        if dynamic_shapes is not None:
            raise ProgramError("an ExportedProgram has its dynamic shapes already")
        return tracing.adopt(module)
    if not isinstance(module, torch.nn.Module):
        kind = type(module).__name__
        raise ProgramError(f"from_torch takes an nn.Module or an ExportedProgram, not a {kind}")
    if not isinstance(args, tuple | list | None):
        kind = type(args).__name__
        raise ProgramError(f"args must be a tuple of example arguments, but has the type {kind}")
    if not isinstance(kwargs, Mapping | None):
        raise ProgramError(f"kwargs must be a mapping, but has the type {type(kwargs).__name__}")
    return tracing.trace(module, tuple(args or ()), dict(kwargs or {}), dynamic_shapes)
