"""Element-wise operations and type promotion, against PyTorch."""

import operator
from functools import partial
from itertools import product
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

import hostjit
from oracle import DTYPES, FLOATS, INTEGERS, NAMES, NUMBERS, Case, check, random, special_values

BITS = [*INTEGERS, torch.bool]
DIVISIONS = ["floordiv", "rem", "fmod"]
ROUNDINGS = ["floor", "ceil", "round", "trunc"]
UNARY = {
    "neg({})": (torch.neg, NUMBERS),
    "abs({})": (torch.abs, NUMBERS),
    "relu({})": (torch.relu, NUMBERS),
    "not({})": (torch.bitwise_not, BITS),
    "copy({})": (torch.clone, DTYPES),
} | {
    f"{name}({{}})": (getattr(torch, name), DTYPES)
    for name in ("exp", "log", "sqrt", "rsqrt", "tanh", "erf", "sigmoid", "sin", "cos")
}
UNARY |= {f"{name}({{}})": (getattr(torch, name), DTYPES) for name in ("log1p", "expm1")}
UNARY |= {f"{name}({{}})": (getattr(torch, name), NUMBERS) for name in ROUNDINGS}
BINARY = {
    "sub": (torch.sub, NUMBERS),
    "floordiv": (torch.floor_divide, NUMBERS),
    "rem": (torch.remainder, NUMBERS),
    "pow": (torch.pow, NUMBERS),
    "and": (torch.bitwise_and, BITS),
    "or": (torch.bitwise_or, BITS),
    "xor": (torch.bitwise_xor, BITS),
    "shift_left": (torch.bitwise_left_shift, INTEGERS),
    "shift_right": (torch.bitwise_right_shift, INTEGERS),
    "fmod": (torch.fmod, NUMBERS),
    "atan2": (torch.atan2, DTYPES),
    "copysign": (torch.copysign, DTYPES),
} | {
    name: (getattr(torch, name), DTYPES)
    for name in ("add", "mul", "div", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge")
}


@pytest.mark.parametrize("text", UNARY)
def test_unary_operations_on_special_values(engine, text):
    function, dtypes = UNARY[text]
    inputs = [special_values(dtype) for dtype in dtypes] + [random(dtypes[0], 0, 3)]
    check(engine, [Case(text, (x,), function(x)) for x in inputs], symbolic=True)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(engine, approximate):
    text = "gelu({})" if approximate == "none" else 'gelu({}, approximate="tanh")'
    cases = []
    for dtype in FLOATS:
        x = torch.cat([torch.linspace(-12, 12, 1001), torch.tensor([nan, -200, 6e4])]).to(dtype)
        cases.append(Case(text, (x,), F.gelu(x.double(), approximate=approximate).to(dtype)))
    check(engine, cases)


@pytest.mark.parametrize("name", BINARY)
def test_binary_operations_on_all_pairs_of_special_values(engine, name):
    function, dtypes = BINARY[name]
    cases = []
    for dtype in dtypes:
        a, b = special_values(dtype)[:, None], special_values(dtype)
        if name in DIVISIONS and dtype in INTEGERS:
            # PyTorch itself may trap on the least integer over -1.
            a, b = a[a[:, 0] != torch.iinfo(dtype).min], b[b != 0]
        elif name in DIVISIONS:
            # Where the quotient overflows, PyTorch's vector and scalar code disagree.
            a, b = a[:-2], b[:-2]
        cases.append(Case(name + "({}, {})", (a, b), function(a, b)))
    check(engine, cases, symbolic=True)


def test_roundings_of_ties_and_of_large_numbers(engine):
    x = torch.cat([torch.arange(-14, 15) / 4, torch.tensor([0.49999997, 2**23 - 0.5, 2**23 + 1])])
    inputs = product(ROUNDINGS, [x, x.double(), x.half()])
    cases = [Case(name + "({})", (it,), getattr(torch, name)(it)) for name, it in inputs]
    check(engine, cases, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["shift_left", "shift_right"])
def test_shifts_by_every_count(engine, name):
    pairs = [(special_values(it)[:, None], torch.arange(-2, 67).to(it)) for it in INTEGERS]
    check(engine, [Case(name + "({}, {})", pair, BINARY[name][0](*pair)) for pair in pairs])
    for dtype in ("f32", "bool"):
        with pytest.raises(hostjit.ProgramError, match="needs integers"):
            hostjit.compile(f"func @f(%a: {dtype}[2]) {{\n %b = {name}(%a, %a)\n return %b\n}}")


def test_zeros_keep_their_sign(engine):
    x = torch.tensor([0.0, -0.0] * 9)
    for text, expected in {
        "neg(%x)": -x,
        "abs(%x)": x.abs(),
        "sqrt(%x)": x.sqrt(),
        "tanh(%x)": x.tanh(),
        "erf(%x)": x.erf(),
        "sin(%x)": x.sin(),
        "log1p(%x)": x.log1p(),
        "expm1(%x)": x.expm1(),
        "round(%x)": x.round(),
        "fmod(%x, 2)": x.fmod(2),
        "atan2(%x, 1)": x.atan2(torch.ones(())),
        "copysign(3, %x)": x,
        "add(%x, 0.0)": x + 0.0,
        "mul(%x, -1)": x * -1,
    }.items():
        program = f"func @f(%x: f32[N]) {{\n %y = {text}\n return %y\n}}"
        result = hostjit.compile(program, engine=engine)(x)
        assert torch.equal(result.signbit(), expected.signbit()), text


@pytest.mark.parametrize("name", ["add", "div", "lt"])
def test_promotion_between_tensors(engine, name):
    function = BINARY[name][0]
    pairs = [(random(a, 5), random(b, 1, 5)) for a, b in product(DTYPES, DTYPES)]
    check(engine, [Case(name + "({}, {})", pair, function(*pair)) for pair in pairs])


@pytest.mark.parametrize("shape", [(5,), ()])
def test_promotion_with_rank_zero(engine, shape):
    pairs = [(random(a, *shape), torch.tensor(3).to(b)) for a, b in product(DTYPES, DTYPES)]
    check(engine, [Case("add({}, {})", pair, torch.add(*pair)) for pair in pairs])


@pytest.mark.parametrize("name", ["add", "mul", "div", "ge", "pow"])
def test_promotion_with_scalars(engine, name):
    function = BINARY[name][0]
    # PyTorch rounds the exponent of a half to a half, which the IR does not.
    fraction = 2.75 if name == "pow" else 2.7
    pairs = product([random(dtype, 19) for dtype in DTYPES], [True, 3, fraction])
    pairs = [(x, s) for x, s in pairs if name != "pow" or not isinstance(s, bool)]
    cases = [Case(name + "({}, {})", pair, function(*pair)) for pair in pairs]
    cases += [Case(f"{name}({{}}, {str(s).lower()})", (x,), function(x, s)) for x, s in pairs]
    check(engine, cases)


def test_a_scalar_is_not_rounded_to_a_half_before_it_multiplies(engine):
    x = torch.tensor([1e-3, -2e-3], dtype=torch.float16)
    check(engine, [Case("mul({}, 1e6)", (x,), x * 1e6), Case("div({}, 1e-6)", (x,), x / 1e-6)])


def test_where(engine):
    mask = random(torch.bool, 3, 1)
    others = [random(torch.int64, 1), random(torch.float16), 2, -inf]
    triples = [(mask, random(dtype, 5), other) for dtype in DTYPES for other in others]
    check(engine, [Case("where({}, {}, {})", it, torch.where(*it)) for it in triples])


def test_casts(engine):
    cases = []
    for source, target in product(DTYPES, DTYPES):
        x = special_values(source)
        if source in FLOATS and target in INTEGERS:
            # Beyond the target's range, C++ leaves PyTorch's result undefined.
            x = x[(x >= (0 if target == torch.uint8 else -100)) & (x <= 100)]
        cases.append(Case(f"cast({{}}, dtype={NAMES[target]})", (x,), x.to(target)))
    check(engine, cases, rtol=0, atol=0)


def test_scalar_arithmetic_is_pythons(engine):
    functions = {"div": operator.truediv, "rem": operator.mod, "maximum": max, "minimum": min}
    functions |= {name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "le")}
    cases = []
    for (name, function), pair in product(functions.items(), [(-7, 2), (7, -2), (-7.5, 2.0)]):
        cases.append(Case(name + "({}, {})", pair, function(*pair)))
    cases += [Case("pow({}, {})", (3, 4), 81), Case("sqrt({})", (16,), 4.0)]
    cases += [Case("cast({}, dtype=i64)", (-2.9,), -2), Case("not({})", (True,), False)]
    check(engine, cases)


@pytest.mark.parametrize("name", DIVISIONS)
def test_an_integer_divisor_of_zero_is_an_error(engine, name):
    text = f"func @f(%a: i32[N], %b: i32[N]) {{\n %c = {name}(%a, %b)\n return %c\n}}"
    function = partial(hostjit.compile(text, engine=engine), torch.ones(40, dtype=torch.int32))
    with pytest.raises(hostjit.RunError, match="zero"):
        function(torch.arange(39, -1, -1, dtype=torch.int32))
    assert function(torch.ones(40, dtype=torch.int32)).sum() == (40 if name == "floordiv" else 0)


def test_random_bits_are_philox(engine):
    def philox(key, counter):
        words, mask = [counter & 0xFFFFFFFF, counter >> 32 & 0xFFFFFFFF, 0, 0], 0xFFFFFFFF
        for round in range(10):
            a, b = 0xD2511F53 * words[0], 0xCD9E8D57 * words[2]
            low, high = key + round * 0x9E3779B9, (key >> 32) + round * 0xBB67AE85
            words = [
                (b >> 32 ^ words[1] ^ low) & mask,
                b & mask,
                (a >> 32 ^ words[3] ^ high) & mask,
                a & mask,
            ]
        return ((words[1] << 32 | words[0]) + 2**63) % 2**64 - 2**63

    # The first of Random123's known answers.
    assert philox(0, 0) % 2**64 == 0xE169C58D_6627E8D5
    numbers = special_values(torch.int64)
    expected = torch.tensor(
        [[philox(key, it) for it in numbers.tolist()] for key in numbers.tolist()]
    )
    check(engine, [Case("random_bits({}, {})", (numbers[:, None], numbers), expected)])
