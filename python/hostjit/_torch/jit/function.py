"""What `hostjit.jit` returns: it picks the trace that holds for a call, or makes one."""

import functools
import types
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from hostjit import _loops, _native
from hostjit._errors import ArgumentError, ProgramError, RetraceWarning
from hostjit._garbage import without_collections
from hostjit._torch import compat
from hostjit._torch.backend import native
from hostjit._torch.compat import pytree
from hostjit._torch.jit import tracing
from hostjit._torch.jit.arguments import Position, numbers_in
from hostjit._torch.jit.variant import MISS, Variant
from hostjit._turns import Turns

_MOST_VARIANTS = 32
# A training script needs a few traces: its first step, the later ones, a short batch, `eval()`.
_USUAL_TRACES = 8


def _modes() -> object:
    autocast: object = False
    if compat.is_any_autocast_enabled():
        autocast = [
            (torch.is_autocast_enabled(it), torch.get_autocast_dtype(it)) for it in ("cpu", "cuda")
        ]
    return torch.is_grad_enabled(), torch.get_default_dtype(), autocast


class JitFunction:
    def __init__(
        self, function: Callable[..., Any], dynamic: bool | None, options: _native.Options
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._dynamic, self._options = function, dynamic, options
        # Those of static sizes come first, and then the latest.
        self._variants: list[Variant] = []
        self._latest: Variant | None = None
        self._symbolic: set[Variant] = set()
        self._functions: dict[str, _native.Function] = {}
        self._numbers: dict[Position, Any] = {}
        self._changing: set[Position] = set()
        self._traces = 0
        self._turns = Turns()

    def __get__(self, owner: object, _: object = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _loops.tracing.recorder is not None or torch.compiler.is_compiling():
            return self.__wrapped__(*args, **kwargs)
        modes, latest = _modes(), self._latest
        if (
            latest
            and latest.spec is None
            and not kwargs
            and latest.modes == modes
            and latest not in self._symbolic
            and (result := latest.run(args)) is not MISS
        ):
            return result
        leaves, spec = pytree.tree_flatten((args, kwargs))
        is_flat = (
            not kwargs and len(leaves) == len(args) and all(map(lambda a, b: a is b, leaves, args))
        )
        form = None if is_flat else spec
        for variant in self._variants:
            if (
                variant.spec == form
                and variant.modes == modes
                and (result := variant.run(leaves)) is not MISS
            ):
                self._latest = variant
                return result
        if compat.innermost_transform() is not None:
            raise ArgumentError(
                "a jit function cannot be called under torch.func: put jit outermost"
            )
        with self._turns, without_collections():
            variant = self._add_variant(leaves, spec, form, modes)
        if (result := variant.run(leaves)) is MISS:
            raise variant.refusal or ProgramError(
                f"{variant.change()} changes while the function is traced"
            )
        return result

    def stats(self) -> "_native.Stats":
        """Of the trace that the latest call used, and of this thread's last call of it."""
        return self._last_function().stats()

    def profile(self) -> "list[_native.OperationTime]":
        return self._last_function().profile()

    def _last_function(self) -> _native.Function:
        if self._latest is None:
            raise ProgramError("the function is compiled at its first call, and has had none")
        return self._latest.function

    def _add_variant(self, leaves: Sequence[Any], spec: Any, form: Any, modes: object) -> Variant:
        numbers = numbers_in(leaves)
        self._warn(modes)
        self._changing |= {at for at, it in numbers.items() if self._numbers.get(at, it) != it}
        self._numbers = numbers
        wanted = self._changing if self._dynamic is None else numbers if self._dynamic else ()
        trace, is_symbolic = self._trace(leaves, spec, numbers.keys() & wanted)
        variant = Variant(trace, self._compile(trace), form, modes)
        self._symbolic = {*self._symbolic.intersection(self._variants), *[variant] * is_symbolic}
        recent = [variant, *self._variants][:_MOST_VARIANTS]
        self._variants, self._latest = sorted(recent, key=self._symbolic.__contains__), variant
        return variant

    def _trace(
        self, leaves: Sequence[Any], spec: Any, dynamic: Collection[Position]
    ) -> tuple[tracing.Trace, bool]:
        if dynamic:
            try:
                trace = tracing.trace(self.__wrapped__, leaves, spec, dynamic)
                numbers = [
                    it.read() if part is None else it.read()[part]
                    for it, part in trace.hyperparameters
                ]
                if trace.accepts(leaves, numbers):
                    return trace, True
            except Exception:
                # If the fault is not the symbols', the next trace meets it too.
                pass
        return tracing.trace(self.__wrapped__, leaves, spec, ()), False

    def _compile(self, trace: tracing.Trace) -> _native.Function:
        options, callbacks = _native.Options(self._options), trace.callbacks
        options.device = str(trace.device)
        if callbacks:
            options.add_function(
                "progress",
                lambda loop, done, total: callbacks[loop](done, None if total < 0 else total),
            )
            return native.compile_text(trace.text, {}, options)
        key = options.device + trace.text
        function = self._functions.pop(key, None) or native.compile_text(trace.text, {}, options)
        self._functions = dict([*self._functions.items(), (key, function)][-_MOST_VARIANTS:])
        return function

    def _warn(self, modes: object) -> None:
        self._traces += 1
        # At 8 traces, at 16, and so on.
        if self._latest and self._traces >= _USUAL_TRACES and self._traces.bit_count() == 1:
            other = (
                "the grad mode, autocast or the default dtype"
                if self._latest.modes != modes
                else "an argument or a hyperparameter"
            )
            name = getattr(self, "__name__", "the function")
            message = (
                f"{name} has been traced {self._traces} times, "
                f"now since {self._latest.change() or other} changed"
            )
            warnings.warn(message, RetraceWarning, stacklevel=4)
