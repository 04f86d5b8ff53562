"""Solves, inverses, determinants and Cholesky factors, over LU and triangular solves.

For small matrices those are written out, column by column, so that a loop keeps them in registers
and a batch runs in vectors. Larger ones go to LAPACK.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hostjit._torch import compat
from hostjit._torch.capture.decompositions.table import OWN_DECOMPOSITIONS, operations_named

_LARGEST_WRITTEN_OUT = 4
# A GPU has no LAPACK.
_LARGEST_ON_GPU = 16

_OPERATIONS: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "lu": ("Tensor a", lambda a: a.new_empty(*a.shape[:-2], a.shape[-1] + 1, a.shape[-1])),
    "cholesky": ("Tensor a", lambda a: a.new_empty(a.shape)),
    "solve_triangular": (
        "Tensor a, Tensor b, bool upper, bool unit",
        lambda a, b, *_: b.new_empty(b.shape),
    ),
    "pivoted_places": ("Tensor pivots", lambda it: it.new_empty(it.shape, dtype=torch.int64)),
}
for _name, (_parameters, _fake) in _OPERATIONS.items():
    torch.library.define(f"hostjit::{_name}", f"({_parameters}) -> Tensor")
    torch.library.register_fake(f"hostjit::{_name}", _fake)
_own = torch.ops.hostjit


def _is_small(a: Tensor) -> bool:
    most = _LARGEST_WRITTEN_OUT if a.device.type == "cpu" else _LARGEST_ON_GPU
    return bool(compat.has_static_value(a.shape[-1]) and 0 < a.shape[-1] <= most)


def _for_square_matrices(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def enter(decomposition: Callable[..., Any]) -> Callable[..., Any]:
        def checked(a: Tensor, *args: Any, **kwargs: Any) -> Any:
            is_real = a.dtype in (torch.float32, torch.float64)
            is_square = a.ndim > 1 and a.shape[-1] == a.shape[-2]
            if not (is_real and is_square and (a.device.type == "cpu" or _is_small(a))):
                return NotImplemented
            return decomposition(a, *args, **kwargs)

        OWN_DECOMPOSITIONS.update(dict.fromkeys(operations_named(name), checked))
        return decomposition

    return enter


def _range(a: Tensor) -> Tensor:
    return torch.arange(a.shape[-1], device=a.device)


def _first_failure(is_bad: Tensor) -> Tensor:
    """As LAPACK's `info`: counted from 1, or 0 for none."""
    none = is_bad.shape[-1] + 1
    padded = torch.where(is_bad, _range(is_bad) + 1, none)
    first = padded.amin(-1) if is_bad.shape[-1] != 0 else padded.sum(-1)
    return torch.where(first == none, 0, first).int()


def _by_columns(matrix: Tensor) -> Tensor:
    """As PyTorch lays its results out."""
    return matrix.mT.contiguous().mT


def _lu(a: Tensor) -> tuple[Tensor, Tensor]:
    if not _is_small(a):
        both = _own.lu(a)
        return both[..., :-1, :], both[..., -1, :].int()
    columns, pivots = _range(a), []
    rows = columns[:, None]
    for k in range(a.shape[-1] - 1):
        best = a[..., k:, k : k + 1].abs().argmax(-2, keepdim=True) + k
        pivots.append(best[..., 0])
        top = here = a[..., k : k + 1, :]
        for row in range(k + 1, a.shape[-1]):
            top = torch.where(best == row, a[..., row : row + 1, :], top)
        a = torch.where(rows == k, top, torch.where(rows == best, here, a))
        pivot = top[..., k : k + 1]
        factors = a[..., k : k + 1] / torch.where(pivot == 0, 1, pivot)
        below = torch.where(columns > k, a - factors * top, torch.where(columns == k, factors, a))
        a = torch.where(rows > k, below, a)
    pivots.append(a.new_full((*a.shape[:-2], 1), a.shape[-1] - 1, dtype=torch.int64))
    return a, (torch.cat(pivots, -1) + 1).int()


def _triangular(a: Tensor, b: Tensor, upper: bool, unit: bool = False) -> Tensor:
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    b = b.expand(*batch, *b.shape[-2:])
    if not _is_small(a):
        return _own.solve_triangular(a.expand(*batch, *a.shape[-2:]), b, upper, unit)  # type: ignore[no-any-return]
    rows = _range(a)[:, None]
    for k in range(a.shape[-1])[:: -1 if upper else 1]:
        x = b[..., k : k + 1, :] if unit else b[..., k : k + 1, :] / a[..., k : k + 1, k : k + 1]
        is_left = rows < k if upper else rows > k
        b = torch.where(is_left, b - a[..., k : k + 1] * x, torch.where(rows == k, x, b))
    return b


def _pivoted(b: Tensor, pivots: Tensor, undoes: bool) -> Tensor:
    if not _is_small(pivots):
        b, places = torch.broadcast_tensors(b, _own.pivoted_places(pivots)[..., None])
        return b.gather(-2, places) if undoes else torch.empty_like(b).scatter(-2, places, b)
    rows = _range(pivots)[:, None]
    for k in range(pivots.shape[-1] - 1)[:: -1 if undoes else 1]:
        other = pivots[..., k, None, None] - 1
        top = here = b[..., k : k + 1, :]
        for row in range(k + 1, pivots.shape[-1]):
            top = torch.where(other == row, b[..., row : row + 1, :], top)
        b = torch.where(rows == k, top, torch.where(rows == other, here, b))
    return b


@_for_square_matrices("linalg_lu_solve")
def _lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, left: bool = True, adjoint: bool = False
) -> Tensor:
    if not left:
        transposed: Tensor = _lu_solve(lu, pivots, b.mT, True, not adjoint)
        return transposed.mT
    if adjoint:
        x = _pivoted(_triangular(lu.mT, _triangular(lu.mT, b, False), True, True), pivots, True)
    else:
        x = _triangular(lu, _triangular(lu, _pivoted(b, pivots, False), False, True), True)
    return _by_columns(x)


@_for_square_matrices("linalg_lu_factor_ex")
def _lu_factor(a: Tensor, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot:
        return NotImplemented
    lu, pivots = _lu(a)
    info = _first_failure(lu.diagonal(0, -2, -1) == 0)
    return _by_columns(lu), pivots, _checked(info, "linalg.lu_factor_ex", check_errors)


@_for_square_matrices("_linalg_solve_ex")
def _solve(a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False) -> Any:
    lu, pivots, info = _lu_factor(a)
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape == a.shape[:-1])
    x = _lu_solve(lu, pivots, b[..., None] if is_vector else b, left)
    return (
        x[..., 0] if is_vector else x,
        lu,
        pivots,
        _checked(info, "linalg.solve_ex", check_errors),
    )


@_for_square_matrices("linalg_inv_ex")
def _inverse(a: Tensor, check_errors: bool = False) -> Any:
    lu, pivots, info = _lu_factor(a)
    eye = (_range(a)[:, None] == _range(a)).to(a.dtype)
    return _lu_solve(lu, pivots, eye), _checked(info, "linalg.inv_ex", check_errors)


def _signed_diagonal(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """PyTorch's gradient takes the factors of a row-major matrix for those of its transpose."""
    lu, pivots, _ = _lu_factor(a.mT if a.is_contiguous() else a)
    diagonal = lu.diagonal(0, -2, -1)
    return torch.where(pivots == _range(a) + 1, diagonal, -diagonal), lu, pivots


@_for_square_matrices("_linalg_det")
def _determinant(a: Tensor) -> Any:
    factors, lu, pivots = _signed_diagonal(a)
    return factors.prod(-1), lu, pivots


@_for_square_matrices("_linalg_slogdet")
def _log_determinant(a: Tensor) -> Any:
    factors, lu, pivots = _signed_diagonal(a)
    return factors.sign().prod(-1), factors.abs().log().sum(-1), lu, pivots


@_for_square_matrices("linalg_cholesky_ex")
def _cholesky(a: Tensor, upper: bool = False, check_errors: bool = False) -> Any:
    a = a.mT if upper else a
    if _is_small(a):
        columns = _range(a)
        rows = columns[:, None]
        for k in range(a.shape[-1]):
            column = a[..., k : k + 1] / a[..., k : k + 1, k : k + 1].sqrt()
            a = torch.where(
                columns > k, a - column * column.mT, torch.where(columns == k, column, a)
            )
        factor = torch.where(rows >= columns, a, 0)
    else:
        factor = _own.cholesky(a)
    info = _checked(_first_failure(factor.diagonal(0, -2, -1).isnan()), "cholesky", check_errors)
    return _by_columns(factor.mT if upper else factor), info


@_for_square_matrices("linalg_solve_triangular")
def _solve_triangular(
    a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if not left:
        return _triangular(a.mT, b.mT, not upper, unitriangular).mT
    return _by_columns(_triangular(a, b, upper, unitriangular))


def _cholesky_solve(factor: Tensor, b: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mT if upper else factor
    return _by_columns(_triangular(lower.mT, _triangular(lower, b, False), True))


def _checked(info: Tensor, name: str, is_checked: bool = True, **_: object) -> Tensor:
    fault = "not positive-definite" if "cholesky" in name else "singular"
    if is_checked:
        compat.assert_async((info == 0).all(), f"{name}: the matrix is {fault}")
    return info


def _check_errors(info: Tensor, name: str, is_matrix: bool) -> None:
    _checked(info, name)


_for_square_matrices("cholesky_solve")(_cholesky_solve)
aten = torch.ops.aten
_solve_by_factor = OWN_DECOMPOSITIONS[aten.cholesky_solve.default]
OWN_DECOMPOSITIONS[aten.cholesky_solve.default] = lambda b, it, upper=False: _solve_by_factor(
    it, b, upper
)
OWN_DECOMPOSITIONS[aten._linalg_check_errors.default] = _check_errors
