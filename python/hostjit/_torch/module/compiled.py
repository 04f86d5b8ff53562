"""A compiled PyTorch module, called as the module was. One that was loaded needs no PyTorch."""

import copy
import importlib
import inspect
import itertools
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hostjit import _native
from hostjit._counts import totals
from hostjit._errors import ArgumentError, ProgramError, RunError
from hostjit._keys import draw_key
from hostjit._torch import compat
from hostjit._torch.module import saving
from hostjit._torch.module.saving import Interface
from hostjit._torch.module.signature import COMPLAINT, unpacking_hint
from hostjit._torch.structure import Container, Leaf, Object, Structure, build, has_torch, is_tensor
from hostjit._turns import Turns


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
        buffers: dict[str, Any],
        initial: dict[str, Any] | None = None,
        lock: Turns | None = None,
    ) -> None:
        super().__init__()
        self._function = function
        self._buffers = buffers
        self._initial = copy.deepcopy(buffers) if initial is None else initial
        self._lock = lock or Turns()
        is_random = function._parameters()[-1:] == [("random.key0", "i64")]
        keyed = (lambda *arguments: function(*arguments, draw_key())) if is_random else function
        self._invoke = _with_buffers(keyed, tuple(buffers.values()), self._lock)
        if interface.contiguity:
            self._invoke = _with_layouts_checked(self._invoke, interface.contiguity)
        self._adopt(interface)

    def _adopt(self, interface: Interface) -> None:
        self._interface = interface
        self._flat_count = interface.signature.flat_count()
        self._result_count = _count_leaves(interface.results)
        self._is_result_flat = _is_flat(interface.results) and not interface.moved_results
        is_direct = self._invoke is self._function and self._is_result_flat and not interface.text
        if is_direct and self._flat_count is not None:
            self._open(self._function, self._flat_count)

    def _call(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._interface.text:
            if has_torch() and not any(map(_is_numpy, compat.pytree.tree_leaves((args, kwargs)))):
                self._function._prefer_torch()
                self._adopt(saving.read(self._interface.text, self._interface.device)[0])
                return self(*args, **kwargs)
        # Much quicker than asking about one device.
        elif compat.is_any_autocast_enabled():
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
        if isinstance(error, ArgumentError | RunError) and COMPLAINT in message:
            sizes = (list(it.shape) if hasattr(it, "shape") else it for it in arguments)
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
            _native.save(self._function, path, metadata, self._buffers)

    def _flattened(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[_native.Function, tuple[Any, ...]]:
        flat = self._interface.signature.flatten(args, kwargs, [])
        return self._function, (*flat, *self._buffers.values())

    def _refuse_autocast(self) -> None:
        if sys.modules["torch"].is_autocast_enabled(self._interface.device.partition(":")[0]):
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


def _is_numpy(value: object) -> bool:
    return hasattr(value, "__array_interface__")


def _with_buffers(
    function: Callable[..., Any], buffers: tuple[Any, ...], lock: Turns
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
            if (is_tensor(tensor) and tensor.is_contiguous() != was_contiguous) or (
                _is_numpy(tensor) and tensor.flags.c_contiguous != was_contiguous
            ):
                raise ArgumentError(
                    f"argument {position} must {'' if was_contiguous else 'not '}be contiguous, "
                    "like its example: that decides whether a write reaches a view or a copy"
                )
        return function(*arguments)

    return checked


def _refuse_shared_memory(buffers: Mapping[str, Any]) -> None:
    """A file gives each tensor memory of its own."""
    tensors = [it for it in buffers.items() if is_tensor(it[1])]
    for (name, buffer), (other_name, other) in itertools.combinations(tensors, 2):
        from hostjit._torch.aliasing import may_overlap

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


def load_module(saved: "_native.Saved", options: _native.Options) -> CompiledModule:
    try:
        tensors = saved.tensors(has_torch())
        needs_torch = bool(tensors) and options.device != "cpu"
    except ProgramError:
        needs_torch = True
    if needs_torch:
        # Only it can hold buffers of this dtype, or on this device.
        importlib.import_module("torch")
        tensors = saved.tensors(True)
    interface, names = saving.read(saved.metadata, options.device)
    if missing := [name for name in names if name not in tensors]:
        raise ProgramError(f"the saved module lacks its buffer {missing[0]}")
    function = saved.compile(options, has_torch())
    totals.compilations += 1
    buffers = {it: tensors[it].to(options.device) if has_torch() else tensors[it] for it in names}
    return CompiledModule(function, interface, buffers)
