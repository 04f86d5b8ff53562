"""The interface of `onnx.backend`: `prepare(model).run(inputs)`."""

from collections.abc import Mapping
from typing import Any

import onnx
from onnx.backend import base

import hostjit
from hostjit._onnx.model import OnnxModel

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(base.BackendRep):
    def __init__(self, model: OnnxModel) -> None:
        self._model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping | list | tuple):
            inputs = [inputs]
        if isinstance(inputs, Mapping):
            outputs = self._model(**{name: _array(it) for name, it in inputs.items()})
        else:
            outputs = self._model(*map(_array, inputs))
        names = [it.name for it in self._model.outputs]
        named: Any = base.namedtupledict("Outputs", names)
        results: tuple[Any, ...] = named(*map(outputs.get, names))
        return results


def _array(given: Any) -> Any:
    return onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else given


def prepare(model: Any, device: str = "CPU", **options: Any) -> base.BackendRep:
    """The options are those of `hostjit.from_onnx`."""
    return _Prepared(hostjit.from_onnx(model, device=device, **options))


def run_model(model: Any, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: Any,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int | None = None,
) -> tuple[Any, ...]:
    make = onnx.helper
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(filter(None, node.input), inputs, strict=True))
    parameters = [
        make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(it.dtype), it.shape)
        for name, it in inputs.items()
    ]
    results = [onnx.ValueInfoProto(name=it) for it in node.output if it]
    opset = opset_version or (1 if node.domain else onnx.defs.onnx_opset_version())
    graph = make.make_graph([node], "node", parameters, results)
    model = make.make_model(graph, opset_imports=[make.make_opsetid(node.domain, opset)])
    return run_model(model, inputs, device)


def supports_device(device: str) -> bool:
    kind = device.partition(":")[0].upper()
    return f"{kind}ExecutionProvider" in hostjit.onnx.get_available_providers()


def is_compatible(model: Any, device: str = "CPU", **options: Any) -> bool:
    try:
        prepare(model, device, **options)
    except hostjit.Error:
        return False
    return True
