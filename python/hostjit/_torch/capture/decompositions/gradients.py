"""Operations of backward graphs, in terms of those of forward graphs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hostjit._torch.capture.decompositions.table import decomposes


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
