"""Reductions, matrices, views, indexing and memory operations, against PyTorch."""

from itertools import product
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

import hostjit
from oracle import DTYPES, FLOATS, NAMES, NUMBERS, Case, check, random

f32, i64 = torch.float32, torch.int64
SPECIAL_ROWS = torch.tensor(
    [[1, nan, 3, nan], [inf, 1, inf, 0], [-inf] * 4, [inf, -inf, 0, 0], [-inf, 2, 2, -1e30]]
).repeat(1, 5)

sizes = pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])


def wide(function, *operands):
    """Computed in f64 and rounded once, since PyTorch's own sums of halves round on the way."""
    if not operands[0].is_floating_point():
        return function(*operands)
    return function(*(operand.double() for operand in operands)).to(operands[0].dtype)


@sizes
@pytest.mark.parametrize("name", ["sum", "mean", "amax", "amin"])
def test_reductions(engine, name, symbolic):
    def case(x, dims, keepdim=False):
        text = f"{name}({{}}, dims={dims}, keepdim={str(keepdim).lower()})"
        return Case(text, (x,), wide(lambda it: getattr(torch, name)(it, dims, keepdim), x))

    cases = [case(random(dtype, 3, 37), [-1]) for dtype in (FLOATS if name == "mean" else DTYPES)]
    x = random(f32, 3, 5, 19)
    cases += [case(x, *it) for it in product([[0], [1], [0, 2], [1, 2], []], [False, True])]
    cases += [case(SPECIAL_ROWS, [1]), case(SPECIAL_ROWS, [0]), case(random(f32), [-1])]
    cases += [case(random(f32, 0, 3), [1]), Case(name + "({})", (x,), getattr(torch, name)(x))]
    if name in ("sum", "mean"):
        cases += [case(random(f32, 2, 0), [1]), case(torch.ones(6000, dtype=torch.half), [0])]
    check(engine, cases, symbolic=symbolic)


@sizes
def test_argmax_and_cumsum(engine, symbolic):
    cases = []
    inputs = [(random(dtype, 3, 37), 1) for dtype in NUMBERS]
    inputs += [(random(f32, 4, 3, 9), 0), (SPECIAL_ROWS, 1), (SPECIAL_ROWS, -2), (random(f32), 0)]
    for x, dim in [*inputs, (random(f32, 0, 3), 1)]:
        cases.append(Case(f"argmax({{}}, dim={dim})", (x,), x.argmax(dim)))
        cases.append(
            Case(f"cumsum({{}}, dim={dim})", (x,), wide(lambda it, d=dim: it.cumsum(d), x))
        )
    x, mask = random(f32, 4, 9), random(torch.bool, 21)
    cases.append(Case("argmax({})", (x,), x.argmax()))
    cases.append(Case("argmax({}, dim=0, keepdim=true)", (x,), x.argmax(0, keepdim=True)))
    cases.append(Case("cumsum({}, dim=0)", (mask,), mask.cumsum(0)))
    check(engine, cases, symbolic=symbolic)


@pytest.mark.parametrize(("dtype", "least"), [(f32, -140), (torch.float64, -800)])
def test_softmax_keeps_the_smallest_weights(dtype, least):
    x = torch.linspace(least, -40, 4001, dtype=dtype)
    x[0], x[1] = 0, -inf
    text = f"func @f(%x: {NAMES[dtype]}[N]) {{ %y = softmax(%x, dim=0) return %y }}"
    limits = torch.finfo(dtype)
    # The sum of the weights rounds to 1.
    expected = x.double().exp().to(dtype)
    torch.testing.assert_close(
        hostjit.compile(text)(x), expected, rtol=2 * limits.eps, atol=limits.tiny * limits.eps
    )
    assert 0 < expected[expected > 0].min() < limits.tiny


@sizes
def test_softmax(engine, symbolic):
    inputs = [(random(dtype, 3, 37), -1) for dtype in FLOATS]
    inputs += [(random(f32, 4, 3, 9) * 100, 1), (SPECIAL_ROWS, 1), (SPECIAL_ROWS, 0)]
    inputs += [(random(f32), 0), (random(f32, 0, 3), 1), (random(f32, 3, 0), 1)]
    cases = [Case(f"softmax({{}}, dim={dim})", (x,), x.softmax(dim)) for x, dim in inputs]
    check(engine, cases, symbolic=symbolic)


@sizes
def test_layer_norm(engine, symbolic):
    cases = []
    for dtype in FLOATS:
        operands = random(dtype, 3, 37), random(dtype, 37), random(dtype, 37).flip(0)
        expected = wide(lambda x, w, b: F.layer_norm(x, [37], w, b), *operands)
        cases.append(Case("layer_norm({}, {}, {})", operands, expected))
    x, weight = random(f32, 2, 3, 5), random(f32, 3, 5)
    expected = F.layer_norm(x, [3, 5], weight, eps=0.5)
    cases.append(Case("layer_norm({}, {}, dims=[-2, -1], eps=0.5)", (x, weight), expected))
    for x in (SPECIAL_ROWS[:4], random(f32, 0, 4), torch.tensor([9999.0, 10001.0]).repeat(32)):
        cases.append(Case("layer_norm({})", (x,), F.layer_norm(x.double(), x.shape[-1:]).float()))
    check(engine, cases, symbolic=symbolic)


@sizes
def test_matmul(engine, symbolic):
    shapes = [
        ((7,), (7,)),
        ((7,), (7, 3)),
        ((3, 7), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 3, 7), (7, 5)),
        ((2, 1, 3, 7), (4, 7, 5)),
        ((3, 0), (0, 5)),
        ((0, 7), (7, 5)),
        ((33, 17), (17, 65)),
    ]
    pairs = [(random(f32, *a), random(f32, *b)) for a, b in shapes]
    pairs += [(random(dtype, 5, 9), random(dtype, 9, 4)) for dtype in NUMBERS]
    cases = [Case("matmul({}, {})", pair, wide(torch.matmul, *pair)) for pair in pairs]
    check(engine, cases, symbolic=symbolic)


@sizes
def test_linear(engine, symbolic):
    cases = []
    for dtype, shape in [*product(FLOATS, [(5, 9)]), (f32, (9,)), (f32, (2, 3, 9)), (f32, (0, 9))]:
        x, weight, bias = random(dtype, *shape), random(dtype, 4, 9), random(dtype, 4)
        cases.append(Case("linear({}, {})", (x, weight), wide(F.linear, x, weight)))
        cases.append(Case("linear({}, {}, {})", (x, weight, bias), wide(F.linear, x, weight, bias)))
    check(engine, cases, symbolic=symbolic)


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (19, 70), (64, 256)])
def test_linear_with_constant_weights_at_any_number_of_rows(engine, inputs, outputs):
    weights = {"w": random(f32, outputs, inputs), "b": random(f32, outputs)}
    text = f"""func @f(%x: f32[B, {inputs}]) {{
      %w = constant(name="w") : f32[{outputs}, {inputs}]
      %b = constant(name="b") : f32[{outputs}]
      %y = linear(%x, %w, %b)
      %z = relu(%y)
      return %z
    }}"""
    function = hostjit.compile(text, engine=engine, weights=weights)
    for rows in (0, 1, 2, 5, 6, 7, 13, 100):
        for x in (random(f32, rows, inputs), random(f32, inputs, rows).T):
            expected = wide(F.linear, x, *weights.values()).relu()
            torch.testing.assert_close(function(x), expected, rtol=1e-5, atol=3e-5)


@sizes
def test_views(engine, symbolic):
    x = random(f32, 4, 6, 2)
    turned = x.permute(2, 0, 1)
    cases = [
        Case("reshape({}, shape=[-1, 3])", (x,), x.reshape(-1, 3)),
        Case("reshape({}, shape=[48])", (turned,), turned.reshape(48)),
        Case("view({}, shape=[2, 24])", (turned,), turned.view(2, 24)),
        Case("viewable({}, shape=[2, 24])", (turned,), True),
        Case("viewable({}, shape=[8, 6])", (turned,), False),
        Case("permute({}, dims=[-1, 0, 1])", (x,), turned),
        Case("select({}, dim=1, index=-2)", (x,), x[:, -2]),
        Case("expand({}, shape=[3, -1, 5, 2])", (x[:, :1],), x[:, :1].expand(3, -1, 5, 2)),
        Case("shard({}, dim=1, index=1, count=4)", (x,), x[:, 1:3]),
        Case("size({}, dim=-2)", (x,), 6),
    ]
    for start, stop, step in [(1, 5, 2), (-50, 2, 1), (3, 50, 4), (4, 1, 1), (-3, -1, 1)]:
        expected = x[:, start:stop:step]
        text = "slice({}, dim=1, start={}, stop={}, step={})"
        cases.append(Case(text, (x, start, stop, step), expected))
        cases.append(Case(text.format("{}", start, stop, step), (x,), expected))
    check(engine, cases, symbolic=symbolic)


@sizes
def test_indexing(engine, symbolic):
    ids, rows, columns = (
        torch.tensor([3, 0, 3]),
        torch.tensor([[-1], [2]]),
        torch.tensor([0, -6, 5]),
    )
    cases = []
    for dtype in DTYPES:
        x = random(dtype, 4, 6, 2)
        cases.append(Case("index_select({}, {}, dim=1)", (x, ids), x[:, ids]))
        cases.append(Case("index({}, {}, {})", (x, rows, columns), x[rows, columns]))
        cases.append(Case("load({}, 1, {}, 0)", (x, -1), x[1, -1, 0].item()))
        cases.append(Case("item({})", (x[:1, 2, 1],), x[0, 2, 1].item()))
    x, grid = random(f32, 4, 21), torch.tensor([[1, 2], [0, 3]], dtype=torch.int32)
    cases.append(Case("index_select({}, {}, dim=0)", (x, grid), x[grid]))
    cases.append(Case("index_select({}, {}, dim=0)", (x, ids[0]), x[3:]))
    cases.append(Case("index_select({}, {}, dim=0)", (x, ids[:0]), x[:0]))
    check(engine, cases, symbolic=symbolic)


def test_new_tensors(engine):
    cases = [Case("arange({})", (count,), torch.arange(count)) for count in (0, 1, 37)]
    for dtype, name in NAMES.items():
        cases.append(Case(f"full({{}}) : {name}[2, 9]", (2.5,), torch.full([2, 9], 2.5).to(dtype)))
        parts = random(dtype, 2, 3), random(torch.int8, 2, 0), random(torch.uint8, 2, 5)
        cases.append(Case("concat({}, {}, {}, dim=-1)", parts, torch.cat(parts, -1)))
    values = [[1.5, -inf], [0.0, 4.0]]
    cases.append(Case(f"constant(values={values}) : f32[2, 2]", (), torch.tensor(values)))
    check(engine, cases)


def test_writes(engine):
    text = """func @f(inout %t: f32[N, N], %value: f64) {
      %turned = permute(%t, dims=[1, 0])
      add(%t, %turned, out=%t)
      store(%t, %value, 0, -1)
      %copy = alloc(order=[1, 0]) : f32[N, N]
      matmul(%t, %t, out=%copy)
      %row = select(%t, dim=0, index=1)
      full(0.0, out=%row)
      return %copy
    }"""
    t = random(f32, 5, 5)
    expected = t + t.T
    expected[0, -1] = 7
    torch.testing.assert_close(hostjit.compile(text, engine=engine)(t, 7), expected @ expected)
    expected[1] = 0
    torch.testing.assert_close(t, expected)


@pytest.mark.parametrize(
    ("operation", "bad"),
    [("index_select(%x, %ids, dim=0)", -1), ("index(%x, %ids)", 4), ("index(%x, %ids)", -5)],
)
def test_a_bad_index_is_an_error_even_on_another_thread(engine, operation, bad):
    text = f"func @f(%x: f32[4, 8], %ids: i64[N]) {{\n %y = {operation}\n return %y\n}}"
    function = hostjit.compile(text, engine=engine)
    x, ids = random(f32, 4, 8), torch.arange(50_000) % 4
    with pytest.raises(hostjit.RunError, match="index"):
        function(x, torch.cat([ids, torch.tensor([bad])]))
    assert function.stats()["live_bytes"] == 0
    assert torch.equal(function(x, ids), x[ids])


def test_assert(engine):
    text = 'func @f(%c: bool) {\n assert(%c, message="no good")\n return\n}'
    function = hostjit.compile(text, engine=engine)
    assert function(True) is None
    with pytest.raises(hostjit.Error, match="no good"):
        function(False)
