"""Operations whose results have sizes that depend on data."""

import math
from collections.abc import Sequence

import sympy
import torch

from hostjit._torch.importer.conversions.shaping import expanded, narrow, reshaped, typed
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer


def bind(ir: Writer, size: Size, value: Value) -> Size:
    """Gives a traced size its value, unless tracing has found it to equal some other size."""
    if ir.is_unbound(size):
        ir.symbols[size] = value.name
    else:
        ir.check(ir("eq", value, size), "a size that depends on data is not the traced one")
    return size


def _flat(ir: Writer, x: Tensor) -> Tensor:
    return reshaped(ir, x, [math.prod(x.shape)])


def _true_places(ir: Writer, mask: Tensor, traced_count: Size | None = None) -> Tensor:
    """In order, the places in the flattened mask that are true."""
    flat = _flat(ir, ir.cast(mask, torch.bool))
    count = sympy.Dummy(integer=True, nonnegative=True) if traced_count is None else traced_count
    bind(ir, count, ir("item", ir("sum", flat)))
    # All false elements go to one spare place.
    targets = ir("where", flat, ir("sub", ir("cumsum", flat, dim=0), 1), count)
    type = Type(torch.int64, (count + 1,))
    places = ir("index_put", ir("full", 0, type=type), ir("arange", flat.shape[0]), targets)
    return narrow(ir, typed(type, places), 0, 0, count)


def _coordinates(ir: Writer, places: Tensor, shape: Sequence[Size]) -> list[Tensor]:
    coordinates = []
    for dim, size in enumerate(shape):
        rows = ir("floordiv", places, math.prod(shape[dim + 1 :]))
        coordinates.append(typed(places, ir("rem", rows, size) if dim else rows))
    return coordinates


def is_mask(ids: Tensor | None) -> bool:
    return ids is not None and ids.dtype in (torch.bool, torch.uint8)


def without_masks(ir: Writer, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Each mask gives way to the coordinates of its true elements."""
    plain: list[Tensor | None] = []
    for ids in indices:
        if ids is not None and is_mask(ids):
            plain += _coordinates(ir, _true_places(ir, ids), ids.shape)
        else:
            plain.append(ids)
    return plain


@converts("nonzero")
def nonzero(ir: Writer, out: Type, x: Tensor) -> Value:
    places = _true_places(ir, x, out.shape[0])
    columns = [ir("view", it, shape=[out.shape[0], 1]) for it in _coordinates(ir, places, x.shape)]
    return ir("concat", *columns, dim=1) if columns else ir("full", 0, type=out)


def _broadcast_shape(first: Tensor, second: Tensor) -> list[Size]:
    rank = max(first.rank, second.rank)
    shapes = ((1,) * (rank - it.rank) + it.shape for it in (first, second))
    return [other if size == 1 else size for size, other in zip(*shapes, strict=True)]


@converts("masked_select")
def masked_select(ir: Writer, out: Type, x: Tensor, mask: Tensor) -> Value:
    shape = _broadcast_shape(x, mask)
    places = _true_places(ir, expanded(ir, mask, shape), out.shape[0])
    return ir("index", _flat(ir, expanded(ir, x, shape)), places)


@converts("masked_scatter")
def masked_scatter(ir: Writer, out: Type, x: Tensor, mask: Tensor, source: Tensor) -> Value:
    flat, source = _flat(ir, expanded(ir, mask, out.shape)), _flat(ir, source)
    is_enough = ir("le", ir("item", ir("sum", flat)), source.shape[0])
    ir.check(is_enough, "masked_scatter has fewer source elements than true ones in its mask")
    # The count up to a true element is its place in the source, after one spare element.
    spare = ir("full", 0, type=Type(source.dtype, (1,)))
    taken = ir("index", ir("concat", spare, source, dim=0), ir("cumsum", flat, dim=0))
    return ir("where", mask, ir("view", taken, shape=out.shape), x)


@converts("repeat_interleave.Tensor")
def repeat_interleave(ir: Writer, out: Type, repeats: Tensor, output_size: object) -> Value:
    """Each position, as many times as `repeats` says."""
    negatives = ir("item", ir("sum", ir("lt", repeats, 0)))
    ir.check(ir("eq", negatives, 0), "repeat_interleave cannot repeat a negative number of times")
    total = bind(ir, out.shape[0], ir("item", ir("sum", repeats)))
    type = Type(torch.int64, (total + 1,))
    one, ends = ir("full", 1, type=Type(torch.int64, ())), ir("cumsum", repeats, dim=0)
    steps = ir("index_put", ir("full", 0, type=type), one, ends, accumulate=True)
    counted = ir("cumsum", narrow(ir, typed(type, steps), 0, 0, total), dim=0)
    return ir("cast", counted, dtype=out.dtype)
