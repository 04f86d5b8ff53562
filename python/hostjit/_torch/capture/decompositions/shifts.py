"""`roll`, of which stencils are made."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hostjit._torch import compat
from hostjit._torch.capture.decompositions.table import decomposes

# Fewer elements are gathered sooner than two kernels are called.
_LEAST_COPIED = 256


@decomposes("roll.default")
def roll(x: Tensor, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Any:
    """PyTorch's gather fuses with its neighbours, but along memory a CPU reads it lane by lane."""
    is_static = all(isinstance(it, int) for it in (*x.shape, *x.stride(), *shifts))
    is_large = x.is_cpu and is_static and x.numel() >= _LEAST_COPIED
    if is_large and len(shifts) == len(dims) == 1 and x.stride(dim := dims[0]) == 1:
        front, back = x.tensor_split([-shifts[0] % x.shape[dim]], dim)
        return torch.cat([back, front], dim)
    operation = torch.ops.aten.roll.default
    return compat.get_decompositions([operation])[operation](x, shifts, dims)
