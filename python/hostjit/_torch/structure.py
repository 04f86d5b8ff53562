"""The containers around a module's arguments and results: pytrees, and Hugging Face's caches.

A structure is plain data, so that it can be saved. Its leaves are what the native function takes or
gives. Everything else in it was fixed by tracing.
"""

import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from hostjit._errors import ArgumentError
from hostjit._torch import compat
from hostjit._torch.compat import pytree
from hostjit._torch.symbolic import SYMBOLIC_TYPES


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


def structure_of(value: Any, leaves: list[Any]) -> Structure:
    """Also adds the value's leaves to the list."""
    if isinstance(value, (torch.Tensor, *SYMBOLIC_TYPES)):
        leaves.append(value)
        return Leaf()
    if isinstance(value, cache_types()):
        attributes = vars(value)
        children = tuple(structure_of(it, leaves) for it in attributes.values())
        return Object(type(value), tuple(attributes), children)
    kind = compat.node_type(value)
    if kind not in pytree.SUPPORTED_NODES:
        return Fixed(value)
    parts, context = pytree.SUPPORTED_NODES[kind].flatten_fn(value)
    return Container(kind, context, tuple(structure_of(it, leaves) for it in parts))


def build(structure: Structure, leaves: Iterator[Any], caches: Sequence[Any] = ()) -> Any:
    if isinstance(structure, Leaf):
        return next(leaves)
    if isinstance(structure, Fixed):
        return structure.value
    if isinstance(structure, Given):
        return caches[structure.position]
    children = [build(child, leaves, caches) for child in structure.children]
    if isinstance(structure, Container):
        return pytree.SUPPORTED_NODES[structure.kind].unflatten_fn(children, structure.context)
    built: Any = object.__new__(structure.kind)
    vars(built).update(zip(structure.names, children, strict=True))
    return built


def take(
    structure: Structure, value: Any, path: str, leaves: list[Any], caches: list[Any] | None
) -> None:
    """Adds an argument's leaves and its outermost caches to the lists, or refuses it."""
    if isinstance(structure, Leaf):
        leaves.append(value)
    elif isinstance(structure, Fixed):
        if not is_same(value, structure.value):
            shown = "a tensor" if isinstance(value, torch.Tensor) else repr(value)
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
    if structure.kind in (dict, OrderedDict):
        if not isinstance(value, Mapping) or value.keys() != set(structure.context):
            return None
        return [(f"[{key!r}]", value[key]) for key in structure.context]
    if compat.node_type(value) is not structure.kind:
        return None
    parts, context = pytree.SUPPORTED_NODES[structure.kind].flatten_fn(value)
    is_alike = getattr(context, "_fields", context) == getattr(
        structure.context, "_fields", structure.context
    )
    return [(f"[{at}]", part) for at, part in enumerate(parts)] if is_alike else None


def is_same(value: object, other: object) -> bool:
    """Whether tracing would have gone the same way: 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if isinstance(value, float) and isinstance(other, float):
        return value.hex() == other.hex()
    if isinstance(other, int | str | tuple | list | torch.device):
        return type(value) is type(other) and value == other
    return value is other
