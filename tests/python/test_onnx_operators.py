"""What onnx's node tests leave out: old opsets, symbolic sizes, constant weights and chance."""

import subprocess

import numpy as np
import pytest

import hostjit
from onnx_models import check, model, normal, only, saved_text

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(("opset", "share"), [(11, 0.1), (13, 0.2)])
def test_softmax_by_its_opset(opset, share):
    f = hostjit.from_onnx(model("(float[1, 2, 5] x) => (y) { y = Softmax(x) }", opset))
    np.testing.assert_allclose(only(f(np.zeros((1, 2, 5), "f4"))), np.full((1, 2, 5), share), 1e-6)


def test_a_skipped_input_does_not_shift_the_next():
    f = hostjit.from_onnx(model('(float[3] x, float top) => (y) { y = Clip(x, "", top) }'))
    assert only(f(np.array([-5, 1, 5], "f4"), np.float32(2))).tolist() == [-5, 1, 2]


def test_attributes_that_became_inputs():
    text = """(float[N, 4] x) => (y, top, up) {
      p = Pad<pads=[1, 0, 0, 2], value=7.0>(x)  s = Slice<starts=[1], ends=[-1], axes=[1]>(p)
      u = Unsqueeze<axes=[0, 3]>(s)  c = Clip<max=1.0>(u)  q = Squeeze<axes=[0]>(c)
      a, b = Split<axis=1, split=[1, 3]>(q)  y = ReduceSum<axes=[1], keepdims=0>(b)
      top, at = TopK<k=2>(x)  up = Upsample<scales=[2.0, 1.0]>(x)
    }"""
    x = normal(3, 4)
    y, top, up = hostjit.from_onnx(model(text, 7))(x).values()
    expected = (
        np.pad(x, ((1, 0), (0, 2)), constant_values=7)[:, 2:-1].clip(max=1).sum(1, keepdims=True)
    )
    np.testing.assert_allclose(y, expected, 1e-6)
    assert np.array_equal(top, -np.sort(-x)[:, :2]) and np.array_equal(up, x.repeat(2, 0))


def test_slices_of_any_size_with_bounds_known_or_not():
    bounds = [-(2**63), -9, -3, -1, 0, 1, 4, 2**31 - 1, 2**63 - 1]
    for step in (1, 3, -1, -2):
        settings = {"axes": [0], "step": [step]}
        late = hostjit.from_onnx(
            model(
                "(int64[N] x, int64[1] a, int64[1] b) => (y) { y = Slice(x, a, b, axes, step) }",
                **settings,
            )
        )
        for a in bounds:
            for b in bounds:
                text = "(int64[N] x) => (y) { y = Slice(x, a, b, axes, step) }"
                early = hostjit.from_onnx(model(text, a=[a], b=[b], **settings), engine="interp")
                for x in map(np.arange, (0, 1, 2, 7)):
                    # Unlike Python, ONNX starts a backward slice at the first element at the least.
                    expected = x[max(a, -len(x)) : b : step].tolist()
                    assert only(early(x)).tolist() == only(late(x, [a], [b])).tolist() == expected


def test_size_arithmetic_leaves_no_kernel():
    text = """(float[B, T, 8] x) => (y) {
      s = Shape(x)  b = Gather(s, zero)  t = Gather(s, one)  n = Mul(b, t)  half = Div(n, one)
      rows = Unsqueeze(half, first)  shape = Concat<axis=0>(rows, rest)
      is_open = Equal(shape, last)  kept = Where(is_open, last, shape)  y = Reshape(x, kept)
    }"""
    proto = model(text, zero=0, one=1, first=[0], rest=[-1, 2], last=[-1])
    assert check(proto, [normal(2, 3, 8)], [normal(1, 1, 8)]).stats()["kernels"] == 1


def test_a_loop_that_stops_by_itself_grows_what_it_carries_and_stacks():
    text = """(float[N] x, float limit) => (grown, totals) {
      grown, totals = Loop("", go, x)
        <body = b (int64 i, bool c, float[?] a) => (more, next, total) {
        total = ReduceSum<keepdims=0>(a)  last = Unsqueeze(total, first)
        next = Concat<axis=0>(a, last)  more = Less(total, limit) }>
    }"""
    f = hostjit.from_onnx(model(text, go=True, first=[0]))
    for trips in (1, 2, 40):
        grown, totals = f(np.ones(2, "f4"), np.float32(2**trips)).values()
        assert totals.tolist() == [2 ** (it + 1) for it in range(trips)] == grown[2:].tolist()


def test_nested_loops_read_outer_names_and_may_not_run():
    text = """(int64 n, float[K] x) => (y, rows) {
      y, rows = Loop(n, "", x) <body = b (int64 i, bool c, float[K] a) => (c, next, row) {
        next = Loop(i, "", a)
          <body = inner (int64 j, bool d, float[K] s) => (d, t) { t = Add(s, x) }>
        row = Neg(next) }>
    }"""
    f, x = hostjit.from_onnx(model(text)), np.array([1, 2, 3], "f4")
    for n in (0, 1, 5):
        y, rows = f(np.int64(n), x).values()
        assert np.array_equal(y, x * (1 + n * (n - 1) // 2))
        assert np.array_equal(rows, -x * (1 + np.arange(n).cumsum())[:, None])


def test_branches_of_different_sizes_and_ranks():
    def branches(taken):
        return f"""y = If(c) <then_branch = t () => (p) {{ p = {taken} }},
          else_branch = e () => (q) {{ q = Neg(x) }}>"""

    proto = model(f"(float[N] x, bool c) => (y) {{ {branches('Concat<axis=0>(x, x)')} }}")
    check(proto, [normal(3), np.array(True)], [normal(3), np.array(False)])
    condition = "s = Shape<start=1>(x)  c = Equal(s, one)"
    proto = model(
        f"(float[N, M] x) => (y) {{ {condition} {branches('Squeeze(x, one)')} }}", one=[1]
    )
    check(proto, [normal(3, 1)], [normal(3, 2)], [normal(4, 1)])


def test_images_of_any_size_keep_their_channels_last():
    text = """(float[N, 3, H, W] x) => (y) {
      c = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w, b)
        n = BatchNormalization(c, b, b, b, v)
      p = MaxPool<kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1>(n)  j = Concat<axis=1>(p, p)
      u = Resize<mode="linear">(j, "", scales)  t = ConvTranspose<strides=[2, 2]>(u, wt)
      i = InstanceNormalization(t, b, b)  r = Relu(i)  y = GlobalAveragePool(r)
    }"""
    weights = {
        "w": normal(8, 3, 3, 3),
        "wt": normal(16, 8, 3, 3),
        "b": normal(8),
        "v": normal(8) ** 2,
    }
    proto = model(text, scales=np.array([1, 1, 2, 1.5], "f4"), **weights)
    check(proto, [normal(1, 3, 8, 11)], [normal(2, 3, 5, 7)], tolerance=1e-4)


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_each_row_of_a_recurrent_layer_ends_at_its_length(kind, gates):
    weights = {
        "w": normal(2, 5 * gates, 3),
        "r": normal(2, 5 * gates, 5) / 3,
        "b": normal(2, 10 * gates),
    }
    layer = f'y, h = {kind}<direction="bidirectional", hidden_size=5>(x, w, r, b'
    x, lengths = normal(6, 2, 3), np.array([6, 2], "i4")
    whole = check(
        model(f"(float[T, B, 3] x) => (y, h) {{ {layer}) }}", **weights), [x], [x[:2, 1:]]
    )
    y, h = hostjit.from_onnx(
        model(f"(float[T, B, 3] x, int32[B] n) => (y, h) {{ {layer}, n) }}", **weights)
    )(x, lengths).values()
    for row, length in enumerate(lengths):
        own_y, own_h = whole(x[:length, row : row + 1]).values()
        np.testing.assert_allclose(
            y[:, :, row], np.pad(own_y[:, :, 0], ((0, 6 - length), (0, 0), (0, 0))), 1e-5, 1e-6
        )
        np.testing.assert_allclose(h[:, row], own_h[:, 0], 1e-5, 1e-6)


def codes(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


@pytest.mark.parametrize("engine", ["jit", "interp"])
@pytest.mark.parametrize(
    ("least", "inner", "is_on_kernels"),
    [(-127, 300, True), (-128, 300, False), (-127, 4000, False)],
)
def test_integer_products_are_exact(least, inner, is_on_kernels, engine, tmp_path):
    w = codes("i1", inner, 21).clip(least)
    proto = model(f"(uint8[N, {inner}] x, uint8 z) => (y) {{ y = MatMulInteger(x, w, z) }}", w=w)
    f = hostjit.from_onnx(proto, engine=engine)
    for x in (
        codes("u1", 9, inner),
        np.zeros((1, inner), "u1"),
        np.where(w.T > 0, 255, 0).astype("u1"),
    ):
        assert np.array_equal(only(f(x, np.uint8(7))), (x.astype("i4") - 7) @ w.astype("i4"))
    assert ("quantized_linear" in saved_text(f, tmp_path)) == is_on_kernels


@pytest.mark.parametrize("settings", ["pads=[2, 1], dilations=[2]", "strides=[2]"])
@pytest.mark.parametrize("taps", [1, 3])
def test_an_integer_convolution_pads_with_the_zero_point(settings, taps, tmp_path):
    text = (
        "(float[1, 40, T] x) => (y) { q, s, z = DynamicQuantizeLinear(x)  "
        f"y = ConvInteger<{settings}>(q, w, z, wz) }}"
    )
    proto = model(text, w=codes("u1", 20, 40, taps) // 2, wz=np.uint8(69))
    f = check(proto, [normal(1, 40, 9)], [normal(1, 40, 30) + 1], tolerance=0)
    assert "quantized_convolution" in saved_text(f, tmp_path)


@pytest.mark.parametrize(
    ("layer", "shape", "axis"),
    [("MatMul", (40, 20), 1), ("Gemm<transB=1>", (20, 40), 0), ("Conv", (20, 40, 3), 0)],
)
def test_quantize_and_dequantize_around_a_layer(layer, shape, axis, tmp_path):
    text = f"""(float[N, 40{", 5" * (len(shape) - 2)}] x) => (y) {{
      q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
      m = DequantizeLinear<axis={axis}>(w, ws)  y = {layer}(d, m)
    }}"""
    proto = model(
        text,
        s=np.float32(0.02),
        z=np.uint8(100),
        w=codes("i1", *shape).clip(-127),
        ws=normal(20) / 99,
    )
    f = check(proto, [normal(3, 40, *[5] * (len(shape) - 2))], tolerance=1e-4)
    assert "quantized_" in saved_text(f, tmp_path)


@pytest.mark.parametrize(("level", "tolerance"), [(0, 1e-5), (4, 1e-2)])
@pytest.mark.parametrize("zeros", ["", ", z"])
def test_four_bit_blocks(level, tolerance, zeros, tmp_path):
    nibbles, points, scales = codes("u1", 20, 96) % 16, codes("u1", 20, 4) % 16, normal(20, 3)
    packed, z = (it[:, 0::2] + 16 * it[:, 1::2] for it in (nibbles, points))
    text = (
        "(float[N, 90] x) => (y) { y = com.microsoft.MatMulNBits<K=90, N=20, bits=4, "
        f"block_size=32, accuracy_level={level}>(x, w, s{zeros}) }}"
    )
    f, x = hostjit.from_onnx(model(text, w=packed.reshape(20, 3, 16), s=scales, z=z)), normal(3, 90)
    matrix = (nibbles.astype("f4") - (points[:, :3].repeat(32, 1) if zeros else 8)) * scales.repeat(
        32, 1
    )
    expected = x @ matrix[:, :90].T
    assert np.linalg.norm(only(f(x)) - expected) < tolerance * np.linalg.norm(expected)
    assert ('format="int4"' in saved_text(f, tmp_path)) == (level == 4)


def test_what_onnx_runtime_fuses():
    x, skip, scale = normal(2, 3, 8), normal(2, 3, 8, seed=1), normal(8)
    fused = """n, "", "", t = com.microsoft.SkipLayerNormalization<epsilon=0.01>(x, s, w, w, w)
      g = com.microsoft.FastGelu(n, w)  y = com.microsoft.FusedMatMul<transA=1, alpha=0.5>(g, t)"""
    plain = """u = Add(x, s)  t = Add(u, w)  n = LayerNormalization<epsilon=0.01>(t, w, w)
      a = Add(n, w)
      g = Gelu<approximate="tanh">(a)  r = Transpose<perm=[0, 2, 1]>(g)  p = MatMul(r, t)
        y = Mul(p, half)"""
    fused, plain = (
        model(f"(float[2, 3, 8] x) => (y) {{ {it} }}", s=skip, w=scale, half=np.float32(0.5))
        for it in (fused, plain)
    )
    np.testing.assert_allclose(
        only(hostjit.from_onnx(fused)(x)), only(check(plain, [x])(x)), 1e-5, 1e-5
    )


def test_random_operators(tmp_path):
    text = """(float[N] p) => (u, n, b, d, m, rows) {
      u = RandomUniformLike<low=2.0, high=4.0>(p)  n = RandomNormalLike<mean=1.0, scale=3.0>(p)
      b = Bernoulli(p)  d = Dropout(p, half, yes)  m = Multinomial<sample_size=20000>(logits)
      rows = Loop(two, "") <body = b (int64 i, bool c) => (c, row) { row = RandomNormalLike(p) }>
    }"""
    proto = model(text, half=np.float32(0.5), yes=True, two=2, logits=np.log([[1, 3]], dtype="f4"))
    hostjit.from_onnx(proto).save(tmp_path / "m.hir")
    f, p = hostjit.load(tmp_path / "m.hir"), np.full(20000, 0.25, "f4")
    u, n, b, d, m, rows = f(p).values()
    assert u.min() >= 2 and u.max() <= 4 and set(d) == {0, 0.5}
    moments = [u.mean() - 2, u.std(), n.mean() / 3, n.std() / 3, b.mean(), d.mean(), m.mean()]
    np.testing.assert_allclose(moments, [1, 3**-0.5, 1 / 3, 1, 0.25, 0.25, 0.75], atol=0.05)
    np.testing.assert_allclose(np.corrcoef([u, n, b, d, *rows, f(p)["u"]]), np.eye(7), atol=0.05)


def test_a_seed_repeats_the_sequence_of_calls():
    proto = model("() => (y) { y = RandomUniform<shape=[8], seed=5.0>() }")
    first, second = (
        [only(f()).tolist() for _ in range(2)] for f in map(hostjit.from_onnx, [proto] * 2)
    )
    assert first == second and first[0] != first[1]


def test_layers_that_are_written_out_are_recognised(cli, tmp_path):
    text = """(float[B, T, 8] x, float[B, 1, T] mask) => (y) {
      m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  p = Pow(d, two)  v = ReduceMean<axes=[-1]>(p)
      e = Add(v, eps)  s = Sqrt(e)  n = Div(d, s)
      k = Transpose<perm=[0, 2, 1]>(x)  qk = MatMul(n, k)  scaled = Div(qk, two)
        masked = Add(scaled, mask)
      w = Softmax<axis=-1>(masked)  a = MatMul(w, x)
      r = Div(a, root)  f = Erf(r)  g = Add(f, one)  h = Mul(a, g)  y = Mul(h, half)
    }"""
    numbers = {"two": 2, "eps": 0.1, "root": 2**0.5, "one": 1, "half": 0.5}
    mask = normal(3, 1, 5)
    mask[0, 0, 1:], mask[1] = -np.inf, -np.inf

    def passed(**changes):
        proto = model(
            text, 13, **{name: np.float32(it) for name, it in (numbers | changes).items()}
        )
        with np.errstate(invalid="ignore"):
            check(proto, [normal(3, 5, 8), mask]).save(tmp_path / "m.hir")
        optimised = subprocess.check_output([cli, "opt", tmp_path / "m.hir"], text=True)
        return [it for it in ("layer_norm", "attention", "gelu") if f"{it}(" in optimised]

    assert passed() == ["layer_norm", "attention", "gelu"]
    assert (
        passed(two=4, root=1.41) == passed(two=4, half=0.6) == passed(two=4, one=2) == ["attention"]
    )


def test_data_may_leave_a_tensor_empty():
    text = """(float[1, N, 4] boxes, float[N] scores) => (picks, top, shares) {
      good = Greater(scores, least)  kept = Compress(scores, good)
      top = ReduceMax<keepdims=0>(kept)  shares = LogSoftmax(kept)
      b = Compress<axis=1>(boxes, good)  s = Unsqueeze(kept, axes)
      picks = NonMaxSuppression(b, s, most)
    }"""
    f = hostjit.from_onnx(model(text, least=np.float32(0), axes=[0, 1], most=[5]))
    boxes = np.array([[[0, 0, 1, 1], [2, 2, 3, 3]]], "f4")
    picks, top, shares = f(boxes, np.array([-1, -2], "f4")).values()
    assert (picks.shape, top, shares.shape) == ((0, 3), -np.inf, (0,))
    picks, top, shares = f(boxes, np.array([-1, 2], "f4")).values()
    assert (picks.tolist(), top, shares.tolist()) == ([[0, 0, 0]], 2, [0])


def test_resizing_to_given_sizes_keeps_images_apart():
    text = '(float[N, 1, 2] x, int64[3] s) => (y) { y = Resize<mode="linear">(x, "", "", s) }'
    x = np.array([[[1, 3]], [[np.nan, 0]]], "f4")
    y = only(hostjit.from_onnx(model(text))(x, np.array([2, 1, 4])))
    assert y[0, 0].tolist() == [1, 1.5, 2.5, 3]


def test_a_size_wraps_in_32_bits():
    text = "(float[N] x) => (y) { s = Shape(x)  n = Cast<to=6>(s)  p = Mul(n, a)  y = Mod(p, m) }"
    f = hostjit.from_onnx(model(text, a=np.int32(1103515245), m=np.int32(1000)))
    assert only(f(normal(3))) == (3 * 1103515245 - 2**32) % 1000


@pytest.mark.parametrize(
    ("text", "inputs", "message"),
    [
        ("(float[N] x, int64[1] s) => (y) { y = Expand(x, s) }", [normal(2), [3]], "broadcast"),
        ("(float[2] x, int64[1] s) => (y) { y = Expand(x, s) }", [normal(2), [3]], "broadcast"),
        ("(float a, float b, float c) => (y) { y = Range(a, b, c) }", [1.0, 0.0, 0.0], "step is 0"),
        (
            '(float[T, 1, 1] x, float[1, 1, 1] w, int32[1] n) => (y) { y = RNN(x, w, w, "", n) }',
            [normal(2, 1, 1), normal(1, 1, 1), [3]],
            "length",
        ),
    ],
)
def test_inputs_that_an_operator_does_not_allow(text, inputs, message):
    with pytest.raises(hostjit.Error, match=message):
        hostjit.from_onnx(model(text))(*inputs)


def test_an_empty_attribute_is_the_default():
    text = '(float[1, 1, 3] x) => (y) { y = MaxPool<auto_pad="", kernel_shape=[2]>(x) }'
    y = only(hostjit.from_onnx(model(text))(np.array([[[1, 3, 2]]], "f4")))
    assert y.tolist() == [[[3, 3]]]
