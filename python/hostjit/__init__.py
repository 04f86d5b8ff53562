"""Compiles tensor programs, host code included, to one native function."""

import typing as _typing

from hostjit import _native, _options, onnx
from hostjit._counts import counts
from hostjit._errors import (
    ArgumentError,
    CancelledError,
    Error,
    FallbackWarning,
    ProgramError,
    RetraceWarning,
    RunError,
)
from hostjit._generation.model import LanguageModel
from hostjit._loops import cond, scan, while_loop
from hostjit._native import CancelScope, DeviceArray, Function, to_device, trim
from hostjit._onnx import interface as _interface
from hostjit._onnx import model as _model
from hostjit._precision import Precision, PrecisionReport, compare_precision

if _typing.TYPE_CHECKING:
    import os
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any, Unpack

    import torch

    from hostjit._torch.module.compiled import CompiledModule

__all__ = [
    "ArgumentError",
    "CancelScope",
    "CancelledError",
    "DeviceArray",
    "Error",
    "FallbackWarning",
    "Function",
    "LanguageModel",
    "PrecisionReport",
    "ProgramError",
    "RetraceWarning",
    "RunError",
    "Weights",
    "accelerate",
    "compare_precision",
    "compile",
    "cond",
    "counts",
    "from_onnx",
    "from_torch",
    "from_transformers",
    "jit",
    "load",
    "onnx",
    "scan",
    "to_device",
    "trim",
    "while_loop",
]
__version__ = _native.version()
_Owner = _typing.TypeVar("_Owner")


class Weights(_native.Weights):
    """Copies of named arrays, which all programs that are compiled with it share, packed once."""

    def __init__(self, arrays: "Mapping[str, object]") -> None:
        super().__init__()
        self._add(_options.encode_weights(arrays))


def compile(
    text: str,
    device: "str | torch.device" = "cpu",
    *,
    entry: str | None = None,
    engine: str = "jit",
    alloca: str = "auto",
    threads: int | None = None,
    memory_limit: int | None = None,
    precision: Precision = "exact",
    weights: "Mapping[str, object] | Weights | None" = None,
    functions: "Mapping[str, Callable[..., object]] | None" = None,
    kernels: "Mapping[str, str] | None" = None,
    **switches: "Unpack[_options.Switches]",
) -> Function:
    """Compiles IR text, once for all sizes.

    Args:
        text: The program.
        device: Where it runs.
        entry: The function to take. By default the only one, or else `main`.
        engine: "jit", or "interp" for the reference interpreter.
        alloca: How an `alloca` of static size gets its stack: "auto", "hoist" or "stacksave".
        threads: The most threads that a call uses. By default the process's share of the cores.
        memory_limit: Refuses a call whose temporaries and results would take more bytes.
        precision: Of matmuls and lookups by constants: "exact", "bf16", "int8" or "int4"; or a
            dictionary of those by patterns of the weights' names, whose last match holds.
        weights: Arrays for `constant(name="...")`. They are copied, unless they are `Weights`.
        functions: What each `call @name` runs. It gets NumPy copies, and returns the results.
        kernels: The PTX that each `launch @name` runs, whose entry has that name.
        switches: `split=8` turns chains of matmuls into a `stream_for` of 8 parts, and `streams=2`
            lets two iterations of one be in flight.
            `communicator` is the PyTorch process group or mpi4py communicator of the collectives,
            and `rank_timeout` the longest wait for another rank, in seconds.
            For faults and slow spots: `cross_check=True`, `skip_passes=[...]` and `profile=True`.
            On a GPU: `graphs=False` launches every kernel by itself, `tf32=True` lets f32
            matmuls use TF32, `thin_rows=0` gives cuBLAS even those of few rows, and `checked=True`
            makes each call wait and report a bad index.
    """
    options = _options.native_options(
        device, engine, alloca, threads, memory_limit, precision, **switches
    )
    _options.add_externals(options, functions, kernels)
    return _native.compile(
        _options.encode("text", text),
        b"" if entry is None else _options.encode("entry", entry),
        {} if isinstance(weights, Weights) else _options.encode_weights(weights),
        weights if isinstance(weights, Weights) else _native.Weights(),
        options,
        False,
    )


def load(
    path: "str | os.PathLike[str]",
    device: "str | torch.device" = "cpu",
    *,
    entry: str | None = None,
    engine: str = "jit",
    alloca: str = "auto",
    threads: int | None = None,
    memory_limit: int | None = None,
    precision: Precision = "exact",
    functions: "Mapping[str, Callable[..., object]] | None" = None,
    kernels: "Mapping[str, str] | None" = None,
    verify: bool = False,
    **switches: "Unpack[_options.Switches]",
) -> "Any":
    """Compiles what `save` wrote, or any file of IR text.

    `verify` first reads the weights through, and compares their checksum. The other keywords are
    those of `compile`. A saved module gives NumPy arrays until the process imports PyTorch.
    """
    options = _options.native_options(
        device, engine, alloca, threads, memory_limit, precision, **switches
    )
    _options.add_externals(options, functions, kernels)
    name = b"" if entry is None else _options.encode("entry", entry)
    saved = _native.load(path, name, bool(verify))
    if saved.metadata.startswith('{"format": "hostjit.from_transformers"'):
        return LanguageModel._load(saved, options)
    if saved.metadata.startswith(_interface.FORMAT):
        return _model.OnnxModel._load(saved, options)
    if '"format": "hostjit.from_torch"' not in saved.metadata:
        return saved.compile(options, False)
    from hostjit._torch.module.compiled import load_module

    return load_module(saved, options)


def from_torch(
    module: "torch.nn.Module | torch.export.ExportedProgram",
    args: "Sequence[Any] | None" = None,
    kwargs: "Mapping[str, Any] | None" = None,
    dynamic_shapes: "Any" = None,
    *,
    engine: str = "jit",
    threads: int | None = None,
    memory_limit: int | None = None,
    precision: Precision = "exact",
    **switches: "Unpack[_options.Switches]",
) -> "CompiledModule":
    """Compiles a PyTorch module to one native call, with its weights as they are now.

    `args`, `kwargs` and `dynamic_shapes` are those of `torch.export.export`; an `ExportedProgram`
    needs none. The other keywords are those of `compile`. The result is called like the module.
    """
    options = _options.native_options(
        "cpu", engine, "auto", threads, memory_limit, precision, **switches
    )
    # Here, so that importing hostjit does not import PyTorch.
    from hostjit._torch.module.compiling import compile_module

    return compile_module(module, args, kwargs, dynamic_shapes, options)


def from_onnx(
    path_or_bytes_or_model: "Any",
    *,
    precision: Precision = "exact",
    threads: int | None = None,
    device: "str | torch.device" = "cpu",
    engine: str = "jit",
    memory_limit: int | None = None,
    **switches: "Unpack[_options.Switches]",
) -> _model.OnnxModel:
    """Compiles an ONNX model to one native call, once for all sizes, without PyTorch.

    The keywords are those of `compile`. The result takes the graph's inputs, by name or by
    position, and gives a dictionary of its outputs.
    """
    options = _options.native_options(
        device, engine, "auto", threads, memory_limit, precision, **switches
    )
    return _model.compile_model(path_or_bytes_or_model, options)


def from_transformers(
    model_or_name: "torch.nn.Module | str | os.PathLike[str]",
    *,
    precision: Precision = "exact",
    max_length: int | None = None,
    threads: int | None = None,
    device: "str | torch.device" = "cpu",
    engine: str = "jit",
    memory_limit: int | None = None,
    **switches: "Unpack[_options.Switches]",
) -> LanguageModel:
    """Compiles a causal or encoder-decoder model, a hub name or a folder, with its token loop.

    `max_length` bounds a prompt and its continuation together, and is by default the model's own
    limit. The other keywords are those of `compile`.
    """
    options = _options.native_options(
        device, engine, "auto", threads, memory_limit, precision, **switches
    )
    from hostjit._torch.decoders.compiling import compile_model

    return compile_model(model_or_name, max_length, options)


def jit(
    function: "Callable[..., Any] | None" = None,
    /,
    *,
    dynamic: bool | None = None,
    engine: str = "jit",
    threads: int | None = None,
    memory_limit: int | None = None,
    **switches: "Unpack[_options.Switches]",
) -> "Any":
    """Makes each call of a PyTorch function one native call, with its backward pass and its
    optimizer. What it captures is read and written in place.

    With `dynamic=True` one trace serves all sizes of the arguments, and all values of their Python
    numbers. By default those become dynamic once they have changed. The other keywords are those of
    `compile`.
    """
    options = _options.native_options("cpu", engine, "auto", threads, memory_limit, **switches)
    if dynamic not in (None, False, True):
        raise ProgramError(f"dynamic must be True, False or None, but is {dynamic!r}")

    def decorate(function: "Callable[..., Any]") -> "Any":
        if not callable(function):
            raise ProgramError(f"jit takes a function, not a {type(function).__name__}")
        from hostjit._torch.jit.function import JitFunction

        return JitFunction(function, dynamic, options)

    return decorate if function is None else decorate(function)


def accelerate(
    owner: _Owner,
    *,
    precision: Precision = "exact",
    threads: int | None = None,
    skip_padding: bool = False,
) -> _Owner:
    """Makes a `SentenceTransformer`, a `CrossEncoder`, a Transformers `pipeline` or a Transformers
    encoder run on hostjit, for inference, and returns it.

    Its first call compiles it for all sizes, with its weights as they are then. With
    `skip_padding`, each part of a padded batch runs at its own length.
    """
    from hostjit._torch.module.accelerating import replace_forward

    _options.native_options("cpu", threads=threads, precision=precision)
    replace_forward(owner, {"precision": precision, "threads": threads}, bool(skip_padding))
    return owner
