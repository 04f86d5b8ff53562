"""Order statistics, running extremes and searches, in terms of sorting and indexing."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from hostjit._torch import compat
from hostjit._torch.capture.decompositions.table import decomposes

Combine: TypeAlias = Callable[[list[Tensor], list[Tensor]], list[Tensor]]


def _median(skips_nan: bool, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    if x.dim() == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    # NaN sorts last.
    numbers = (~x.isnan()).sum(dim, keepdim=True)
    place = (numbers - 1).clamp(min=0) // 2
    if not skips_nan:
        place = torch.where(numbers < x.shape[dim], numbers, place)
    indices = x.argsort(dim=dim, stable=True).gather(dim, place)
    values = x.gather(dim, indices)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def _median_of_all(skips_nan: bool, x: Tensor) -> Any:
    return NotImplemented if x.numel() == 0 else _median(skips_nan, x.flatten(), 0)[0]


decomposes("median.dim")(partial(_median, False))
decomposes("nanmedian.dim")(partial(_median, True))
decomposes("median.default")(partial(_median_of_all, False))
decomposes("nanmedian.default")(partial(_median_of_all, True))


def _scan(combine: Combine, parts: list[Tensor], dim: int) -> Any:
    """Each round doubles the span that an element covers, so the length must be static."""
    length = parts[0].shape[dim] if parts[0].dim() else 1
    if not compat.has_static_value(length):
        return NotImplemented
    parts = [part.clone() for part in parts]
    for span in (2**level for level in range(max(int(length) - 1, 0).bit_length())):
        earlier = [part.narrow(dim, 0, length - span) for part in parts]
        later = [part.narrow(dim, span, length - span) for part in parts]
        parts = [
            torch.cat([part.narrow(dim, 0, span), rest], dim)
            for part, rest in zip(parts, combine(earlier, later), strict=True)
        ]
    return tuple(parts)


def _accumulate(step: Callable[..., Tensor], x: Tensor, dim: int, dtype: torch.dtype) -> Any:
    # As PyTorch does on the CPU, floats accumulate in f64.
    wide = x.to(dtype).to(torch.float64 if dtype.is_floating_point else dtype)
    scanned = _scan(lambda earlier, later: [step(*earlier, *later)], [wide], dim)
    return scanned if scanned is NotImplemented else scanned[0].to(dtype)


@decomposes("cumprod.default")
def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    natural = x.dtype if x.is_floating_point() else torch.int64
    return _accumulate(torch.mul, x, dim, dtype or natural)


@decomposes("logcumsumexp.default")
def logcumsumexp(x: Tensor, dim: int) -> Any:
    return _accumulate(torch.logaddexp, x, dim, x.dtype)


def _running_extreme(wins: Callable[..., Tensor], x: Tensor, dim: int) -> Any:
    def combine(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        is_later = wins(later[0], earlier[0]) | later[0].isnan()
        return [torch.where(is_later, new, old) for old, new in zip(earlier, later, strict=True)]

    return _scan(combine, [x, torch.ones_like(x, dtype=torch.int64).cumsum(dim) - 1], dim)


decomposes("cummax.default")(partial(_running_extreme, torch.ge))
decomposes("cummin.default")(partial(_running_extreme, torch.le))


@decomposes("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    sequence: Tensor,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Any:
    length = sequence.shape[-1]
    if not compat.has_static_value(length):
        return NotImplemented
    dtype = torch.result_type(sequence, values)
    if not isinstance(values, Tensor):
        values = sequence.new_full((), values, dtype=dtype)
    sequence = (sequence if sorter is None else sequence.gather(-1, sorter)).to(dtype)
    passes = torch.gt if right or side == "right" else torch.ge
    # The same bisection as PyTorch's, so that even NaN leads to the same place.
    low = torch.zeros_like(values, dtype=torch.int64)
    high = low + length
    for _ in range(int(length).bit_length()):
        middle = (low + high) >> 1
        place = middle.clamp(max=length - 1)
        found = sequence.gather(-1, place) if sequence.dim() > 1 else sequence.take(place)
        is_below = passes(found, values.to(dtype)) | (low == high)
        low, high = torch.where(is_below, low, middle + 1), torch.where(is_below, middle, high)
    return low.to(torch.int32 if out_int32 else torch.int64)


@decomposes("bucketize.Tensor bucketize.Scalar")
def bucketize(values: Any, boundaries: Tensor, **options: Any) -> Any:
    return searchsorted(boundaries, values, **options)
