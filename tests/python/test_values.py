"""Values that are easy to get silently wrong where a program meets its caller."""

import copy
import pickle
import re
import subprocess
import weakref
from fractions import Fraction

import numpy as np
import pytest

import hostjit


def program(body, parameters="%x: f32[N]"):
    return f"func @main({parameters}) {{\n  {body}\n  return %y\n}}"


@pytest.mark.parametrize(
    "body",
    [
        "%y = mul(%x, 1/2)",
        "%y = add(%x, -3/4)",
        "%y = mul(%x, 1/N)",
        "%y = pow(%x, 1/3)",
        "%y = full(1/2) : f32[N]",
        "%y = copy(%x) store(%y, 1/2, 0)",
    ],
)
def test_a_fraction_that_would_round_down_is_refused_where_a_float_is_wanted(body):
    column = body.index("/") + 3
    with pytest.raises(hostjit.ProgramError, match=f":2:{column}: error: this / divides integers"):
        hostjit.compile(program(body))


@pytest.mark.parametrize(("size", "value"), [("4/2", 2), ("N/2", 1), ("%k", 0)])
def test_a_quotient_of_sizes_still_rounds_down(size, value):
    body = f"%k = floordiv(1, 2) %y = mul(%x, {size})"
    assert hostjit.compile(program(body))(np.ones(3, np.float32)).tolist() == [value] * 3


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ("%y = cast(%x, dtype=float32)", "float32 is written f32"),
        ("%y = cast(%x, dtype=BF16)", "BF16 is written bf16"),
        ("%y = full(0) : int64[N]", "int64 is written i64"),
    ],
)
def test_another_librarys_name_for_a_dtype_gets_a_hint(body, hint):
    with pytest.raises(hostjit.ProgramError, match=hint):
        hostjit.compile(program(body))


def test_a_masked_array_is_refused_unless_nothing_is_masked():
    total = hostjit.compile(program("%y = sum(%x)"))
    assert total(np.ma.array([1, 1000], mask=False, dtype=np.float32)) == 1001
    masked = np.ma.array([1, 1000], mask=[False, True], dtype=np.float32)
    with pytest.raises(hostjit.ArgumentError, match="%x has masked elements"):
        total(masked)
    with pytest.raises(hostjit.ProgramError, match="masked elements"):
        hostjit.compile(program('%y = constant(name="w")', ""), weights={"w": masked})


ODD_BYTES = np.array([255, 1, 0, 2, 128, 0, 1, 64] * 9, np.uint8)


@pytest.mark.parametrize(
    ("operation", "oracle"),
    [
        ("argsort(%x)", lambda x: np.argsort(x, kind="stable")),
        ("argmax(%x, dim=0)", np.argmax),
        ("sum(%x)", np.sum),
        ("not(%x)", np.logical_not),
        ("eq(%x, true)", lambda x: x),
        ("cast(%x, dtype=f32)", np.float32),
    ],
)
def test_every_byte_but_zero_is_the_same_true(engine, operation, oracle):
    f = hostjit.compile(program(f"%y = {operation}", "%x: bool[N]"), engine=engine)
    for part in (slice(None), slice(1, 5)):
        np.testing.assert_array_equal(f(ODD_BYTES.view(bool)[part]), oracle(ODD_BYTES[part] != 0))


def test_a_weight_with_such_bytes_loads_again(tmp_path):
    text = program('%m = constant(name="m") %y = not(%m)', "")
    hostjit.compile(text, weights={"m": ODD_BYTES.view(bool)}).save(tmp_path / "m.hir")
    np.testing.assert_array_equal(hostjit.load(tmp_path / "m.hir")(), ODD_BYTES == 0)


def test_f64_is_rounded_to_f16_once(engine):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    ties = np.append((halves[:-1] + halves[1:]) / 2, 65520)
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), [1e300, np.nan]])
    f = hostjit.compile(program("%y = cast(%x, dtype=f16)", "%x: f64[N]"), engine=engine)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(f(x), x.astype(np.float16))


@pytest.mark.parametrize(("dtype", "power"), [("f64", 40), ("i64", 40), ("i64", 62), ("i32", 30)])
def test_a_wide_number_is_rounded_to_bf16_once(engine, dtype, power):
    step = 2 ** (power - 7)
    numbers = [2**power + k * step + step // 2 + by for k in range(20) for by in (-1, 0, 1)]
    numbers += [-it for it in numbers]
    body = "%h = cast(%x, dtype=bf16) %y = cast(%h, dtype=f64)"
    f = hostjit.compile(program(body, f"%x: {dtype}[N]"), engine=engine)
    x = np.array(numbers, {"f64": np.float64, "i64": np.int64, "i32": np.int32}[dtype])
    assert f(x).tolist() == [round(Fraction(it, step)) * step for it in numbers]


def test_the_text_of_a_chain_of_concats_grows_no_faster_than_the_chain(cli, tmp_path):
    """Each size that is written out is one that the compiler has had to reason about."""

    def chain(count):
        parameters = ", ".join(f"%x{i}: f32[N{i}]" for i in range(count + 1))
        lines = [f"%v{i + 1} = concat(%v{i}, %x{i + 1}, dim=0)" for i in range(count)]
        return program("\n".join(["%v0 = neg(%x0)", *lines, f"%y = neg(%v{count})"]), parameters)

    def sizes_named(count):
        (tmp_path / "chain.hir").write_text(chain(count))
        command = [cli, "opt", tmp_path / "chain.hir"]
        return len(re.findall(r"\bN\d+", subprocess.check_output(command, text=True)))

    assert sizes_named(240) < 6 * sizes_named(60)
    parts = [np.full(i % 3, i, np.float32) for i in range(61)]
    np.testing.assert_array_equal(
        hostjit.compile(chain(60))(*parts), np.concatenate([parts[0], *(-it for it in parts[1:])])
    )


def test_a_long_concat_has_the_type_that_is_written_for_it(engine):
    names = range(40)
    total = " + ".join(f"N{i}" for i in names)
    text = f"""func @f({", ".join(f"%x{i}: f32[2, N{i}]" for i in names)}) -> (f32[{total}, 2]) {{
      %all = concat({", ".join(f"%x{i}" for i in names)}, dim=1)
      %same = concat({", ".join(f"%x{i}" for i in names)}, dim=1) : f32[2, {total}]
      %sum = for %i in range(0, 3, 1) carry(%a = %same) {{ %b = add(%a, %all) yield %b }}
      %y = permute(%sum, dims=[1, 0])
      return %y
    }}"""
    parts = [np.full((2, i % 3), i, np.float32) for i in names]
    np.testing.assert_array_equal(
        hostjit.compile(text, engine=engine)(*parts), 4 * np.hstack(parts).T
    )


def test_a_failed_call_gives_back_the_buffers_that_it_held(engine):
    body = "%n = item(%size) %t = full(1.0) : f32[%n] %y = load(%t, %i)"
    f = hostjit.compile(program(body, "%size: i64[], %i: i64"), engine=engine)
    with pytest.raises(hostjit.RunError, match="out of range"):
        f(np.array(10_000), 10_000)
    assert f.stats()["peak_bytes"] >= 40_000
    assert f.stats()["live_bytes"] == 0


def test_a_function_is_copied_and_weakly_referenced_but_not_pickled():
    f = hostjit.compile(program("%y = neg(%x)"))
    assert copy.deepcopy([f])[0](np.ones(1, np.float32)) == -1
    with pytest.raises(TypeError, match="use its save"):
        pickle.dumps(f)
    reference = weakref.ref(f)
    assert reference() is f
    del f
    assert reference() is None
