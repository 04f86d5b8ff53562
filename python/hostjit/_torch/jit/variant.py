"""One trace of a function with its code: tells whether it still holds, and runs it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from hostjit import _native
from hostjit._errors import ArgumentError, RunError
from hostjit._torch import compat
from hostjit._torch.capture.places import ABSENT
from hostjit._torch.compat import pytree
from hostjit._torch.jit.effects import is_gradient
from hostjit._torch.jit.tracing import Trace

# What `run` gives if the trace does not hold for a call. Nothing has been written then.
MISS: Any = object()


class SingularError(RunError, torch.linalg.LinAlgError):  # type: ignore[misc, name-defined]
    """A matrix is singular, or not positive-definite."""


class _Undifferentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _: Tensor, results: Sequence[Tensor]) -> Any:
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise RunError("no gradient flows into a jit function: call backward() inside it")


_ANCHOR = torch.zeros((), requires_grad=True, device="cpu")


class Variant:
    def __init__(self, trace: Trace, function: _native.Function, spec: Any, modes: object) -> None:
        self.function, self.spec, self.modes, self._trace = function, spec, modes, trace
        native = [(it, name) for it, name in trace.guards if isinstance(it, tuple)]
        self._guards = tuple((int(it[0]), *it[1:]) for it, _ in native)
        self._names = [name for _, name in native]
        self._slow = [(it, name) for it, name in trace.guards if not isinstance(it, tuple)]
        self._numbers = [(place.holder, place.key, part) for place, part in trace.hyperparameters]
        # In the order of the function's parameters, the gradients among them with no more ado.
        self._readers: list[Callable[[], Any]] = []
        for are_gradients, run in itertools.groupby(trace.variables, lambda it: is_gradient(it[0])):
            if are_gradients:
                owners = [place.holder for place, _, used in run if used]
                self._readers.append(lambda owners=owners: [it.grad for it in owners])  # type: ignore[misc]
            else:
                self._readers += [lambda it=it: _leaves_in(*it) for it in run]

    def change(self) -> str | None:
        """What is no longer as the trace found it."""
        if (at := _native.first_failing(self._guards, ABSENT)) >= 0:
            return self._names[at]
        return next((name for holds, name in self._slow if not holds()), None)

    def run(self, leaves: Sequence[Any]) -> Any:
        trace = self._trace
        if _native.first_failing(self._guards, ABSENT) >= 0 or (self._slow and self.change()):
            return MISS
        was_enabled = torch.is_grad_enabled()
        try:
            numbers = [
                it[key] if part is None else it[key][part] for it, key, part in self._numbers
            ]
            if not trace.accepts(leaves, numbers):
                return MISS
            arguments = [leaves[at] for at in trace.given]
            arguments += trace.fixed
            for read in self._readers:
                arguments += read()
            arguments += [numbers[at] for at in trace.passed]
        except (LookupError, TypeError, ArithmeticError):
            return MISS
        for generator in trace.generators:
            device = generator.device if generator else "cpu"
            arguments.append(int(torch.randint(2**63 - 1, (), generator=generator, device=device)))
        compat.set_grad_enabled(False)
        try:
            results = self.function(*arguments)
        except ArgumentError as error:
            self.refusal = error
            return MISS
        except RunError as error:
            if "the matrix is" in (message := str(error).partition("\n")[0]):
                raise SingularError(message.partition("error: ")[2]) from None
            raise
        finally:
            compat.set_grad_enabled(was_enabled)
        results = [results] if trace.result_count - len(trace.frozen) == 1 else list(results or ())
        for at, value in trace.frozen.items():
            results.insert(at, value)
        for place, template in trace.assignments:
            place.write(template.filled(results))
        if trace.differentiable:
            marked = _Undifferentiated.apply(
                _ANCHOR, [results[at].detach() for at in trace.differentiable]
            )
            for at, tensor in zip(trace.differentiable, marked, strict=True):
                results[at] = tensor
        return trace.result.filled(results)

    refusal: ArgumentError | None = None


def _leaves_in(place: Any, spec: Any, used: Sequence[int]) -> list[Any]:
    value = place.read()
    leaves, found = ([value], spec) if spec.is_leaf() else pytree.tree_flatten(value)
    if found != spec or not all(isinstance(it, Tensor) and not it.requires_grad for it in leaves):
        raise LookupError
    return [leaves[at] for at in used]
