"""Reductions and row operations."""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import torch

from hostjit._torch.conversions.table import converts
from hostjit._torch.writer import Tensor, Type, Unsupported, Value, Writer

Dims: TypeAlias = int | Sequence[int] | None


def _reduce(ir: Writer, operation: str, x: Value, dims: Dims, keepdim: bool) -> Value:
    listed = [dims] if isinstance(dims, int) else dims or None
    return ir(operation, x, dims=listed, keepdim=keepdim or None)


def _narrowed(ir: Writer, out: Type, total: Value) -> Value:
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
    return _narrowed(ir, out, reduced) if operation == "sum" else reduced


converts("sum sum.dim_IntList")(partial(reduce, "sum"))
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


@converts("cumsum")
def cumsum(ir: Writer, out: Type, x: Tensor, dim: int, dtype: torch.dtype | None) -> Value:
    return _narrowed(ir, out, ir("cumsum", ir.cast(x, dtype or x.dtype), dim=dim))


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
    if order not in (1, 2):
        raise Unsupported(f"with ord={order}")
    wide = ir.cast(x, torch.promote_types(out.dtype, torch.float32))
    terms = ir("abs", wide) if order == 1 else ir("mul", wide, wide)
    total = _reduce(ir, "sum", terms, dims, keepdim)
    norm = total if order == 1 else ir("sqrt", total)
    return norm if wide.dtype == out.dtype else ir("cast", norm, dtype=out.dtype)
