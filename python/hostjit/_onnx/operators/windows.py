"""Convolution and pooling."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from hostjit._onnx import sizes
from hostjit._onnx.arrays import (
    coordinates,
    fixed,
    full,
    integers,
    moved,
    narrow,
    positions,
    put,
    reduce,
)
from hostjit._onnx.integers import coded_convolution
from hostjit._onnx.sliding import Windows, convolve
from hostjit._onnx.table import Node, converts
from hostjit._onnx.tensors import I64, Tensor, apply, cast, constant, emit, reshape, widened
from hostjit._writer import Unsupported


@converts("Conv")
def conv(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
) -> Tensor:
    windows = Windows.over(x, filters.shape[2:], strides, dilations, pads, auto_pad)
    if y := coded_convolution(x, filters, windows, group):
        return y + reshape(bias, [bias.count, *[1] * (x.rank - 2)]) if bias else y
    return convolve(x, filters, bias, windows, group)


@converts("ConvTranspose")
def conv_transpose(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
) -> Tensor:
    windows = Windows.over(x, filters.shape[2:], strides, dilations, pads)
    extra = output_padding or [0] * (x.rank - 2)
    steps = zip(x.shape[2:], windows.strides, windows.spans(), extra, strict=True)
    whole = [(n - 1) * s + span + more for n, s, span, more in steps]
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [
            sizes.minimum(n * s, w)
            for n, s, w in zip(x.shape[2:], windows.strides, whole, strict=True)
        ]
    if output_shape:
        totals = [a - b for a, b in zip(whole, output_shape[2 - x.rank :], strict=True)]
        windows.share([sizes.maximum(it, 0) for it in totals], auto_pad == "SAME_UPPER")
        windows.after = [
            a + sizes.minimum(it, 0) for a, it in zip(windows.after, totals, strict=True)
        ]
    image = [n - b - a for n, b, a in zip(whole, windows.before, windows.after, strict=True)]
    windows.after = [a - more for a, more in zip(windows.after, extra, strict=True)]
    shape = [x.shape[0], *image, filters.shape[1] * group]
    operands = moved(x, 1, -1), moved(filters, 1, -1), bias
    y = emit(
        "convolution",
        x.dtype,
        shape,
        *operands,
        groups=group,
        transposed=True,
        **windows.attributes(),
        typed=True,
    )
    return moved(y, -1, 1)


def _pool(reduction: str, x: Tensor, windows: Windows, ceil_mode: int) -> Tensor:
    if ceil_mode:
        # The last window may overhang, but must start before the padding at the end.
        windows = dataclasses.replace(windows, after=list(windows.after))
        for at, (n, span, step) in enumerate(
            zip(x.shape[2:], windows.spans(), windows.strides, strict=True)
        ):
            n += windows.before[at]
            last = sizes.minimum(sizes.ceiling(n + windows.after[at] - span, step), (n - 1) // step)
            windows.after[at] = last * step + span - n
    shape = [x.shape[0], *windows.counts(x.shape[2:]), x.shape[1]]
    dtype, settings = I64 if reduction == "argmax" else x.dtype, windows.attributes()
    y = emit(
        "pool",
        dtype,
        shape,
        moved(x, 1, -1),
        reduce=reduction,
        window=windows.window,
        **settings,
        typed=True,
    )
    return moved(y, -1, 1)


def _planes(x: Tensor) -> Tensor:
    return reshape(positions(x.shape[0] * x.shape[1]), [*x.shape[:2], *[1] * (x.rank - 2)])


@converts("MaxPool")
def max_pool(
    node: Node,
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> list[Tensor]:
    windows = Windows.over(x, kernel_shape, strides, dilations, pads, auto_pad)
    largest = _pool("max", x, windows, ceil_mode)
    if node.outputs == 1:
        return [largest]
    places, image = _pool("argmax", x, windows, ceil_mode), x.shape[2:]
    if storage_order:
        terms = [it * sizes.product(image[:at]) for at, it in enumerate(coordinates(places, image))]
        places = sum(terms[1:], terms[0])
    return [largest, places + _planes(x) * sizes.product(image)]


@converts("MaxUnpool")
def max_unpool(
    x: Tensor,
    places: Tensor,
    wanted: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Any = None,
    pads: Any = None,
) -> Tensor:
    windows = Windows.over(x, kernel_shape, strides, None, pads)
    steps = zip(
        x.shape[2:], windows.strides, kernel_shape, windows.before, windows.after, strict=True
    )
    shape = (
        integers(wanted)
        if wanted
        else [*x.shape[:2], *((n - 1) * s + k - b - a for n, s, k, b, a in steps)]
    )
    return reshape(put(full([sizes.product(shape)], 0, x.dtype), x, places), shape)


@converts("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Sequence[int],
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    windows = Windows.over(x, kernel_shape, strides, dilations, pads, auto_pad)
    total = _pool("sum", widened(x), windows, ceil_mode)
    is_doubtful = ceil_mode and count_include_pad and max(windows.dilations) > 1
    if is_doubtful and list(map(fixed, total.shape[2:])) != windows.counts(x.shape[2:]):
        raise Unsupported(
            "with a dilated window that overhangs its padding, "
            "whose divisor ONNX's tests and reference disagree on"
        )
    divisor = constant(1, I64)
    for at, (size, count) in enumerate(zip(x.shape[2:], total.shape[2:], strict=True)):
        before, after = windows.before[at], windows.after[at]
        if not ceil_mode and (count_include_pad or before == after == 0):
            divisor *= kernel_shape[at]
        else:
            low, high = (-before, size + after) if count_include_pad else (0, size)
            places = windows.places(at, count)
            inside = reduce("sum", cast((places >= low) & (places < high), I64), [1])
            divisor *= reshape(inside, [count, *[1] * (x.rank - 3 - at)])
    return cast(total / cast(divisor, total.dtype), x.dtype)


def _lp(x: Tensor, p: int, total: Callable[[Tensor], Tensor]) -> Tensor:
    return cast(apply("pow", total(apply("pow", apply("abs", widened(x)), p)), 1 / p), x.dtype)


@converts("LpPool")
def lp_pool(
    x: Tensor,
    *,
    p: int,
    auto_pad: str,
    kernel_shape: Sequence[int],
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    ceil_mode: int = 0,
) -> Tensor:
    windows = Windows.over(x, kernel_shape, strides, dilations, pads, auto_pad)
    return _lp(x, p, lambda it: _pool("sum", it, windows, ceil_mode))


converts("GlobalAveragePool")(lambda x: reduce("mean", x, range(2, x.rank)))
converts("GlobalMaxPool")(lambda x: reduce("amax", x, range(2, x.rank)))
converts("GlobalLpPool")(lambda x, p: _lp(x, p, lambda it: reduce("sum", it, range(2, x.rank))))


@converts("Col2Im")
def columns_to_image(
    x: Tensor,
    image: Tensor,
    block: Tensor,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
) -> Tensor:
    window, plane = integers(block), integers(image)
    shape = [x.shape[0], x.shape[1] // sizes.maximum(sizes.product(window), 1), *plane]
    windows, rank = (
        Windows.over(Tensor(x.dtype, shape), window, strides, dilations, pads),
        len(window),
    )
    counts = windows.counts(plane)
    places = [positions(shape[at], at, 2 + 2 * rank) for at in range(2)]
    for at, count in enumerate(counts):
        taps = moved(windows.places(at, count), 1, 0) + windows.before[at]
        places.append(reshape(taps, [window[at], *[1] * (rank - 1), count, *[1] * (rank - 1 - at)]))
    spread = [n + b + a for n, b, a in zip(plane, windows.before, windows.after, strict=True)]
    values = reshape(x, [*shape[:2], *window, *counts])
    y = put(full([*shape[:2], *spread], 0, x.dtype), values, *places, adds=True)
    for at, size in enumerate(plane):
        y = narrow(y, 2 + at, windows.before[at], size)
    return y
