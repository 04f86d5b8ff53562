"""Windows, products, indexed updates and sorting, against PyTorch."""

from itertools import product
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

import hostjit
from oracle import DTYPES, NUMBERS, Case, check, random, special_values

f32 = torch.float32
sizes = pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])


def flag(value):
    return str(value).lower()


@sizes
def test_unfold(engine, symbolic):
    x = random(f32, 3, 11, 7)
    cases = [
        Case(f"unfold({{}}, dim={dim}, size={size}, step={step})", (x,), x.unfold(dim, size, step))
        for dim, size, step in [(1, 3, 1), (-1, 2, 3), (0, 3, 2**40), (1, 0, 2), (2, 1, 2)]
    ]
    dilated = x.unfold(1, 7, 2)[..., ::3]
    cases.append(Case("unfold({}, dim=1, size=3, step=2, dilation=3)", (x,), dilated))
    cases.append(Case("unfold({}, dim=1, size={}, step={})", (x, 4, 3), x.unfold(1, 4, 3)))
    check(engine, cases, symbolic=symbolic)


def test_convolution_and_pooling_from_windows(engine):
    text = """func @main(%x: f32[C, H, W], %w: f32[4, 9*C]) {
      %rows = unfold(%x, dim=1, size=3, step=2)
      %windows = unfold(%rows, dim=2, size=3, step=2)
      %pooled = amax(%windows, dims=[3, 4])
      %last = permute(%windows, dims=[1, 2, 0, 3, 4])
      %patches = reshape(%last, shape=[size(%last, 0), size(%last, 1), 9*C])
      %y = linear(%patches, %w)
      return %pooled, %y
    }"""
    x, w = random(f32, 5, 12, 9), random(f32, 4, 5, 3, 3)
    pooled, y = hostjit.compile(text, engine=engine)(x, w.flatten(1))
    torch.testing.assert_close(pooled, F.max_pool2d(x, 3, 2))
    torch.testing.assert_close(y.permute(2, 0, 1), F.conv2d(x, w, stride=2))


@sizes
def test_prod(engine, symbolic):
    def case(x, dim):
        wide = x.double().prod(dim).to(x.dtype) if x.is_floating_point() else x.prod(dim)
        return Case(f"prod({{}}, dims=[{dim}])", (x,), wide)

    cases = [case(random(dtype, 3, 5), -1) for dtype in DTYPES]
    cases += [case(random(f32, 19, 37), dim) for dim in (0, 1)]
    cases += [case(torch.full((70,), 3), 0), case(random(f32, 2, 0), 1), case(random(f32), 0)]
    cases += [case(torch.tensor([[0, inf], [-0.0, 2], [nan, 1], [-inf, 2]]), 1)]
    check(engine, cases, symbolic=symbolic)


def put_case(x, values, *indices, accumulate=False):
    text = f"index_put({', '.join(['{}'] * (2 + len(indices)))}, accumulate={flag(accumulate)})"
    return Case(text, (x, values, *indices), x.index_put(indices, values, accumulate))


@sizes
@pytest.mark.parametrize("accumulate", [False, True])
def test_index_put(engine, symbolic, accumulate):
    rows = torch.tensor([4, -5, 2])
    operands = [(random(dtype, 5, 19), random(dtype, 3, 19), rows) for dtype in DTYPES]
    x = random(f32, 5, 6, 7)
    operands += [
        (x, random(f32, 3, 2, 7), rows[:, None], torch.tensor([1, -1], dtype=torch.int32)),
        (x, random(f32, 3), rows, rows + 1, rows - 1),
        (x, random(f32), rows),
        (x, random(f32, 6, 1), torch.tensor(3)),
        (x.permute(2, 1, 0), random(f32, 5, 6).T, rows),
        (x, random(f32, 0, 6, 7), rows[:0]),
    ]
    check(engine, [put_case(*it, accumulate=accumulate) for it in operands], symbolic=symbolic)


def test_equal_indices_add_up_or_leave_the_last(engine):
    count = 200 if engine == "interp" else 20000
    rows = torch.arange(count) % 3
    values = torch.arange(count * 40).reshape(count, 40)
    x = torch.zeros(3, 40, dtype=torch.int64)
    cases = [put_case(x, values, rows, accumulate=True)]
    last = x.clone()
    last[rows[-3:]] = values[-3:]
    cases.append(Case("index_put({}, {}, {})", (x, values, rows), last))
    # Transposed indices are still taken row by row.
    grid = torch.tensor([[0, 1, 1], [1, 2, 0]]).T
    operands = (torch.zeros(3), torch.arange(6.0).reshape(3, 2), grid)
    cases.append(Case("index_put({}, {}, {})", operands, torch.tensor([5.0, 4, 3])))
    check(engine, cases)


def test_scatter_reads_its_operands_before_it_writes(engine):
    text = """func @main(inout %t: i64[N]) {
      scatter(%t, %t, %t)
      scatter(%t, %t, %t, accumulate=true)
      return
    }"""
    t = torch.tensor([2, 0, 3, 1, -1])
    expected = t.index_put((t,), t)
    expected = expected.index_put((expected,), expected, accumulate=True)
    hostjit.compile(text, engine=engine)(t)
    assert t.tolist() == expected.tolist()


def sort_case(x, dim, descending, count=None):
    text = f"argsort({{}}, dim={dim}, descending={flag(descending)}"
    expected = torch.argsort(x, dim=dim, descending=descending, stable=True)
    if count is None:
        return Case(text + ")", (x,), expected)
    return Case(f"{text}, count={count})", (x,), expected.narrow(dim, 0, count))


@sizes
def test_argsort(engine, symbolic):
    cases = []
    for dtype, descending in product(DTYPES, [False, True]):
        special = special_values(dtype)
        long = torch.cat([special, random(dtype, 600), special])
        cases += [sort_case(special.repeat(2), 0, descending), sort_case(long, 0, descending)]
        cases.append(sort_case(long, 0, descending, 9))
    x = random(f32, 4, 50, 3)
    cases += [sort_case(x, dim, True, count) for dim in range(3) for count in (None, 0, 2)]
    cases += [sort_case(random(dtype, 5, 7).T, -1, False) for dtype in NUMBERS[:2]]
    cases += [sort_case(random(f32, 0, 3), dim, False) for dim in (0, 1)]
    cases += [sort_case(torch.tensor([-nan, 1, nan, -inf]), 0, False)]
    cases += [sort_case(random(f32, 40, 300), 1, False)]
    check(engine, cases, symbolic=symbolic)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%r = unfold(%x, dim=0, size=%n)", "a window that fits"),
        ("%r = unfold(%x, dim=0, size=2, dilation=4)", "a window that fits"),
        ("%r = unfold(%x, dim=0, size=2, step=%n - 5)", "a positive step"),
        ("%r = argsort(%x, count=%n)", "a count of at most"),
        ("%r = argsort(%x, count=0 - %n)", "cannot be negative"),
        ("%r = index_put(%x, %x, %i)", "out of range"),
        ("%r = index_put(%x, %i, %i)", "values of its operand's dtype"),
        ("%r = index_put(%x, %x, %x)", "indices of i64 or i32"),
        ("%r = index_put(%x, %x, %i, %i)", "at most one index"),
        ("scatter(%i, %i, %i)\n %r = copy(%x)", "read-only"),
        ("%r = expand(%x, shape=[2, 4])\n scatter(%r, %x, %i)", "overlaps itself"),
        ("%r = unfold(%x, dim=0, size=2)\n neg(%r, out=%r)", "windows of unfold"),
        (
            "%w = unfold(%x, dim=0, size=2)\n"
            "%r = for %k in range(0, 1, 1) carry(%c = %w) {\n neg(%c, out=%c)\n yield %c\n}",
            "windows of unfold",
        ),
    ],
)
def test_refusals(engine, body, message):
    text = f"func @main(inout %x: f32[4], %i: i64[4], %n: i64) {{\n {body}\n return %r\n}}"
    with pytest.raises(hostjit.Error, match=message):
        hostjit.compile(text, engine=engine)(torch.zeros(4), torch.tensor([0, 1, 4, 2]), 5)
