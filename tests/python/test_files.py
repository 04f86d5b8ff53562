import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import hostjit

SCALE = """
func @scale(%x: f32[N, 20]) { %w = constant(name="w") %y = mul(%x, %w) return %y }
"""
WEIGHT = np.arange(20, dtype=np.float32)


@pytest.fixture
def saved(tmp_path):
    hostjit.compile(SCALE, engine="interp", weights={"w": WEIGHT}).save(tmp_path / "scale.hir")
    return tmp_path / "scale.hir"


def test_load_compiles_with_the_options_given(saved, engine):
    function = hostjit.load(saved, engine=engine)
    np.testing.assert_array_equal(function(np.full((1, 20), 2, np.float32)), [2 * WEIGHT])
    assert function.stats()["kernels"] == (engine == "jit")


def test_weights_are_a_safetensors_file(saved):
    np.testing.assert_array_equal(load_file(saved.with_suffix(".safetensors"))["w"], WEIGHT)


def test_refusals(saved):
    with pytest.raises(hostjit.ProgramError, match="no function @other"):
        hostjit.load(saved, entry="other")
    weights = saved.with_suffix(".safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"\0")
    with pytest.raises(hostjit.ProgramError, match=r"scale\.safetensors: error: it is damaged"):
        hostjit.load(str(saved), verify=True)
    for path in (saved.parent, saved.with_name("absent.hir"), None, 3, "a\0b"):
        with pytest.raises(hostjit.Error):
            hostjit.load(path)


SHARDED = """func @f() {
  %a = constant(file="hub/model.safetensors.index.json", name="a")
  %b = constant(file="hub/model.safetensors.index.json", name="b")
  %y = sub(%a, %b)
  return %y
}"""


@pytest.fixture
def index(tmp_path):
    (tmp_path / "hub").mkdir()
    (tmp_path / "f.hir").write_text(SHARDED)
    save_file({"a": 3 * WEIGHT}, tmp_path / "hub" / "1.safetensors")
    save_file({"b": WEIGHT}, tmp_path / "hub" / "2.safetensors")
    return tmp_path / "hub" / "model.safetensors.index.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_sharded_checkpoint_is_read_through_its_index(index, tmp_path, encoding):
    shards = {"metadata": {}, "weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    index.write_text(json.dumps(shards, indent="\t"), encoding, newline="\r\n")
    np.testing.assert_array_equal(hostjit.load(tmp_path / "f.hir")(), 2 * WEIGHT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"weight_map": {"a": "1.safetensors"}}', r':3:\d+: error: there is no tensor "b" in'),
        ('{"weight_map": {"a": "3.safetensors"}}', r"3\.safetensors"),
        ('{"weight_map": {"a": "model.safetensors.index.json"}}', "is no safetensors file"),
        ('{"weight_map": {"a": 1}}', "weight_map"),
        ("[", "weight_map"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_bad_index_is_refused_by_name(index, tmp_path, text, message):
    index.write_text(text)
    with pytest.raises(hostjit.ProgramError, match=message):
        hostjit.load(tmp_path / "f.hir")


def test_a_checkpoint_that_kept_the_metadata_of_a_save_is_not_replaced(saved):
    weights = saved.with_suffix(".safetensors")
    with safe_open(weights, "numpy") as file:
        metadata = file.metadata()
    function = hostjit.compile(SCALE, engine="interp", weights={"w": WEIGHT})
    save_file({"w": WEIGHT + 1}, weights, metadata)
    with pytest.raises(hostjit.ProgramError, match="saving would replace this file"):
        function.save(saved)
    np.testing.assert_array_equal(load_file(weights)["w"], WEIGHT + 1)
