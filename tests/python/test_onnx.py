"""`from_onnx` and ONNX Runtime's interface: files, calls, variants and saving."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper

import hostjit
from hostjit._onnx.interface import Case
from onnx_models import check, model, normal, only

SCALE = "(float[N, 20] x) => (float[N, 20] y) { t = Mul(x, a)  y = Add(t, b) }"
X, A, B = normal(3, 20), normal(20, seed=1), normal(20, seed=2)


def with_external_data(folder, a=A, b=B, location="w.bin"):
    """`b` lies before `a`."""
    folder.mkdir(exist_ok=True)
    (folder / "w.bin").write_bytes(b"pad" + b.tobytes() + a.tobytes())
    proto = model(SCALE, a=a, b=b)
    for tensor, offset in zip(proto.graph.initializer, (83, 3), strict=True):
        onnx.external_data_helper.set_external_data(tensor, location, offset, 80)
        tensor.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def test_a_path_bytes_or_a_model_and_inputs_by_name_or_position(tmp_path):
    proto = model(SCALE, a=A, b=B)
    onnx.save(proto, tmp_path / "m.onnx")
    for given in (proto, proto.SerializeToString(), tmp_path / "m.onnx", str(tmp_path / "m.onnx")):
        f = hostjit.from_onnx(given)
        for outputs in (f(X), f(x=X), f(X.tolist())):
            np.testing.assert_allclose(outputs["y"], X * A + B, 1e-6, 1e-6)


def test_each_model_has_its_own_data_file(tmp_path, monkeypatch):
    with_external_data(tmp_path / "one"), with_external_data(tmp_path / "two", B, A)
    (tmp_path / "third").mkdir()
    (tmp_path / "third/w.bin").write_bytes(bytes(200))
    monkeypatch.chdir(tmp_path / "third")
    one, two = (hostjit.from_onnx(f"../{it}/model.onnx") for it in ("one", "two"))
    np.testing.assert_allclose(one(X)["y"], X * A + B, 1e-6, 1e-6)
    np.testing.assert_allclose(two(X)["y"], X * B + A, 1e-6, 1e-6)


def test_a_hub_cache_of_links(tmp_path):
    with_external_data(tmp_path / "blobs")
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    for name, blob in (("model.onnx", "1a"), ("w.bin", "2b")):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    y = hostjit.from_onnx(snapshot / "model.onnx")(X)["y"]
    np.testing.assert_allclose(y, X * A + B, 1e-6, 1e-6)


def test_bad_data_files(tmp_path):
    with_external_data(tmp_path / "other")
    (tmp_path / "m").mkdir()
    (tmp_path / "m/link").symlink_to("../other/w.bin")
    for location, message in [
        ("../other/w.bin", "leaves the model's folder"),
        (str(tmp_path / "other/w.bin"), "leaves the model's folder"),
        ("link", "is a link that leaves"),
        ("gone.bin", "'gone.bin' is missing"),
    ]:
        with pytest.raises(hostjit.ProgramError, match=f"tensor 'a'.*{message}"):
            hostjit.from_onnx(with_external_data(tmp_path / "m", location=location))
    path = with_external_data(tmp_path / "m")
    with pytest.raises(hostjit.ProgramError, match="load the model by its path"):
        hostjit.from_onnx(path.read_bytes())
    os.truncate(tmp_path / "m/w.bin", 100)
    with pytest.raises(hostjit.ProgramError, match=r"bytes 83 to 163 of 'w\.bin', which has 100"):
        hostjit.from_onnx(path)
    (tmp_path / "m/w.bin").write_bytes(b"version https://git-lfs.github.com/spec/v1".ljust(200))
    with pytest.raises(hostjit.ProgramError, match=r"w\.bin is a Git LFS pointer"):
        hostjit.from_onnx(path)


def test_a_variant_is_not_made_from_a_data_file_that_has_changed(tmp_path):
    f = hostjit.from_onnx(with_external_data(tmp_path))
    os.truncate(tmp_path / "w.bin", 0)
    with pytest.raises(hostjit.ProgramError, match="has changed"):
        f._importer.compile(Case(is_careful=True))


def test_damaged_files(tmp_path):
    data = model(SCALE, a=A, b=B).SerializeToString()
    for length in range(len(data) - 40):
        with pytest.raises(hostjit.ProgramError, match=r"cut short|not imported"):
            hostjit.from_onnx(data[:length])
    with pytest.raises(hostjit.ProgramError, match="Git LFS pointer"):
        hostjit.from_onnx(
            b"version https://git-lfs.github.com/spec/v1\r\noid sha256:0\r\nsize 9\r\n"
        )
    for given in (tmp_path / "none.onnx", tmp_path, 3):
        with pytest.raises(hostjit.ProgramError, match=r"cannot read|not a int"):
            hostjit.from_onnx(given)


def test_a_flipped_byte_gives_a_model_or_an_error():
    text = (
        "(float[N, 2, 6] x) => (y) { c = Conv<pads=[1, 1]>(x, w)  s = Shape(c)  "
        "t = Reshape(c, s)  y = Softmax<axis=1>(t) }"
    )
    data, refused = model(text, w=normal(2, 2, 3)).SerializeToString(), 0
    for at in range(len(data)):
        for mask in (1, 0x82):
            try:
                hostjit.from_onnx(
                    data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :], engine="interp"
                )
            except hostjit.ProgramError:
                refused += 1
    assert len(data) < refused < 2 * len(data)


def test_all_missing_operators_are_listed():
    text = """(float[2] x, bool c) => (y) {
      [first] a = Frobnicate(x)
      [second] b = com.microsoft.Unheard(a)
      y = If(c) <then_branch = t () => (p) { [third] p = elsewhere.Add(b, b) },
        else_branch = e () => (q) { q = Neg(b) }>
    }"""
    with pytest.raises(hostjit.ProgramError) as caught:
        hostjit.from_onnx(model(text))
    assert str(caught.value).splitlines()[1:] == [
        "  Frobnicate (opset 21), at the node 'first'",
        "  com.microsoft.Unheard (opset 1), at the node 'second'",
        "  elsewhere.Add (opset not imported), at the node 'third'",
    ]


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Add(x, gone)", 21, "Add.*nothing before it gives its input 'gone'"),
        ("y = Add(x, x)", 6, "before opset 7"),
        ("y = Add(x, x)", 999, "newer than the onnx package"),
        ("y = Relu<slope=2.0>(x)", 21, "Relu.*with slope=2"),
        ("y = Softmax<axis=4>(x)", 21, "no axis 4"),
        ("y = MatMul(x, x)", 21, "inner sizes are 300 and 2"),
        ("z = Neg(x)", 21, "no node gives the output 'y'"),
        ("a = ArgMax<keepdims=0>(x)  y = Squeeze(x, a)", 21, "axes that depends on data"),
    ],
)
def test_refusals(body, opset, message):
    with pytest.raises(hostjit.ProgramError, match=message):
        hostjit.from_onnx(model(f"(float[2, 300] x) => (y) {{ {body} }}", opset))


def nested_functions(depth, calls):
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    text = (
        f"(float[2] x) => (y) {{ y = local.F{depth}(x) }} {header} F0 (a) => (b) {{ b = Add(a, "
        "a) }"
    )
    for at in range(depth):
        body = "b = local.F{0}(a)" if calls == 1 else "t = local.F{0}(a)  b = local.F{0}(t)"
        text += f" {header} F{at + 1} (a) => (b) {{ {body.format(at)} }}"
    return model(text)


def test_functions_and_their_limits():
    assert only(hostjit.from_onnx(nested_functions(3, 2))(np.ones(2, "f4"))).tolist() == [256, 256]
    with pytest.raises(hostjit.ProgramError, match="nested more than 24 deep"):
        hostjit.from_onnx(nested_functions(30, 1))
    with pytest.raises(hostjit.ProgramError, match="more than 1,000,000 nodes"):
        hostjit.from_onnx(nested_functions(22, 2))


def test_names_stay_text(tmp_path, cli):
    names = ['x") }\n// <b>', "0\\\té{}", "%y, %z"]
    graph = helper.make_graph(
        [helper.make_node("Add", names[:2], names[2:], name=names[0])],
        names[0],
        [helper.make_tensor_value_info(names[0], onnx.TensorProto.FLOAT, ["a*b] -> 1", 20])],
        [onnx.ValueInfoProto(name=names[2])],
        [onnx.numpy_helper.from_array(A, names[1])],
    )
    hostjit.from_onnx(helper.make_model(graph)).save(tmp_path / "m.hir")
    assert np.array_equal(hostjit.load(tmp_path / "m.hir")(**{names[0]: X})[names[2]], X + A)
    assert "add" in subprocess.check_output([cli, "opt", tmp_path / "m.hir"], text=True)


def test_an_initializer_that_is_an_input_is_a_default():
    proto = model("(float[20] a, float[N, 20] x) => (y) { y = Mul(x, a) }", a=A)
    f, session = hostjit.from_onnx(proto), hostjit.onnx.InferenceSession(proto.SerializeToString())
    for _ in range(2):
        assert np.array_equal(f(X)["y"], X * A)
        assert np.array_equal(f(X, a=B)["y"], X * B)
    assert [it.name for it in (*session.get_inputs(), *session.get_overridable_initializers())] == [
        "x",
        "a",
    ]


def test_bad_calls():
    f = hostjit.from_onnx(model(SCALE, a=A, b=B))
    for args, kwargs, message in [
        ((), {}, r"needs the inputs \['x'\]"),
        ((X, X), {}, "takes 1 inputs"),
        ((X,), {"x": X}, "twice"),
        ((X,), {"z": X}, "no input 'z'"),
        ((X.astype("f8"),), {}, "f64"),
        ((X[:, :3],), {}, "20"),
        (("text",), {}, r"must be a tensor\(float\)"),
    ]:
        with pytest.raises(hostjit.ArgumentError, match=message):
            f(*args, **kwargs)


@pytest.mark.parametrize(
    "labels", ["[A, B] x, float[C, D]", "[A, B] x, float[A, B]", "[?, ?] x, float[?, ?]"]
)
def test_sizes_that_turn_out_to_be_one_or_zero(labels):
    proto = model(f"(float{labels} z) => (y, m) {{ y = Add(x, z)  m = ReduceSum(y) }}")
    shapes = [
        ((2, 3), (2, 3)),
        ((1, 3), (2, 1)),
        ((0, 3), (1, 3)),
        ((4, 5), (4, 5)),
        ((2, 1), (2, 0)),
    ]
    f = check(proto, *([normal(*a), normal(*b, seed=1)] for a, b in shapes))
    with pytest.raises(hostjit.Error, match="do not broadcast"):
        f(normal(2, 3), normal(2, 4))


def test_a_setting_that_is_an_input_gets_a_variant_for_each_value(tmp_path):
    proto = model("(float[A, B] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }")
    f = check(proto, *([normal(n, 3), np.array([axis])] for n, axis in ((2, 0), (2, 1), (5, 0))))
    with ThreadPoolExecutor(4) as pool:
        shapes = pool.map(lambda at: only(f(X, np.array([at % 4 - 2]))).shape, range(8))
    assert list(shapes) == [(1, 20), (3, 1)] * 4
    with pytest.raises(hostjit.ProgramError, match=r"each value of \['axes'\]"):
        f.save(tmp_path / "m.hir")


def test_an_input_of_any_rank():
    check(model("(float[] x) => (y) { y = Relu(x) }"), [X], [A], [normal(2, 1, 2)])


def test_results_share_no_memory():
    f = hostjit.from_onnx(
        model(
            "(float[20] x) => (p, q, r) { p = Identity(x)  q = Identity(x)  r = Identity(a) }", a=A
        )
    )
    x = B.copy()
    for result in f(x).values():
        result += 1
    assert np.array_equal(x, B) and np.array_equal(f(x)["r"], A)


def test_the_session_has_what_callers_use():
    options = hostjit.onnx.SessionOptions()
    options.intra_op_num_threads = 1
    proto = model("(float[N, 20] x) => (float[N, 20] y, int64[2] s) { y = Neg(x)  s = Shape(x) }")
    helper.set_model_props(proto, {"voice": "a"})
    data, providers = (
        proto.SerializeToString(),
        ["TensorrtExecutionProvider", ("CPUExecutionProvider", {})],
    )
    session = hostjit.onnx.InferenceSession(data, sess_options=options, providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert [(it.name, it.type, it.shape) for it in session.get_outputs()] == [
        ("y", "tensor(float)", ["N", 20]),
        ("s", "tensor(int64)", [2]),
    ]
    assert session.get_modelmeta().custom_metadata_map == {"voice": "a"}
    assert np.array_equal(session.run(None, {"x": X}, hostjit.onnx.RunOptions())[0], -X)
    assert [it.tolist() for it in session.run(["s"], {"x": X})] == [[3, 20]]
    with pytest.raises(hostjit.ArgumentError, match="no output 'z'"):
        session.run(["z"], {"x": X})
    with pytest.raises(hostjit.ProgramError, match="none is among"):
        hostjit.onnx.InferenceSession(data, providers=providers[:1])
    assert np.array_equal(
        hostjit.onnx.backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [X])["y"], -X
    )


def test_convert_needs_no_torch_and_its_result_no_onnx(tmp_path, cli):
    onnx.save(
        model("(float[N, 64] x) => (y) { y = MatMul(x, w) }", w=normal(64, 64)), tmp_path / "m.onnx"
    )
    np.save(tmp_path / "x.npy", normal(3, 64))

    def run(hidden, code):
        prelude = (
            f"import sys; sys.modules.update(dict.fromkeys({hidden})); "
            "import hostjit, numpy, runpy; "
        )
        subprocess.run([sys.executable, "-c", prelude + code], cwd=tmp_path, check=True)

    run(
        ["torch"],
        "sys.argv[1:] = 'convert m.onnx --precision INT8'.split(); "
        "runpy.run_module('hostjit', run_name='__main__')",
    )
    run(["torch", "onnx"], "numpy.save('y.npy', hostjit.load('m.hir')(x=numpy.load('x.npy'))['y'])")
    assert 1e-3 < np.abs(np.load(tmp_path / "y.npy") - normal(3, 64) @ normal(64, 64)).max() < 0.5
    subprocess.run([cli, "run", "m.hir", "--input", "x=x.npy"], cwd=tmp_path, check=True)
