"""Small ONNX models, from onnx's text format."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import hostjit


def model(text, opset=21, **initializers):
    imports = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    parsed = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {text}")
    parsed.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(it), name) for name, it in initializers.items()
    )
    return parsed


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("f4")


def only(outputs):
    (array,) = outputs.values()
    return array


def check(proto, *calls, tolerance=1e-5, **options):
    """Each call's inputs, by position, give what onnx's reference gives."""
    compiled, reference = hostjit.from_onnx(proto, **options), ReferenceEvaluator(proto)
    for inputs in calls:
        expected = reference.run(
            None, {it.name: x for it, x in zip(proto.graph.input, inputs, strict=True)}
        )
        for got, wanted in zip(compiled(*inputs).values(), expected, strict=True):
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
    return compiled


def saved_text(compiled, folder):
    compiled.save(folder / "model.hir")
    return (folder / "model.hir").read_bytes().decode(errors="replace")
