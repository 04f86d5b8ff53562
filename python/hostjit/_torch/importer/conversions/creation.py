"""New tensors. The traced result has their dtype and sizes."""

from collections.abc import Sequence
from typing import Any

import torch

from hostjit._torch.importer.conversions.channels_last import (
    channels_last_type,
    from_channels_last,
    has_channels_last,
    to_channels_last,
)
from hostjit._torch.importer.conversions.shaping import typed
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer


@converts("zeros zeros_like new_zeros empty.memory_format empty_like new_empty")
@converts("empty_permuted empty_strided new_empty_strided")
def zeros(ir: Writer, out: Type, *_: object, **__: object) -> Value:
    return ir("full", 0, type=out)


@converts("ones ones_like new_ones")
def ones(ir: Writer, out: Type, *_: object, **__: object) -> Value:
    return ir("full", 1, type=out)


@converts("full full_like new_full scalar_tensor fill.Scalar")
def full(ir: Writer, out: Type, *arguments: object, **_: object) -> Value:
    return ir("full", arguments[-1], type=out)


@converts("arange")
def arange(ir: Writer, out: Type, end: object, **_: object) -> Value:
    return arange_from(ir, out, 0, end)


@converts("arange.start arange.start_step")
def arange_from(ir: Writer, out: Type, start: Any, end: Any, step: Any = 1, **_: object) -> Value:
    values = ir("arange", out.shape[0])
    if (start, step) != (0, 1):
        wide = torch.float64 if out.dtype.is_floating_point else torch.int64
        start, step = (ir("full", number, type=Type(wide, ())) for number in (start, step))
        values = ir("add", ir("mul", values, step), start)
    return values if out.dtype == torch.int64 else ir("cast", values, dtype=out.dtype)


@converts("iota", "prims")
def iota(ir: Writer, out: Type, length: object, start: Any, step: Any, **_: object) -> Value:
    return arange_from(ir, out, start, None, step)


@converts("cat concat concatenate")
def cat(ir: Writer, out: Type, tensors: Sequence[Tensor], dim: int) -> Value:
    # PyTorch lets an empty vector stand among tensors of any rank.
    kept = [ir.cast(tensor, out.dtype) for tensor in tensors if tensor.rank == out.rank]
    if dim % out.rank == 1 and any(has_channels_last(ir, tensor) for tensor in kept):
        joined = ir("concat", *(to_channels_last(ir, tensor) for tensor in kept), dim=-1)
        return from_channels_last(ir, typed(channels_last_type(out), joined))
    return ir("concat", *kept, dim=dim)


@converts("repeat")
def repeat(ir: Writer, out: Type, x: Tensor, counts: Sequence[Size]) -> Value:
    sizes = [1] * (out.rank - x.rank) + list(x.shape)
    spaced = ir("view", x, shape=[it for size in sizes for it in (1, size)])
    tiled = [it for pair in zip(counts, sizes, strict=True) for it in pair]
    return ir("reshape", ir("copy", ir("expand", spaced, shape=tiled)), shape=out.shape)


@converts("stack")
def stack(ir: Writer, out: Type, tensors: Sequence[Tensor], dim: int) -> Value:
    shape = list(out.shape)
    shape[dim] = 1
    return ir("concat", *(ir("view", tensor, shape=shape) for tensor in tensors), dim=dim)
