"""A call's arguments and the optimizers' numbers as a trace sees them, and the test of whether
those of another call fit that trace."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import sympy
import torch
from torch import Tensor
from torch.fx import Node

from hostjit._errors import ArgumentError
from hostjit._torch import compat
from hostjit._torch.capture import recording
from hostjit._torch.capture.places import Place
from hostjit._torch.jit.recorder import JitRecorder

# A leaf of the arguments, and one of its dimensions, or None for the number that it is.
Position = tuple[int, int | None]
_BY_VALUE = (bool, int, float, str, bytes, type(None), torch.dtype, torch.device)
# PyTorch fixes a size of 0 or 1, so this stands in for one.
_STAND_IN = 7


def numbers_in(leaves: Sequence[Any]) -> dict[Position, Any]:
    found: dict[Position, Any] = {}
    for at, leaf in enumerate(leaves):
        if isinstance(leaf, Tensor):
            found |= {(at, dim): size for dim, size in enumerate(leaf.shape)}
        elif type(leaf) is int or (type(leaf) is float and math.isfinite(leaf)):
            found[at, None] = leaf
    return found


class StridesMatter(Exception):
    """An argument that is written was traced as row-major, and is not."""


class Arguments:
    """The test is Python that is written here, of indices and symbols alone: `a` is the leaves,
    `h` the optimizers' numbers, and `c` the constants."""

    def __init__(
        self,
        recorder: JitRecorder,
        leaves: Sequence[Any],
        dynamic: Collection[Position],
        has_strides: bool,
    ) -> None:
        self._recorder, self._dynamic = recorder, dynamic
        self._leaves, self._has_strides = leaves, has_strides
        self._tests, self._constants = [f"len(a) == {len(leaves)}"], list[Any]()
        # For each symbol, where a call has it.
        self._symbols: list[tuple[sympy.Symbol, Any, str]] = []
        # The placeholders of the leaves, by their places.
        self.nodes: dict[int, Node] = {}
        self.hyperparameters: list[tuple[Place, int | None, Node]] = []
        self.sizes: list[torch.SymInt] = []
        self.examples = [self._example(at, leaf) for at, leaf in enumerate(leaves)]

    def _constant(self, value: Any) -> str:
        self._constants.append(value)
        return f"c[{len(self._constants) - 1}]"

    def _symbol(self, number: Any, source: str) -> Any:
        self._symbols.append((number.node.expr, number, source))
        return number

    def _example(self, at: int, leaf: Any) -> Any:
        name, mode = f"a[{at}]", self._recorder.mode
        self._tests.append(f"type({name}) is {self._constant(type(leaf))}")
        if isinstance(leaf, Tensor):
            return self._tensor(at, leaf)
        if isinstance(leaf, np.ndarray):
            raise ArgumentError("jit takes tensors, and not NumPy arrays: use torch.from_numpy")
        if (at, None) in self._dynamic:
            example = _STAND_IN if type(leaf) is int and leaf in (0, 1) else leaf
            number = self._symbol(recording.number(mode, f"number{at}", example), name)
            self.nodes[at] = self._recorder.argument("number", number)
            self.sizes += [number] if type(leaf) is int else []
            return number
        if isinstance(leaf, float | np.generic):
            self._tests.append(f"repr({name}) == {self._constant(repr(leaf))}")
        else:
            self._tests.append(
                f"{name} {'==' if isinstance(leaf, _BY_VALUE) else 'is'} {self._constant(leaf)}"
            )
        return leaf

    def _tensor(self, at: int, real: Tensor) -> Tensor:
        name, shape = f"a[{at}]", list[Any](real.shape)
        self._tests.append(f"{name}.dtype is {self._constant(real.dtype)}")
        self._tests.append(
            f"{name}.is_cpu" if real.is_cpu else f"{name}.device == {self._constant(real.device)}"
        )
        self._tests.append(f"{name}.requires_grad is {real.requires_grad}")
        is_exact = self._has_strides and not real.is_contiguous()
        dims = [
            dim
            for dim, size in enumerate(shape)
            if (at, dim) in self._dynamic and (size > 1 or not dim) and not is_exact
        ]
        if dims:
            self._tests.append(f"{name}.ndim == {real.ndim}")
            self._tests += [
                f"{name}.shape[{dim}] == {it}" for dim, it in enumerate(shape) if dim not in dims
            ]
            for dim in dims:
                example = shape[dim] if shape[dim] > 1 else _STAND_IN
                size = recording.size(self._recorder.mode, f"size{at}_{dim}", example)
                shape[dim] = self._symbol(size, f"{name}.shape[{dim}]")
                self.sizes.append(size)
        else:
            self._tests.append(f"{name}.shape == {self._constant(real.shape)}")
        example = self._recorder.empty(shape, real, strides=real.stride() if is_exact else None)
        self.nodes[at] = self._recorder.argument(
            "argument", example.requires_grad_(real.requires_grad)
        )
        return example

    def guard_memory(self, written: Collection[Node], deferred: Collection[int]) -> None:
        """Strides decide whether a write to `x.contiguous()` is one to `x`. No argument may show
        the storages whose writes are `deferred`."""
        for at, node in self.nodes.items():
            if not isinstance(real := self._leaves[at], Tensor):
                continue
            if deferred:
                self._tests.append(
                    f"{self._constant(compat.storage_of)}(a[{at}]) "
                    f"not in {self._constant(deferred)}"
                )
            if self._has_strides and not real.is_contiguous():
                self._tests.append(f"a[{at}].stride() == {real.stride()}")
            elif node in written and not real.is_contiguous():
                raise StridesMatter
            elif node in written:
                self._tests.append(f"a[{at}].is_contiguous()")

    def free(self, place: Place) -> None:
        """Puts symbols in the place of a float of an optimizer's, or of a tuple of them."""

        def symbol(value: float, part: int | None) -> Any:
            at = len(self.hyperparameters)
            number = recording.number(self._recorder.mode, f"hyperparameter{at}", float(value))
            node = self._recorder.argument("hyperparameter", self._symbol(number, f"h[{at}]"))
            self.hyperparameters.append((place, part, node))
            return number

        value = place.read()
        is_many = isinstance(value, tuple | list)
        place.write(
            type(value)(map(symbol, value, range(len(value)))) if is_many else symbol(value, None)
        )

    def test(self, heard: Sequence[sympy.Basic]) -> Callable[[Sequence[Any], Sequence[Any]], bool]:
        """`heard` is what the function's own code found true of the sizes."""
        shape_env = self._recorder.mode.shape_env
        known = {symbol for symbol, _, _ in self._symbols}
        # PyTorch tells a size from 0 or 1 to choose a layout, and the IR has its own.
        large = {it: sympy.Max(it, 2) for it in known if it.is_positive}
        guards = [it.expr for it in shape_env.guards]
        conditions = [
            *heard,
            *(it.xreplace(large) if isinstance(it, sympy.Ne) else it for it in guards),
        ]
        conditions += [
            sympy.Eq(it, now.node.expr, evaluate=False)
            for it, now, _ in self._symbols
            if it != now.node.expr
        ]
        conditions = [
            it
            for it in dict.fromkeys(conditions)
            if it is not sympy.true and it.free_symbols <= known
        ]
        needed = {symbol for it in conditions for symbol in it.free_symbols}
        names = [
            f"({symbol} := {source}) is not None"
            for symbol, _, source in self._symbols
            if symbol in needed
        ]
        tests = [
            *self._tests,
            *names,
            *(f"({compat.PythonPrinter().doprint(it)})" for it in conditions),
        ]
        names_in_scope = {"c": tuple(self._constants), "math": math, "torch": torch}
        return eval(f"lambda a, h: {' and '.join(tests)}", names_in_scope)  # type: ignore[no-any-return]
