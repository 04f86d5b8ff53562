"""Layer, batch and group normalization."""

import math
from collections.abc import Sequence
from typing import Any

from hostjit._torch.importer.conversions.channels_last import pointwise
from hostjit._torch.importer.conversions.shaping import (
    narrowed,
    quotient,
    reshaped,
    typed,
    viewed,
    widened,
)
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Size, Tensor, Type, Unsupported, Value, Writer


@converts("layer_norm")
def layer_norm(
    ir: Writer,
    out: Type,
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enable: bool = False,
) -> Value:
    dims = list(range(-len(shape), 0))
    # 16-bit floats may come with f32 parameters.
    wide = ir.cast(x, next((it.dtype for it in (weight, bias) if it is not None), x.dtype))
    if weight is None and bias is not None:
        normal = ir("add", ir("layer_norm", wide, dims=dims, eps=eps), bias)
    else:
        normal = ir("layer_norm", wide, weight, bias, dims=dims, eps=eps)
    return normal if wide.dtype == out.dtype else ir("cast", normal, dtype=out.dtype)


@converts("native_layer_norm")
def native_layer_norm(
    ir: Writer,
    outs: list[Type],
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> list[Value]:
    normal = layer_norm(ir, outs[0], x, shape, weight, bias, eps)
    return [normal, *_statistics(ir, outs[1], x, len(shape), eps)]


def _statistics(ir: Writer, out: Type, x: Tensor, rank: int, eps: float) -> list[Value]:
    """The mean and the inverse deviation over the last dimensions. Only a backward pass reads them,
    and otherwise the compiler drops them."""
    dims, wide = list(range(-rank, 0)), widened(ir, x)
    mean = ir("mean", wide, dims=dims, keepdim=True)
    centred = ir("sub", wide, mean)
    variance = ir("mean", ir("mul", centred, centred), dims=dims, keepdim=True)
    statistics = (mean, ir("rsqrt", ir("add", variance, eps)))
    return [narrowed(ir, out, ir("view", it, shape=out.shape), wide.dtype) for it in statistics]


@converts("native_group_norm")
def native_group_norm(
    ir: Writer, outs: list[Type], x: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any
) -> list[Value]:
    *_, groups, eps = rest
    width = quotient(x.shape[1], groups)
    grouped = reshaped(ir, widened(ir, x), [x.shape[0], groups, width, math.prod(x.shape[2:])])
    normal = ir("layer_norm", grouped, dims=[-2, -1], eps=eps)
    for operation, operand in (("mul", weight), ("add", bias)):
        if operand is not None:
            normal = ir(operation, normal, viewed(ir, operand, [groups, width, 1]))
    normal = narrowed(ir, Type(x.dtype, grouped.shape), normal, grouped.dtype)
    return [reshaped(ir, normal, x.shape), *_statistics(ir, outs[1], grouped, 2, eps)]


def _normalize(ir: Writer, out: Type, x: Tensor, scale: Tensor, shift: Tensor) -> Value:
    wide = ir.cast(x, scale.dtype)
    return narrowed(ir, out, ir("add", ir("mul", wide, scale), shift), wide.dtype)


@converts("batch_norm")
def batch_norm(
    ir: Writer,
    out: Type,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    is_training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    if is_training or mean is None or variance is None:
        raise Unsupported("in training mode (call eval() on the module)")
    variance = widened(ir, variance)
    scale = ir("rsqrt", ir("add", variance, eps))
    scale = scale if weight is None else ir("mul", scale, widened(ir, weight))
    by_channel = [x.shape[1], *[1] * (x.rank - 2)]
    shift = ir(
        "sub", 0.0 if bias is None else widened(ir, bias), ir("mul", widened(ir, mean), scale)
    )
    operands = [viewed(ir, typed(variance, it), by_channel) for it in (scale, shift)]
    return pointwise(_normalize, ir, out, x, *operands)


@converts("_native_batch_norm_legit_no_training")
def native_batch_norm(ir: Writer, outs: list[Type], x: Tensor, *rest: Any) -> list[Value]:
    """The other two results are empty on the CPU."""
    weight, bias, mean, variance, momentum, eps = rest
    normal = batch_norm(ir, outs[0], x, weight, bias, mean, variance, False, momentum, eps)
    if outs[1].shape == (0,):
        return [normal, *(ir("full", 0, type=out) for out in outs[1:])]
    inverse_deviation = ir("rsqrt", ir("add", ir.cast(variance, outs[2].dtype), eps))
    return [normal, ir("cast", mean, dtype=outs[1].dtype), inverse_deviation]
