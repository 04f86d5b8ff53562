"""The nested tensors that a loop carries, reads and stacks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hostjit._errors import ProgramError
from hostjit._torch import compat
from hostjit._torch.compat import pytree

_NUMBERS = (bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)


class Tree:
    """Its `tensors` are the leaves but for `None`, and a number has become one."""

    def __init__(self, name: str, value: Any, like: Sequence[Tensor] = ()) -> None:
        self.name, self._value = name, value
        leaves, self._spec = pytree.tree_flatten(value)
        self._gaps = [it is None for it in leaves]
        self.tensors: list[Tensor] = []
        for at, leaf in enumerate(it for it in leaves if it is not None):
            if isinstance(leaf, _NUMBERS):
                keeps = at < len(like) and torch.can_cast(
                    torch.result_type(like[at], leaf), like[at].dtype
                )
                leaf = torch.full((), leaf, dtype=like[at].dtype if keeps else None)
            elif not isinstance(leaf, Tensor):
                raise ProgramError(f"{self.path(at)} is a {type(leaf).__name__}, and not a tensor")
            self.tensors.append(leaf)

    def path(self, position: int) -> str:
        paths = [path for path, it in pytree.tree_leaves_with_path(self._value) if it is not None]
        return self.name + pytree.keystr(paths[position])

    def of(self, tensors: Sequence[Any]) -> Any:
        rest = iter(tensors)
        return pytree.tree_unflatten([None if it else next(rest) for it in self._gaps], self._spec)

    def alike(self, value: Any, before: str, after: str) -> list[Tensor]:
        """The tensors of a value that must have this structure, and these shapes and dtypes."""
        other = Tree(self.name, _in_order(value, self._value), self.tensors)
        if (other._spec, other._gaps) != (self._spec, self._gaps):
            forms = (it.of(["tensor"] * len(it.tensors)) for it in (self, other))
            raise ProgramError(f"{self.name} is {next(forms)} {before}, but {next(forms)} {after}")
        for at, (old, new) in enumerate(zip(self.tensors, other.tensors, strict=True)):
            if old.dtype != new.dtype or _differs(old.shape, new.shape):
                raise ProgramError(
                    f"{self.path(at)} is {_type_of(old)} {before}, but {_type_of(new)} {after}"
                )
        return other.tensors

    def next(self, value: Any) -> list[Tensor]:
        return self.alike(value, "before a trip", "after it")

    def length(self, given: Any) -> Any:
        """Of the first dimension of all."""
        for at, tensor in enumerate(self.tensors):
            if tensor.ndim == 0:
                raise ProgramError(f"{self.path(at)} has no dimension to scan along")
            if given is not None and _differs(tensor.shape[0], given):
                raise ProgramError(f"{self.path(at)} has {tensor.shape[0]} rows, and not {given}")
            given = tensor.shape[0]
        if not isinstance(given, int | torch.SymInt) or (
            not compat.statically_known_true(given >= 0) and given < 0
        ):
            raise ProgramError(f"scan needs xs, or a length of 0 or more, and not {given!r}")
        return given


def _differs(size: Any, other: Any) -> bool:
    """Takes no branch on symbols that are the same."""
    return str(size) != str(other) and bool(size != other)


def _in_order(value: Any, model: Any) -> Any:
    """Dictionaries with the same keys are alike, whatever their order."""
    if type(value) is type(model) is dict and value.keys() == model.keys():
        return {key: _in_order(value[key], it) for key, it in model.items()}
    if type(value) is type(model) and type(value) in (tuple, list) and len(value) == len(model):
        return type(value)(map(_in_order, value, model))
    return value


def _type_of(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def pair_of(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ProgramError("the body of a scan must return a pair: the carry, and y or None")
    return result[0], result[1]


def truth_of(value: Any, what: str) -> Any:
    if isinstance(value, Tensor) and value.numel() != 1:
        raise ProgramError(f"{what} has the shape {list(value.shape)}, and not one element")
    if not isinstance(value, (Tensor, *_NUMBERS)):
        raise ProgramError(f"{what} is a {type(value).__name__}, and not a tensor")
    return value
