"""An ONNX model as a function of its inputs. It compiles more variants as needed."""

import itertools
import os
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from hostjit import _keys, _native
from hostjit._errors import ArgumentError, Error, ProgramError
from hostjit._garbage import without_collections
from hostjit._onnx.interface import ASSUMED, Case, Interface, Port

if TYPE_CHECKING:
    from hostjit._onnx.importer import Importer

_MOST_VARIANTS = 64


def _dtype(name: str) -> Any:
    if name == "bfloat16":
        import ml_dtypes

        return ml_dtypes.bfloat16
    return name


class _Variant:
    def __init__(self, function: _native.Function, interface: Interface, device: str) -> None:
        self.function, self.interface, self._device = function, interface, device
        self._inputs = [it.name for it in interface.inputs]
        self._outputs = [it.name for it in interface.outputs]
        ports = (*interface.inputs, *interface.outputs)
        self._is_plain = device == "cpu" and all(it.dtype != "bfloat16" for it in ports)

    def __call__(self, inputs: dict[str, Any], calls: "itertools.count[int]") -> dict[str, Any]:
        arguments = [inputs[it] for it in self._inputs]
        extras = [_keys.draw_key() if it == "key" else next(calls) for it in self.interface.extras]
        if self._is_plain:
            results = self.function(*arguments, *extras)
            return dict(zip(self._outputs, results if type(results) is tuple else (results,)))  # noqa: B905
        is_numpy = all(isinstance(it, np.ndarray | np.generic) for it in arguments)
        results = self.function(*map(self._argument, arguments, self.interface.inputs), *extras)
        results = results if type(results) is tuple else (results,)
        return {
            port.name: self._result(it, port, is_numpy)
            for it, port in zip(results, self.interface.outputs, strict=True)
        }

    def _argument(self, array: Any, port: Port) -> Any:
        if port.dtype == "bfloat16":
            if not str(array.dtype).endswith("bfloat16"):
                raise ArgumentError(f"{port.name!r} must be of bfloat16, but is of {array.dtype}")
            array = array.float() if hasattr(array, "float") else array.astype(np.float32)
        if self._device != "cpu" and isinstance(array, np.ndarray | np.generic):
            return _native.to_device(array, self._device)
        return array

    def _result(self, array: Any, port: Port, is_numpy: bool) -> Any:
        array = array.numpy() if is_numpy and self._device != "cpu" else array
        if port.dtype == "bfloat16" and isinstance(array, np.ndarray):
            return array.astype(_dtype(port.dtype))
        return (
            array.bfloat16() if port.dtype == "bfloat16" and hasattr(array, "bfloat16") else array
        )


class OnnxModel:
    """Takes a graph's inputs, by name or by position, and gives a dictionary of its outputs."""

    def __init__(
        self, device: str, importer: "Importer | None", saved: _Variant | None = None
    ) -> None:
        self._device, self._importer = device, importer
        self._variants: dict[Case, _Variant] = {}
        self._lock, self._calls = threading.Lock(), itertools.count()
        ports: Any = saved.interface if saved else importer
        self.inputs: list[Port] = ports.inputs
        self.outputs: list[Port] = ports.outputs
        self._names = [it.name for it in self.inputs]
        self._required = set(self._names)
        self._ports = {
            it.name: it for it in (*self.inputs, *(importer.defaults if importer else ()))
        }
        # The variant for all calls that it does not refuse, if the model allows one.
        self._general = saved
        if importer and all(it.shape is not None for it in self.inputs):
            compiled = importer.compile(Case())
            self._general = _Variant(*compiled, device) if compiled else None
        self._latest = self._general

    @classmethod
    def _load(cls, saved: _native.Saved, options: _native.Options) -> "OnnxModel":
        try:
            interface = Interface.of(saved.metadata)
        except (ValueError, KeyError, TypeError) as error:
            raise ProgramError(
                f"the file's list of inputs and outputs is damaged: {error}"
            ) from None
        return cls(
            options.device, None, _Variant(saved.compile(options, False), interface, options.device)
        )

    def __call__(self, /, *args: Any, **inputs: Any) -> dict[str, Any]:
        if len(args) > len(self._names):
            raise ArgumentError(f"the model takes {len(self._names)} inputs, but got {len(args)}")
        for name, array in zip(self._names, args, strict=False):
            if name in inputs:
                raise ArgumentError(f"the input {name!r} is given twice")
            inputs[name] = array
        return self._run(inputs)

    def _run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        is_usual = inputs.keys() == self._required
        if not is_usual or not all([type(it) is np.ndarray for it in inputs.values()]):  # noqa: C419
            inputs = self._checked(inputs)
        try:
            variant = self._general if is_usual and self._general else self._variant(inputs, False)
            return variant(inputs, self._calls)
        except Error as error:
            if self._importer is None or not (
                ASSUMED in str(error) or self._has_clash(inputs, error)
            ):
                raise
        return self._variant(inputs, True)(inputs, self._calls)

    def _checked(self, inputs: dict[str, Any]) -> dict[str, Any]:
        if unknown := [it for it in inputs if it not in self._ports]:
            raise ArgumentError(f"the model has no input {unknown[0]!r}; it takes {self._names}")
        if missing := [it for it in self._names if it not in inputs]:
            raise ArgumentError(f"the model needs the inputs {missing} too")
        return {name: self._array(it, self._ports[name]) for name, it in inputs.items()}

    @staticmethod
    def _array(given: Any, port: Port) -> Any:
        if hasattr(given, "shape"):
            return given
        try:
            array = np.asarray(given)
            if array.size and array.dtype.kind not in ("biuf" if "float" in port.dtype else "biu"):
                raise TypeError(f"it is of {array.dtype}")
            return np.asarray(given, _dtype(port.dtype))
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(f"{port.name!r} must be a {port.type}: {error}") from None

    def _has_clash(self, inputs: dict[str, Any], error: Error) -> bool:
        """Whether a size is 0, or two that the model names alike differ. Files do mislabel them."""
        sizes: dict[str, int] = {}
        return isinstance(error, ArgumentError) and any(
            size == 0 or (isinstance(label, str) and sizes.setdefault(label, size) != size)
            for name, array in inputs.items()
            for label, size in zip(self._ports[name].shape or (), array.shape, strict=False)
        )

    def _case(self, importer: "Importer", inputs: dict[str, Any], is_careful: bool) -> Case:
        shapes, values = [], []
        for name in sorted(inputs):
            array, port = inputs[name], self._ports[name]
            declared = array.shape if port.shape is None else port.shape
            if len(declared) != len(array.shape) or any(
                isinstance(a, int) and a != b for a, b in zip(declared, array.shape, strict=True)
            ):
                raise ArgumentError(
                    f"{name!r} must have the shape {declared}, not {list(array.shape)}"
                )
            is_setting = name in importer.settings
            is_fixed = is_setting or importer.needs_shapes
            shapes.append((name, tuple(it if is_fixed or it == 0 else None for it in array.shape)))
            if is_setting:
                array = np.asarray(
                    array.numpy()
                    if isinstance(array, _native.DeviceArray)
                    else array.cpu()
                    if hasattr(array, "cpu")
                    else array
                )
                if array.dtype != _dtype(port.dtype):
                    raise ArgumentError(f"{name!r} must be a {port.type}, but is of {array.dtype}")
                values.append((name, array.tobytes()))
        overridden = tuple(sorted(inputs.keys() - self._required))
        return Case(overridden, tuple(shapes), tuple(values), is_careful)

    def _variant(self, inputs: dict[str, Any], is_careful: bool) -> _Variant:
        assert self._importer is not None
        with self._lock:
            while (case := self._case(self._importer, inputs, is_careful)) not in self._variants:
                if compiled := self._importer.compile(case):
                    self._variants[case] = _Variant(*compiled, self._device)
                    if len(self._variants) > _MOST_VARIANTS:
                        del self._variants[next(iter(self._variants))]
            self._latest = self._variants[case] = self._variants.pop(case)
            return self._latest

    def _function(self) -> _native.Function:
        variant = self._general or self._latest
        if variant is None:
            raise ProgramError("this model is compiled only when it is first called")
        return variant.function

    def stats(self) -> "_native.Stats":
        return self._function().stats()

    def profile(self) -> "list[_native.OperationTime]":
        return self._function().profile()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program and its weights, for `hostjit.load`, the command line and C."""
        if self._general is None:
            settings = sorted(self._importer.settings) if self._importer else []
            what = f"value of {settings}" if settings else "shape of its inputs"
            raise ProgramError(f"this model is compiled anew for each {what}, and cannot be saved")
        _native.save(self._general.function, path, self._general.interface.text(), {})


@without_collections()
def compile_model(given: object, options: _native.Options) -> OnnxModel:
    try:
        from hostjit._onnx.importer import Importer
    except ModuleNotFoundError as error:
        raise ProgramError(f"from_onnx needs {error.name}: pip install 'hostjit[onnx]'") from None
    return OnnxModel(options.device, Importer(given, options))
