"""Products of 8-bit codes. They are exact: on the int8 kernels where the matrix is a constant
whose sums `f32` can hold, and else in floats that can.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hostjit import _panels
from hostjit._onnx.arrays import matmul, moved, padded, require
from hostjit._onnx.sizes import Size
from hostjit._onnx.sliding import Windows, convolve
from hostjit._onnx.tensors import (
    F32,
    F64,
    I32,
    U8,
    Tensor,
    cast,
    constant,
    emit,
    reshape,
    with_rank,
)
from hostjit._onnx.writer import writer

_GROUP = 256


@dataclass
class Codes:
    """A tensor that is `(codes - zero) * scale`, where both broadcast."""

    codes: Tensor
    zero: Tensor
    scale: Tensor

    def scale_along(self, axis: int | None) -> Tensor | None:
        """As a vector, or with no axis as a number, unless it varies along another."""
        rank = self.codes.rank
        others = [it for at, it in enumerate(with_rank(self.scale, rank).shape) if at != axis]
        if self.codes.dtype.name not in ("int8", "uint8") or any(it != 1 for it in others):
            return None
        return cast(reshape(self.scale, () if axis is None else [self.scale.count]), F32)


def centred(codes: Tensor, zero: Tensor, dtype: Any) -> Tensor:
    return cast(codes, dtype) - cast(zero, dtype)


def _whole(matrix: Tensor, zero: Tensor) -> Any:
    """The codes less their zero points, with the outputs first, if the kernels can take them."""
    if not (writer().is_cpu and matrix.is_constant and zero.is_constant and matrix.count):
        return None
    codes = matrix.known.astype(np.int16) - zero.known.astype(np.int16)
    size = np.abs(codes).reshape(len(codes), -1)
    return codes if size.max() < _panels.ZERO and size.sum(1).max() * _panels.ZERO < 2**24 else None


def _on_kernels(
    operation: str,
    x: Tensor,
    zero: Tensor,
    rows: Any,
    label: str,
    group: int,
    shape: list[Size],
    **attributes: Any,
) -> Tensor:
    """`x` has its channels last. The kernels take signed codes, which leaves a multiple of each
    row's sum to add."""
    middle = _panels.ZERO if x.dtype == U8 else 0
    layout = {"format": "whole", "group": group}
    rounded = writer().pure("quantize", cast(x, F32) - middle, size=x.shape[-1], **layout)
    scales = np.ones((len(rows), -(-rows.shape[1] // group)))
    panels = constant(_panels.encode(rows, scales, group, may_narrow=False)[1], label=label)
    sums = emit(
        operation, F32, shape, rounded, panels, shape=rows.shape, **layout, **attributes, typed=True
    )
    return cast(sums, I32) + (middle - cast(zero, I32)) * constant(rows.sum(1), I32)


def integer_product(a: Tensor, a_zero: Tensor, b: Tensor, b_zero: Tensor) -> Tensor:
    rows = _whole(moved(b, 1, 0), moved(with_rank(b_zero, 2), 1, 0)) if b.rank == 2 else None
    if rows is not None:
        require(a.shape[-1], b.shape[0], "the inner sizes")
        a = reshape(a, [*a.shape[:-1], b.shape[0]])
        return _on_kernels(
            "quantized_linear", a, a_zero, rows, b.label, _GROUP, [*a.shape[:-1], len(rows)]
        )
    dtype = F32 if isinstance(a.shape[-1], int) and a.shape[-1] * 255**2 < 2**24 else F64
    return cast(matmul(centred(a, a_zero, dtype), centred(b, b_zero, dtype)), I32)


def integer_convolution(
    x: Tensor, x_zero: Tensor, filters: Tensor, zero: Tensor, windows: Windows, groups: int
) -> Tensor:
    codes = _whole(filters, zero) if groups == 1 else None
    if codes is None:
        return cast(
            convolve(centred(x, x_zero, F64), centred(filters, zero, F64), None, windows, groups),
            I32,
        )
    require(x.shape[1], filters.shape[1], "the channels of the input and of the filters")
    shape = [x.shape[0], *windows.counts(x.shape[2:]), len(codes)]
    image, x_zero = moved(x, 1, -1), reshape(x_zero, ())
    image = reshape(image, [*image.shape[:-1], filters.shape[1]])
    for axis, pads in enumerate(zip(windows.before, windows.after, strict=True), 1):
        image = padded(image, axis, *pads, "constant", x_zero)
    # Each tap has whole groups.
    spare = -filters.shape[1] % _panels.SUBGROUP
    taps = np.pad(np.moveaxis(codes, 1, -1), [(0, 0)] * (x.rank - 1) + [(0, spare)])
    sums = _on_kernels(
        "quantized_convolution",
        image,
        x_zero,
        taps.reshape(len(taps), -1),
        filters.label,
        math.gcd(_GROUP, taps.shape[-1]),
        shape,
        window=windows.window,
        strides=windows.strides,
        dilations=windows.dilations,
    )
    return moved(sums, -1, 1)


def _scales(x: Tensor, weight: Tensor, axis: int) -> Tensor | None:
    """If both were dequantised just now, and the weight is a constant, each output's scale."""
    if not (writer().is_cpu and x.codes and weight.codes and weight.is_constant):
        return None
    first, second = x.codes.scale_along(None), weight.codes.scale_along(axis)
    return first * second if first and second else None


def coded_product(a: Tensor, b: Tensor, axis: int) -> Tensor | None:
    """`axis` is that of the outputs, in the matrix `b`."""
    if (scales := _scales(a, b, axis)) is None:
        return None
    matrix, zero = (moved(with_rank(it, 2), axis, 1) for it in (b.codes.codes, b.codes.zero))
    return cast(
        cast(integer_product(a.codes.codes, a.codes.zero, matrix, zero), F32) * scales, a.dtype
    )


def coded_convolution(x: Tensor, filters: Tensor, windows: Windows, groups: int) -> Tensor | None:
    if groups != 1 or (scales := _scales(x, filters, 0)) is None:
        return None
    sums = integer_convolution(
        x.codes.codes, x.codes.zero, filters.codes.codes, filters.codes.zero, windows, 1
    )
    return cast(cast(sums, F32) * reshape(scales, [scales.count, *[1] * (x.rank - 2)]), x.dtype)
