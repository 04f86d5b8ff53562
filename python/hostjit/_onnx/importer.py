"""Writes a model as an IR function, and compiles that."""

import math
import re
from collections import ChainMap
from typing import Any

import numpy as np
import onnx

from hostjit import _native, _options, _precision
from hostjit._errors import ProgramError
from hostjit._onnx import sizes
from hostjit._onnx.arrays import SHAPES
from hostjit._onnx.functions import Functions, opsets_of
from hostjit._onnx.graphs import Graphs, Refusal
from hostjit._onnx.interface import Case, Interface, Port
from hostjit._onnx.reading import Source, dtype_of
from hostjit._onnx.tensors import F32, Tensor, cast, constant
from hostjit._onnx.writer import DTYPE_NAMES, WRITER, Writer
from hostjit._writer import Unsupported

# A variant is compiled for the value of an input only if it has no more elements.
_LARGEST_SETTING = 64


def _port(value: Any) -> Port:
    tensor = value.type.tensor_type
    kind = value.type.WhichOneof("value") or "tensor_type"
    if kind != "tensor_type" or tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        return Port(value.name, kind.removesuffix("_type"), None, "")
    shape = [
        it.dim_value if it.HasField("dim_value") and it.dim_value >= 0 else it.dim_param or None
        for it in tensor.shape.dim
    ]
    element = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    known = shape if tensor.HasField("shape") else None
    return Port(value.name, f"tensor({element})", known, dtype_of(tensor.elem_type).name)


class Importer:
    def __init__(self, given: object, options: _native.Options) -> None:
        self._source, self._options = Source(given), options
        self._functions = Functions(self._source.model)
        self.model = self._source.model
        graph = self.model.graph
        initialized = {it.name for it in graph.initializer}
        initialized |= {it.values.name for it in graph.sparse_initializer}
        ports = [_port(it) for it in graph.input]
        self.inputs = [it for it in ports if it.name not in initialized]
        self.defaults = [it for it in ports if it.name in initialized]
        self.outputs = [_port(it) for it in graph.output]
        # What a variant must know of a call: the values of these inputs, and maybe all sizes.
        self.settings: set[str] = set()
        self.needs_shapes = False
        for port in [*self.inputs, *(it for it in self.outputs if it.type != "tensor")]:
            if port.dtype not in DTYPE_NAMES:
                operators = ", ".join(sorted({ascii(it.op_type)[1:-1] for it in graph.node})[:8])
                raise ProgramError(
                    f"from_onnx cannot convert:\n  {port.name!r}, of the type {port.type}, "
                    f"in a graph of {operators}"
                )

    def compile(self, case: Case) -> tuple[_native.Function, Interface] | None:
        """None if it finds that variants must know more than `case` says."""
        is_cpu, is_exact = (
            self._options.device == "cpu",
            _precision.is_exact(self._options.precision),
        )
        ir = Writer(case.is_careful, is_cpu, is_exact)
        token = WRITER.set(ir)
        try:
            with np.errstate(all="ignore"):
                text, interface = self._write(ir, case)
        except Refusal as refusal:
            if self._learn(refusal.origins, case) or (
                SHAPES in refusal.origins and self._learn(frozenset(ir.read), case)
            ):
                return None
            raise ProgramError(str(refusal)) from None
        except Unsupported as reason:
            raise ProgramError(f"from_onnx cannot convert an input or output {reason}") from None
        finally:
            WRITER.reset(token)
        weights = _options.encode_weights(ir.weights)
        function = _native.compile(
            text.encode(), b"", weights, _native.Weights(), self._options, False
        )
        return function, interface

    def _learn(self, origins: frozenset[object], case: Case) -> bool:
        ports = [it for it in (*self.inputs, *self.defaults) if it.name in origins]
        for port in ports:
            shape = [it if isinstance(it, int) else 0 for it in port.shape or ()]
            if math.prod(shape) > _LARGEST_SETTING or (0 in shape and len(shape) > 1):
                return False
        names = {it.name for it in ports} - dict(case.values).keys()
        self.settings |= names
        if names or SHAPES not in origins:
            return bool(names)
        shapes = dict(case.shapes)
        is_open = any(
            not isinstance(size, int)
            for it in self.inputs
            for size in shapes.get(it.name, it.shape or ())
        )
        self.needs_shapes |= is_open
        return is_open

    def _write(self, ir: Writer, case: Case) -> tuple[str, Interface]:
        ports = [*self.inputs, *(it for it in self.defaults if it.name in case.overridden)]
        shapes, values = dict(case.shapes), dict(case.values)
        symbols: dict[object, sizes.Dim] = {}
        parameters, inputs = [], {}
        for port in ports:
            shape: list[Any] = []
            declared: Any = port.shape if port.shape is not None else shapes[port.name]
            for at, size in enumerate(declared):
                if not isinstance(size, int) and port.name in shapes:
                    size = size if shapes[port.name][at] is None else shapes[port.name][at]
                if not isinstance(size, int):
                    key = size if size and not case.is_careful else (port.name, at)
                    if key not in symbols:
                        name = ir.unique("N_" + str(size or f"{port.name}_{at}")[:40])
                        symbols[key] = sizes.symbol(name, 1, sizes.ENTRY)
                        ir.assume("ge", symbols[key], 1, True)
                    size = symbols[key]
                shape.append(size)
            dtype = np.dtype(port.dtype)
            name = "%" + ir.unique(re.sub(r"^(?=\d|$)", "_", str(port.name)[:80]))
            # NumPy cannot hand over `bf16`.
            parameter = Tensor(F32 if port.dtype == "bfloat16" else dtype, shape, name)
            parameters.append(f"{name}: {ir.type_text(parameter)}")
            if port.name in values:
                inputs[port.name] = constant(np.frombuffer(values[port.name], dtype).reshape(shape))
            else:
                inputs[port.name] = cast(parameter, dtype)
                inputs[port.name].origins = frozenset([port.name])
        graphs = Graphs(self._source, self._functions)
        results = graphs.convert(self.model.graph, ChainMap(), opsets_of(self.model), inputs)
        outputs, copies = [], []
        for port, result in zip(self.outputs, results, strict=True):
            outputs.append(Port(port.name, port.type, port.shape, result.dtype.name))
            ir.stem = "result"
            # No result shares memory with an argument, a weight or another.
            copies.append(
                ir("cast", result, dtype=F32 if result.dtype.name == "bfloat16" else result.dtype)
            )
        ir.finish("return", copies)
        parameters += [f"{it.name}: i64" for it in ir.extras.values()]
        body = "".join(f"  {it}\n" for it in (*ir.prelude, *ir.lines))
        text = f"func @main({', '.join(parameters)}) {{\n{body}}}\n"
        return text, Interface(ports, outputs, list(ir.extras))
