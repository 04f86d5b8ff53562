"""ONNX Runtime's Python interface, on hostjit. `hostjit.onnx.backend` is that of `onnx.backend`."""

import enum
import importlib
import os
import types
from collections.abc import Mapping, Sequence
from typing import Any

import hostjit
from hostjit._errors import ArgumentError, ProgramError
from hostjit._onnx.interface import Port
from hostjit._precision import Precision

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
]
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def __getattr__(name: str) -> types.ModuleType:
    if name != "backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.backend")


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class SessionOptions:
    """Only `intra_op_num_threads` has an effect. The rest tune what hostjit does not have."""

    def __init__(self) -> None:
        self.intra_op_num_threads = self.inter_op_num_threads = 0
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.enable_mem_pattern = self.enable_cpu_mem_arena = True
        self.log_severity_level = -1

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


class RunOptions:
    def add_run_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


def get_available_providers() -> list[str]:
    try:
        hostjit.compile("func @probe() { return }", "cuda")
    except hostjit.Error:
        return [_CPU]
    return [_CUDA, _CPU]


def _first_usable(providers: Sequence[Any], options: Sequence[Any]) -> tuple[str, dict[str, Any]]:
    for at, entry in enumerate(providers):
        name, own = entry if isinstance(entry, tuple) else (entry, options[at] if options else {})
        if name == _CPU or name in get_available_providers():
            return name, dict(own)
    raise ProgramError(f"of the providers {providers}, none is among {get_available_providers()}")


class InferenceSession:
    """The options may be ONNX Runtime's own objects. `precision` is that of `hostjit.compile`."""

    def __init__(
        self,
        path_or_bytes: "str | bytes | os.PathLike[str]",
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        precision: Precision = "exact",
        disabled_optimizers: object = None,
    ) -> None:
        self._options = sess_options or SessionOptions()
        providers = [providers] if isinstance(providers, str) else providers or [_CPU]
        self._provider, self._provider_options = _first_usable(providers, provider_options or ())
        on_gpu = f"cuda:{self._provider_options.get('device_id', 0)}"
        self._model = hostjit.from_onnx(
            path_or_bytes,
            precision=precision,
            threads=self._options.intra_op_num_threads or None,
            device="cpu" if self._provider == _CPU else on_gpu,
        )
        self._names = [it.name for it in self._model.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        outputs = self._model._run(dict(input_feed))
        try:
            return [outputs[it] for it in output_names or self._names]
        except KeyError as name:
            raise ArgumentError(f"the model has no output {name}; it gives {self._names}") from None

    def get_inputs(self) -> list[Port]:
        return list(self._model.inputs)

    def get_outputs(self) -> list[Port]:
        return list(self._model.outputs)

    def get_overridable_initializers(self) -> list[Port]:
        return list(self._model._ports.values())[len(self._model.inputs) :]

    def get_modelmeta(self) -> types.SimpleNamespace:
        assert self._model._importer is not None
        model = self._model._importer.model
        return types.SimpleNamespace(
            producer_name=model.producer_name,
            graph_name=model.graph.name,
            graph_description=model.graph.doc_string,
            domain=model.domain,
            description=model.doc_string,
            version=model.model_version,
            custom_metadata_map={it.key: it.value for it in model.metadata_props},
        )

    def get_providers(self) -> list[str]:
        return [self._provider]

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {self._provider: dict(self._provider_options)}

    def get_session_options(self) -> Any:
        return self._options
