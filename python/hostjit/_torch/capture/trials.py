"""Eager calls, which show whether a module's results depend on Python state that it changes."""

import contextlib
import copy
import functools
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch

from hostjit._torch import compat
from hostjit._torch.capture.caches import structure_of
from hostjit._torch.capture.places import Place, Snapshot
from hostjit._torch.compat import pytree

_Change = Callable[[torch.Tensor], torch.Tensor]

# Of a module that draws numbers, to see whether its result does.
_TRIES_OF_CHANCE = 16
# For each call with probes, how often they answer yes.
_ODDS = (1.0, 0.0, 0.5, 0.5)
_MOST_QUESTIONS = 100


class _Probe:
    """Stands for an attribute's value, and answers by chance. A result that stays the same whatever
    it answers does not depend on the attribute."""

    def __init__(self, odds: float, seed: int) -> None:
        chance = random.Random(seed)
        vars(self)["_answers"] = iter([chance.random() < odds for _ in range(_MOST_QUESTIONS)])

    def _absorb(self, *_: object, **__: object) -> "_Probe":
        return self

    def __bool__(self) -> bool:
        return bool(next(self._answers))

    def __index__(self) -> int:
        return 100_003 if self else 1

    def __format__(self, _: str) -> str:
        return str(int(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    __len__ = __index__
    __hash__: Any = object.__hash__
    __iter__: Any = None


_ARITHMETIC = "add sub mul truediv floordiv mod pow and or"
_OTHERS = "lt le eq ne gt ge neg abs contains call getitem setitem delitem"
for _name in (*_ARITHMETIC.split(), *(f"r{it}" for it in _ARITHMETIC.split()), *_OTHERS.split()):
    setattr(_Probe, f"__{_name}__", _Probe._absorb)


class Trials:
    """`carried` are the tensors whose writes the compiled module makes. No call leaves a trace."""

    def __init__(
        self,
        module: torch.nn.Module,
        example: tuple[tuple[Any, ...], dict[str, Any]],
        carried: Collection[torch.Tensor],
        changed: Collection[Place],
    ) -> None:
        self._module, self._example = module, example
        self._start = Snapshot(module)
        self._initial = [(it, it.clone()) for it in carried]
        homes = set(map(compat.storage_of, carried))
        self._buffers = {
            place: it
            for place, it in self._start.values.items()
            if is_strided(it) and compat.storage_of(it) in homes and place not in changed
        }

    def find_lost(self, dynamic_sizes: Collection[int]) -> list[Place] | None:
        """The places that must be kept between calls. None if the module needs none; an empty list
        if it needs state that cannot be seen."""
        story = [self._another(dynamic_sizes), torch.clone, torch.clone, torch.clone]
        changed: dict[Place, None] = {}
        results, states = [], []
        with self._undone():
            for change in story:
                results.append(self._call(change))
                changed |= dict.fromkeys(self._start.changes())
                states.append({place: _leaves(place.read()) for place in changed})
        with self._undone():
            for change, result in zip(story, results, strict=True):
                self._start.restore()
                if not _equal(self._call(change), result):
                    return self._read(list(changed)) or list(changed)
        last, before = states[-1], states[-2]
        drifting = [it for it in changed if it not in before or not _equal(last[it], before[it])]
        return self._read(drifting) or None

    def vary(self) -> bool:
        first = self._call_afresh()
        return not all(_equal(self._call_afresh(), first) for _ in range(_TRIES_OF_CHANCE))

    def _another(self, dynamic_sizes: Collection[int]) -> _Change:
        """Makes other arguments, also in their sizes if the module takes that."""
        smaller = functools.partial(_other_values, shrunk=dynamic_sizes)
        with contextlib.suppress(Exception), self._undone():
            if dynamic_sizes and self._call(smaller):
                return smaller
        return _other_values

    def _read(self, places: list[Place]) -> list[Place]:
        """Those of them on which the result may depend."""
        expected = self._call_afresh() if places else []

        def matter(probed: list[Place]) -> bool:
            try:
                calls = (self._call_afresh(probed, *it) for it in enumerate(_ODDS))
                return not all(_equal(it, expected) for it in calls)
            except Exception:
                return True

        if not places or not matter(places):
            return []
        return [it for it in places if matter([it])] or places

    def _call_afresh(
        self, probed: Sequence[Place] = (), seed: int = 0, odds: float = 0
    ) -> list[Any]:
        with self._undone():
            for place in probed:
                place.write(_Probe(odds, seed))
            return self._call(torch.clone)

    def _call(self, change: _Change) -> list[Any]:
        """All that a call gives and writes. An assignment to a carried buffer becomes a write."""
        example = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, self._example)
        args, kwargs = pytree.tree_map_only(torch.Tensor, change, copy.deepcopy(example))
        with torch.no_grad():
            result = self._module(*args, **kwargs)
            buffers = [place.read().clone() for place in self._buffers]
            leaves = _leaves((result, args, kwargs, buffers))
            for (place, tensor), values in zip(self._buffers.items(), buffers, strict=True):
                if place.read() is not tensor:
                    place.write(tensor.copy_(values))
        return leaves

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._start.restore()
            for tensor, values in self._initial:
                tensor.copy_(values)


def is_strided(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _other_values(tensor: torch.Tensor, shrunk: Collection[int] = ()) -> torch.Tensor:
    """Integers stay indices that are in range."""
    tensor = tensor[tuple(slice(size - (size in shrunk)) for size in tensor.shape)]
    if tensor.is_floating_point():
        return tensor.roll(1) * 2 + 1
    return torch.zeros_like(tensor) if tensor.any() else torch.ones_like(tensor)


def _leaves(tree: Any) -> list[Any]:
    """Copies of its tensors, and then all else."""
    tensors: list[Any] = []
    structure = structure_of(tree, tensors)
    return [*(it.clone() for it in tensors), repr(structure)]


def _equal(leaves: list[Any], others: list[Any]) -> bool:
    try:
        torch.testing.assert_close(leaves[:-1], others[:-1], equal_nan=True)
    except (AssertionError, TypeError):
        return False
    return bool(leaves[-1] == others[-1])
