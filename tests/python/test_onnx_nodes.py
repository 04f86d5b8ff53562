"""The node tests of the installed onnx package. onnx_refused.txt lists those that are refused."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import hostjit

TYPES = {
    getattr(onnx.TensorProto, it)
    for it in [
        "FLOAT",
        "DOUBLE",
        "FLOAT16",
        "BFLOAT16",
        "INT8",
        "UINT8",
        "INT16",
        "INT32",
        "INT64",
        "BOOL",
    ]
}
LINES = Path(__file__).with_name("onnx_refused.txt").read_text().splitlines()
REFUSED = dict(it.split(maxsplit=1) for it in LINES if not it.startswith("#"))
# These expect the numbers of NumPy's generator. test_onnx_operators.py has their distributions.
RANDOM = re.compile(r"test_bernoulli|test_training_dropout(?!_zero)")
# The expected values of these have rounding errors beyond their tolerance: 2e-7 where the inverse
# transform is 0, and those of each step of a softmax in `f16`.
SLACK = {"test_dft_inverse": 1e-6, "test_attention_4d_causal_fp16": 2**-11}
PARTS = 8


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        every = load_model_tests(kind="node")
    return [
        it
        for it in every
        if {v.type.tensor_type.elem_type for v in (*it.model.graph.input, *it.model.graph.output)}
        <= TYPES
    ]


def arrays(values):
    return [
        onnx.numpy_helper.to_array(it) if isinstance(it, onnx.TensorProto) else np.asarray(it)
        for it in values
    ]


def compare(case, results, expected):
    for got, wanted in zip(results, arrays(expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), case.name
        rtol, atol = case.rtol, SLACK.get(re.sub("_(expanded|opset19)$", "", case.name), case.atol)
        if wanted.dtype.name == "bfloat16":
            # As onnx's own runner does.
            got, wanted, rtol = got.astype("f4"), wanted.astype("f4"), max(rtol, 2**-6)
        if not RANDOM.match(case.name):
            np.testing.assert_allclose(got, wanted, rtol, atol, err_msg=case.name)


def test_the_list_names_tests_and_leaves_enough(cases):
    names = {it.name for it in cases}
    assert REFUSED.keys() <= names
    assert len([it for it in names - REFUSED.keys() if not RANDOM.match(it)]) >= 1750


@pytest.mark.parametrize("part", range(PARTS))
def test_each_passes_or_is_refused_by_name(cases, part):
    for case in cases[part::PARTS]:
        if case.name in REFUSED:
            with pytest.raises(hostjit.ProgramError, match=REFUSED[case.name]):
                hostjit.onnx.backend.run_model(case.model, case.data_sets[0][0])
            continue
        prepared = hostjit.onnx.backend.prepare(case.model, threads=1)
        for inputs, expected in case.data_sets:
            compare(case, prepared.run(inputs), expected)


@pytest.mark.parametrize("symbolic", [0, 1, 99])
def test_with_sizes_unknown_and_with_inputs_known(cases, symbolic):
    """So many inputs lose their sizes, and the rest become initializers."""
    for case in cases:
        # Those that pack need `uint32`, unless all is known.
        if case.name in REFUSED or re.search("_expanded|pack_", case.name):
            continue
        model, (inputs, expected) = onnx.ModelProto(), case.data_sets[0]
        model.CopyFrom(case.model)
        inputs = arrays(inputs)
        for value in model.graph.input[:symbolic]:
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
        for value, array in zip(model.graph.input[symbolic:], inputs[symbolic:], strict=True):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        compare(
            case,
            hostjit.onnx.backend.run_model(model, inputs[:symbolic], engine="interp"),
            expected,
        )
