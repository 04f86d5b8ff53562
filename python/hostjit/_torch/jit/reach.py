"""All the Python state that a function can reach, and the guards that tell when it has changed."""

import collections
import ctypes
import enum
import functools
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hostjit._errors import ProgramError
from hostjit._torch import compat
from hostjit._torch.capture.places import ABSENT, Place, Snapshot, is_same_contents

_INSTALLED = tuple(sysconfig.get_path(it) for it in ("stdlib", "purelib", "platlib"))
# PyTorch's objects whose attributes a step reads or sets.
_ENTERED = ("torch.optim.", "torch.distributions.", "torch.amp.")
_CACHED = type(functools.cache(id))
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


class Check(enum.IntEnum):
    """As in `python/native/guards.cpp`."""

    ENTRY = 0
    ATTRIBUTE = 1
    KIND = 2
    LENGTH = 3
    ITEMS = 4


Guard = tuple[int, Any, Any, Any]


def _is_installed(file: str | None) -> bool:
    return file is None or file.startswith(_INSTALLED) or "-packages" in file


def _state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _key_of(generator: torch.Generator, state: Tensor) -> tuple[int, bytes]:
    return compat.address_of(generator), ctypes.string_at(state.data_ptr(), state.numel())


def leaves_behind(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Those that a gradient of these would reach."""
    leaves = [it for it in tensors if it.is_leaf and it.requires_grad]
    waiting, seen = [it.grad_fn for it in tensors], set[Any]([None])
    while waiting:
        if (step := waiting.pop()) is not None and step not in seen:
            seen.add(step)
            waiting += [it for it, _ in step.next_functions]
            leaves += [step.variable] if hasattr(step, "variable") else []
    return leaves


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


class Reach(Snapshot):
    """It follows the user's own code to any depth, and no installed package's."""

    def __init__(self, *roots: Any) -> None:
        # How many places hold each tensor, by its id.
        self.holders: collections.Counter[int] = collections.Counter()
        self.optimizers: list[torch.optim.Optimizer] = []
        self.iterators: list[str] = []
        self._generators: list[tuple[str, Any, Any]] = []
        # These are put back, but no trace depends on them.
        self._records: set[Place] = set()
        self.has_gradients = False
        # The states that the trace has drawn from or led to, by generator, each with its number.
        self._states: dict[tuple[int, bytes], int] = {}
        self._caches: list[tuple[Any, int]] = []
        super().__init__(roots)
        self._contents[None] += [(it, dict(it)) for it in compat.global_module_hooks()]
        for name, generator in (("random", random), ("numpy.random", np.random)):
            self._generators.append((name, generator, _state_of(generator)))
        self._enter(torch.default_generator, None, "PyTorch's seed", 0)

    def _is_foreign(self, function: types.FunctionType) -> bool:
        name = str(function.__globals__.get("__name__")).partition(".")[0]
        return (
            name == "hostjit"
            or name in sys.stdlib_module_names
            or _is_installed(function.__code__.co_filename)
        )

    def _enter(self, value: Any, place: Place | None, name: str, depth: int) -> None:
        kind = f"{type(value).__module__}."
        if isinstance(value, Tensor):
            self.holders[id(value)] += 1
            self.has_gradients |= value.requires_grad
            self.add_tensor(value, name)
        elif isinstance(value, _GENERATORS):
            if self._is_new(value):
                self._generators.append((name, value, _state_of(value)))
        elif isinstance(value, Iterator) and not hasattr(value, "write"):
            self.iterators.append(name)
        elif isinstance(value, types.ModuleType):
            if (
                not _is_installed(getattr(value, "__file__", None))
                and not value.__name__.startswith("hostjit")
                and self._is_new(value)
            ):
                self._add_named(vars(value), name)
        elif isinstance(value, collections.deque):
            super()._enter(value, place, name, 0)
            super()._enter(tuple(value), place, name, 0)
        elif isinstance(value, _CACHED):
            self._caches.append((value, value.cache_info().misses))
        elif isinstance(value, type):
            self._add_class(value, 0)
        elif isinstance(value, torch.optim.Optimizer) or kind.startswith(_ENTERED):
            self._add_whole(value, name)
        elif kind.startswith("hostjit.") and hasattr(value, "__wrapped__"):
            self._enter(value.__wrapped__, place, name, 0)
        else:
            super()._enter(value, place, name, 0)

    def _add_module(self, module: torch.nn.Module, name: str, depth: int) -> None:
        for path, part in module.named_modules(prefix=name):
            if id(part) not in self._seen:
                for children in (it for key, it in vars(part).items() if key == "_modules"):
                    self._entries[id(children)] = children, set(children), f"{path}.{{}}".format
                    for key in children:
                        self._record(children, key, f"{path}.{key}")
        super()._add_module(module, name, depth)

    def _add_function(self, function: types.FunctionType, depth: int) -> None:
        if not self._is_foreign(function):
            self._add_named(vars(function), function.__name__)
        super()._add_function(function, depth)

    def _add_named(self, entries: dict[str, Any], name: str) -> None:
        for key in entries:
            self._when_named(key, functools.partial(self._add, entries, key, f"{name}.{key}", 0))

    def _add_object(self, value: Any, name: str, depth: int) -> None:
        super()._add_object(value, name, depth)
        entries = getattr(value, "__dict__", {})

        def add_unnamed() -> None:
            for key, item in entries.items():
                if isinstance(item, int | float | str | Tensor | torch.nn.Module):
                    self._add(entries, key, f"{name}.{key}", 0)

        for way in ("getattr", "vars", "__dict__"):
            self._when_named(way, add_unnamed)

    def _add_class(self, kind: type, depth: int) -> None:
        for base in (it for it in kind.__mro__ if id(it) not in self._seen):
            for key, value in vars(base).items():
                if isinstance(value, types.FunctionType) and not self._is_foreign(value):
                    self._record(base, key, f"{base.__name__}.{key}")
        super()._add_class(kind, depth)

    def restore(self) -> None:
        super().restore()
        # They may have kept fake tensors.
        for cached, misses in self._caches:
            if cached.cache_info().misses != misses:
                cached.cache_clear()

    def next_draw(self, generator: torch.Generator | None) -> int:
        """The same for a generator in the same state, as when `checkpoint` has put it back."""
        generator = generator or torch.default_generator
        with compat.disable_modes():
            known = [
                _key_of(it, state)
                for _, it, state in self._generators
                if isinstance(it, torch.Generator)
            ]
            key = _key_of(generator, generator.get_state())
            if key not in self._states and key not in known:
                raise ProgramError(
                    "the function draws from a generator that it has made or seeded, which would "
                    "happen only once, in the trace: do that outside"
                )
            use = self._states.setdefault(key, len(self._states))
            torch.rand((), generator=generator, device=generator.device)
            self._states.setdefault(_key_of(generator, generator.get_state()), len(self._states))
        return use

    def _add_whole(self, value: Any, name: str) -> None:
        if not self._is_new(value) or not hasattr(value, "__dict__"):
            return
        entries = vars(value)
        if is_optimizer := isinstance(value, torch.optim.Optimizer):
            self.optimizers.append(value)
        self._entries[id(entries)] = entries, set(entries), functools.partial("{}.{}".format, name)
        for key in list(entries):
            self._add(entries, key, f"{name}.{key}", 0)
            if is_optimizer and key.startswith("_") and isinstance(entries[key], bool | str):
                self._records.add(Place(entries, id(entries), key, ""))
        self._add_class(type(value), 0)

    def add_tensor(self, tensor: Tensor, name: str = "a tensor") -> None:
        if not self._is_new(tensor) or isinstance(tensor, compat.FakeTensor):
            return
        self._add_named(vars(tensor), name)
        for leaf in () if tensor.is_leaf else leaves_behind([tensor]):
            self.add_tensor(leaf)
        if not tensor.is_leaf or not tensor.is_floating_point():
            return
        self._record(tensor, "requires_grad", f"{name}.requires_grad")
        if tensor.requires_grad or tensor.grad is not None:
            self._add(tensor, "grad", f"{name}.grad", 0)
            for hooks in compat.TENSOR_HOOKS:
                self._add(tensor, hooks, f"a hook of {name}", 0)

    def is_guarded(self, place: Place) -> bool:
        return place not in self._records

    def is_refilled(self, place: Place) -> bool:
        """Whether it holds the collection that it held, with other contents."""
        return place.read() is self.values.get(place, ABSENT)

    def drawn(self) -> list[str]:
        """Puts the generators back. Gives those that have moved on other than by traced draws."""
        moved = [
            (name, it, state)
            for name, it, state in self._generators
            if not _is_equal(_state_of(it), state)
        ]
        names = [
            name
            for name, it, _ in moved
            if not isinstance(it, torch.Generator)
            or _key_of(it, it.get_state()) not in self._states
        ]
        for _, generator, state in moved:
            _set_state(generator, state)
        return names

    def guards(self, variables: set[Place]) -> list[tuple[Guard | Callable[[], bool], str]]:
        """For the state as it was found, each with what it is about. `variables` may change."""
        found: list[tuple[Guard | Callable[[], bool], str]] = []
        for entries, keys, name in self._entries.values():
            found.append(((Check.LENGTH, entries, None, len(keys)), f"the keys of {name('…')}"))
        for place, value in self.values.items():
            if place in variables and place.key == "grad" and isinstance(place.holder, Tensor):
                found.append(((Check.KIND, place.holder, place.key, value), place.name))
            elif place not in variables and self.is_guarded(place):
                check = Check.ENTRY if isinstance(place.holder, dict) else Check.ATTRIBUTE
                found.append(((check, place.holder, place.key, value), place.name))
        for owner, collections_ in self._contents.items():
            for collection, contents in () if owner in variables else collections_:
                found += [
                    (it, owner.name if owner else "a hook")
                    for it in _guards_of(collection, contents)
                ]
        return found


def _guards_of(collection: Any, contents: Any) -> list[Any]:
    if isinstance(collection, list):
        return [(Check.ITEMS, collection, None, tuple(contents))]
    if isinstance(collection, dict):
        entries = [(Check.ENTRY, collection, key, it) for key, it in contents.items()]
        return [(Check.LENGTH, collection, None, len(contents)), *entries]
    return [functools.partial(is_same_contents, collection, contents)]


def _is_equal(state: Any, other: Any) -> bool:
    if isinstance(state, dict):
        return all(map(_is_equal, state.values(), other.values()))
    if isinstance(state, tuple) and any(isinstance(it, np.ndarray) for it in state):
        return all(map(_is_equal, state, other))
    return bool(
        (state == other).all() if isinstance(state, np.ndarray | Tensor) else state == other
    )
