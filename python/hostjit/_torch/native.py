"""Compiles imported text to something to call."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from hostjit import _native, _options
from hostjit._counts import totals
from hostjit._errors import ArgumentError
from hostjit._torch.alignment import aligned, realigned


def compile_text(
    text: str, weights: Mapping[str, torch.Tensor], options: _native.Options
) -> _native.Function:
    # AOTAutograd calls its compilers with fake tensors switched on.
    with unset_fake_temporarily():
        on_host = {name: aligned(it.detach().resolve_neg().cpu()) for name, it in weights.items()}
    function = _native.compile(text.encode(), b"", _options.encode_weights(on_host), options, True)
    totals.compilations += 1
    return function


def compile_part(
    text: str, weights: Mapping[str, torch.Tensor], options: _native.Options, is_guarded: bool
) -> Callable[..., Any]:
    """With `is_guarded`, every argument has passed Dynamo's guards."""
    function = compile_text(text, weights, options)
    if is_guarded:
        function._trust_arguments()
    writes_arguments = "inout %" in text

    def native(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except ArgumentError:
            if (again := realigned(arguments, may_copy=not writes_arguments)) is None:
                raise
        return function(*again)

    return native


def specialised(
    compile_with: Callable[[Mapping[str, torch.Tensor]], Callable[..., Any]], names: Sequence[str]
) -> Callable[..., Any]:
    """A function that first takes a tuple of weights, for `names`, and is compiled for each such
    tuple that it meets: instances of one class share a graph."""
    compiled: dict[tuple[int, ...], tuple[Callable[..., Any], list[weakref.ref[Any]]]] = {}

    def native(weights: tuple[torch.Tensor, ...], *arguments: Any) -> Any:
        key = tuple(map(id, weights))
        if key not in compiled:
            watchers = [weakref.ref(it, lambda _: compiled.pop(key, None)) for it in weights]
            compiled[key] = compile_with(dict(zip(names, weights, strict=True))), watchers
        return compiled[key][0](*arguments)

    return native
