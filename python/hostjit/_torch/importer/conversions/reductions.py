"""Reductions and row operations."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from hostjit._torch.importer.conversions.shaping import narrowed, typed, widened
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Tensor, Type, Unsupported, Value, Writer

Dims: TypeAlias = int | Sequence[int] | None


def _reduce(ir: Writer, operation: str, x: Value, dims: Dims, keepdim: bool) -> Value:
    listed = [dims] if isinstance(dims, int) else dims or None
    return ir(operation, x, dims=listed, keepdim=keepdim or None)


def _from_i64(ir: Writer, out: Type, total: Value) -> Value:
    """The IR sums every kind of integer to i64."""
    is_kept = out.dtype.is_floating_point or out.dtype == torch.int64
    return total if is_kept else ir("cast", total, dtype=out.dtype)


def reduce(
    operation: str,
    ir: Writer,
    out: Type,
    x: Tensor,
    dims: Dims = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> Value:
    reduced = _reduce(ir, operation, ir.cast(x, dtype or x.dtype), dims, keepdim)
    return _from_i64(ir, out, reduced) if operation in ("sum", "prod") else reduced


converts("sum sum.dim_IntList")(partial(reduce, "sum"))
converts("prod prod.dim_int")(partial(reduce, "prod"))
converts("mean mean.dim")(partial(reduce, "mean"))
converts("amax max")(partial(reduce, "amax"))
converts("amin min")(partial(reduce, "amin"))


@converts("any any.dim any.dims")
def any_(ir: Writer, out: Type, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Value:
    truths = ir.cast(x, torch.bool)
    # Here alone, an empty list means no dimension and not all.
    count = truths if dims == [] else _reduce(ir, "sum", truths, dims, keepdim)
    return ir("cast", ir("gt", count, 0), dtype=out.dtype)


@converts("argmax")
def argmax(ir: Writer, out: Type, x: Tensor, dim: int | None, keepdim: bool) -> Value:
    if dim is None:
        return ir("view", ir("argmax", x), shape=out.shape)
    return ir("argmax", x, dim=dim, keepdim=keepdim or None)


@converts("max.dim")
def max_(ir: Writer, outs: list[Type], x: Tensor, dim: int, keepdim: bool) -> list[Value]:
    return [_reduce(ir, "amax", x, dim, keepdim), argmax(ir, outs[1], x, dim, keepdim)]


@converts("argmin")
def argmin(ir: Writer, out: Type, x: Tensor, dim: int | None, keepdim: bool) -> Value:
    # Unlike negation, the complement of an integer cannot overflow.
    reversed_order = ir("neg" if x.dtype.is_floating_point else "not", x)
    return argmax(ir, out, typed(x, reversed_order), dim, keepdim)


@converts("min.dim")
def min_(ir: Writer, outs: list[Type], x: Tensor, dim: int, keepdim: bool) -> list[Value]:
    return [_reduce(ir, "amin", x, dim, keepdim), argmin(ir, outs[1], x, dim, keepdim)]


@converts("cumsum")
def cumsum(ir: Writer, out: Type, x: Tensor, dim: int, dtype: torch.dtype | None) -> Value:
    return _from_i64(ir, out, ir("cumsum", ir.cast(x, dtype or x.dtype), dim=dim))


@converts("softmax.int _softmax")
def softmax(ir: Writer, out: Type, x: Tensor, dim: int, _: object) -> Value:
    return ir("softmax", ir.cast(x, out.dtype), dim=dim)


@converts("log_softmax.int _log_softmax")
def log_softmax(ir: Writer, out: Type, x: Tensor, dim: int, _: object) -> Value:
    wide = ir.cast(ir.cast(x, out.dtype), torch.promote_types(out.dtype, torch.float32))
    shifted = ir("sub", wide, _reduce(ir, "amax", wide, dim, True))
    result = ir("sub", shifted, ir("log", _reduce(ir, "sum", ir("exp", shifted), dim, True)))
    return result if wide.dtype == out.dtype else ir("cast", result, dtype=out.dtype)


@converts("linalg_vector_norm")
def vector_norm(
    ir: Writer, out: Type, x: Tensor, order: float, dims: Dims, keepdim: bool, dtype: object
) -> Value:
    if not isinstance(order, int | float):
        raise Unsupported("with an order that is not constant")
    wide = ir.cast(x, torch.promote_types(out.dtype, torch.float32))
    sizes = ir("abs", wide)
    if order == 2:
        norm = ir("sqrt", _reduce(ir, "sum", ir("mul", wide, wide), dims, keepdim))
    elif order == 1:
        norm = _reduce(ir, "sum", sizes, dims, keepdim)
    elif order == 0:
        norm = ir("cast", _reduce(ir, "sum", ir("ne", x, 0), dims, keepdim), dtype=wide.dtype)
    elif math.isinf(order):
        norm = _reduce(ir, "amax" if order > 0 else "amin", sizes, dims, keepdim)
    else:
        norm = ir("pow", _reduce(ir, "sum", ir("pow", sizes, order), dims, keepdim), 1 / order)
    return narrowed(ir, out, norm, wide.dtype)


@converts("var_mean.correction")
def variance_and_mean(
    ir: Writer,
    outs: list[Type],
    x: Tensor,
    dims: Sequence[int] | None,
    correction: Any,
    keepdim: bool,
) -> list[Value]:
    wide = widened(ir, x)
    centred = ir("sub", wide, _reduce(ir, "mean", wide, dims, True))
    count = math.prod([x.shape[dim] for dim in dims] if dims and x.rank else x.shape)
    freedom = ir("maximum", ir("sub", count, 1 if correction is None else correction), 0)
    variance = ir("div", _reduce(ir, "sum", ir("mul", centred, centred), dims, keepdim), freedom)
    mean = _reduce(ir, "mean", wide, dims, keepdim)
    return [narrowed(ir, outs[0], it, wide.dtype) for it in (variance, mean)]


@converts("var.correction")
def variance(ir: Writer, out: Type, *args: Any, **kwargs: Any) -> Value:
    return variance_and_mean(ir, [out], *args, **kwargs)[0]
