"""Checks what users pass to `compile` and `from_torch`, and puts it in the extension's terms."""

import enum
import numbers
from collections.abc import Mapping, Sequence
from typing import TypedDict, TypeVar

from hostjit import _native, _precision, _ranks
from hostjit._errors import ProgramError

Choice = TypeVar("Choice", bound=enum.Enum)


class Switches(TypedDict, total=False):
    """The keywords that few callers need."""

    skip_passes: Sequence[str]
    cross_check: bool
    profile: bool
    streams: int
    split: int
    communicator: object
    rank_timeout: float
    graphs: bool
    tf32: bool
    thin_rows: int
    checked: bool


def encode(name: str, value: object) -> bytes:
    if not isinstance(value, str):
        raise ProgramError(f"{name} must be a str, but has the type {type(value).__name__}")
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise ProgramError(f"{name} is not valid Unicode: {error}") from None


def encode_weights(weights: object) -> dict[bytes, object]:
    return {name.encode(): array for name, array in _entries("weights", weights)}


def native_options(
    device: object,
    engine: object = "jit",
    alloca: object = "auto",
    threads: object = None,
    memory_limit: object = None,
    precision: object = "exact",
    **switches: object,
) -> _native.Options:
    options = _native.Options()
    is_torch_device = (type(device).__module__, type(device).__name__) == ("torch", "device")
    options.device = encode("device", str(device) if is_torch_device else device).decode().lower()
    options.engine = _choose("engine", engine, _native.Engine)
    options.alloca = _choose("alloca", alloca, _native.Alloca)
    options.precision = _precision.text_of(_precision.rules_of(precision))
    if threads is not None:
        options.threads = _count("threads", threads, bits=31)
    if memory_limit is not None:
        options.memory_limit = _count("memory_limit", memory_limit, bits=63)
    _ranks.choose(options, switches.pop("communicator", None))
    for name, value in switches.items():
        if name not in Switches.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        owner = options if hasattr(options, name) else options.cuda
        if name == "skip_passes":
            options.skip_passes = _names(name, value)
        elif name == "rank_timeout":
            if isinstance(value, bool) or not isinstance(value, numbers.Real):
                raise ProgramError(f"{name} must be a number of seconds, but is {value!r}")
            options.rank_timeout = float(value)
        elif Switches.__annotations__[name] is int:
            setattr(owner, name, _count(name, value, bits=31))
        elif isinstance(value, bool):
            setattr(owner, name, value)
        else:
            raise ProgramError(f"{name} must be True or False, but is {value!r}")
    return options


def add_externals(options: _native.Options, functions: object, kernels: object) -> None:
    for name, function in _entries("functions", functions):
        if not callable(function):
            raise ProgramError(f"the function {name!r} is not callable")
        if options.device != "cpu":
            raise ProgramError("a Python function cannot take part in a program on a GPU")
        options.add_function(name, function)
    for name, ptx in _entries("kernels", kernels):
        options.add_kernel(name, encode(f"the PTX of {name!r}", ptx))


def _entries(keyword: str, given: object) -> list[tuple[str, object]]:
    if given is None:
        return []
    if not isinstance(given, Mapping):
        raise ProgramError(f"{keyword} must be a mapping, but has the type {type(given).__name__}")
    return [(encode(f"a name in {keyword}", name).decode(), each) for name, each in given.items()]


def _names(keyword: str, given: object) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Sequence):
        raise ProgramError(f"{keyword} must be a list of names, but is {given!r}")
    return [encode(f"a name in {keyword}", name).decode().lower() for name in given]


def _choose(name: str, value: object, choices: type[Choice]) -> Choice:
    if isinstance(value, str) and value.lower() in choices.__members__:
        return choices[value.lower()]
    listed = ", ".join(map(repr, choices.__members__))
    raise ProgramError(f"{name} must be one of {listed}, but is {value!r}")


def _count(name: str, value: object, bits: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ProgramError(f"{name} must be an integer, but is {value!r}")
    if not 0 <= int(value) < 2**bits:
        raise ProgramError(f"{name} must be from 0 to 2**{bits} - 1, but is {value}")
    return int(value)
