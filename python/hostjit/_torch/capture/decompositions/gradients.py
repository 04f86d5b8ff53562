"""Operations of backward graphs, in terms of those of forward graphs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hostjit._torch.capture.decompositions.table import decomposes


def _cropped(x: Tensor, like: Tensor) -> Tensor:
    return x[(slice(None),) * 2 + tuple(slice(size) for size in like.shape[2:])]


@decomposes("convolution_backward")
def convolution_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: object,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: object,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    rank = x.dim() - 2
    stride, padding, dilation = (list(it) * (rank // len(it)) for it in (stride, padding, dilation))
    results: list[Tensor | None] = [None, None, None]
    if wanted[0]:
        # The elements past the last window, which a transposed convolution must be told of.
        tails = [
            0 if is_transposed else (size + 2 * pad - gap * (width - 1) - 1) % step
            for size, width, step, pad, gap in zip(
                x.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True
            )
        ]
        spread = torch.convolution(
            gradient, weight, None, stride, padding, dilation, not is_transposed, tails, groups
        )
        results[0] = _cropped(spread, x)
    if wanted[1]:
        # A convolution too, in which the batch is summed over as the channels are.
        image, kernel = (gradient, x) if is_transposed else (x, gradient)
        image = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        summed = torch.convolution(
            image, kernel.transpose(0, 1), None, dilation, padding, stride, False, [0], groups
        )
        results[1] = _cropped(summed.transpose(0, 1), weight).contiguous()
    if wanted[2]:
        results[2] = gradient.sum([0, *range(2, x.dim())])
    return tuple(results)


def _to_maxima(gradient: Tensor, x: Tensor, indices: Tensor, rank: int) -> Tensor:
    zeros = x.new_zeros(*x.shape[:-rank], math.prod(x.shape[-rank:]))
    return zeros.scatter_add(-1, indices.flatten(-rank), gradient.flatten(-rank)).view(x.shape)


@decomposes("max_pool2d_with_indices_backward adaptive_max_pool2d_backward")
def max_pool2d_backward(gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    return _to_maxima(gradient, x, rest[-1], 2)


@decomposes("max_pool3d_with_indices_backward adaptive_max_pool3d_backward")
def max_pool3d_backward(gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    return _to_maxima(gradient, x, rest[-1], 3)


@decomposes("replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward")
def replication_pad_backward(gradient: Tensor, x: Tensor, amounts: Sequence[int]) -> Tensor:
    for dim, before in zip(reversed(range(x.dim())), amounts[::2], strict=False):
        places = torch.arange(gradient.shape[dim], device=x.device) - before
        zeros = gradient.new_zeros(*gradient.shape[:dim], *x.shape[dim:])
        gradient = zeros.index_add(dim, places.clamp(0, x.shape[dim] - 1), gradient)
    return gradient


@decomposes("_weight_norm_interface_backward")
def weight_norm_backward(
    gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    others = [it for it in range(direction.dim()) if it != dim]
    unit = direction / norms
    along = (gradient * unit).sum(others, keepdim=True) if others else gradient * unit
    across = length / norms * (gradient - unit * along)
    return across.to(direction.dtype), along.to(length.dtype)
