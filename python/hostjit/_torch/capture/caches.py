"""Gets Hugging Face's caches through `torch.export`, which takes and gives only pytrees."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from hostjit._torch import compat
from hostjit._torch.compat import pytree
from hostjit._torch.structure import (
    Container,
    Fixed,
    Given,
    Leaf,
    Object,
    Structure,
    build,
    cache_types,
)
from hostjit._torch.symbolic import SYMBOLIC_TYPES


@dataclasses.dataclass
class _Packed:
    """Stands for a cache outside the module. Its own class stays unregistered, for others to do."""

    leaves: list[Any]
    structure: Structure


pytree.register_pytree_node(
    _Packed,
    lambda packed: (packed.leaves, packed.structure),
    lambda leaves, structure: _Packed(list(leaves), structure),
    flatten_with_keys_fn=lambda packed: (
        [(pytree.SequenceKey(at), leaf) for at, leaf in enumerate(packed.leaves)],
        packed.structure,
    ),
)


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


def pack(tree: Any, given: list[Any] | None = None) -> Any:
    def pack_one(cache: Any) -> _Packed:
        for position, other in enumerate(given or ()):
            if other is cache:
                return _Packed([], Given(position))
        leaves: list[Any] = []
        return _Packed(leaves, structure_of(cache, leaves))

    return pytree.tree_map_only(cache_types(), pack_one, tree) if _caches_in(tree) else tree


def _caches_in(tree: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, cache_types())]


@contextlib.contextmanager
def packing(module: torch.nn.Module) -> Iterator[None]:
    """The module takes and gives packed caches. If it was given any, it gives a pair: its result,
    and what has become of them."""
    given: list[Any] = []

    def unpack_one(packed: _Packed) -> Any:
        given.append(build(packed.structure, iter(packed.leaves)))
        return given[-1]

    def before(_: object, args: Any, kwargs: Any) -> Any:
        given.clear()
        return pytree.tree_map_only(
            _Packed, unpack_one, (args, kwargs), is_leaf=lambda it: isinstance(it, _Packed)
        )

    def after(_: object, __: object, output: Any) -> Any:
        return (pack(output, given), pack(given)) if given else pack(output)

    with (
        module.register_forward_pre_hook(before, prepend=True, with_kwargs=True),
        module.register_forward_hook(after),
    ):
        yield


def structure_from(spec: pytree.TreeSpec, frozen: Mapping[int, Any]) -> Structure:
    """`frozen` has the values that tracing fixed, by their place among the leaves."""
    leaves = (Fixed(frozen[at]) if at in frozen else Leaf() for at in range(spec.num_leaves))

    def fill(part: Structure) -> Structure:
        if isinstance(part, Container | Object):
            return dataclasses.replace(part, children=tuple(map(fill, part.children)))
        return next(leaves) if isinstance(part, Leaf) else part

    def convert(part: pytree.TreeSpec) -> Structure:
        if part.type is _Packed:
            return fill(part.context)
        if part.is_leaf():
            return next(leaves)
        return Container(part.type, part.context, tuple(map(convert, part.children())))

    return convert(spec)
