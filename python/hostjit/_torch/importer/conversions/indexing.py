"""Reading elements through tensors of indices."""

from collections.abc import Sequence

from hostjit._torch.importer.conversions.masks import without_masks
from hostjit._torch.importer.conversions.shaping import permuted, positions, viewed, with_rank
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer

__all__ = ["positions"]


def unwrapped(ir: Writer, ids: Tensor, size: Size) -> Tensor:
    """For operations to which a negative index is an error, where the IR would wrap it."""
    return Tensor(ids.dtype, ids.shape, ir("where", ir("lt", ids, 0), size, ids).name)


def along(ir: Writer, ids: Tensor, dim: int) -> list[Value]:
    """An index for each dimension, as `gather` and `scatter` take `ids` along `dim`."""
    return [
        ids if other == dim % ids.rank else positions(ir, size, other, ids.rank)
        for other, size in enumerate(ids.shape)
    ]


def on_leading_dims(
    ir: Writer, x: Tensor, indices: Sequence[Tensor | None]
) -> tuple[list[int], list[Value]]:
    """PyTorch's advanced indexing, as an order of the dimensions and indices for the first ones."""
    given = {dim: ids for dim, ids in enumerate(without_masks(ir, indices)) if ids is not None}
    first, last = min(given), max(given)
    if last - first >= len(given):
        # What indices that stand apart select comes first in the result.
        return [*given, *(dim for dim in range(x.rank) if dim not in given)], [*given.values()]
    rank = first + max(ids.rank for ids in given.values())
    before = [positions(ir, x.shape[dim], dim, rank) for dim in range(first)]
    return list(range(x.rank)), [*before, *given.values()]


@converts("embedding")
def embedding(ir: Writer, out: Type, table: Tensor, ids: Tensor, *_: object) -> Value:
    rows = ir("index_select", table, ids, dim=0)
    return rows if ids.rank else ir("view", rows, shape=out.shape)


@converts("index_select")
def index_select(ir: Writer, out: Type, x: Tensor, dim: int, ids: Tensor) -> Value:
    selected = ir("index_select", with_rank(ir, x, 1), ids, dim=dim)
    return selected if x.rank else ir("view", selected, shape=out.shape)


@converts("gather")
def gather(ir: Writer, out: Type, x: Tensor, dim: int, ids: Tensor, **_: object) -> Value:
    x = with_rank(ir, x, 1)
    ids = unwrapped(ir, with_rank(ir, ids, 1), x.shape[dim])
    return viewed(
        ir, Tensor(x.dtype, ids.shape, ir("index", x, *along(ir, ids, dim)).name), out.shape
    )


@converts("index.Tensor _unsafe_index.Tensor")
def index(ir: Writer, out: Type, x: Tensor, indices: Sequence[Tensor | None]) -> Value:
    order, leading = on_leading_dims(ir, x, indices)
    result = ir("index", permuted(ir, x, order), *leading)
    for dim, size in enumerate(out.shape):
        if ir.is_unbound(size):
            ir.symbols[size] = ir("size", result, dim=dim).name
    return result


@converts("flip")
@converts("rev", "prims")
def flip(ir: Writer, out: Type, x: Tensor, dims: Sequence[int]) -> Value:
    if x.rank == 0 or not dims:
        return ir("copy", x)
    flipped = {dim % x.rank for dim in dims}
    rank = max(flipped) + 1
    indices = [positions(ir, x.shape[dim], dim, rank) for dim in range(rank)]
    for dim in sorted(flipped):
        indices[dim] = ir("sub", x.shape[dim] - 1, indices[dim])
    return ir("index", x, *indices)
