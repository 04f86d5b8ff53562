"""The ways that only long reductions and products by a large run-time weight take."""

from math import nan

import pytest
import torch

import hostjit
from oracle import NAMES, Case, check, random

f32, f64 = torch.float32, torch.float64


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
def test_reductions_to_one_element(symbolic):
    cases = []
    for shape in [(0,), (5,), (16_390,), (700_001,)]:
        x = random(f32, *shape)
        cases.append(Case("sum({})", (x,), x.double().sum().float()))
    x = random(f32, 301, 1003)
    x[7, 9] = x[290, 3] = 9
    spoilt = x.clone()
    spoilt[200:, 5] = nan
    for each in (x, spoilt, x > 8, random(torch.int8, 3, 100_001)):
        cases += [Case("amax({})", (each,), each.amax()), Case("amin({})", (each,), each.amin())]
        cases.append(Case("argmax({})", (each,), each.float().argmax()))
    check("jit", cases, symbolic=symbolic)


@pytest.mark.parametrize("turned", [False, True])
def test_a_long_sum_does_not_depend_on_the_threads(turned):
    text = "func @f(%x: f64[M, N]) { %s = mul(%x, %x) %m = mean(%s) %r = sqrt(%m) return %r }"
    x = random(f64, 517, 1031).T if turned else random(f64, 517, 1031)
    results = {hostjit.compile(text, threads=threads)(x).item() for threads in (1, 2, 3)}
    assert len(results) == 1
    assert results.pop() == pytest.approx(x.square().mean().sqrt().item(), rel=1e-13)


@pytest.mark.parametrize("dtype", [f32, f64])
def test_few_rows_by_a_run_time_weight(dtype):
    text = """func @f(%x: T[M, K], %w: T[N, K], %v: T[K, N]) {
      %a = linear(%x, %w)
      %b = matmul(%x, %v)
      %c = linear(%w, %x)
      return %a, %b, %c
    }""".replace("T[", NAMES[dtype] + "[")
    function = hostjit.compile(text, threads=2)
    for rows in (1, 2, 3, 4, 5, 7, 12, 13, 48):
        for columns, terms in [(131, 32), (256, 133), (1001, 39), (130, 5)]:
            # Small integers, so that every order of summation gives the same.
            x = random(torch.int64, rows, terms).to(dtype) - 4
            w = random(torch.int64, columns, terms).to(dtype)
            a, b, c = function(x, w, w.T.contiguous())
            assert all(torch.equal(each, x @ w.T) for each in (a, b, c.T)), (rows, columns, terms)
