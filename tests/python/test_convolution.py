"""Seeded random convolutions and poolings against PyTorch, between pages that cannot be touched."""

import ctypes
import mmap
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import hostjit

SEEDS = range(int(os.environ.get("HOSTJIT_SEEDS", 120)))


def guarded(tensor, is_at_end):
    """A NumPy copy that begins or ends at such a page."""
    array, page = tensor.numpy(), mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for offset in (0, page + room):
        assert (
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), page, 0) == 0
        )
    start = page + (room - array.nbytes) * is_at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Case:
    def __init__(self, seed):
        dice = self.dice = random.Random(seed)
        torch.manual_seed(seed)
        is_square = seed % 5 == 0
        self.rank = rank = 2 if is_square else dice.choice([1, 1, 2, 2, 3])

        def each(*choices):
            return [choices[0] if is_square else dice.choice(choices) for _ in range(rank)]

        self.window, self.strides, self.dilations = (
            each(3, 3, 1, 2, 5, 7 if rank < 3 else 1),
            each(1, 1, 2, 3),
            each(1, 1, 1, 2, 3),
        )
        self.before, self.after = (
            [dice.choice([0, 1, 1, 2, 4, -1]) for _ in range(rank)] for _ in range(2)
        )
        self.groups, self.inputs, self.outputs = dice.choice(
            [(1, 24, 40), (1, 33, 70), (1, 64, 129)]
            if is_square
            else [
                (1, 3, 17),
                (1, 20, 70),
                (1, 1, 1),
                (1, 17, 2),
                (19, 1, 1),
                (40, 1, 1),
                (3, 1, 1),
                (9, 1, 2),
                (9, 2, 2),
                (5, 4, 4),
                (3, 8, 8),
                (3, 5, 18),
                (2, 16, 16),
            ]
        )
        self.is_transposed = dice.random() < 0.3
        self.spans = [
            gap * (width - 1) + 1 for gap, width in zip(self.dilations, self.window, strict=True)
        ]
        self.sizes = [
            it + 2 + dice.randint(0, {1: 70, 2: 14, 3: 3}[rank]) + 6 * self.is_transposed
            for it in self.spans
        ]
        self.batch = dice.choice([1, 1, 2])
        self.dtype = torch.float64 if seed % 7 == 1 else torch.float32

    def attributes(self):
        return ", ".join(
            f"{it}={getattr(self, it)}" for it in ("strides", "dilations", "before", "after")
        )

    def padded(self, x, sign=1, fill=0.0):
        return F.pad(
            x,
            [
                sign * it
                for pair in reversed([*zip(self.before, self.after, strict=True)])
                for it in pair
            ],
            value=fill,
        )

    def image(self, channels):
        return torch.randn(self.batch, channels, *self.sizes, dtype=self.dtype)

    def convolve(self, x, w):
        if self.is_transposed:
            spread = getattr(F, f"conv_transpose{self.rank}d")(
                x, w, None, self.strides, 0, 0, self.groups, self.dilations
            )
            return self.padded(spread, -1)
        return getattr(F, f"conv{self.rank}d")(
            self.padded(x), w, None, self.strides, 0, self.dilations, self.groups
        )

    def operands(self):
        sides = (self.inputs, self.outputs) if self.is_transposed else (self.outputs, self.inputs)
        w = torch.randn(sides[0] * self.groups, sides[1], *self.window, dtype=self.dtype)
        return self.image(self.inputs * self.groups), w / (w[0].numel() ** 0.5)

    def check(self, operation, operands, wanted, tolerance=2e-5, **options):
        """The result is added to a tensor in place, so each of its elements is met exactly once."""
        x, *rest, y = (
            it.movedim(1, -1).contiguous() for it in (*operands, torch.ones_like(wanted))
        )
        is_constant, is_symbolic, is_at_end = (self.dice.random() < 0.5 for _ in range(3))
        is_constant = bool(rest) and (is_constant or "precision" in options)

        def type_of(it, shape=None):
            return f"{hostjit_name(it.dtype)}[{', '.join(map(str, shape or it.shape))}]"

        sizes = [*"BDHW"[: self.rank + 1], x.shape[-1]] if is_symbolic else None
        weight = f"%w: {type_of(rest[0])}" if rest else ""
        parameters = [
            f"%x: {type_of(x, sizes)}",
            *[weight] * (bool(rest) and not is_constant),
            f"inout %y: {type_of(y)}",
        ]
        constant = f'%w = constant(name="w") : {type_of(rest[0])}' if is_constant else ""
        text = (
            f"func @f({', '.join(parameters)}) {{ {constant} %s = {operation} : "
            f"{type_of(y)} add(%s, %y, out=%y) return }}"
        )
        arguments = [guarded(it, is_at_end) for it in (x, *rest * (not is_constant), y)]
        compiled = hostjit.compile(text, weights={"w": rest[0]} if is_constant else {}, **options)
        if options.get("device") == "cuda":
            compiled(*(arguments := list(map(hostjit.to_device, arguments))))
            arguments = [arguments[-1].numpy()]
        else:
            compiled(*arguments)
        got = torch.from_numpy(arguments[-1]).movedim(-1, 1)
        scale = max(float(wanted.nan_to_num(0, 0, 0).abs().max()), 1)
        assert_close(
            got,
            wanted + 1,
            atol=tolerance * scale,
            rtol=0,
            equal_nan=True,
            msg=lambda it: f"{it}\n{text}",
        )

    def convolution(self):
        return (
            f"convolution(%x, %w, {self.attributes()}, groups={self.groups}, "
            f"transposed={str(self.is_transposed).lower()})"
        )


def hostjit_name(dtype):
    return {torch.float32: "f32", torch.float64: "f64", torch.float16: "f16", torch.int64: "i64"}[
        dtype
    ]


def check_convolution(seed, **options):
    case = Case(seed)
    x, w = case.operands()
    case.check(case.convolution(), (x, w), case.convolve(x, w), **options)
    if not case.is_transposed and seed % 3 == 0:
        with torch.enable_grad():
            y = case.convolve(x, w.requires_grad_())
            (gradient,) = torch.autograd.grad(y, w, seeds := torch.randn_like(y))
        case.check(
            f"convolution_gradient(%x, %w, window={case.window}, "
            f"{case.attributes()}, groups={case.groups})",
            (x, seeds),
            gradient,
            **options,
        )


def check_pooling(seed, **options):
    case = Case(seed)
    x = case.image(channels := case.dice.choice([1, 5, 16, 37]))
    x.view(-1)[seed % x.numel()] = torch.nan
    reduce = "sum" if case.is_transposed else case.dice.choice(["sum", "max", "max", "argmax"])
    case.groups = channels
    if reduce == "sum":
        wanted = case.convolve(x, x.new_ones(channels, 1, *case.window))
    else:
        pool = getattr(F, f"max_pool{case.rank}d")
        if reduce == "argmax":
            case.before = case.after = [0] * case.rank
        wanted = pool(
            case.padded(x, fill=-torch.inf),
            case.window,
            case.strides,
            0,
            case.dilations,
            return_indices=True,
        )[reduce == "argmax"]
    transposed = str(case.is_transposed).lower()
    case.check(
        f'pool(%x, reduce="{reduce}", window={case.window}, '
        f"{case.attributes()}, transposed={transposed})",
        (x,),
        wanted,
        **options,
    )


def test_convolutions():
    for seed in SEEDS:
        check_convolution(seed, threads=1 + seed % 3)


def test_poolings():
    for seed in SEEDS[:40]:
        check_pooling(seed, threads=1 + seed % 3)


def test_the_interpreter():
    for seed in SEEDS[:30]:
        check_convolution(seed, engine="interp")
        check_pooling(seed, engine="interp")


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("int8", 0.02), ("bf16", 0.01), ("int4", 0.15)]
)
def test_low_precision(precision, tolerance):
    for seed in SEEDS[:50]:
        case = Case(seed)
        if case.groups == 1 and case.inputs in (20, 24, 64) and not case.is_transposed:
            x, w = case.operands()
            wanted = case.convolve(x, w)
            for engine in ("jit", "interp"):
                case.check(
                    case.convolution(),
                    (x, w),
                    wanted,
                    tolerance,
                    precision=precision,
                    engine=engine,
                )
            with pytest.raises(AssertionError):
                case.check(case.convolution(), (x, w), wanted, 1e-5, precision=precision)


@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx512"])
def test_each_instruction_set(isa, cli):
    environment = os.environ | {"HOSTJIT_ISA": isa}
    if subprocess.run([cli, "info"], env=environment, capture_output=True).returncode:
        pytest.skip(f"this processor lacks {isa}")
    subprocess.run([sys.executable, __file__], env=environment, check=True)


@pytest.mark.parametrize("odd", [torch.nan, torch.inf, 3e38])
def test_winograd_spreads_nothing(odd):
    layer, x = (
        torch.nn.Conv2d(32, 32, 3, padding=1).requires_grad_(False),
        torch.randn(1, 32, 16, 16),
    )
    compiled = hostjit.from_torch(layer, (x,))
    x[0, 5, 7, 7] = odd
    assert_close(compiled(x), layer(x), equal_nan=True, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("taps", "dilation", "padding"), [(3, 1, 0), (4, 2, 5), (5, 1, 2), (7, 3, 9), (10, 2, 1)]
)
def test_a_long_signal_takes_winograds_method(taps, dilation, padding):
    torch.manual_seed(0)
    layer = torch.nn.Conv1d(120, 136, taps, padding=padding, dilation=dilation).requires_grad_(
        False
    )
    sizes = ({0: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO},)
    fast, direct = (
        hostjit.from_torch(layer, (torch.randn(2, 120, 99),), None, sizes, skip_passes=it)
        for it in ([], ["use-winograd"])
    )
    layer.double()
    for length in (30, 200, 201, 202, 211):
        x = torch.randn(2, 120, length)
        exact = layer(x.double())
        assert (fast(x) - exact).norm() < 2e-6 * exact.norm()
        assert torch.equal(fast(x), direct(x)) == (length == 30)
    x[1, 5, 77] = torch.inf
    assert_close(fast(x), layer(x.double()).float(), equal_nan=True, atol=1e-5, rtol=1e-5)


def test_winograds_error_is_of_the_order_of_direct_summation():
    torch.manual_seed(0)
    layer, x = torch.nn.Conv2d(256, 64, 3).requires_grad_(False), torch.randn(1, 256, 18, 18)
    results = [
        hostjit.from_torch(layer, (x,), skip_passes=it)(x)
        for it in ([], ["use-winograd", "read-windows"])
    ]
    exact = layer.double()(x.double())
    fast, direct = ((it - exact).norm() / exact.norm() for it in results)
    assert direct < 1e-6 and direct != fast < 2e-6


def test_explain_shows_the_methods(cli, tmp_path):
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3), nn.Conv2d(32, 32, 3), nn.Conv2d(32, 32, 5, groups=32), nn.MaxPool2d(2)
    )
    hostjit.from_torch(model, (torch.randn(1, 3, 30, 30),)).save(tmp_path / "model.hir")
    subprocess.run([cli, "explain", "model.hir", "-o", "plan.html"], cwd=tmp_path, check=True)
    page = (tmp_path / "plan.html").read_text()
    assert all(it in page for it in ("direct", "winograd4", "channels"))


def test_on_the_emulator(cli, tmp_path):
    stand_in = Path(__file__).parents[2] / "build/release/tests/cuda/libcuda_stand_in.so"
    names = ["HOSTJIT_CUDA_DRIVER", "HOSTJIT_CUBLAS", "HOSTJIT_CUBLASLT"]
    subprocess.run(
        [sys.executable, __file__, "cuda"],
        env=os.environ | dict.fromkeys(names, str(stand_in)),
        check=True,
    )
    (tmp_path / "f.hir").write_text(
        "func @f(%x: f16[1, 9, 9, 8], %w: f16[8, 3, 3, 8]) { %y = convolution(%x, %w) return %y }"
    )
    text = subprocess.check_output([cli, "opt", tmp_path / "f.hir", "--device", "cuda"], text=True)
    assert "matmul" in text and "f32" not in text


def test_rows_of_several_runs_are_still_read():
    text = """func @f(%x: f32[5, 3, 7], %w: f32[4, 21]) {
      %y = fused { %h = linear(%x, %w, flatten=true) %r = relu(%h) yield %r }
      return %y }"""
    x, w = torch.randn(5, 6, 7)[:, ::2], torch.randn(4, 21)
    assert_close(hostjit.compile(text)(x, w), F.linear(x.flatten(1), w).relu())


def test_what_the_passes_write_compiles_again(cli, tmp_path):
    page = (Path(__file__).parents[2] / "docs/convolution.md").read_text()
    (tmp_path / "f.hir").write_text(page.split("```")[1])
    text = subprocess.check_output([cli, "opt", tmp_path / "f.hir"], text=True)
    x, w, b = torch.randn(2, 32, 9, 12), torch.randn(64, 32, 3, 3) / 17, torch.randn(64)
    wanted = F.max_pool2d(F.conv2d(x, w, b, padding=1).relu(), 2).movedim(1, -1)
    assert "winograd4" in text
    for engine in ("jit", "interp"):
        assert_close(
            hostjit.compile(text, engine=engine)(x.movedim(1, -1), w.movedim(1, -1), b), wanted
        )


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        ("convolution(%x, %w, strides=[1])", "2 of 'strides'"),
        ("convolution(%x, %w, dilations=[1, 0])", "positive dilations"),
        ("convolution(%x, %w, dilations=[1, 9])", "window that fits in dimension 2"),
        ("convolution(%x, %w, groups=2)", "filters for the image's channels"),
        ('convolution(%x, %w, %w, method="direct")', "pack_filters"),
        ('pack_filters(%w, method="winograd4")', "cannot have the method"),
        ('pool(%x, reduce="mean", window=[2, 2])', "'reduce' of pool"),
    ],
)
def test_refusals(operation, message):
    with pytest.raises(hostjit.ProgramError, match=message):
        hostjit.compile(
            f"func @f(%x: f32[1, 8, 8, 4], %w: f32[6, 3, 3, 4]) {{ %y = {operation} return %y }}"
        )


if __name__ == "__main__" and sys.argv[1:] == ["cuda"]:
    for seed in SEEDS[:45]:
        case = Case(seed)
        if np.prod([*case.sizes, *case.window, case.groups, case.inputs]) < 100_000:
            check_convolution(seed, device="cuda")
            check_pooling(seed, device="cuda")
            x, w = (it.half() for it in case.operands())
            case.check(
                case.convolution(),
                (x, w),
                case.convolve(x.float(), w.float()).half(),
                4e-3,
                device="cuda",
            )
elif __name__ == "__main__":
    test_convolutions()
    test_poolings()
    test_low_precision("int8", 0.02)


@pytest.mark.parametrize("layer", [torch.nn.Conv2d(16, 8, 3), torch.nn.MaxPool2d(2)])
def test_an_image_that_was_updated_keeps_its_channels_last(layer):
    class Net(torch.nn.Sequential):
        def forward(self, x):
            y = -x
            y[:, torch.tensor([1, 2])] = 0
            return super().forward(y)

    net, x = Net(layer).requires_grad_(False), torch.randn(2, 16, 4, 4)
    assert_close(hostjit.from_torch(net, (x,))(x), net(x))


def test_a_gradient_through_max_pooling_and_a_convolution():
    x, w = torch.randn(2, 6, 8, 8), torch.randn(8, 6, 3, 3)
    gradient = torch.func.grad(lambda x: F.max_pool2d(F.conv2d(x, w), 2).sum())
    assert_close(hostjit.jit(gradient)(x), gradient(x))
