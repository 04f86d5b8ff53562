"""Where a module keeps Python state: attributes, what they contain, and what its code captures.

Below a module's own attributes, only those that some code of the model names are followed. The rest
may be large, or belong to other threads.
"""

import collections
import copy
import functools
import inspect
import io
import random
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from hostjit._torch import compat
from hostjit._torch.structure import cache_types

ABSENT: Any = object()
# Compared by their contents, which may change while they stay the same object.
_COLLECTIONS = (list, set, collections.deque, bytearray, np.ndarray, dict)
# What these hold can be neither compared nor put back.
_HIDDEN = (Iterator, random.Random, np.random.Generator, np.random.RandomState)
_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"training"}
# Beyond this an object is more likely a library's than the model's.
_DEEPEST = 6
# A larger collection is a table, whose items are not looked into.
_MOST_ITEMS = 1000
_MOST_ARRAY_BYTES = 1 << 24


@dataclass(frozen=True)
class Place:
    """An entry of a dictionary, or an attribute of anything else."""

    holder: Any = field(compare=False)
    identity: int
    key: Any = field(compare=False)
    name: str = field(compare=False)
    # Tensors, which key an optimizer's state, compare by their elements.
    _key: Any = field(init=False)

    def __post_init__(self) -> None:
        is_tensor = isinstance(self.key, torch.Tensor)
        object.__setattr__(self, "_key", (id(self.key),) if is_tensor else self.key)

    def read(self) -> Any:
        if isinstance(self.holder, dict):
            return self.holder.get(self.key, ABSENT)
        if isinstance(self.holder, type):
            return vars(self.holder).get(self.key, ABSENT)
        try:
            return object.__getattribute__(self.holder, self.key)
        except (AttributeError, ValueError):
            return ABSENT

    def write(self, value: Any) -> None:
        if not isinstance(self.holder, dict):
            delattr(self.holder, self.key) if value is ABSENT else setattr(
                self.holder, self.key, value
            )
        elif value is ABSENT:
            self.holder.pop(self.key)
        else:
            self.holder[self.key] = value


class Snapshot:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.values: dict[Place, Any] = {}
        self.has_hidden_state = False
        # The collections in each place, with copies. Hooks are no place: they are only put back.
        self._contents: dict[Place | None, list[tuple[Any, Any]]] = collections.defaultdict(list)
        # By identity, and kept alive so that it stays theirs.
        self._seen: dict[int, Any] = {}
        self._entries: dict[int, tuple[dict[Any, Any], set[Any], Callable[[Any], str]]] = {}
        self._named: set[str] = set()
        self._until_named: dict[str, list[Callable[[], None]]] = collections.defaultdict(list)
        self._enter(module, None, "self", 0)

    def changes(self) -> list[Place]:
        """The places that hold something else now."""
        changed = [
            place
            for place, value in self.values.items()
            if not _is_same(place.read(), value)
            or not all(is_same_contents(*it) for it in self._contents.get(place, ()))
        ]
        for entries, keys, name in self._entries.values():
            changed += [Place(entries, id(entries), it, name(it)) for it in entries.keys() - keys]
        return sorted(changed, key=lambda it: it.name)

    def restore(self) -> None:
        changes = self.changes()
        for place in (*changes, None):
            for collection, contents in self._contents.get(place, ()):
                if not is_same_contents(collection, contents):
                    _refill(collection, contents)
        for place in changes:
            if place.read() is not self.values.get(place, ABSENT):
                place.write(self.values.get(place, ABSENT))

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new

    def _when_named(self, key: str, follow: Callable[[], None]) -> None:
        follow() if key in self._named else self._until_named[key].append(follow)

    def _add_module(self, module: torch.nn.Module, name: str, depth: int) -> None:
        for path, part in module.named_modules(prefix=name):
            if not self._is_new(part):
                continue
            for entries in (compat.buffers_of(part), compat.parameters_of(part), vars(part)):
                self._entries[id(entries)] = (
                    entries,
                    set(entries),
                    functools.partial("{}.{}".format, path),
                )
                for key in sorted(entries.keys() - _BOOKKEEPING):
                    place = self._record(entries, key, f"{path}.{key}")
                    follow = functools.partial(self._enter, place.read(), place, place.name, depth)
                    is_called = key == "forward" or _is_library(type(part).__module__)
                    follow() if is_called else self._when_named(key, follow)
            for key in _BOOKKEEPING:
                if isinstance(hooks := vars(part).get(key), dict) and "hooks" in key:
                    self._contents[None].append((hooks, dict(hooks)))
            for hooks in (compat.forward_pre_hooks_of(part), compat.forward_hooks_of(part)):
                for hook in hooks.values():
                    self._enter(hook, None, f"<a hook of {path}>", depth)
            self._add_class(type(part), depth)

    def _record(self, holder: Any, key: Any, name: str) -> Place:
        place = Place(holder, id(holder), key, name)
        self.values[place] = place.read()
        return place

    def _add(self, holder: Any, key: Any, name: str, depth: int) -> None:
        if Place(holder, id(holder), key, name) not in self.values:
            place = self._record(holder, key, name)
            self._enter(self.values[place], place, name, depth + 1)

    def _enter(self, value: Any, place: Place | None, name: str, depth: int) -> None:
        """`place` is the nearest that holds the value."""
        is_plain = isinstance(value, torch.Tensor | types.ModuleType | type | io.IOBase | str | int)
        if depth > _DEEPEST or is_plain or value is None:
            return
        if isinstance(value, torch.nn.Module):
            self._add_module(value, name, depth)
        elif not self._is_new(value):
            return
        elif isinstance(value, np.ndarray) and value.nbytes > _MOST_ARRAY_BYTES:
            self.has_hidden_state |= value.flags.writeable
        elif isinstance(value, _HIDDEN):
            self.has_hidden_state = True
        elif isinstance(value, dict) and len(value) <= _MOST_ITEMS:
            self._entries[id(value)] = value, set(value), functools.partial(_item_name, name)
            for key in list(value):
                self._add(value, key, _item_name(name, key), depth)
        elif isinstance(value, (tuple, *_COLLECTIONS)):
            if not isinstance(value, tuple):
                self._contents[place].append((value, copy.copy(value)))
            if isinstance(value, tuple | list) and len(value) <= _MOST_ITEMS:
                for position, item in enumerate(value):
                    self._enter(item, place, f"{name}[{position}]", depth + 1)
        elif isinstance(value, types.FunctionType):
            self._add_function(value, depth)
        elif isinstance(value, types.MethodType):
            self._enter((value.__func__, value.__self__), place, name, depth - 1)
        elif isinstance(value, functools.partial):
            self._enter((value.func, *value.args, value.keywords), place, name, depth - 1)
        elif isinstance(value, cache_types()):
            for key in list(vars(value)):
                self._add(vars(value), key, f"{name}.{key}", depth - 1)
        elif not _is_library(type(value).__module__):
            self._add_object(value, name, depth)

    def _add_object(self, value: Any, name: str, depth: int) -> None:
        kind = type(value)
        slots = inspect.getmembers_static(kind, inspect.ismemberdescriptor)
        holders = dict.fromkeys((key for key, _ in slots if kind.__module__ != "builtins"), value)
        if kind.__dictoffset__:
            entries = object.__getattribute__(value, "__dict__")
            holders |= dict.fromkeys(entries, entries)
            self._entries[id(entries)] = (
                entries,
                set(entries),
                functools.partial("{}.{}".format, name),
            )
        for key, holder in holders.items():
            self._when_named(key, functools.partial(self._add, holder, key, f"{name}.{key}", depth))
        self._add_class(kind, depth)

    def _add_class(self, kind: type, depth: int) -> None:
        """A library may call any method of a module, and Python any operator."""
        for base in kind.__mro__:
            if _is_library(base.__module__) or not self._is_new(base):
                continue
            for key, value in list(vars(base).items()):
                name = f"{base.__name__}.{key}"
                function = value.fget if isinstance(value, property) else value
                if isinstance(function, staticmethod | classmethod):
                    function = function.__func__
                if key == "__init__":
                    continue
                if not isinstance(function, types.FunctionType):
                    self._when_named(key, functools.partial(self._add, base, key, name, depth))
                elif key.startswith("__") or issubclass(kind, torch.nn.Module):
                    self._enter(function, None, name, depth)
                else:
                    self._when_named(
                        key, functools.partial(self._enter, function, None, name, depth)
                    )

    def _is_foreign(self, function: types.FunctionType) -> bool:
        return _is_library(function.__globals__.get("__name__"))

    def _add_function(self, function: types.FunctionType, depth: int) -> None:
        self._enter(vars(function).get("__wrapped__"), None, function.__name__, depth)
        if self._is_foreign(function):
            return
        code, names = function.__code__, sorted(set(_names_in(function.__code__)))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._add(cell, "cell_contents", name, depth)
        for defaults in ("__defaults__", "__kwdefaults__"):
            self._add(function, defaults, f"a default argument of {function.__name__}", depth)
        for name in names:
            if name in function.__globals__:
                self._add(function.__globals__, name, name, depth)
            self._named.add(name)
            for follow in self._until_named.pop(name, ()):
                follow()


def _item_name(name: str, key: Any) -> str:
    return f"{name}[{'a tensor' if isinstance(key, torch.Tensor) else repr(key)}]"


def _names_in(code: types.CodeType) -> Iterable[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)
        elif isinstance(inner, str):
            yield inner


def _is_library(module: object) -> bool:
    """Their caches and logs change as a model runs, and are none of its state."""
    names = "torch", "transformers", "logging", "threading", "tqdm", "hostjit", "builtins"
    return str(module).partition(".")[0] in names


def _is_same(value: Any, other: Any) -> bool:
    if value is other or type(value) is not type(other):
        return value is other
    if type(value) in (int, float, str, bytes, torch.Size):
        return repr(value) == repr(other)
    return type(value) is tuple and is_same_contents(value, other)


def is_same_contents(value: Any, other: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.shape == other.shape and value.tobytes() == other.tobytes())
    if isinstance(value, set):
        return bool(value == other)
    if isinstance(value, dict):
        return value.keys() == other.keys() and all(map(_is_same, value.values(), other.values()))
    return len(value) == len(other) and all(map(_is_same, value, other))


def _refill(collection: Any, contents: Any) -> None:
    if isinstance(collection, np.ndarray):
        collection[...] = contents
    else:
        collection.clear()
        (collection.update if isinstance(collection, set | dict) else collection.extend)(contents)
