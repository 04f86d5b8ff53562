"""The key under which a model's trace is cached: its code as it is in memory, and its settings."""

import argparse
import enum
import functools
import hashlib
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import hostjit

_PLAIN = (type(None), bool, int, float, str, bytes, enum.Enum, torch.dtype, torch.device, range)
# Their versions stand for their code.
_LIBRARIES = {"torch", "numpy", *sys.stdlib_module_names}


class _Opaque(Exception):
    """Something whose effect on a trace cannot be told."""


def key_of(model: Any, *options: object) -> bytes | None:
    """None if the model holds something that no key can cover."""
    digest = _Digest()
    try:
        for it in (torch.__version__, transformers.__version__, _own_source(), options, model):
            digest.add(it, is_held=True)
        digest.add(model.prepare_inputs_for_generation)
        digest.add(dict(transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS))
        digest.add(dict(transformers.masking_utils.ALL_MASK_ATTENTION_FUNCTIONS))
    except (_Opaque, RecursionError):
        return None
    return digest.hash.digest()


@functools.cache
def _own_source() -> list[bytes]:
    files = sorted(Path(hostjit.__file__).parent.rglob("*"))
    return [it.read_bytes() for it in files if it.suffix in (".py", ".hir")]


class _Digest:
    def __init__(self) -> None:
        self.hash = hashlib.blake2b()
        # Each is kept alive, so that its id stays its own.
        self._seen: dict[int, tuple[int, object]] = {}

    def note(self, *facts: object) -> None:
        self.hash.update(repr(facts).encode(errors="backslashreplace"))

    def add(self, value: Any, is_held: bool = False) -> None:
        """What a module holds must be understood. Of a library's objects that code names, such
        as a logger, the type will do."""
        if isinstance(value, _PLAIN):
            return self.note(value)
        if isinstance(value, list | tuple | set | frozenset | dict):
            parts = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            self.note(type(value).__name__, len(value))
            for part in value.items() if isinstance(value, dict) else parts:
                self.add(part, is_held)
            return None
        if id(value) in self._seen:
            return self.note("again", self._seen[id(value)][0])
        self._seen[id(value)] = len(self._seen), value
        self.note(type(value).__qualname__)
        for part in self._parts(value, is_held):
            self.add(part, is_held and not isinstance(value, type | types.FunctionType))
        return None

    def _parts(self, value: Any, is_held: bool) -> list[Any]:
        match value:
            case torch.Tensor() if is_held:
                return [value.dtype, value.device, tuple(value.shape), value.stride()]
            case torch.Tensor():
                # The trace would hold its elements.
                raise _Opaque
            case transformers.GenerationConfig():
                return []
            case torch.nn.Module() | transformers.PreTrainedConfig():
                held = {name: it for name, it in vars(value).items() if not _is_record(name)}
                return [type(value), held]
            case type():
                own = [it for it in value.__mro__ if _is_models(it)]
                methods = [it for kind in own for it in vars(kind).items() if not _is_pythons(*it)]
                return [value.__module__, value.__qualname__, methods]
            case types.FunctionType() if str(value.__module__).partition(".")[0] not in _LIBRARIES:
                cells = [it.cell_contents for it in value.__closure__ or ()]
                names = _names_in(value.__code__)
                named = [_as_named(value.__globals__.get(it), names) for it in names]
                return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, named]
            case types.FunctionType() | types.BuiltinFunctionType():
                return [value.__module__, value.__qualname__, getattr(value, "__wrapped__", None)]
            case types.CodeType():
                return [value.co_code, value.co_names, value.co_consts]
            case types.MethodType():
                return [value.__func__, value.__self__ if is_held else None]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget]
            case functools.partial():
                return [value.func, value.args, value.keywords]
            case Mapping() if is_held:
                return [dict(value)]
        package = type(value).__module__.partition(".")[0]
        is_data = isinstance(
            value, np.ndarray | np.generic | types.SimpleNamespace | argparse.Namespace
        )
        if is_held or is_data or not (package in _LIBRARIES or _is_installed(package)):
            raise _Opaque
        return []


def _as_named(value: Any, names: list[str], depth: int = 3) -> Any:
    """Of a Python module, the members that some code names."""
    if not isinstance(value, types.ModuleType):
        return value
    members = (
        vars(value)
        if depth and value.__name__.partition(".")[0] not in sys.stdlib_module_names
        else {}
    )
    return [_as_named(members[it], names, depth - 1) for it in names if it in members]


def _is_installed(package: str) -> bool:
    return "-packages" in str(getattr(sys.modules.get(package), "__file__", ""))


def _is_record(name: str) -> bool:
    return name.endswith("name_or_path")


def _is_pythons(name: str, value: object) -> bool:
    return name.startswith("__") and not isinstance(value, types.FunctionType)


def _is_models(kind: type) -> bool:
    """The bases that all of Transformers' models share go by its version."""
    package = kind.__module__.partition(".")[0]
    is_shared = kind in (
        *transformers.PreTrainedModel.__mro__,
        *transformers.PreTrainedConfig.__mro__,
    )
    return package not in _LIBRARIES and not is_shared and kind is not transformers.GenerationMixin


def _names_in(code: types.CodeType) -> list[str]:
    inner = (it for it in code.co_consts if isinstance(it, types.CodeType))
    return [*code.co_names, *(name for it in inner for name in _names_in(it))]
