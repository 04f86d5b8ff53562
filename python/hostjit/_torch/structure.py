"""The containers around a module's arguments and results: pytrees, and Hugging Face's caches.

A structure is plain data, so that it can be saved. Its leaves are what the native function takes or
gives. Everything else in it was fixed by tracing.
"""

import sys
from collections import OrderedDict, namedtuple
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias

from hostjit._errors import ArgumentError
from hostjit._torch import compat


def has_torch() -> bool:
    return sys.modules.get("torch") is not None


def is_tensor(value: object) -> bool:
    return has_torch() and isinstance(value, sys.modules["torch"].Tensor)


class Fields(dict[str, Any]):
    """Without PyTorch, it stands for a dataclass or a `ModelOutput`, and is read as they are."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, str):
            raise KeyError(key)
        return tuple(self.values())[key]


_MAPPINGS = (dict, OrderedDict, Fields)
# The containers that need no PyTorch.
PLAIN_KINDS = (tuple, list, namedtuple, *_MAPPINGS)


@dataclass(frozen=True)
class Leaf:
    pass


@dataclass(frozen=True)
class Fixed:
    value: Any


@dataclass(frozen=True)
class Given:
    """The very cache that the call was given, by its place among such."""

    position: int


@dataclass(frozen=True)
class Container:
    """`kind` and `context` are as in pytree."""

    kind: Any
    context: Any
    children: tuple["Structure", ...]


@dataclass(frozen=True)
class Object:
    """A cache, or a layer of one, by its attributes."""

    kind: type
    names: tuple[str, ...]
    children: tuple["Structure", ...]


Structure: TypeAlias = Leaf | Fixed | Given | Container | Object


def cache_types() -> tuple[type, ...]:
    """None until Transformers is imported, before which nobody can have one."""
    module = sys.modules.get("transformers.cache_utils")
    names = ("Cache", "CacheLayerMixin", "LinearAttentionCacheLayerMixin")
    return tuple(getattr(module, name) for name in names if hasattr(module, name))


def build(structure: Structure, leaves: Iterator[Any], caches: Sequence[Any] = ()) -> Any:
    if isinstance(structure, Leaf):
        return next(leaves)
    if isinstance(structure, Fixed):
        return structure.value
    if isinstance(structure, Given):
        return caches[structure.position]
    children = [build(child, leaves, caches) for child in structure.children]
    kind: Any = structure.kind
    if isinstance(structure, Object):
        built = kind() if kind is SimpleNamespace else object.__new__(kind)
        vars(built).update(zip(structure.names, children, strict=True))
        return built
    if kind in _MAPPINGS:
        return kind(zip(structure.context, children, strict=True))
    if kind in PLAIN_KINDS:
        return structure.context(*children) if kind is namedtuple else kind(children)
    return compat.pytree.SUPPORTED_NODES[kind].unflatten_fn(children, structure.context)


def take(
    structure: Structure, value: Any, path: str, leaves: list[Any], caches: list[Any] | None
) -> None:
    """Adds an argument's leaves and its outermost caches to the lists, or refuses it."""
    if isinstance(structure, Leaf):
        leaves.append(value)
    elif isinstance(structure, Fixed):
        if not is_same(value, structure.value):
            shown = "a tensor" if is_tensor(value) else repr(value)
            raise ArgumentError(
                f"argument {path} was traced as {structure.value!r}, but is {shown}"
            )
    elif not isinstance(structure, Given):
        parts = _parts(structure, value)
        if parts is None or len(parts) != len(structure.children):
            kind = structure.kind.__name__
            shown = f"a {kind} of {len(structure.children)} parts"
            raise ArgumentError(f"argument {path} lacks its traced structure, {shown}")
        if isinstance(structure, Object) and caches is not None:
            caches.append(value)
            caches = None
        for child, (key, part) in zip(structure.children, parts, strict=True):
            take(child, part, path + key, leaves, caches)


def _parts(structure: Container | Object, value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(structure, Object):
        if type(value) is not structure.kind or vars(value).keys() != set(structure.names):
            return None
        return [(f".{name}", vars(value)[name]) for name in structure.names]
    if structure.kind in _MAPPINGS:
        if not isinstance(value, Mapping) or value.keys() != set(structure.context):
            return None
        return [(f"[{key!r}]", value[key]) for key in structure.context]
    if structure.kind is namedtuple:
        parts = value
        is_alike = (
            isinstance(value, tuple)
            and getattr(value, "_fields", None) == structure.context._fields
        )
    elif structure.kind in PLAIN_KINDS:
        parts, is_alike = value, type(value) is structure.kind
    elif is_alike := compat.node_type(value) is structure.kind:
        parts, context = compat.pytree.SUPPORTED_NODES[structure.kind].flatten_fn(value)
        is_alike = context == structure.context
    return [(f"[{at}]", part) for at, part in enumerate(parts)] if is_alike else None


def is_same(value: object, other: object) -> bool:
    """Whether tracing would have gone the same way: 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if isinstance(value, float) and isinstance(other, float):
        return value.hex() == other.hex()
    if isinstance(other, int | str | tuple | list) or type(other).__module__ == "torch":
        return type(value) is type(other) and value == other
    return value is other
