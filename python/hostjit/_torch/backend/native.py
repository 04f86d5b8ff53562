"""Compiles imported text to something to call."""

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hostjit import _native, _options, _precision
from hostjit._counts import totals
from hostjit._errors import ArgumentError, ProgramError
from hostjit._torch import compat
from hostjit._torch.alignment import aligned, realigned
from hostjit._torch.backend import freezing
from hostjit._turns import Turns


def compile_text(
    text: str,
    weights: Mapping[str, torch.Tensor],
    options: _native.Options,
    store: _native.Weights | None = None,
    prefers_torch: bool = True,
) -> _native.Function:
    """`store` has the other weights, and gets these."""
    # AOTAutograd calls its compilers with fake tensors switched on.
    with compat.unset_fake_temporarily():
        on_host = {name: aligned(it.detach().resolve_neg().cpu()) for name, it in weights.items()}
    arrays, store = _options.encode_weights(on_host), store or _native.Weights()
    function = _native.compile(text.encode(), b"", arrays, store, options, prefers_torch)
    totals.compilations += 1
    return function


@dataclass(frozen=True)
class Part:
    """A segment of a graph. With `frozen` weights, its function first takes a tuple of them."""

    text: str
    constants: Mapping[str, torch.Tensor]
    frozen: Sequence[str]
    options: _native.Options


_shared: "weakref.WeakValueDictionary[Hashable, Callable[..., Any]]" = weakref.WeakValueDictionary()
forget = _shared.clear


def function_of(part: Part) -> Callable[..., Any]:
    return _specialised(part) if part.frozen else _compile(part)


def shared(part: Part, *settings: Hashable) -> Callable[..., Any]:
    """Threads that make a first call together each have Dynamo trace the frame, one after another.
    They all get the first one's function."""
    trace = compat.CompileContext.current_compile_id()
    if trace is None:
        return function_of(part)
    constants = ((name, freezing.checksum(it)) for name, it in part.constants.items())
    key = trace.frame_id, part.text, part.options.cuda.tf32, *constants, *settings
    return _shared.get(key) or _shared.setdefault(key, function_of(part))


def _compile(part: Part, weights: Sequence[torch.Tensor] = ()) -> Callable[..., Any]:
    store, new = _native.Weights(), {}
    for name, parameter in zip(part.frozen, weights, strict=True):
        if (copy := freezing.copy_of(parameter)) is None:
            new[name] = parameter
        else:
            store._share(name, copy, "")
    options = _native.Options(part.options)
    aliases: dict[str, list[str]] = {}
    if not _precision.is_exact(options.precision):
        names = freezing.names_of_parameters()
        aliases = {
            name: names.get(id(it), []) for name, it in zip(part.frozen, weights, strict=True)
        }
        known = [name for each in names.values() for name in each]
        options.precision = _precision.renamed(options.precision, aliases, known) if weights else ""
    try:
        function = compile_text(part.text, {**part.constants, **new}, options, store)
    except ProgramError as error:
        for name, each in aliases.items():
            error.args = (str(error).replace(f'"{name}"', f'"{[*each, name][0]}"'),)
        raise
    # A quantised weight has left the store, and graphs share it by its content.
    for name in filter(store._has, new):
        freezing.keep_copy(new[name], store, name)
    writes_arguments = "inout %" in part.text

    def native(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except ArgumentError:
            if (again := realigned(arguments, may_copy=not writes_arguments)) is None:
                raise
        return function(*again)

    return native


def _specialised(part: Part) -> Callable[..., Any]:
    """Compiled for each tuple of weights that it meets: instances of a class share a graph."""
    compiled: dict[tuple[int, ...], tuple[Callable[..., Any], list[weakref.ref[Any]]]] = {}
    turns = Turns()

    def specialise(key: tuple[int, ...], weights: tuple[torch.Tensor, ...]) -> None:
        with turns:
            if key not in compiled:
                freezing.pin(weights)
                watchers = [weakref.ref(it, lambda _: compiled.pop(key, None)) for it in weights]
                compiled[key] = _compile(part, weights), watchers

    def native(weights: tuple[torch.Tensor, ...], *arguments: Any) -> Any:
        key = tuple(map(id, weights))
        if key not in compiled:
            specialise(key, weights)
        return compiled[key][0](*arguments)

    return native
