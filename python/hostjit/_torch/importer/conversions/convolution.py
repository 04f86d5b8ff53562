"""Convolution, as a matmul over the windows of an image whose channels are last.

A weight is only permuted and copied, so a constant one is folded and packed when compiling.
"""

import math
from collections.abc import Sequence

from hostjit._torch.importer.conversions.channels_last import (
    channels_last_type,
    from_channels_last,
    to_channels_last,
)
from hostjit._torch.importer.conversions.shaping import (
    moved,
    narrowed,
    permuted,
    quotient,
    reshaped,
    typed,
    viewed,
    widened,
    with_rank,
)
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.conversions.windows import Window, folded, unfolded, windows_of
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer


@converts("convolution")
def convolution(
    ir: Writer,
    out: Type,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    is_transposed: bool,
    output_padding: object,
    groups: Size,
) -> Tensor:
    windows = windows_of(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    image, weight = widened(ir, to_channels_last(ir, x)), widened(ir, weight)
    inner = channels_last_type(out)
    result: Value
    if is_transposed:
        result = _transposed(ir, inner, image, weight, windows, groups)
    else:
        patches = unfolded(ir, image, windows, inner.shape[1:-1], 0)
        patches = moved(ir, patches, x.rank - 1, -1)
        if groups != 1 and weight.shape[1] == 1:
            result = _depthwise(ir, inner, patches, weight)
        else:
            result = _grouped(ir, inner, patches, weight, groups)
    if bias is not None:
        result = ir("add", result, widened(ir, bias))
    if not out.dtype.is_floating_point:
        # The IR sums every kind of integer to i64.
        result = ir("cast", result, dtype=out.dtype)
    return from_channels_last(ir, narrowed(ir, inner, result, image.dtype))


@converts("conv1d conv2d conv3d")
def plain_convolution(
    ir: Writer,
    out: Type,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    groups: Size,
) -> Value:
    batched = Type(out.dtype, (1,) * (weight.rank - out.rank) + out.shape)
    x = with_rank(ir, x, weight.rank)
    result = convolution(ir, batched, x, weight, bias, stride, padding, dilation, False, (), groups)
    return viewed(ir, result, out.shape)


def _matrix(ir: Writer, x: Tensor, shape: Sequence[Size]) -> Tensor:
    """The copy is written out, as a weight must be a constant by the time matmuls are chosen."""
    return viewed(ir, typed(x, ir("copy", x)), shape)


def _grouped(ir: Writer, out: Type, patches: Tensor, weight: Tensor, groups: Size) -> Value:
    """`patches` is [batch, counts..., window sizes..., channels]."""
    *pixels, channels = out.shape
    depth = math.prod(weight.shape[1:])
    count = math.prod(pixels)
    is_heavier = isinstance(count, int) and isinstance(channels, int) and count < channels
    if groups == 1 and is_heavier and weight.name not in ir.constants:
        # One of the two is transposed at each call, so it is the smaller.
        rows = reshaped(ir, moved(ir, patches, -1, len(pixels)), [*pixels, depth])
        return ir("linear", rows, reshaped(ir, weight, [channels, depth]))
    filters = moved(ir, weight, 1, -1)
    if groups == 1:
        rows = reshaped(ir, patches, [*pixels, depth])
        return ir("linear", rows, _matrix(ir, filters, [channels, depth]))
    patches = viewed(ir, patches, [*patches.shape[:-1], groups, weight.shape[1]])
    rows = reshaped(ir, moved(ir, patches, -2, 0), [groups, count, depth])
    filters = _matrix(ir, filters, [groups, quotient(channels, groups), depth])
    return _matmul_by_groups(ir, rows, permuted(ir, filters, [0, 2, 1]), out.shape)


def _matmul_by_groups(ir: Writer, rows: Tensor, filters: Tensor, shape: Sequence[Size]) -> Value:
    result = ir("permute", ir("matmul", rows, filters), dims=[1, 0, 2])
    return ir("view", ir("copy", result), shape=shape)


def _depthwise(ir: Writer, out: Type, patches: Tensor, weight: Tensor) -> Value:
    """One reduction, whose lanes run along the channels."""
    channels, sizes = patches.shape[-1], weight.shape[2:]
    dims = list(range(out.rank - 1, patches.rank - 1))
    filters = moved(ir, weight, 0, -1)
    if channels == weight.shape[0]:
        filters = _matrix(ir, filters, [*sizes, channels])
        return ir("sum", ir("mul", patches, filters), dims=dims)
    filters = _matrix(ir, filters, [*sizes, channels, quotient(weight.shape[0], channels)])
    terms = ir("mul", viewed(ir, patches, [*patches.shape, 1]), filters)
    return ir("view", ir("sum", terms, dims=dims), shape=out.shape)


def _transposed(
    ir: Writer, out: Type, image: Tensor, weight: Tensor, windows: Sequence[Window], groups: Size
) -> Value:
    """Each pixel gives one window of the result, and the windows are added up."""
    *pixels, channels = image.shape
    sizes, width = weight.shape[2:], math.prod(weight.shape[1:])
    filters = moved(ir, weight, 1, -1)
    shape = (*pixels, *sizes, out.shape[-1])
    if groups == 1:
        result = ir("matmul", image, _matrix(ir, filters, [channels, width]))
        patches = Tensor(image.dtype, shape, ir("view", result, shape=shape).name)
    else:
        depth = quotient(channels, groups)
        rows = permuted(ir, reshaped(ir, image, [math.prod(pixels), groups, depth]), [1, 0, 2])
        split = (*pixels, groups, *sizes, weight.shape[1])
        result = _matmul_by_groups(ir, rows, _matrix(ir, filters, [groups, depth, width]), split)
        patches = moved(ir, Tensor(image.dtype, split, result.name), len(pixels), -2)
        patches = reshaped(ir, patches, shape)
    # The copy drops the padding, so that the result owns its memory exactly.
    return ir("copy", folded(ir, patches, windows, out.shape[1:-1]))
