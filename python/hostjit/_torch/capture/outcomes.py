"""Works out an operation's fake result once for each kind of operands.

PyTorch takes about a millisecond over an operation whose sizes are symbols. Copying the description
of an earlier result takes microseconds, so a model's layers after the first cost little more than
their Python, whatever that does with their numbers.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hostjit._torch import compat
from hostjit._torch.symbolic import expression_of


@dataclass(frozen=True)
class _Like:
    """A result, and where it has the memory of the first operand."""

    example: torch.Tensor
    kind: int
    is_view: bool


class Outcomes:
    """Copies share their examples' storage, so ask `is_view` what a result shares."""

    def __init__(self, mode: Any) -> None:
        self._mode = mode
        self._is_pointwise = False
        self._kinds: dict[Hashable, int] = {}
        # By the id of a tensor, which is kept alive here.
        self._likes: dict[int, _Like] = {}
        self._results: dict[Hashable, Any] = {}

    def run(self, operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self._is_pointwise = torch.Tag.pointwise in operation.tags
        try:
            key = operation, self._key(args), *kwargs, self._key([*kwargs.values()])
        except LookupError:
            key = None
        if key in self._results:
            return self._copy(self._results[key])
        symbols = len(self._mode.shape_env.var_to_range)
        result = operation(*args, **kwargs)
        parts = result if isinstance(result, list | tuple) else [result]
        tensors: list[Any] = [it for it in parts if isinstance(it, torch.Tensor)]
        if any(part is it for part in tensors for it in (*args, *kwargs.values())):
            return result
        first = compat.storage_of(args[0]) if args and torch.is_tensor(args[0]) else None
        likes = [self._note(it, compat.storage_of(it) == first) for it in tensors]
        is_new = len(self._mode.shape_env.var_to_range) != symbols
        is_plain = len(tensors) == len(parts) and all(it.constant is None for it in tensors)
        if key is not None and is_plain and not is_new and not compat.schema(operation).is_mutable:
            # The program may yet change the shape of the result itself.
            likes = [_Like(self._clone(it.example), it.kind, it.is_view) for it in likes]
            self._results[key] = type(result)(likes) if parts is result else likes[0]
        return result

    def is_view(self, result: torch.Tensor) -> bool:
        return id(result) in self._likes and self._likes[id(result)].is_view

    def forget(self, tensor: torch.Tensor) -> None:
        """Its shape has changed."""
        self._likes.pop(id(tensor), None)

    def _note(self, tensor: torch.Tensor, is_view: bool) -> _Like:
        sizes = *tensor.shape, *tensor.stride(), tensor.storage_offset()
        facts = tensor.dtype, tensor.device, tensor.is_neg(), *map(expression_of, sizes)
        like = _Like(tensor, self._kinds.setdefault(facts, len(self._kinds)), is_view)
        self._likes[id(tensor)] = like
        return like

    def _key(self, value: Any) -> Hashable:
        if isinstance(value, list | tuple):
            return tuple(map(self._key, value))
        if isinstance(value, torch.Tensor):
            # PyTorch computes with the elements of a literal, which a copy would lack.
            if not isinstance(value, compat.FakeTensor) or value.constant is not None:
                raise LookupError
            return torch.Tensor, (self._likes.get(id(value)) or self._note(value, False)).kind
        if isinstance(value, torch.SymFloat) and self._is_pointwise:
            return float
        return type(value).__name__, expression_of(value)

    def _copy(self, like: Any) -> Any:
        if not isinstance(like, _Like):
            return type(like)(map(self._copy, like))
        tensor = self._clone(like.example)
        self._likes[id(tensor)] = _Like(tensor, like.kind, like.is_view)
        return tensor

    def _clone(self, example: Any) -> Any:
        with compat.in_kernel(self._mode):
            return compat.FakeTensor(self._mode, example, example.fake_device)
