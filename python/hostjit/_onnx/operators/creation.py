"""Operators that make a tensor out of little."""

from typing import Any

import numpy as np

from hostjit._onnx import sizes
from hostjit._onnx.arrays import check, full, integer, integers, positions, select, unsqueeze
from hostjit._onnx.reading import dtype_of
from hostjit._onnx.table import Node, converts
from hostjit._onnx.tensors import (
    F32,
    F64,
    I64,
    Tensor,
    apply,
    cast,
    constant,
    reshape,
    where,
    widened,
)


@converts("Constant")
def constant_(
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Tensor:
    given = [(value_float, F32), (value_floats, F32), (value_int, I64), (value_ints, I64)]
    return value or sparse_value or [constant(*it) for it in given if it[0] is not None][0]  # noqa: RUF015


@converts("ConstantOfShape")
def constant_of_shape(shape: Tensor, value: Tensor | None = None) -> Tensor:
    value = value or constant(0, F32)
    return full(integers(shape), value.known.item(), value.dtype)


@converts("Shape")
def shape_(x: Tensor, start: int = 0, end: int | None = None) -> Tensor:
    return constant(np.array(x.shape[start:end], object), I64)


converts("Size")(lambda x: constant(x.count, I64))


@converts("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    start, limit, delta = (
        widened(reshape(it, ())) if it.is_float else cast(reshape(it, ()), I64)
        for it in (start, limit, delta)
    )
    if not (delta.is_constant and delta.known != 0):
        check("eq", integer(cast(apply("eq", delta, 0), I64)), 0, "the step is 0")
    if start.is_float:
        count = apply("ceil", cast(limit - start, F64) / cast(delta, F64))
    elif delta.is_constant and delta.known > 0:
        count = (limit - start + (delta - 1)) // delta
    else:
        count = -((start - limit) // delta)
    steps = cast(positions(sizes.maximum(integer(count), 0)), start.dtype)
    return cast(steps * delta + start, dtype)


def _diagonals(x: Tensor) -> Tensor:
    """How far above the main one each element of the matrices lies."""
    return positions(x.shape[-1], 1, 2) - positions(x.shape[-2], 0, 2)


@converts("EyeLike")
def eye_like(x: Tensor, k: int, dtype: int | None = None) -> Tensor:
    return cast(apply("eq", _diagonals(x), k), x.dtype if dtype is None else dtype_of(dtype))


@converts("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    return where(apply("ge" if upper else "le", _diagonals(x), reshape(k, ()) if k else 0), x, 0)


@converts("OneHot")
def one_hot(node: Node, places: Tensor, depth: Tensor, values: Tensor, axis: int) -> Tensor:
    count, places = integer(depth), unsqueeze(cast(places, I64), axis)
    places = where(places < 0, places + count, places) if node.version >= 11 else places
    is_hot = apply("eq", places, positions(count, places.axis(axis), places.rank))
    return where(is_hot, select(values, 0, 1), select(values, 0, 0))
