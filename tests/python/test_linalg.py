"""Solves, inverses, determinants and factors, written out and by LAPACK, with gradients."""

import pytest
import torch
from torch import linalg
from torch.testing import assert_close

import hostjit


def everything(a, b):
    positive = a @ a.mT + torch.eye(a.shape[-1])
    results = [
        linalg.solve(a, b),
        linalg.solve(a, b[0, :, 0]),
        linalg.solve(a, b.mT, left=False),
        linalg.inv(a),
        linalg.det(a),
        linalg.det(a.mT),
        linalg.slogdet(a.mT)[1],
        *linalg.slogdet(a),
        linalg.cholesky(positive, upper=True),
        torch.cholesky_solve(b, linalg.cholesky(positive)),
        linalg.solve_triangular(a, b, upper=True),
        linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
    ]
    loss = sum(it.sin().sum() for it in results)
    return (
        [it.detach() for it in results],
        linalg.lu_factor(a.detach()),
        torch.autograd.grad(loss, [a, b]),
    )


@pytest.mark.parametrize("size", [1, 3, 7])
def test_values_and_gradients(size, engine):
    torch.manual_seed(size)
    args = [torch.randn(2, size, it, dtype=torch.float64, requires_grad=True) for it in (size, 2)]
    assert_close(hostjit.jit(everything, engine=engine)(*args), everything(*args))


@pytest.mark.parametrize("size", [2, 9])
@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a[0])])
def test_a_singular_matrix_is_an_error(function, size):
    compiled = hostjit.jit(function)
    assert_close(compiled(2 * torch.eye(size)), function(2 * torch.eye(size)))
    with pytest.raises(linalg.LinAlgError, match=r"singular|not positive-definite"):
        compiled(torch.ones(size, size))


def test_the_backend_converts_them():
    def function(a):
        return linalg.solve(a, a.cos()), linalg.det(a)

    compiled = torch.compile(function, backend="hostjit", options={"strict": True})
    for size in (3, 40):
        assert_close(compiled(a := torch.randn(size, size).double()), function(a))
