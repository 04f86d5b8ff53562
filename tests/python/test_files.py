import numpy as np
import pytest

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
    from safetensors.numpy import load_file

    np.testing.assert_array_equal(load_file(saved.with_suffix(".safetensors"))["w"], WEIGHT)


def test_refusals(saved):
    with pytest.raises(hostjit.ProgramError, match="no function @other"):
        hostjit.load(saved, entry="other")
    weights = saved.with_suffix(".safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"\0")
    with pytest.raises(hostjit.ProgramError, match=r"scale\.safetensors: error: it is damaged"):
        hostjit.load(str(saved))
    for path in (saved.parent, saved.with_name("absent.hir"), None, 3, "a\0b"):
        with pytest.raises(hostjit.Error):
            hostjit.load(path)
