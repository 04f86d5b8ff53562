"""The command line, run as a user runs it. NumPy is the oracle."""

import io
import json
import os
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

CASES = Path(__file__).parent.parent / "cases"
DTYPES = {
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "i8": np.int8,
    "u8": np.uint8,
    "i32": np.int32,
    "i64": np.int64,
    "bool": np.bool_,
}
POWER = """
func @power(%x: f32[B, 8], %w: f32[8, 8], %n: i64) -> (f32[B, 8], f32[B], i64) {
  %y = for %i in range(0, %n, 1) carry(%a = %x) {
    %h = matmul(%a, %w)
    %t = tanh(%h)
    yield %t
  }
  %s = sum(%y, dims=[1])
  return %y, %s, %n
}
"""
GATE = """
func @gate(%x: f32[N]) -> (f32[N]) {
  %s = sigmoid(%x)
  %y = mul(%x, %s)
  return %y
}
"""


def identity(**types):
    parameters = ", ".join(f"%{name}: {type}" for name, type in types.items())
    results = ", ".join(f"%{name}" for name in types)
    return f"func @main({parameters}) -> ({', '.join(types.values())}) {{\n  return {results}\n}}\n"


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version=version)
    return stream.getvalue()


class Shell:
    def __init__(self, executable, folder):
        self.executable = executable
        self.folder = folder

    def __call__(self, *words, status=0):
        """Returns stdout, or stderr if the command is meant to fail."""
        command = [self.executable, *words]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        assert (done.stderr if status == 0 else done.stdout) == ""
        return done.stdout if status == 0 else done.stderr

    def on(self, text, subcommand, *words, status=0, **inputs):
        (self.folder / "p.hir").write_text(text)
        options = []
        for name, value in inputs.items():
            if isinstance(value, np.ndarray | bytes):
                content = value if isinstance(value, bytes) else npy_bytes(value)
                (self.folder / f"{name}.npy").write_bytes(content)
                options += ["--input", f"{name}={name}.npy"]
            else:
                options += ["--input", f"{name}={value}"]
        return self(subcommand, *options, "p.hir", *words, status=status)

    def results(self, text, *words, **inputs):
        printed = self.on(text, "run", "--output", "out/new", *words, **inputs)
        count = len(re.findall("^result ", printed, re.MULTILINE))
        return [np.load(self.folder / f"out/new/{index}.npy") for index in range(count)]

    def refusal(self, text, *words, **inputs):
        return self.on(text, "run", *words, status=1, **inputs)


@pytest.fixture
def hostjit(cli, tmp_path):
    return Shell(cli, tmp_path)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_run_agrees_with_numpy(hostjit, engine):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in [(5, 8), (8, 8)])
    options = [
        "--engine",
        engine.upper(),
        "--device",
        "CPU",
        "--alloca",
        "StackSave",
        "--threads=2",
    ]
    y, s, n = hostjit.results(POWER, *options, x=x, w=w, n=2)
    expected = np.tanh(np.tanh(x @ w) @ w)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    np.testing.assert_allclose(s, expected.sum(1), atol=1e-5)
    assert_same(n, np.array(2))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
def test_npy_of_every_dtype_and_layout(hostjit, version, order, byte_order):
    values = np.arange(24).reshape(2, 3, 4) % 7
    inputs = {
        f"x{name}": npy_bytes(
            values.astype(np.dtype(dtype).newbyteorder(byte_order), order), version
        )
        for name, dtype in DTYPES.items()
    }
    results = hostjit.results(
        identity(**{f"x{name}": f"{name}[A, B, C]" for name in DTYPES}), **inputs
    )
    for result, dtype in zip(results, DTYPES.values(), strict=True):
        assert_same(result, values.astype(dtype))


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 0, 2), (1,) * 12])
def test_npy_of_rank_zero_or_empty(hostjit, shape):
    x = np.full(shape, 2.5, np.float32)
    assert_same(hostjit.results(identity(x=f"f32{list(shape)}"), x=x)[0], x)


def test_a_strided_result_is_written_in_order(hostjit):
    text = "func @main(%x: i32[2, 3]) -> (i32[3, 2]) {\n%y = permute(%x, dims=[1, 0])\nreturn %y\n}"
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert_same(hostjit.results(text, x=x)[0], x.T)
    assert "[[0, 3],\n [1, 4],\n [2, 5]]" in hostjit.on(text, "run", x=x)


def test_every_half_converts_exactly(hostjit):
    bits = np.arange(2**16, dtype=np.uint32)
    halves = bits.astype(np.uint16).view(np.float16)
    brains = (bits << 16).view(np.float32)
    text = identity(up="f32[N]", down="f16[N]", brain="bf16[N]")
    up, down, brain = hostjit.results(text, up=halves, down=halves.astype(np.float32), brain=brains)
    assert_same(up, halves.astype(np.float32))
    assert_same(down, halves)
    assert_same(brain, brains)


@pytest.mark.parametrize(
    ("dtype", "source", "fits", "does_not"),
    [
        ("f32", "float64", [0.5, np.nan, -np.inf], 0.1),
        ("f32", "float64", [2.0**127], 1e300),
        ("f32", "int32", [-(2**24)], 2**24 + 1),
        ("f64", "int64", [2**53, -(2**63)], 2**63 - 1),
        ("f16", "uint16", [65504], 65535),
        ("i64", "uint64", [2**63 - 1], 2**63),
        ("i64", "float64", [-(2.0**63)], 2.0**63),
        ("i32", "float32", [-3], np.nan),
        ("i32", "float16", [7], 0.5),
        ("i32", "uint32", [2**31 - 1], 2**31),
        ("u8", "int16", [0, 255], -1),
        ("bool", "int64", [0, 1], 2),
    ],
)
def test_another_dtype_is_converted_exactly_or_refused(hostjit, dtype, source, fits, does_not):
    text = identity(x=f"{dtype}[N]")
    x = np.array(fits, source)
    assert_same(hostjit.results(text, x=x)[0], x.astype(DTYPES[dtype]))
    message = hostjit.refusal(text, x=np.array([*fits, does_not], source))
    assert message.startswith(f"x.npy: error: %x is {dtype}[N], but the file is {source}")
    assert f"at [{len(fits)}]" in message


GOOD = npy_bytes(np.zeros(3, np.float32))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (np.zeros(3, np.complex64), "complex64"),
        (np.array(["a"]), "dtype is str"),
        (np.array([None]), "dtype is object"),
        (np.zeros(3, "datetime64[s]"), "datetime64"),
        (np.zeros(3, [("a", "f4")]), "structured"),
        (np.zeros((3, 1), np.float32), "of rank 1, but the file holds f32[3, 1]"),
        (np.zeros((1,) * 13, np.float32), "the limit is 12"),
        (b"", "not a .npy file"),
        (b"PK\x03\x04....", ".npz"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n", "Git LFS pointer"),
        (GOOD[:7], "cut short"),
        (GOOD[:40], "cut short"),
        (GOOD[:-1], "has 11 of 12 bytes"),
        (GOOD + b"\0", "more data"),
        (GOOD.replace(b"Y\x01", b"Y\x04"), "version is 4.0"),
        (GOOD.replace(b"(3,)", b"(-3)"), "damaged"),
        (GOOD.replace(b"False", b"Maybe"), "damaged"),
        (GOOD.replace(b"'shape': (3,), ", b" " * 15), "damaged"),
        (GOOD.replace(b"(3,), }" + b" " * 15, b"(1000000000000000,), }"), "cut short"),
        (GOOD.replace(b"(3,), }" + b" " * 18, b"(9223372036854775807,), }"), "overflows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_npy_is_refused_by_name(hostjit, content, expected):
    message = hostjit.refusal(identity(x="f32[N]"), x=content)
    assert message.startswith("x.npy: error: ")
    assert expected in message


def test_scalars(hostjit):
    text = identity(n="i64", x="f64", flag="bool")
    printed = hostjit.on(text, "run", n=-(2**63), x="+1E-3", flag=True)
    assert printed == f"result 0: i64 = {-(2**63)}\nresult 1: f64 = 0.001\nresult 2: bool = true\n"
    given = [np.array(7), np.array(-np.inf), np.array(False)]
    results = hostjit.results(text, n=given[0], x=given[1], flag=given[2])
    for result, expected in zip(results, given, strict=True):
        assert_same(result, expected)
    for name, value in [("n", "1.5"), ("n", str(2**63)), ("x", "1,5"), ("flag", "2")]:
        assert f"'{value}' is not" in hostjit.refusal(
            text, **{"n": 1, "x": 1, "flag": 1, name: value}
        )


def test_sizes_come_from_dims_scalars_and_given_shapes(hostjit):
    text = identity(n="i64", a="f32[2*B + 1, ?]", b="f32[B, N, %n]", c="f32[min(B, N), B*N]")
    _, _, b, c = hostjit.results(text, "--dim", "N=2", n=5, a=np.zeros((7, 1)))
    assert (b.shape, c.shape) == ((3, 2, 5), (2, 6))
    assert (
        "add --input n=<i64> --input a=<file.npy> --dim B=<size> --dim N=<size>"
        in hostjit.refusal(text)
    )
    assert "no B makes" in hostjit.refusal(text, a=np.zeros((6, 1)))
    assert "--dim B=4 disagrees" in hostjit.refusal(text, "--dim", "B=4", a=np.zeros((7, 1)))


def test_a_negative_size_is_refused_by_name(hostjit):
    for subcommand in ["run", "explain"]:
        message = hostjit.on(identity(n="i64", x="f32[B, %n]"), subcommand, "-oo", status=1, n=-2)
        assert message == "p.hir: error: %x is f32[B, %n], but %n would be -2\n"


def test_random_tensors_are_seeded_and_usable(hostjit):
    text = identity(x="f16[1000]", y="f16[1000]", ids="i64[50, 2]", mask="bool[50, 2]")
    x, y, ids, mask = hostjit.results(text)
    assert -1 <= x.min() < -0.9 < 0.9 < x.max() < 1
    assert not np.array_equal(x, y)
    assert set(ids.flat) == {0, 1}
    assert mask.any(axis=1).all()
    assert not mask.all()
    assert_same(hostjit.results(text, x=np.zeros(1000))[1], y)
    assert not np.array_equal(hostjit.results(text, "--seed", "1")[0], x)


def test_a_large_result_is_summarised(hostjit):
    x = np.arange(4000.0).reshape(40, 100)
    x[1, 50] = np.nan
    lines = hostjit.on(identity(x="f64[A, B]"), "run", x=x).splitlines()
    assert lines[:2] == ["result 0: f64[40, 100] =", "[[0, 1, 2, ..., 97, 98, 99],"]
    assert lines[8:] == [f"min 0, max 3999, mean {np.nanmean(x):.6g}, leaving out 1 NaN"]


def test_an_inout_is_printed_after_the_call(hostjit):
    text = "func @main(inout %t: i32[2]) -> () {\n  store(%t, 9, 1)\n  return\n}"
    assert hostjit.on(text, "run", t=np.array([1, 2])) == "inout %t: i32[2] = [1, 9]\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--input", "z=1"], "z is not a parameter (they are: x, w, n)"),
        (["--dim", "n=1"], "use --input"),
        (["--input", "x=absent.npy"], "absent.npy: error: cannot read"),
        (["--input", "x=."], "directory"),
        (["--input", "x=3"], "needs a .npy file"),
        (["--entry", "absent"], "absent"),
        (["--output", "p.hir"], "cannot make this folder"),
        (["--memory-limit", "1KiB"], "limit"),
        (["--device", "cuda:99"], "device 'cuda:99' is not available"),
    ],
)
def test_bad_input_has_status_1(hostjit, words, expected):
    assert expected in hostjit.refusal(POWER, "--dim", "B=100", *words, n=1)


def test_errors_have_their_place(hostjit, engine):
    message = hostjit("run", CASES / "refuse_shape.hir", status=1)
    assert message.startswith(f"{CASES}/refuse_shape.hir:3:8: error: ")
    assert "absent.hir" in hostjit("run", "absent.hir", status=1)
    gather = (CASES / "straight_gather.hir").read_text()
    message = hostjit.refusal(gather, "--engine", engine, ids=np.array([4]))
    assert re.match(r"p\.hir:9:\d+: error: ", message)
    assert "%w" in hostjit.refusal(POWER, "--dim", "B=1", w=np.zeros((8, 9)), n=1)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "fly",
        "run",
        "run p.hir q.hir",
        "run p.hir --wings",
        "run p.hir --input x",
        "run p.hir --input n=1 --input n=2",
        "run p.hir --dim B=-1",
        "run p.hir --dim B=4.5",
        "run p.hir --threads -1",
        "run p.hir --threads 99999999999",
        "run p.hir --engine steam",
        "run p.hir --device cuda:",
        "run p.hir --memory-limit -1",
        "run p.hir --memory-limit 99999999999GiB",
        "run p.hir --memory-limit 3furlongs",
        "opt p.hir --passes fuse,polish",
        "opt p.hir --skip-passes insert-allocs",
        "opt p.hir --arch 90",
        "bench p.hir --calls 0",
        "bench p.hir --seconds nan",
        "explain p.hir",
    ],
)
def test_bad_usage_has_status_2(hostjit, line):
    assert hostjit(*line.split(), status=2)


def test_signature(hostjit):
    assert hostjit.on(POWER.replace("(%x:", "(inout %x:"), "signature").splitlines() == [
        "parameter 0: inout %x: f32[B, 8]",
        "parameter 1: %w: f32[8, 8]",
        "parameter 2: %n: i64",
        "result 0: %y: f32[B, 8]",
        "result 1: %s: f32[B]",
        "result 2: %n: i64",
    ]


def test_a_run_removes_the_results_of_an_earlier_one_and_nothing_else(hostjit, cli, tmp_path):
    def names():
        return sorted(it.name for it in (tmp_path / "out").iterdir())

    hostjit.on(identity(a="f32[2]", b="f32[2]", c="f32[2]"), "run", "--output", "out")
    hostjit.on(identity(a="f32[2]", b="f32[2]"), "run", "--output", "out")
    assert names() == ["0.npy", "1.npy"]
    np.save(tmp_path / "out" / "7.npy", np.ones(2))
    (tmp_path / "p.hir").write_text(identity(a="f32[2]"))
    command = [cli, "run", "p.hir", "--input", "a=out/1.npy", "--output", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert names() == ["0.npy", "1.npy", "7.npy"]
    assert "1.npy and 1 more are left in place" in done.stderr


def test_opt(hostjit):
    assert "fused" in hostjit.on(GATE, "opt")
    assert "fused" not in hostjit.on(GATE, "opt", "--skip-passes", "fuse")
    freed = hostjit.on(GATE, "opt", "--passes", "Insert-Allocs, insert-deallocs")
    assert "dealloc(" in freed
    assert "fused" not in freed
    assert hostjit.on(freed, "opt", "--passes", "none") == freed
    assert "define " in hostjit.on(POWER, "opt", "--emit", "LLVM")
    assert ".globl" in hostjit.on(POWER, "opt", "--emit", "asm")
    assert ".target sm_90" in hostjit.on(POWER, "opt", "--emit=ptx", "--arch=SM_90a")


def test_opt_emits_code_with_the_options_given(hostjit):
    emit = ["opt", CASES / "alloca_static.hir", "--emit", "llvm"]
    assert "llvm.stacksave" in hostjit(*emit, "--alloca", "stacksave")
    assert "llvm.stacksave" not in hostjit(*emit, "--alloca", "hoist")
    for passes, kernels in [("fuse", 1), ("none", 2)]:
        code = hostjit.on(GATE, "opt", "--emit", "llvm", "--passes", passes)
        assert len(re.findall(r"^define .*@kernel", code, re.MULTILINE)) == kernels


def test_bench(hostjit):
    report = json.loads(hostjit.on(POWER, "bench", "--dim=B=4", "--calls=20", "--json", n=3))
    assert (report["calls"], report["allocations"], report["live_bytes"]) == (20, 0, 0)
    assert (
        report["min_latency_seconds"] <= report["latency_seconds"] <= report["p90_latency_seconds"]
    )
    assert min(report["compile_seconds"], report["kernels"], report["peak_bytes"]) > 0
    assert "median of 3 calls" in hostjit.on(POWER, "bench", "--dim=B=4", "--seconds=0", n=3)


def test_info(hostjit):
    printed = hostjit("info")
    assert hostjit("--version").split()[1] in printed
    assert "LLVM" in printed
    assert "OpenBLAS" in printed


class Tags(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append({"tag": tag, **dict(attrs)})


def test_explain_draws_buffers_that_do_not_overlap(hostjit):
    layers = "".join(f"  %h{i + 1} = matmul(%h{i}, %w)\n" for i in range(4))
    text = (
        f"func @main(%h0: f32[B, 64], %w: f32[64, 64]) -> (f32[B, 64]) {{\n{layers}  return %h4\n}}"
    )
    printed = hostjit.on(text, "explain", "-o", "page.html", "--dim", "B=1024")
    assert "an arena of 512 KiB (lower bound 512 KiB)" in printed
    tags = Tags(hostjit.folder / "page.html").tags
    links = [tag for tag in tags if "href" in tag]
    assert {link["href"] for link in links} <= {f"#{tag['id']}" for tag in tags if "id" in tag}
    assert not any("src" in tag for tag in tags)
    boxes = [
        [float(number) for number in re.findall(r"([\d.]+)%", link["style"])]
        for link in links
        if link["href"].startswith("#buffer")
    ]
    left, width, bottom, height = zip(*sorted(boxes), strict=True)
    assert (left, width, height) == ((0, 25, 50), (50, 50, 50), (50, 50, 50))
    assert bottom in [(0, 50, 0), (50, 0, 50)]


def test_explain_keeps_the_users_text_as_text(hostjit):
    name = "<u onclick='x'>&.hir"
    (hostjit.folder / name).write_text(POWER)
    hostjit("explain", name, "-o", "page.html")
    assert "u" not in {tag["tag"] for tag in Tags(hostjit.folder / "page.html").tags}
    assert "cannot write" in hostjit("explain", name, "-o", "absent/page.html", status=1)


def test_hostjit_isa_lowers_the_processor_and_cannot_raise_it(cli):
    def info(isa):
        environment = os.environ | {"HOSTJIT_ISA": isa}
        return subprocess.run([cli, "info"], env=environment, capture_output=True, text=True)

    flags = Path("/proc/cpuinfo").read_text()
    for isa, flag in [("AVX2", " avx2"), ("avx512", " avx512bw"), ("amx", " amx_int8")]:
        ran = info(isa)
        assert (ran.returncode == 0) == (flag in flags)
        assert re.search(rf"ISA:? +{isa.lower()}\b", ran.stdout) or "HOSTJIT_ISA" in ran.stderr
    assert "HOSTJIT_ISA" in info("avx3").stderr
