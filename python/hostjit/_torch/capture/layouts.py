"""Finds the arguments whose strides decide what an exported program's writes reach.

`reshape` and `contiguous` give a view or a copy, as the strides allow. An export fixes the choice
that its example led to, and keeps no guard for it.
"""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from hostjit._torch import compat, graph
from hostjit._torch.aliasing import Aliasing
from hostjit._torch.compat import pytree

aten = torch.ops.aten

_VIEW_OR_COPY = (aten.contiguous, aten.flatten, aten.ravel, aten.reshape, aten.reshape_as)


@contextlib.contextmanager
def recording_contiguous(module: torch.nn.Module) -> Iterator[None]:
    """Gets the model's calls of `contiguous` on its arguments into the graph, needless or not."""
    memory: set[int] = set()

    def note_arguments(_: object, args: Any, kwargs: Any) -> None:
        tensors = filter(torch.is_tensor, pytree.tree_leaves((args, kwargs)))
        memory.update(compat.storage_of(it) for it in tensors if it.layout == torch.strided)

    def contiguous(tensor: torch.Tensor, **kwargs: Any) -> Any:
        frame: Any = inspect.currentframe()
        is_model = not frame.f_back.f_globals.get("__name__", "").startswith("torch.")
        if is_model and compat.storage_of(tensor) in memory:
            return aten.contiguous.default(tensor, **kwargs)
        return torch.Tensor.contiguous(tensor, **kwargs)

    with (
        module.register_forward_pre_hook(note_arguments, prepend=True, with_kwargs=True),
        compat.wrapping(compat.FakeTensor, "contiguous", lambda _: contiguous),
    ):
        yield


def assumed_contiguity(program: ExportedProgram, names: Sequence[str]) -> dict[int, bool]:
    """For each such argument, by its place in `names`, whether its example was contiguous."""
    nodes = graph.live_operations(program.graph)
    aliasing = Aliasing(nodes)
    assumed = {}
    for node in nodes:
        if getattr(node.target, "overloadpacket", None) in _VIEW_OR_COPY:
            source = aliasing.root(node.all_input_nodes[0])
            if source.name in names and aliasing.written & {source, aliasing.root(node)}:
                assumed[names.index(source.name)] = compat.is_contiguous_or_false(
                    source.meta["val"]
                )
    return assumed
