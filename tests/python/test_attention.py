"""The `attention` operation, against PyTorch in f64."""

from itertools import product
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

import hostjit
from oracle import FLOATS, Case, check, random

attend = F.scaled_dot_product_attention


def case(q, k, v, mask=None, causal=False, scale=None):
    text = "attention({}, {}, {}" + ", {}" * (mask is not None) + ", causal=true" * causal
    text += ")" if scale is None else f", scale={scale})"
    bias = torch.zeros(q.shape[-2], k.shape[-2], dtype=torch.float64)
    if mask is not None:
        bias = bias + (torch.where(mask, 0.0, -inf) if mask.dtype == torch.bool else mask)
    if causal:
        bias = bias + torch.full(bias.shape[-2:], -inf).triu(1)
    batch = torch.broadcast_shapes(*(x.shape[:-2] for x in (q, k, v)))
    wide = [x.double().expand(*batch, *x.shape[-2:]) for x in (q, k, v)]
    operands = (q, k, v) if mask is None else (q, k, v, mask)
    return Case(text, operands, attend(*wide, bias, scale=scale).to(q.dtype))


def operands(queries, keys, depth, width, dtype=torch.float32, batch=(2,)):
    shapes = (queries, depth), (keys, depth), (keys, width)
    return [random(dtype, *batch, *shape).roll(at) for at, shape in enumerate(shapes)]


@pytest.mark.parametrize("symbolic", [False, True])
def test_sizes_around_every_block(engine, symbolic):
    sizes = product([1, 3, 16, 23, 81], [1, 64, 135], [(32, 32), (5, 75)], [False, True])
    cases = [case(*operands(q, k, *widths), causal=causal) for q, k, widths, causal in sizes]
    check(engine, cases, symbolic=symbolic)


@pytest.mark.parametrize("dtype", FLOATS)
def test_masks(engine, dtype):
    cases = []
    for queries in (1, 40):
        inputs = operands(queries, 150, 16, 24, dtype, (2, 3))
        for shape in [(), (150,), (queries, 1), (2, 1, 1, 150), (3, queries, 150)]:
            kept = random(torch.bool, *shape)
            bias = torch.where(kept, random(dtype, *shape), -inf)
            cases += [case(*inputs, kept), case(*inputs, bias, causal=True, scale=0.4)]
        window = (torch.arange(150) - 90).abs() < torch.arange(queries)[:, None]
        least = torch.where(window, 0, torch.finfo(torch.float16).min).to(dtype)
        cases += [case(*inputs, window), case(*inputs, least, scale=0)]
    check(engine, cases)


def test_any_strides_and_broadcasts(engine):
    cases = []
    for queries, dtype in product((1, 19), (torch.float32, torch.float16)):
        q, k, v = inputs = operands(queries, 70, 16, 8, dtype, (2, 3))
        mask = random(torch.bool, 3, 70, queries).mT
        cases.append(case(*(x.mT.contiguous().mT for x in inputs), mask))
        cases.append(case(*(x.transpose(1, 2).contiguous().transpose(1, 2) for x in inputs)))
        cases.append(case(q[..., ::2], k[..., ::2, ::2], v[..., 1::2, 3:]))
        cases += [case(q, k[:, :1], v[:, :1], mask), case(q[:1], k[:, :1], v[:1])]
        cases.append(case(q, k[..., :1, :].expand_as(k), v[..., :1].expand_as(v)))
    check(engine, cases, symbolic=True)


def test_empty_sizes(engine):
    sizes = [(0, 4, 3, 2), (20, 0, 3, 2), (2, 0, 3, 2), (20, 4, 3, 0)]
    cases = [case(*operands(*it)) for it in sizes] + [case(*operands(2, 3, 4, 5, batch=(0,)))]
    for queries in (2, 20):
        q, k, v = operands(queries, 7, 0, 3)
        cases.append(
            Case("attention({}, {}, {})", (q, k, v), v.mean(1, True).repeat(1, queries, 1))
        )
    check(engine, cases)
    check(engine, cases, symbolic=True)


def test_large_scores_do_not_overflow_and_nan_is_kept(engine):
    cases = []
    for queries in (2, 20):
        q, k, v = operands(queries, 200, 8, 8, torch.float64)
        cases.append(case(q, k * torch.arange(200)[:, None], v, scale=30))
        spoiled = q.clone()
        spoiled[0, 1, 2] = nan
        cases.append(case(spoiled, k, v))
    check(engine, cases)


def test_it_holds_no_score_matrix():
    text = "func @f(%x: f32[L, 8]) {\n %y = attention(%x, %x, %x)\n return %y\n}"
    function, x = hostjit.compile(text), random(torch.float32, 2000, 8)
    torch.testing.assert_close(function(x), attend(x, x, x))
    assert (function.stats()["peak_bytes"], function.stats()["allocations"]) == (0, 0)
    assert torch.equal(hostjit.compile(text, threads=1)(x), hostjit.compile(text, threads=3)(x))


REPEATED = """func @f(%q: f32[B, 6, L, 8], inout %k: f32[B, 2, 1, S, 8], %m: bool[{mask}]) {{
  %spread = expand(%k, shape=[B, 2, 3, S, 8])
  %repeated = reshape(%spread, shape=[B, 6, S, 8])
  {between}
  %y = attention(%q, %repeated, %repeated, %m)
  return %y
}}"""


@pytest.mark.parametrize("between", ["", "full(0.0, out=%k)"])
@pytest.mark.parametrize("mask_shape", [(9,), (2, 1, 3, 9), (6, 1, 9)])
def test_repeated_heads_are_copied_only_if_they_change(between, mask_shape):
    sizes = ", ".join({2: "B", 3: "L", 9: "S"}.get(size, str(size)) for size in mask_shape)
    function = hostjit.compile(REPEATED.format(mask=sizes, between=between))
    q, k = random(torch.float32, 2, 6, 3, 8), random(torch.float32, 2, 2, 9, 8)
    mask = random(torch.bool, *mask_shape)
    expected = attend(q, k, k, mask.expand(2, 6, 3, 9), enable_gqa=True)
    torch.testing.assert_close(function(q, k[:, :, None], mask), expected)
    assert (function.stats()["peak_bytes"] > 0) == bool(between)


def test_the_destination_may_be_an_operand(engine):
    text = "func @f(inout %x: f32[L, 8]) {\n attention(%x, %x, %x, out=%x)\n return\n}"
    x = random(torch.float32, 8, 100).T
    expected = attend(x, x, x)
    hostjit.compile(text, engine=engine)(x)
    torch.testing.assert_close(x, expected)


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ("i64[2, 4]; i64[3, 4]; i64[3, 5]", "tensors of floats"),
        ("f32[4]; f32[4]; f32[4]", "rank 2 or more"),
        ("f16[2, 4]; f32[3, 4]; f32[3, 5]", "equal dtypes"),
        ("f32[1, 2, 4]; f32[3, 4]; f32[3, 5]", "equal dtypes and ranks"),
        ("f32[2, 4]; f32[3, 6]; f32[3, 5]", "of one width"),
        ("f32[2, 4]; f32[3, 4]; f32[7, 5]", "one value for each key"),
        ("f32[2, 2, 4]; f32[3, 3, 4]; f32[1, 3, 5]", "batches that broadcast"),
        ("f32[2, 4]; f32[3, 4]; f32[3, 5]; i64[2, 3]", "a mask of bool"),
        ("f32[2, 4]; f32[3, 4]; f32[3, 5]; bool[3, 2]", "a mask that broadcasts"),
        ("f32[2, 4]; f32[3, 4]; f32[3, 5]; bool[1, 2, 3]", "a mask that broadcasts"),
    ],
)
def test_refusals(types, message):
    parameters = {f"%a{at}": it for at, it in enumerate(types.split("; "))}
    signature = ", ".join(map(": ".join, parameters.items()))
    with pytest.raises(hostjit.ProgramError, match=message):
        hostjit.compile(
            f"func @f({signature}) {{\n %y = attention({', '.join(parameters)})\n return %y\n}}"
        )


class Attention(torch.nn.Module):
    def forward(self, q, k, v, mask):
        return attend(q, k, v, mask, enable_gqa=True)


@pytest.mark.parametrize(
    ("key_heads", "value_heads", "mask_shape"),
    [(2, 2, (6, 5, 9)), (2, 3, (5, 9)), (1, 3, (2, 1, 1, 9))],
)
def test_grouped_queries_from_torch(key_heads, value_heads, mask_shape):
    shapes = (2, 6, 5, 8), (2, key_heads, 9, 8), (2, value_heads, 9, 4), mask_shape
    arguments = tuple(random(torch.float32, *shape) for shape in shapes)
    compiled = hostjit.from_torch(Attention(), arguments)
    torch.testing.assert_close(compiled(*arguments), Attention()(*arguments))


def test_one_head_that_is_expanded_to_one_still_broadcasts():
    text = """func @f(%q: f32[2, 4, 3, 8], %k: f32[2, 1, 5, 8]) {
      %v = view(%k, shape=[2, 1, 1, 5, 8])
      %e = expand(%v, shape=[2, 1, 1, 5, 8])
      %m = reshape(%e, shape=[2, 1, 5, 8])
      %y = attention(%q, %m, %m)
      return %y
    }"""
    q, k = torch.randn(2, 4, 3, 8), torch.randn(2, 1, 5, 8)
    every = k.expand(2, 4, 5, 8)
    torch.testing.assert_close(hostjit.compile(text)(q, k), attend(q, every, every))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_f32_queries_read_a_16_bit_cache(engine, dtype):
    cases = []
    for queries, group, width in product((1, 2, 40), (1, 3, 5), (64, 48, 7)):
        q = operands(queries, 1, width, 1, batch=(2, group))[0]
        _, k, v = operands(1, 150, width, width, dtype, (2, 1))
        cases += [case(q, k, v, random(torch.bool, 2, group, 1, 150))]
    check(engine, cases, symbolic=True)
