"""Operators on 8-bit codes."""

from typing import Any

import numpy as np

from hostjit._onnx.arrays import positions, reduce, take
from hostjit._onnx.integers import Codes, centred, integer_convolution, integer_product
from hostjit._onnx.reading import dtype_of
from hostjit._onnx.sliding import Windows
from hostjit._onnx.table import converts
from hostjit._onnx.tensors import (
    F32,
    F64,
    U8,
    Tensor,
    apply,
    cast,
    clip,
    constant,
    derived,
    extreme,
    is_small,
    reshape,
    where,
    widened,
)
from hostjit._onnx.writer import writer


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, so that it broadcasts."""
    if parameter.count == 1:
        return reshape(parameter, ())
    axis = x.axis(axis)
    if block_size and is_small(x.shape, x, parameter):
        return derived(
            parameter, parameter.known.take(np.arange(x.shape[axis]) // block_size, axis)
        )
    if block_size:
        return take(parameter, positions(x.shape[axis]) // block_size, axis, wraps=False)
    return (
        reshape(parameter, [*parameter.shape, *[1] * (x.rank - 1 - axis)])
        if parameter.rank == 1
        else parameter
    )


def _zero(zero: Tensor | None, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    return constant(0, x.dtype) if zero is None else _spread(zero, x, axis, block_size)


def _saturated(steps: Tensor, zero: Tensor) -> Tensor:
    writer().text(zero.dtype)
    codes = apply("round", widened(steps)) + cast(zero, widened(steps).dtype)
    return cast(clip(codes, extreme(zero.dtype, True), extreme(zero.dtype, False)), zero.dtype)


@converts("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = dtype_of(precision) if precision else scale.dtype if scale.is_float else F64
    zero = zero or constant(0, dtype_of(output_dtype) if output_dtype else U8)
    scale, zero = (_spread(it, x, axis, block_size) for it in (scale, zero))
    return _saturated(cast(x, dtype) / cast(scale, dtype), zero)


@converts("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    codes = Codes(x, _zero(zero, x, axis, block_size), _spread(scale, x, axis, block_size))
    y = centred(x, codes.zero, F32) * cast(codes.scale, F32)
    y = cast(y, dtype_of(output_dtype) if output_dtype else scale.dtype)
    y.codes = codes
    return y


@converts("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> list[Tensor]:
    low = apply("minimum", reduce("amin", x, keeps=False), 0)
    high = apply("maximum", reduce("amax", x, keeps=False), 0)
    scale = where(apply("eq", high, low), 1, (high - low) / 255)
    zero = _saturated(-low / scale, constant(0, U8))
    return [_saturated(x / scale, zero), scale, zero]


@converts("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return integer_product(a, _zero(a_zero, a, -2), b, _zero(b_zero, b, -1))


@converts("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    sums = cast(matmul_integer(a, b, a_zero, b_zero), F32)
    factor = widened(_spread(a_scale, a, -2)) * widened(_spread(b_scale, b, -1))
    return _saturated(sums * (factor / widened(_spread(scale, sums, -2))), _spread(zero, sums, -2))


@converts("ConvInteger")
def conv_integer(
    x: Tensor,
    filters: Tensor,
    x_zero: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
) -> Tensor:
    windows = Windows.over(x, filters.shape[2:], strides, dilations, pads, auto_pad)
    return integer_convolution(
        x, _zero(x_zero, x, 1), filters, _zero(zero, filters, 0), windows, group
    )


@converts("QLinearConv")
def quantized_conv(
    *operands: Tensor,
    auto_pad: str,
    group: int,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
) -> Tensor:
    x, x_scale, x_zero, filters, filter_scale, filter_zero, scale, zero, *bias = operands
    sums = conv_integer(
        x,
        filters,
        x_zero,
        filter_zero,
        auto_pad=auto_pad,
        group=group,
        strides=strides,
        dilations=dilations,
        pads=pads,
    )
    sums = sums + _spread(bias[0], sums, 1) if bias else sums
    factor = reshape(x_scale, ()) * _spread(filter_scale, sums, 1) / reshape(scale, ())
    return _saturated(cast(sums, F32) * factor, reshape(zero, ()))
