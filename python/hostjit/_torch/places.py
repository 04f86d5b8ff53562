"""Where a module keeps Python state: attributes, what they contain, and what `forward` captures."""

import collections
import copy
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from hostjit._torch import compat

ABSENT: Any = object()
# Compared by their contents, which may change while they stay the same object.
_COLLECTIONS = (list, set, collections.deque, bytearray, np.ndarray)
_OPAQUE = (torch.Tensor, torch.nn.Module, types.ModuleType, type)
_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
# Beyond this an object is more likely a library's than the model's.
_DEEPEST = 4


@dataclass(frozen=True)
class Place:
    """An entry of a dictionary, a cell of a closure, or an attribute of a class."""

    holder: Any = field(compare=False)
    identity: int
    key: Any
    name: str = field(compare=False)

    def read(self) -> Any:
        try:
            if isinstance(self.holder, types.CellType):
                return self.holder.cell_contents
            return (vars(self.holder) if isinstance(self.holder, type) else self.holder)[self.key]
        except (KeyError, ValueError):
            return ABSENT

    def write(self, value: Any) -> None:
        if isinstance(self.holder, types.CellType | type):
            setattr(self.holder, self.key, value)
        elif value is ABSENT:
            self.holder.pop(self.key)
        else:
            self.holder[self.key] = value


class Snapshot:
    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self.values: dict[Place, Any] = {}
        self.contents: dict[Place, Any] = {}
        self._seen: set[int] = set()
        # The dictionaries of which every entry is here, so that another is new.
        self._growing: dict[int, Any] = {}
        for path, part in module.named_modules(prefix="self"):
            for entries in (compat.buffers_of(part), compat.parameters_of(part), vars(part)):
                self._growing[id(entries)] = entries
                for key in sorted(entries.keys() - _BOOKKEEPING):
                    self._add(entries, key, f"{path}.{key}", 0)
            self._add_class(type(part))
            self._add_captured(part.forward, 0)

    def changes(self) -> list[Place]:
        """The places that hold something else now."""
        now = Snapshot(self.module).values
        changed = [
            place
            for place, value in self.values.items()
            if not is_same(place.read(), value)
            or (place in self.contents and not is_same_contents(value, self.contents[place]))
        ]
        changed += [it for it in now.keys() - self.values.keys() if it.identity in self._growing]
        return sorted(changed, key=lambda it: it.name)

    def restore(self) -> None:
        changes = self.changes()
        for place in changes:
            value, contents = self.values.get(place, ABSENT), self.contents.get(place)
            if contents is None or is_same_contents(value, contents):
                continue
            if isinstance(value, np.ndarray):
                value[...] = contents
            else:
                value.clear()
                (value.update if isinstance(value, set) else value.extend)(contents)
        for place in changes:
            if place.read() is not self.values.get(place, ABSENT):
                place.write(self.values.get(place, ABSENT))

    def _add(self, holder: Any, key: Any, name: str, depth: int) -> None:
        place = Place(holder, id(holder), key, name)
        value = self.values[place] = place.read()
        if isinstance(value, _COLLECTIONS):
            self.contents[place] = copy.copy(value)
        self._enter(value, name, depth + 1)

    def _enter(self, value: Any, name: str, depth: int) -> None:
        if depth > _DEEPEST or isinstance(value, _OPAQUE):
            return
        if isinstance(value, types.FunctionType | types.MethodType):
            self._add_captured(value, depth)
        elif isinstance(value, tuple | list):
            for position, item in enumerate(value):
                self._enter(item, f"{name}[{position}]", depth + 1)
        elif isinstance(value, dict):
            self._add_entries(value, lambda key: f"{name}[{key!r}]", depth)
        elif _is_users(value):
            self._add_entries(vars(value), lambda key: f"{name}.{key}", depth)

    def _add_entries(self, entries: dict[Any, Any], name: Callable[[Any], str], depth: int) -> None:
        if id(entries) not in self._growing:
            self._growing[id(entries)] = entries
            for key in list(entries):
                self._add(entries, key, name(key), depth)

    def _add_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if id(base) not in self._seen and not _is_library(base.__module__):
                self._seen.add(id(base))
                for key, value in list(vars(base).items()):
                    if not key.startswith("__") and not isinstance(value, types.FunctionType):
                        self._add(base, key, f"{base.__name__}.{key}", 1)

    def _add_captured(self, function: Any, depth: int) -> None:
        function = getattr(function, "__func__", function)
        if not isinstance(function, types.FunctionType) or id(function) in self._seen:
            return
        self._seen.add(id(function))
        if _is_library(function.__module__):
            return
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._add(cell, "cell_contents", name, depth)
        for name in _names_in(code):
            if name in function.__globals__:
                self._add(function.__globals__, name, name, depth)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _is_library(module: object) -> bool:
    """Their caches and logs change as a model runs, and are none of its state."""
    return str(module).partition(".")[0] in ("torch", "transformers", "logging", "hostjit")


def _is_users(value: object) -> bool:
    has_attributes = isinstance(getattr(value, "__dict__", None), dict)
    return has_attributes and not _is_library(type(value).__module__)


def is_same(value: Any, other: Any) -> bool:
    if type(value) is type(other) and type(value) in (int, float, str, bytes, torch.Size):
        return repr(value) == repr(other)
    if type(value) is type(other) is tuple:
        return is_same_contents(value, other)
    return value is other


def is_same_contents(value: Any, other: Any) -> bool:
    if isinstance(value, np.ndarray):
        return bool(value.shape == other.shape and value.tobytes() == other.tobytes())
    if isinstance(value, set):
        return bool(value == other)
    return len(value) == len(other) and all(map(is_same, value, other))
