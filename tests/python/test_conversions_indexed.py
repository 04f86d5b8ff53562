"""Conversions that take indices or masks: at other sizes than traced, and with bad indices."""

from math import inf, nan

import pytest
import torch
from torch.export import Dim

import hostjit
from oracle import random, special_values
from workloads import Function


def inputs(rows):
    order = random(torch.float32, rows).argsort()
    return random(torch.float32, rows, 4), order, random(torch.bool, rows, 4)


def written(x, key, values):
    x = x.clone()
    x[key] = values
    return x


def scatters(x, order, mask):
    columns = x.argsort(1)
    return [
        x.index_put((order,), x * 2),
        x.index_put((order // 2, -1 - order % 4), x[:, 0], accumulate=True),
        written(x[:, None].repeat(1, 2, 1), (order, slice(None), order % 4), 7.0),
        x.scatter(1, columns[:, :2], -x) + x.scatter(1, columns[:, :1], 5),
        x.scatter_add(1, columns // 2, x),
        x.scatter_reduce(1, columns // 2, -x, "amax", include_self=False),
        x.index_add(0, order // 2, x, alpha=2) + x.index_copy(0, order, x),
        x.index_fill(1, order[:1] % 4, 3),
        x.slice_scatter(x[:2], 0, -2) + x.select_scatter(x[0], 0, -1),
        x.roll(1, 0).triu(1),
    ]


def masks(x, order, mask):
    return [
        mask.nonzero(),
        x[mask] + 1,
        x[mask[:, 0]],
        x.masked_select(mask[0]),
        x.masked_scatter(mask, -x),
        written(x, mask, 0.5),
        written(x, mask, x[mask] * 2),
        x.repeat_interleave(order % 3, 0),
    ]


def orders(x, order, mask):
    return [*x.sort(0, descending=True), *x.topk(2, 0), *x.median(0), *x.min(0), x.var(0)]


@pytest.mark.parametrize("function", [scatters, masks, orders])
def test_one_compilation_serves_other_sizes(function):
    shapes = (({0: Dim.DYNAMIC},) * 3,)
    compiled = hostjit.from_torch(Function(function), inputs(5), dynamic_shapes=shapes)
    for rows in (5, 12):
        torch.testing.assert_close(compiled(*inputs(rows)), function(*inputs(rows)))


def test_a_mask_may_select_nothing():
    x, order, mask = inputs(5)
    compiled, nothing = hostjit.from_torch(Function(masks), (x, order, mask)), mask & False
    torch.testing.assert_close(compiled(x, order * 0, nothing), masks(x, order * 0, nothing))


def test_rolls_along_memory_and_across_it():
    def rolls(x):
        along = [x.roll(shift, -1) for shift in (0, 1, -3, 24, 53)]
        return [*along, x.T.roll(5, 0), x.roll(7), x.roll((2, -1), (0, 1)), x[:, ::2].roll(1, 1)]

    x = torch.arange(30 * 24).view(30, 24)
    torch.testing.assert_close(hostjit.from_torch(Function(rolls), (x,))(x), rolls(x))


BY_INDEX = {
    "index_put": lambda x, ids: x.index_put((ids,), x[:2]),
    "index_fill": lambda x, ids: x.index_fill(0, ids, 1.0),
    "index_add": lambda x, ids: x.index_add(0, ids, x[:2]),
    "index_copy": lambda x, ids: x.index_copy(0, ids, x[:2]),
    "scatter": lambda x, ids: x.scatter(0, ids, 1.0),
    "scatter_reduce": lambda x, ids: x.scatter_reduce(0, ids, x, "amax"),
    "take": lambda x, ids: x.take(ids),
    "one_hot": lambda x, ids: torch.nn.functional.one_hot(ids, 4),
    "nll_loss": lambda x, ids: torch.nn.functional.nll_loss(x.expand(2, 4), ids),
    "repeat_interleave": lambda x, ids: x[:2].repeat_interleave(ids),
}


@pytest.mark.parametrize("name", BY_INDEX)
def test_an_index_is_refused_exactly_if_eager_refuses_it(name):
    x, function = torch.arange(4.0), BY_INDEX[name]
    compiled = hostjit.from_torch(Function(function), (x, torch.tensor([0, 1])))
    for index in (-5, -1, 3, 4):
        ids = torch.tensor([0, index])
        try:
            expected = function(x, ids)
        except (IndexError, RuntimeError):
            with pytest.raises(hostjit.RunError):
                compiled(x, ids)
        else:
            torch.testing.assert_close(compiled(x, ids), expected)


def test_searches_treat_nan_and_ties_as_eager_does():
    def searches(x):
        bounds = torch.tensor([-inf, 1, 1, 2])
        return [*x.cummax(0), *x.nanmedian(0), *x.median(0), x.argmin(), torch.bucketize(x, bounds)]

    x = torch.tensor([1, 1, -inf, 3, nan, 2, nan, inf])
    result = hostjit.from_torch(Function(searches), (x,))(x)
    torch.testing.assert_close(result, searches(x), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_made_of_others_hold_at_the_extremes(dtype):
    def functions(x):
        names = "tan asin acos atan sinh cosh asinh acosh atanh exp2 log2 log10 signbit"
        binary = [function(x, x[:, None]) for function in (torch.hypot, torch.fmax, torch.fmin)]
        return [getattr(torch, name)(x) for name in names.split()] + binary

    x = torch.cat([special_values(dtype), torch.tensor([1e-20, 88.0, 1e20, 1 + 2**-20])])
    result = hostjit.from_torch(Function(functions), (x,))(x)
    tolerance = 8 * torch.finfo(dtype).eps
    torch.testing.assert_close(result, functions(x), rtol=tolerance, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_logarithm_of_a_power_of_two_is_exact(dtype):
    powers = torch.tensor([2.0**exponent for exponent in range(-100, 100)], dtype=dtype)
    compiled = hostjit.from_torch(Function(torch.log2), (powers,))
    assert compiled(powers).tolist() == list(range(-100, 100))
