"""`precision=` on IR text. NumPy's model of each format is the oracle."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import hostjit

LOW = ["bf16", "int8", "int4"]
# The relative error of a matmul of normal numbers.
ERRORS = {"bf16": 0.004, "int8": 0.015, "int4": 0.085}
each_precision = pytest.mark.parametrize("precision", LOW)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def layer(w, precision, **options):
    text = f"""func @f(%x: f32[B, {w.shape[1]}]) {{
      %w = constant(name="w")
      %y = linear(%x, %w)
      return %y
    }}"""
    return hostjit.compile(text, weights={"w": w}, precision=precision, **options)


def rounded(x, precision):
    if precision == "bf16":
        return torch.tensor(x).bfloat16().double().numpy()
    groups = np.split(x.astype(np.float64), range(128, x.shape[1], 128), axis=1)
    scales = [np.abs(it).max(1, keepdims=True) / 127 for it in groups]
    return np.hstack([np.rint(it / s) * s for it, s in zip(groups, scales, strict=True)])


def error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
@pytest.mark.parametrize("k", [33, 47, 80, 300, 1100])
def test_both_operands_are_rounded_as_documented_and_nothing_beyond_a_row_is_read(
    precision, k, engine
):
    w = normal(48, k)
    function = layer(w, precision, engine=engine)
    for rows in (1, 5):
        memory = np.full((rows, k + 9), np.nan, np.float32)
        memory[:, :k] = x = normal(rows, k)
        wanted = rounded(x, precision) @ rounded(w, precision).T
        assert error(function(memory[:, :k]), wanted) < 1e-4 < error(x @ w.T, wanted)


@each_precision
def test_a_matrix_that_would_not_shrink_stays_exact(precision):
    w, x = normal(40, 1), normal(5, 1)
    np.testing.assert_array_equal(layer(w, precision)(x), x @ w.T)


@pytest.mark.parametrize(("precision", "share"), [("bf16", 0.5), ("int8", 0.26), ("int4", 0.15)])
def test_error_and_size(precision, share, engine):
    w, x = normal(96, 512), normal(7, 512)
    function = layer(w, precision.upper(), engine=engine)
    assert ERRORS[precision] / 4 < error(function(x), x @ w.T) < ERRORS[precision]
    assert function.stats()["weight_bytes"] <= share * w.nbytes


@each_precision
@pytest.mark.parametrize("k", [64, 140_000])
def test_extremes_do_not_saturate(precision, k):
    w = np.repeat(np.array([[2], [-2]] * 8, np.float32), k, 1)
    x = np.repeat(np.array([[3], [-3]], np.float32), k, 1)
    np.testing.assert_allclose(layer(w, precision)(x), x[:, :1] * w[:, 0] * k, rtol=3e-6)


@each_precision
def test_a_row_depends_on_no_other_and_on_no_thread(precision):
    w, x = normal(400, 700), normal(64, 700)
    x[1] *= 1000
    x[2, 5], x[3, 699] = np.nan, np.inf
    alone = layer(w, precision, threads=1)(x[:1])[0]
    for threads in (1, 2):
        function = layer(w, precision, threads=threads)
        for rows in (2, 7, 64):
            got = function(x[:rows])
            np.testing.assert_allclose(got[0], alone, rtol=0, atol=1e-4)
            assert [at for at in range(rows) if not np.isfinite(got[at]).all()] == [2, 3][
                : rows - 2
            ]


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("size", [0, 1e-6, 1e-38])
def test_small_groups_are_kept(precision, size, engine):
    w, x = normal(32, 256), normal(3, 256)
    x[:, :128] = 0
    for small in (w, x):
        ordinary = small.copy()
        small[:, 128:] *= np.float32(size)
        got = layer(w, precision, engine=engine)(x).astype(np.float64)
        wanted = x.astype(np.float64) @ w.astype(np.float64).T
        assert np.linalg.norm(got - wanted) <= 1.2 * ERRORS[precision] * np.linalg.norm(wanted)
        small[:] = ordinary


@each_precision
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_weight_that_is_not_finite_is_refused_by_name(precision, bad):
    w = normal(40, 200)
    w[39, 199] = bad
    with pytest.raises(hostjit.ProgramError, match='the weight "w" holds NaN or infinity'):
        layer(w, precision)


LM = """func @f(%ids: i64[N]) {
  %table = constant(name="embed.weight")
  %mix = constant(name="mix.weight")
  %head = constant(name="lm_head.weight")
  %x = index_select(%table, %ids, dim=0)
  %h = matmul(%x, %mix)
  %y = linear(%h, %head)
  return %y
}"""
TABLES = {
    "embed.weight": normal(300, 128),
    "mix.weight": normal(128, 128),
    "lm_head.weight": normal(320, 128),
}


def formats(precision, tmp_path):
    hostjit.compile(LM, weights=TABLES, precision=precision).save(tmp_path / "lm.hir")
    lines = (tmp_path / "lm.hir").read_text().splitlines()
    return [it.split('format="')[1][:4] for it in lines if "= quantized_" in it]


def test_rules_choose_by_name_and_int4_spares_the_table_and_the_output(tmp_path):
    assert formats("int4", tmp_path) == ["int8", "int4", "int8"]
    assert formats({"*": "int4", "lm_head.*": "int4"}, tmp_path) == ["int8", "int4", "int4"]
    assert formats({"*": "int8", "mix.*": "exact", "e*": "bf16"}, tmp_path) == ["bf16", "int8"]
    assert formats({"mix.*": "bf16", "*": "int8"}, tmp_path) == ["int8"] * 3
    for precision, message in [
        ({"head.*": "int8"}, "'head.\\*' matches the name of no weight"),
        ("int3", "must be one of"),
        ({"*": 8}, "must be one of"),
        ({"a,b": "int8"}, "no comma"),
    ]:
        with pytest.raises(hostjit.ProgramError, match=message):
            formats(precision, tmp_path)


@each_precision
def test_lookups_check_their_indices(precision, engine):
    table = normal(50, 200)
    for lookup, least in [("index_select(%w, %i, dim=0)", 0), ("index(%w, %i)", -50)]:
        text = f'func @f(%i: i32[N]) {{ %w = constant(name="w") %y = {lookup} return %y }}'
        function = hostjit.compile(
            text, weights={"w": table}, precision={"w": precision}, engine=engine
        )
        ids = np.array([49, least, 17], np.int32)
        assert 0 < error(function(ids), table[ids]) < ERRORS[precision]
        for bad in (50, least - 1):
            with pytest.raises(hostjit.RunError, match="out of range"):
                function(np.array([bad], np.int32))


def test_a_saved_program_keeps_its_precision(tmp_path, cli):
    function = hostjit.compile(LM, weights=TABLES, precision="int8")
    function.save(tmp_path / "lm.hir")
    ids = np.array([3, 299])
    for options in ({}, {"precision": "int8"}, {"cross_check": True}):
        np.testing.assert_allclose(
            hostjit.load(tmp_path / "lm.hir", **options)(ids), function(ids), atol=1e-3
        )
    with pytest.raises(hostjit.ProgramError, match="at the precision int8, and cannot become int4"):
        hostjit.load(tmp_path / "lm.hir", precision="int4")
    ran = subprocess.run(
        [cli, "opt", tmp_path / "lm.hir", "--emit", "ptx"], capture_output=True, text=True
    )
    assert "dp4a" in ran.stdout


def test_a_weight_that_was_lowered_cannot_be_given_another_precision(tmp_path):
    rules = {"*": "int4", "lm_head.*": "bf16"}
    formats(rules, tmp_path)
    hostjit.load(tmp_path / "lm.hir", precision=rules)
    for other in ("int8", {"mix*": "bf16"}, {"embed.weight": "exact"}):
        with pytest.raises(hostjit.ProgramError, match="cannot become"):
            hostjit.load(tmp_path / "lm.hir", precision=other)


def test_rows_that_were_rounded_for_another_format_are_refused():
    with pytest.raises(hostjit.ProgramError, match="rounded for its format"):
        hostjit.compile("""func @f(%x: f32[64], %w: u8[1, 1088]) {
          %q = quantize(%x, format="bf16", size=64)
          %y = quantized_linear(%q, %w, format="int8", shape=[16, 64])
        }""")


def test_the_command_line_takes_rules(tmp_path, cli):
    hostjit.compile(LM, weights=TABLES).save(tmp_path / "lm.hir")
    command = [cli, "bench", tmp_path / "lm.hir", "--dim", "N=2", "--calls", "1", "--json"]
    stats = json.loads(subprocess.check_output([*command, "--precision", "INT8, mix* = Exact"]))
    assert stats["weight_bytes"] == (304 + 320) * (128 + 4) + TABLES["mix.weight"].nbytes


def test_a_report_finds_the_layer_that_costs_most_and_leaves_arguments_alone():
    text = """func @f(%x: f32[B, 128], inout %count: f32[1]) {
      %a = constant(name="plain")
      %b = constant(name="spiky[0]")
      %h = linear(%x, %a)
      %y = linear(%h, %b)
      add(%count, 1.0, out=%count)
      return %y
    }"""
    a, b, x, count = normal(128, 128), normal(64, 128), normal(9, 128), np.zeros(1, np.float32)
    a[0], b[:, 0] = 0, 100
    weights = {"plain": a, "spiky[0]": b}
    report = hostjit.compare_precision(hostjit.compile(text, weights=weights), "int8", x, count)
    assert count == 0 and list(report.layers) == ["spiky[0]", "plain"]
    for precision, wanted in [
        ("int8", report.overall),
        (report.keeping_exact(1), report.layers["plain"]),
    ]:
        got = hostjit.compile(text, weights=weights, precision=precision)(x, count)
        assert error(got, x @ a.T @ b.T) == pytest.approx(wanted, rel=0.01)


def random_program(seed):
    """Layers of every form and dtype, in a loop or not, with epilogues and destinations."""
    random = np.random.default_rng(seed)
    dtype, width = random.choice(["f32", "f32", "f64", "f16"]), int(random.choice([33, 64, 200]))
    lines, weights, x, k = [], {}, "%x", width
    for at in range(random.integers(1, 4)):
        n = int(random.choice([12, 48, 70, 130]))
        w = (normal(n, k, seed=seed) / k**0.5).astype(f"float{dtype[1:]}")
        form = random.integers(4)
        weights[f"w{at}"] = w.T.copy() if form == 0 else w
        lines += [f'%w{at} = constant(name="w{at}")', f"%b{at} = full(0.5) : {dtype}[{n}]"]
        lines += [
            [f"%h{at} = matmul({x}, %w{at})"],
            [f"%h{at} = linear({x}, %w{at}, %b{at})"],
            [f"%t{at} = permute(%w{at}, dims=[1, 0])", f"%h{at} = matmul({x}, %t{at})"],
            [
                f"%h{at} = alloc(order=[2, 0, 1]) : {dtype}[A, B, {n}]",
                f"linear({x}, %w{at}, out=%h{at})",
            ],
        ][form]
        lines.append(f"%y{at} = {random.choice(['tanh', 'relu', 'copy'])}(%h{at})")
        x, k = f"%y{at}", n
    if random.integers(2):
        start = f"%z = full(0.0) : {dtype}[A, B, {k}] %r = for %i in range(0, 2, 1) carry(%c=%z) {{"
        lines, x = [start, *lines, f"%s = add(%c, {x}) yield %s }}"], "%r"
    text = "\n".join([f"func @f(%x: {dtype}[A, B, {width}]) {{", *lines, f"return {x} }}"])
    shapes = [(random.integers(0, 4), random.integers(1, 20), width) for _ in range(3)]
    inputs = [normal(*it).astype(f"float{dtype[1:]}") for it in shapes]
    return text, weights, [*inputs, np.asfortranarray(inputs[-1])]


def check_random_programs(seeds):
    for seed in seeds:
        text, weights, inputs = random_program(seed)
        precision = LOW[seed % 3]
        exact = hostjit.compile(text, weights=weights, engine="interp")
        # The check mode compares each kernel with the interpreter, from the same operands.
        for switches in ({"cross_check": True}, {"split": 2}):
            low = hostjit.compile(text, weights=weights, precision=precision, **switches)
            for x in inputs:
                got, wanted = low(x), exact(x)
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
                assert x.size == 0 or error(got.astype(float), wanted) < 3 * ERRORS[precision], text


@pytest.mark.parametrize("isa", ["", "baseline", "avx2", "avx512"])
def test_random_programs_agree_with_the_interpreter(isa, cli):
    environment = os.environ | {"HOSTJIT_ISA": isa}
    if subprocess.run([cli, "info"], env=environment, capture_output=True).returncode != 0:
        pytest.skip(f"this processor lacks {isa}")
    seeds = range(20 * len(isa), 20 * len(isa) + (9 if isa else 30))
    subprocess.run([sys.executable, __file__, *map(str, seeds)], env=environment, check=True)


if __name__ == "__main__":
    check_random_programs(map(int, sys.argv[1:]))
