"""Convolution and its gradients, over images whose channels are last."""

from collections.abc import Sequence

from hostjit._torch.importer.conversions.channels_last import (
    channels_last_type,
    from_channels_last,
    to_channels_last,
)
from hostjit._torch.importer.conversions.shaping import moved, typed, viewed, with_rank
from hostjit._torch.importer.conversions.table import converts, converts_view
from hostjit._torch.importer.conversions.windows import Windows
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer


def _convolve(
    ir: Writer,
    out: Type,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    windows: Windows,
    is_transposed: bool,
    groups: Size,
) -> Tensor:
    if 0 in weight.shape or 0 in x.shape:
        return typed(out, ir("full", 0, type=out))
    result = ir(
        "convolution",
        to_channels_last(ir, x),
        moved(ir, weight, 1, -1),
        bias,
        **windows.attributes(x, out, is_transposed),
        groups=None if groups == 1 else groups,
        type=channels_last_type(out),
    )
    return from_channels_last(ir, typed(channels_last_type(out), result))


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
    windows = Windows(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    return _convolve(ir, out, x, weight, bias, windows, is_transposed, groups)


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


@converts_view("convolution_backward")
def convolution_backward(
    ir: Writer,
    outs: Sequence[Type],
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: object,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    is_transposed: bool,
    output_padding: object,
    groups: Size,
    wanted: Sequence[bool],
) -> list[Value | None]:
    windows = Windows(x.rank - 2, weight.shape[2:], stride, padding, dilation)
    results: list[Value | None] = [None, None, None]
    # Each of the three reads it, so it is transposed once.
    pixels = to_channels_last(ir, gradient)
    gradient = from_channels_last(ir, pixels := typed(pixels, ir("copy", pixels)))
    if wanted[0]:
        results[0] = _convolve(ir, x, gradient, weight, None, windows, not is_transposed, groups)
    if wanted[1]:
        image, seeds = (gradient, x) if is_transposed else (x, gradient)
        type = channels_last_type(weight)
        filters = ir(
            "convolution_gradient",
            to_channels_last(ir, image),
            to_channels_last(ir, seeds),
            window=windows.sizes,
            **windows.attributes(image, seeds),
            groups=None if groups == 1 else groups,
            type=type,
        )
        results[1] = moved(ir, typed(type, filters), -1, 1)
    if wanted[2]:
        results[2] = ir("sum", pixels, dims=list(range(x.rank - 1)))
    return results
