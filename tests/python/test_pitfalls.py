"""Kinds of wrong result that users have met in other tensor compilers, through both front ends."""

from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from torch import tensor as T

import front_ends
import hostjit


@pytest.fixture(params=front_ends.FRONT_ENDS)
def jit(request):
    return request.param


def same(got, want, dtype=None):
    torch.testing.assert_close(got, T(want, dtype=dtype), equal_nan=True)


def fails(function, *args):
    with pytest.raises(hostjit.RunError):
        function(*args)


def test_integer_division(jit):
    divide = jit(lambda a, b: (a // b, a % b))
    quotient, remainder = divide(T([-8, -7, 7, 8, 7]), T([4, 4, 4, -4, -4]))
    same(quotient, [-2, -2, 1, -2, -2])
    same(remainder, [0, 1, 3, 0, -1])
    fails(divide, T([7, 8]), T([2, 0]))


def test_arguments_that_overlap_on_a_later_call(jit):
    f = jit(lambda a, b: a.add_(10) * b)
    same(f(torch.arange(3.0), torch.ones(3)), [10.0, 11.0, 12.0])
    z = torch.arange(4.0)
    same(f(z[:3], z[1:]), [110.0, 132.0, 36.0])
    same(z, [10.0, 11.0, 12.0, 3.0])


def test_write_through_an_operation_that_returns_its_argument(jit):
    x = T([1.0, 2.0])
    jit(lambda t: t.contiguous().float().mul_(5))(x)
    same(x, [5.0, 10.0])


def test_a_simplified_result_does_not_alias_the_argument(jit):
    for function in (lambda t: t * 1, lambda t: t - 0, lambda t: t.clone()):
        x = T([3.0, 4.0])
        jit(function)(x).zero_()
        same(x, [3.0, 4.0])


def test_a_later_call_leaves_earlier_results_alone(jit):
    f = jit(lambda t: t * 3)
    first = f(T([1.0]))
    second = f(first)
    same(torch.cat([first, second, f(second)]), [3.0, 9.0, 27.0])


def test_a_result_that_is_also_an_operand(jit):
    view, square = jit(lambda x: ((h := -x).t(), h @ h))(T([[1.0, 2.0], [3.0, 4.0]]))
    same(view, [[-1.0, -3.0], [-2.0, -4.0]])
    same(square, [[7.0, 10.0], [15.0, 22.0]])


def test_nan_wins_every_comparison(jit):
    x = T([2.0, nan, 8.0, nan] + [1.0] * 29)
    same(jit(lambda t: torch.stack([t.argmax(), t.argmin()]))(x), [1, 1])
    same(
        jit(lambda t: torch.cat([torch.maximum(t, t.flip(0)), t.relu(), t.amax(0, True)]))(
            T([nan, 5.0])
        ),
        [nan] * 3 + [5.0, nan],
    )


def test_float_algebra_keeps_nan(jit):
    same(jit(lambda t: torch.cat([t * 0, t - t]))(T([inf, nan, -2.0])), [nan, nan, 0.0] * 2)


def test_activations_of_large_inputs(jit):
    x = T([-200.0, 60.0, 1e30])
    same(jit(lambda t: torch.cat([t.tanh(), t.sigmoid()]))(x), [-1.0, 1.0, 1.0, 0.0, 1.0, 1.0])
    same(jit(lambda t: F.gelu(t, approximate="tanh"))(T([-30.0, 30.0])), [0.0, 30.0])


def test_variance_does_not_cancel(jit):
    got = jit(lambda t: F.layer_norm(t, (64,)))(T([9999.0, 10001.0]).repeat(32))
    torch.testing.assert_close(got, T([-1.0, 1.0]).repeat(32), rtol=0, atol=2e-3)


def test_half_precision_sums_accumulate_wide(jit):
    same(jit(lambda t: t.sum())(torch.ones(6000, dtype=torch.half)), 6000.0, torch.half)
    same(jit(lambda t: t.sum())(torch.ones(1000, dtype=torch.bfloat16)), 1000.0, torch.bfloat16)


def test_slice_bounds_are_clamped(jit):
    same(
        jit(lambda t: torch.cat([t[-50:2] + 1, t[3:50] + 1, t[:-50] + 1, t[4:1] + 1]))(
            torch.arange(5)
        ),
        [1, 2, 4, 5],
    )


def test_rank_zero_with_a_dim(jit):
    same(
        jit(lambda s: torch.stack([s.mean(-1), s.cumsum(-1), s.softmax(0)]))(T(7.0)),
        [7.0, 7.0, 1.0],
    )


def test_reductions_of_nothing(jit):
    same(jit(lambda t: torch.cat([t.mean(1), t.sum(1)]))(torch.empty(2, 0)), [nan, nan, 0.0, 0.0])


def test_a_stride_of_zero_on_a_later_call(jit):
    f = jit(lambda t: t + 1)
    f(torch.zeros(2, 2))
    same(f(T([5.0, 6.0, 7.0, 8.0])[:1].expand(2, 2)), [[6.0, 6.0], [6.0, 6.0]])


def test_a_bad_index_in_a_threaded_kernel(jit):
    f = jit(lambda table, ids: table[ids] + 1)
    fails(f, torch.ones(4, 8), torch.arange(200_000) % 5)
    same(f(torch.ones(4, 8), torch.arange(200_000) % 4).amin(), 2.0)


def test_a_python_float_is_not_frozen():
    f = front_ends.backend(lambda t, c: (t * c).clamp(max=c))
    same(torch.cat([f(T([9.0]), c) for c in (1.0, 2.0, 3.0, 4.0)]), [1.0, 2.0, 3.0, 4.0])


def test_scalars_promote(jit):
    same(jit(lambda t: t * 0.25)(T([4, 7])), [1.0, 1.75])
    same(jit(lambda t: t >= 4.5)(T([4, 7])), [False, True])
    same(jit(lambda t: t + 3)(T([False, True])), [3, 4])


def test_an_attention_row_with_every_key_masked(jit):
    attend = jit(lambda o, mask: F.scaled_dot_product_attention(o, o, o, mask))
    same(
        attend(torch.ones(1, 1, 2, 4), T([[True, False], [False, False]]))[0, 0],
        [[1.0] * 4, [0.0] * 4],
    )


def test_a_loop_of_no_trips_keeps_its_start(jit):
    def function(x, i):
        start = x + 1
        _, end = torch.while_loop(lambda i, a: i < 0, lambda i, a: (i + 1, a * 2), (i, start))
        return torch.cat([end * 10, start - 1])

    same(jit(function)(T([1.0, 2.0]), T(0)), [20.0, 30.0, 1.0, 2.0])


# More of each kind, against eager PyTorch.


def divisions(a, b):
    signed = [a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a / b, a // -3, 7 % b]
    return *signed, a.float() // b, a.float() % b, a.int() // 2, (a * 2**60) // (2**59 + 1)


def nans(x):
    extremes = [x.max(), x.min(), *x.max(1), *x.min(0), x.amin(1), x.argmax(1), x.argmin(0)]
    bounded = [x.clamp(-1, 1), x.minimum(-x), F.relu6(x), F.max_pool1d(x, 2), x.sort(1).values]
    return *extremes, *bounded, x == x, x != x, ~(x < 0), x.softmax(1), x.cumsum(1)


def algebra(x):
    identities = [x / x, x * 0 + 1, 0 / x, x + -x, x**0, (x + 1e30) - 1e30, x.exp().log()]
    return *identities, 1 / (x * 0), 1 / (x + 0), 1 / (0 - x), torch.where(x > 0, x, 0 * x)


def large(x):
    rows = [x.softmax(0), x.log_softmax(0), x.logsumexp(0)]
    return *rows, F.silu(x), F.softplus(x), F.logsigmoid(x), F.elu(x), F.mish(x), x.erf(), x.expm1()


def spreads(x):
    return x.var(1), x.std(1), F.group_norm(x[None], 2), F.instance_norm(x[None])


def halves(x):
    return x.mean(), x.sum(0), x.cumsum(0)[-1], x @ x, x.softmax(0), x.norm()


def clamped(x):
    parts = [x[-9:9], x[3:1], x[5:], x[:-9], x[1:99:2], x.narrow(0, -2, 2), *x.split(99)]
    return [part + 1 for part in parts]


def rank_zero(s):
    return s.sum(0), s.amax(-1), s.argmax(0), s.log_softmax(-1), s.flip(0), s.prod(0), *s.sort(0)


def nothing(x):
    reduced = [x.sum(), x.prod(1), x.any(1), x.all(1), x.softmax(1), x.cumsum(1), x.amax(0)]
    return *reduced, x @ x.T, torch.cat([x, x + 1], 1), x.logsumexp(1)


def promotions(i, b):
    wide = T(1.5, dtype=torch.float64)
    mixed = [i / 2, i * True, b * 2.5, b + b, i.int() + i[0], i.half() * wide, i + wide, 2.0**i]
    return *mixed, i == 4.5, i.to(torch.uint8) + 250, i.clamp(max=4.5), b.sum(), i.sqrt()


def masked_rows(q, mask):
    added = torch.zeros(2, 2).masked_fill(~mask, -inf)
    return [F.scaled_dot_product_attention(q, q, q, it) for it in (mask, added)]


SPECIAL = [[2.0, nan, -8.0, nan], [inf, -0.0, 0.0, -inf]]
KINDS = {
    divisions: lambda: (T([-7, -6, 7, 0, 5]), T([2, -4, -2, 3, 5])),
    nans: lambda: (T(SPECIAL),),
    algebra: lambda: (T(SPECIAL),),
    large: lambda: (T([-1e4, -90.0, 0.0, 90.0, 1e4]),),
    spreads: lambda: (T([9999.0, 10001.0]).repeat(4, 32).double(),),
    halves: lambda: (torch.ones(3000, dtype=torch.bfloat16),),
    clamped: lambda: (torch.arange(5),),
    rank_zero: lambda: (T(7.0),),
    nothing: lambda: (torch.empty(2, 0),),
    promotions: lambda: (T([4, 7]), T([False, True])),
    masked_rows: lambda: (torch.randn(1, 1, 2, 4), T([[True, False], [False, False]])),
}


@pytest.mark.parametrize("function", KINDS)
def test_others_of_each_kind(function):
    front_ends.assert_like_eager(front_ends.backend(function), function, KINDS[function])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: F.embedding(ids, x),
        lambda x, ids: x.gather(1, ids[None]),
        lambda x, ids: x.index_add(0, ids, x[:2]),
        lambda x, ids: x.clone().index_fill_(1, ids, 0),
    ],
)
def test_every_way_to_index_reports_a_bad_index(function):
    compiled, x = front_ends.backend(function), torch.randn(3, 3)
    fails(compiled, x, T([0, 3]))
    torch.testing.assert_close(compiled(x, T([0, 2])), function(x, T([0, 2])))


def test_any_strides_on_a_later_call(jit):
    def function(x):
        return x.reshape(-1).cumsum(0), x @ x, x.sum(0)

    compiled, base = jit(function), torch.randn(8, 8)
    for x in (base[:4, :4].clone(), base[::2, 1::2], base[4:, :4].T, base[0, :4].expand(4, 4)):
        torch.testing.assert_close(compiled(x), function(x))
