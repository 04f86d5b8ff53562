"""Reading elements through tensors of indices."""

from collections.abc import Sequence

import torch

from hostjit._torch.conversions.table import converts
from hostjit._torch.writer import Size, Tensor, Type, Unsupported, Value, Writer


def positions(ir: Writer, size: Size, dim: int, rank: int) -> Value:
    """0 to `size` along `dim`, in a tensor of this rank that broadcasts along the others."""
    shape = [size if other == dim else 1 for other in range(rank)]
    return ir("view", ir("arange", size), shape=shape)


@converts("embedding")
def embedding(ir: Writer, out: Type, table: Tensor, ids: Tensor, *_: object) -> Value:
    rows = ir("index_select", table, ids, dim=0)
    return rows if ids.rank else ir("view", rows, shape=out.shape)


@converts("index_select")
def index_select(ir: Writer, out: Type, x: Tensor, dim: int, ids: Tensor) -> Value:
    if x.rank == 0:
        raise Unsupported("of a tensor of rank 0")
    return ir("index_select", x, ids, dim=dim)


@converts("gather")
def gather(ir: Writer, out: Type, x: Tensor, dim: int, ids: Tensor, **_: object) -> Value:
    if x.rank == 0 or ids.rank != x.rank:
        raise Unsupported("of a tensor of rank 0")
    # A negative index is an error here, while `index` would wrap it.
    checked = ir("where", ir("lt", ids, 0), x.shape[dim], ids)
    indices = [
        checked if other == dim % x.rank else positions(ir, size, other, x.rank)
        for other, size in enumerate(ids.shape)
    ]
    return ir("index", x, *indices)


@converts("index.Tensor _unsafe_index.Tensor")
def index(ir: Writer, out: Type, x: Tensor, indices: Sequence[Tensor | None]) -> Value:
    given = {dim: ids for dim, ids in enumerate(indices) if ids is not None}
    if any(ids.dtype in (torch.bool, torch.uint8) for ids in given.values()):
        raise Unsupported("with a mask")
    indexed = list(given)
    if indexed == list(range(len(indexed))):
        return ir("index", x, *given.values())

    others = [dim for dim in range(x.rank) if dim not in given]
    result = ir("index", ir("permute", x, dims=indexed + others), *given.values())
    if indexed[-1] - indexed[0] != len(indexed) - 1:
        return result
    # Indices that stand side by side leave their dimensions in their place.
    count, before = out.rank - len(others), indexed[0]
    dims = list(range(out.rank))
    return ir("permute", result, dims=dims[count:][:before] + dims[:count] + dims[count:][before:])
