"""A compiled PyTorch module, called as the module was."""

import copy
import dataclasses
import inspect
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from hostjit import _native, _ranks
from hostjit._counts import totals
from hostjit._errors import ArgumentError, ProgramError, RunError
from hostjit._torch import compat
from hostjit._torch.aliasing import may_overlap
from hostjit._torch.backend import native
from hostjit._torch.capture import caches, state, tracing
from hostjit._torch.compat import pytree
from hostjit._torch.module import guards, saving
from hostjit._torch.module.exported import import_program
from hostjit._torch.module.saving import Interface
from hostjit._torch.module.signature import Signature, guard_paths, result_names, unpacking_hint
from hostjit._torch.structure import Container, Leaf, Object, Structure, build
from hostjit._turns import Turns

# Much quicker than asking about one device.
_is_any_autocast_enabled = compat.is_any_autocast_enabled


class CompiledModule(_native.Shortcut):
    """Takes the module's arguments and gives its result structure, in one native call."""

    __slots__ = (
        "_buffers",
        "_flat_count",
        "_function",
        "_initial",
        "_interface",
        "_invoke",
        "_is_result_flat",
        "_lock",
        "_result_count",
    )
    __signature__ = inspect.signature(lambda *args, **kwargs: None)

    def __init__(
        self,
        function: _native.Function,
        interface: Interface,
        buffers: dict[str, torch.Tensor],
        initial: dict[str, torch.Tensor] | None = None,
        lock: Turns | None = None,
    ) -> None:
        super().__init__()
        self._function = function
        self._interface = interface
        self._buffers = buffers
        self._initial = copy.deepcopy(buffers) if initial is None else initial
        self._lock = lock or Turns()
        self._invoke = _with_buffers(function, tuple(buffers.values()), self._lock)
        if interface.contiguity:
            self._invoke = _with_layouts_checked(self._invoke, interface.contiguity)
        self._flat_count = interface.signature.flat_count()
        self._result_count = _count_leaves(interface.results)
        self._is_result_flat = _is_flat(interface.results) and not interface.moved_results
        if self._invoke is function and self._is_result_flat and self._flat_count is not None:
            self._open(function, self._flat_count)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        if _is_any_autocast_enabled():
            self._refuse_autocast()
        given: Any = ()
        if kwargs or len(args) != self._flat_count:
            given = []
            args = tuple(self._interface.signature.flatten(args, kwargs, given))
        try:
            results = self._invoke(*args)
        except (ArgumentError, RunError) as error:
            self._blame_arguments(error, args)
            raise
        return results if self._is_result_flat else self._rebuild(results, given)

    @staticmethod
    def _blame_arguments(error: BaseException, arguments: Sequence[Any]) -> None:
        """In the module's terms: whoever calls it has never seen its IR."""
        message = re.sub(r"^.*?: error: ", "", str(error).partition("\n")[0])
        if isinstance(error, ArgumentError | RunError) and guards.COMPLAINT in message:
            sizes = (list(it.shape) if torch.is_tensor(it) else it for it in arguments)
            message += f", but the arguments' sizes are {', '.join(map(str, sizes))}"
        elif not isinstance(error, ArgumentError):
            return
        elif mappings := [it for it in arguments if isinstance(it, Mapping)]:
            message = f"an argument is {unpacking_hint(mappings[0])}"
        raise ArgumentError(message) from None

    def __copy__(self) -> "CompiledModule":
        """It shares the buffers, unlike a clone."""
        return CompiledModule(
            self._function, self._interface, self._buffers, self._initial, self._lock
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "CompiledModule":
        """It has buffers of its own, as they are now."""
        with self._lock:
            buffers = copy.deepcopy(self._buffers, memo)
        return CompiledModule(self._function, self._interface, buffers, self._initial)

    def __reduce__(self) -> Any:
        return self._function.__reduce__()

    def stats(self) -> "_native.Stats":
        """Figures of the compilation, and of this thread's last call."""
        return self._function.stats()

    def profile(self) -> "list[_native.OperationTime]":
        """With `profile=True`: the time of each kernel so far, by its lines in the saved text."""
        return self._function.profile()

    def check_calls(self) -> None:
        """On a GPU: waits for this thread's calls, and raises the error of one that failed."""
        self._function.check_calls()

    def clone(self) -> "CompiledModule":
        """The same code and weights, with buffers of its own, as they were when this was made."""
        buffers = copy.deepcopy(self._initial)
        return CompiledModule(self._function, self._interface, buffers, self._initial)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the IR text to `path`. Weights and buffers go to a .safetensors file beside it."""
        _refuse_shared_memory(self._buffers)
        metadata = saving.write(self._interface, list(self._buffers))
        with self._lock:
            buffers = {name: buffer.cpu() for name, buffer in self._buffers.items()}
            _native.save(self._function, path, metadata, buffers)

    def _refuse_autocast(self) -> None:
        if torch.is_autocast_enabled(torch.device(self._interface.device).type):
            raise ArgumentError("the module was compiled without autocast, which is now enabled")

    def _rebuild(self, results: Any, given: Sequence[Any]) -> Any:
        leaves = [results] if self._result_count == 1 else list(results or ())
        for position, device in self._interface.moved_results.items():
            leaves[position] = leaves[position].to(device)
        built = build(self._interface.results, iter(leaves), given)
        if not given:
            return built
        for cache, updated in zip(given, built[1], strict=True):
            vars(cache).update(vars(updated))
        return built[0]


def _with_buffers(
    function: _native.Function, buffers: tuple[torch.Tensor, ...], lock: Turns
) -> Callable[..., Any]:
    def one_at_a_time(*arguments: Any) -> Any:
        with lock:
            return function(*arguments, *buffers)

    return one_at_a_time if buffers else function


def _with_layouts_checked(
    function: Callable[..., Any], contiguity: Mapping[int, bool]
) -> Callable[..., Any]:
    def checked(*arguments: Any) -> Any:
        for position, was_contiguous in contiguity.items():
            tensor = arguments[position]
            if isinstance(tensor, torch.Tensor) and tensor.is_contiguous() != was_contiguous:
                raise ArgumentError(
                    f"argument {position} must {'' if was_contiguous else 'not '}be contiguous, "
                    "like its example: that decides whether a write reaches a view or a copy"
                )
        return function(*arguments)

    return checked


def _refuse_shared_memory(buffers: Mapping[str, torch.Tensor]) -> None:
    """A file gives each tensor memory of its own."""
    for (name, buffer), (other_name, other) in itertools.combinations(buffers.items(), 2):
        if may_overlap(buffer, other):
            raise ProgramError(f"save cannot keep the buffers {name} and {other_name} overlapping")


def _count_leaves(structure: Structure) -> int:
    if isinstance(structure, Container | Object):
        return sum(map(_count_leaves, structure.children))
    return isinstance(structure, Leaf)


def _is_flat(results: Structure) -> bool:
    """Whether the native function's results have this structure already."""
    if isinstance(results, Container) and results.kind is tuple and len(results.children) > 1:
        return all(isinstance(child, Leaf) for child in results.children)
    return isinstance(results, Leaf)


def compile_module(
    module: object,
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    options: _native.Options,
) -> CompiledModule:
    trace = _trace(module, args, kwargs, dynamic_shapes)
    forward = inspect.signature(module.forward) if isinstance(module, torch.nn.Module) else None
    imported = import_program(
        trace, guard_paths(trace.program, forward), result_names(trace.program)
    )
    if isinstance(module, torch.nn.Module):
        example = tuple(args or ()), dict(kwargs or {})
        state.refuse_lost_state(module, *example, trace.changes, imported.buffers.values())
    options.device = str(imported.device)
    if imported.group is not None:
        _ranks.choose(options, imported.group)
    interface = Interface(
        Signature.of(trace.program, forward, imported.frozen_arguments),
        caches.structure_from(trace.program.call_spec.out_spec, imported.frozen_results),
        options.device,
        imported.moved_results,
        imported.contiguity,
    )
    function = native.compile_text(imported.text, imported.weights, options)
    return CompiledModule(function, interface, imported.buffers)


def load_module(saved: "_native.Saved", options: _native.Options) -> CompiledModule:
    interface, names = saving.read(saved.metadata)
    tensors = saved.tensors(True)
    if missing := [name for name in names if name not in tensors]:
        raise ProgramError(f"the saved module lacks its buffer {missing[0]}")
    function = saved.compile(options, True)
    totals.compilations += 1
    if torch.device(options.device).type != torch.device(interface.device).type:
        interface = dataclasses.replace(interface, device=options.device, moved_results={})
    buffers = {name: tensors[name].to(options.device) for name in names}
    return CompiledModule(function, interface, buffers)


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
