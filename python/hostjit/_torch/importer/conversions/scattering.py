"""New tensors in which some elements are replaced. All end in the IR's `index_put`, which the
compiler does in place where the old tensor is not needed."""

import math
from collections.abc import Sequence

import torch

from hostjit._torch.importer.conversions.indexing import along, on_leading_dims, unwrapped
from hostjit._torch.importer.conversions.masks import is_mask
from hostjit._torch.importer.conversions.shaping import (
    inverse,
    narrow,
    permuted,
    positions,
    replaced,
    reshaped,
    typed,
    viewed,
    with_rank,
)
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Size, Tensor, Type, Unsupported, Value, Writer


def _put(
    ir: Writer, x: Tensor, values: Tensor, indices: Sequence[Value], accumulate: bool = False
) -> Tensor:
    values = ir.cast(values, x.dtype)
    return typed(x, ir("index_put", x, values, *indices, accumulate=accumulate or None))


def _as_tensor(ir: Writer, value: object, dtype: torch.dtype) -> Tensor:
    if isinstance(value, Tensor):
        return value
    return Tensor(dtype, (), ir("full", value, type=Type(dtype, ())).name)


@converts("index_put _unsafe_index_put")
def index_put(
    ir: Writer,
    out: Type,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool,
) -> Value:
    given = [(dim, ids) for dim, ids in enumerate(indices) if ids is not None]
    if len(given) == 1 and is_mask(given[0][1]) and all(size == 1 for size in values.shape):
        return _fill_masked(ir, x, *given[0], viewed(ir, values, ()), accumulate)
    order, leading = on_leading_dims(ir, x, indices)
    return permuted(
        ir, _put(ir, permuted(ir, x, order), values, leading, accumulate), inverse(order)
    )


def _fill_masked(
    ir: Writer, x: Tensor, dim: int, mask: Tensor, fill: Tensor, accumulate: bool
) -> Value:
    """One value for all true elements needs no count of them."""
    mask = viewed(ir, ir.cast(mask, torch.bool), mask.shape + (1,) * (x.rank - dim - mask.rank))
    fill = ir.cast(fill, x.dtype)
    return ir("where", mask, ir("add", x, fill) if accumulate else fill, x)


@converts("scatter.src scatter.value")
def scatter(
    ir: Writer, out: Type, x: Tensor, dim: int, ids: Tensor, source: object, adds: bool = False
) -> Value:
    if 0 in ids.shape:
        return ir("copy", x)
    x, ids = with_rank(ir, x, 1), with_rank(ir, ids, 1)
    values = _as_tensor(ir, source, x.dtype)
    for each in range(values.rank):
        values = narrow(ir, values, each, 0, ids.shape[each])
    indices = along(ir, unwrapped(ir, ids, x.shape[dim]), dim)
    return viewed(ir, _put(ir, x, values, indices, adds), out.shape)


@converts("scatter_add")
def scatter_add(ir: Writer, out: Type, x: Tensor, dim: int, ids: Tensor, source: object) -> Value:
    return scatter(ir, out, x, dim, ids, source, adds=True)


@converts("scatter.reduce scatter.value_reduce")
def scatter_with(
    ir: Writer, out: Type, x: Tensor, dim: int, ids: Tensor, source: object, reduce: str
) -> Value:
    if reduce != "add":
        raise Unsupported(f"with reduce={reduce!r}")
    return scatter_add(ir, out, x, dim, ids, source)


def _put_along(
    ir: Writer, x: Tensor, dim: int, ids: Value, values: Tensor, accumulate: bool = False
) -> Tensor:
    """`ids` is a vector of places along `dim`."""
    dim %= x.rank
    before = [positions(ir, x.shape[other], other, dim + 1) for other in range(dim)]
    return _put(ir, x, values, [*before, ids], accumulate)


@converts("index_copy")
def index_copy(
    ir: Writer, out: Type, x: Tensor, dim: int, ids: Tensor, source: Tensor, adds: bool = False
) -> Value:
    x = with_rank(ir, x, 1)
    ids = unwrapped(ir, with_rank(ir, ids, 1), x.shape[dim])
    return viewed(ir, _put_along(ir, x, dim, ids, source, adds), out.shape)


@converts("index_add")
def index_add(
    ir: Writer, out: Type, x: Tensor, dim: int, ids: Tensor, source: Tensor, alpha: object
) -> Value:
    if alpha != 1:
        source = typed(source, ir("mul", source, _as_tensor(ir, alpha, source.dtype)))
    return index_copy(ir, out, x, dim, ids, source, adds=True)


@converts("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(ir: Writer, out: Type, x: Tensor, dim: int, ids: Tensor, fill: object) -> Value:
    x, ids = with_rank(ir, x, 1), with_rank(ir, ids, 1)
    return viewed(ir, _put_along(ir, x, dim, ids, _as_tensor(ir, fill, x.dtype)), out.shape)


@converts("put")
def put(ir: Writer, out: Type, x: Tensor, ids: Tensor, source: Tensor, accumulate: bool) -> Value:
    x, ids, source = (reshaped(ir, it, [math.prod(it.shape)]) for it in (x, ids, source))
    return viewed(ir, _put(ir, x, source, [ids], accumulate), out.shape)


def _wrapped(ir: Writer, place: Size, size: Size) -> object:
    if isinstance(place, int):
        return place + size if place < 0 else place
    return place if place.is_nonnegative else ir("where", place < 0, place + size, place)


@converts("slice_scatter")
def slice_scatter(
    ir: Writer,
    out: Type,
    x: Tensor,
    source: Tensor,
    dim: int,
    start: Size | None,
    stop: Size | None,
    step: Size,
) -> Value:
    if source.shape == x.shape:
        return ir("cast", source, dtype=out.dtype)
    first = ir("maximum", _wrapped(ir, start or 0, x.shape[dim]), 0)
    ids = ir("add", ir("mul", ir("arange", source.shape[dim]), step), first)
    return _put_along(ir, x, dim, ids, source)


@converts("select_scatter")
def select_scatter(ir: Writer, out: Type, x: Tensor, source: Tensor, dim: int, at: Size) -> Value:
    ids = ir("full", at, type=Type(torch.int64, (1,)))
    return _put_along(ir, x, dim, ids, viewed(ir, source, replaced(x.shape, dim, 1)))


@converts("diagonal_scatter")
def diagonal_scatter(
    ir: Writer, out: Type, x: Tensor, source: Tensor, offset: int, first: int, second: int
) -> Value:
    pair = [first % x.rank, second % x.rank]
    order = pair + [dim for dim in range(x.rank) if dim not in pair]
    steps = ir("arange", source.shape[-1])
    indices = [ir("add", steps, max(-offset, 0)), ir("add", steps, max(offset, 0))]
    values = permuted(ir, source, [source.rank - 1, *range(source.rank - 1)])
    return permuted(ir, _put(ir, permuted(ir, x, order), values, indices), inverse(order))
