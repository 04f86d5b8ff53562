"""Distances, summed products, and scatters that reduce."""

from typing import Any

import torch
from torch import Tensor

from hostjit._torch.capture.decompositions.table import decomposes


def _lengths(differences: Tensor, order: float) -> Any:
    # Over no coordinates every distance is 0, while the greatest of them would be an error.
    # Tracing raises it for any empty tensor.
    return torch.linalg.vector_norm(differences, 1 if differences.numel() == 0 else order, -1)


@decomposes("_cdist_forward")
def distances(first: Tensor, second: Tensor, order: float, compute_mode: object = None) -> Any:
    return _lengths(first.unsqueeze(-2) - second.unsqueeze(-3), order)


@decomposes("_pdist_forward")
def distances_among(x: Tensor, order: float = 2) -> Any:
    rows, columns = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.device)
    return _lengths(x[rows] - x[columns], order)


@decomposes("addbmm")
def addbmm(bias: Tensor, first: Tensor, second: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(bias, first.transpose(0, 1).flatten(1), second.flatten(0, 1), **factors)


def _greatest_at(like: Tensor, dim: int, ids: Tensor, values: Tensor) -> Tensor:
    """Sorted by place and then by value, the last of each place is its greatest, or a NaN."""
    values, order = values.sort(dim=dim, stable=True)
    ids, order = ids.gather(dim, order).sort(dim=dim, stable=True)
    size = like.shape[dim]
    is_last = torch.diff(ids, dim=dim, append=torch.full_like(ids.narrow(dim, 0, 1), size)) != 0
    # The others go to a spare place.
    roomy = torch.cat([like, like.narrow(dim, 0, 1)], dim)
    places = torch.where(is_last, ids, size)
    return roomy.scatter(dim, places, values.gather(dim, order)).narrow(dim, 0, size)


def _reversed_order(x: Tensor) -> Tensor:
    return -x if x.is_floating_point() else ~x


@decomposes("scatter_reduce.two")
def scatter_reduce(
    x: Tensor, dim: int, ids: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Any:
    if reduce == "prod":
        return NotImplemented
    if ids.numel() == 0:
        return x.clone()
    if x.dim() == 0:
        ids, source = ids.reshape(-1), source.reshape(-1)
        return scatter_reduce(x.view(1), 0, ids, source, reduce, include_self).squeeze(0)
    source = source[tuple(slice(size) for size in ids.shape)]
    counts = torch.zeros_like(x, dtype=torch.int64).scatter_add(
        dim, ids, torch.ones_like(ids).long()
    )
    if reduce in ("sum", "mean"):
        reduced = (x if include_self else torch.zeros_like(x)).scatter_add(dim, ids, source)
        if reduce == "mean":
            terms = (counts + int(include_self)).clamp(min=1)
            reduced = reduced / terms if x.is_floating_point() else (reduced // terms).to(x.dtype)
    elif reduce == "amax":
        reduced = _greatest_at(x, dim, ids, source)
        reduced = torch.maximum(reduced, x) if include_self else reduced
    else:
        reduced = _reversed_order(_greatest_at(x, dim, ids, _reversed_order(source)))
        reduced = torch.minimum(reduced, x) if include_self else reduced
    return torch.where(counts > 0, reduced, x)


@decomposes("index_reduce")
def index_reduce(
    x: Tensor, dim: int, ids: Tensor, source: Tensor, *rest: Any, **options: Any
) -> Any:
    if source.dim() > 0:
        shape = [1] * source.dim()
        shape[dim] = source.shape[dim]
        ids = ids.reshape(shape).expand_as(source)
    return scatter_reduce(x, dim, ids, source, *rest, **options)
