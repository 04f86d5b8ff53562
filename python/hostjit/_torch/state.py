"""What a module's `forward` leaves behind for its next call.

A trace holds one call, and of what that changes only writes to tensors. So an assignment to a
buffer is turned into a write. Any other change is refused, unless a few eager calls show that it is
harmless: a record that nothing reads, or a cache that is filled once.
"""

import collections
import contextlib
import copy
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch

from hostjit._errors import ProgramError
from hostjit._torch import compat
from hostjit._torch.compat import pytree
from hostjit._torch.places import Place, Snapshot
from hostjit._torch.structure import structure_of

# Of a module that draws from Python's or NumPy's generator, to see whether its result does.
_TRIES_OF_CHANCE = 16


@dataclass
class Changes:
    places: list[Place] = field(default_factory=list)
    draws_numbers: bool = False


class _Mark(NamedTuple):
    storage: int
    version: int


@contextlib.contextmanager
def watching(module: torch.nn.Module) -> Iterator[Changes]:
    """While `module` is traced. Afterwards it is as it was before."""
    changes = Changes()
    started: list[tuple[Snapshot, dict[Place, _Mark], object]] = []

    def before(*_: object) -> None:
        snapshot = Snapshot(module)
        started.append((snapshot, _marks(snapshot.values), _generator_states()))

    def after(_: object, __: object, output: Any) -> Any:
        snapshot, marks, generators = started.pop()
        _refuse_moved_memory(snapshot, marks)
        output = _write_assigned_buffers(module, snapshot, output)
        changes.places = snapshot.changes()
        changes.draws_numbers = generators != _generator_states()
        # `torch.export` would copy these into the old tensors, whether they fit or not.
        own = id(compat.buffers_of(module))
        if misfits := [it for it in changes.places if it.identity == own and it in marks]:
            _refuse(misfits)
        snapshot.restore()
        return output

    original = Snapshot(module)
    try:
        with (
            module.register_forward_pre_hook(before, prepend=True),
            module.register_forward_hook(after),
        ):
            yield changes
    finally:
        original.restore()


def _generator_states() -> object:
    _, keys, *rest = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), rest


def _marks(values: Mapping[Place, Any]) -> dict[Place, _Mark]:
    tensors = {place: it for place, it in values.items() if _is_strided(it)}
    return {
        place: _Mark(compat.storage_of(it), compat.version_of(it)) for place, it in tensors.items()
    }


def _refuse_moved_memory(snapshot: Snapshot, before: Mapping[Place, _Mark]) -> None:
    """A trace misses an assignment to `data`, and that a write reaches a tensor by a new name."""
    after = _marks(snapshot.values)
    if moved := [it for it in before if after[it].storage != before[it].storage]:
        raise ProgramError(
            f"from_torch cannot carry an assignment to the .data of {_listed(moved)}: use copy_"
        )
    names = collections.defaultdict(list)
    for place, mark in _marks({it: it.read() for it in before}).items():
        names[mark.storage].append(place)
    for places in names.values():
        were_apart = len({before[it].storage for it in places}) > 1
        if were_apart and any(after[it].version != before[it].version for it in places):
            raise ProgramError(
                f"from_torch cannot carry {_listed(places)}, which forward writes and makes one "
                "tensor: assign a clone"
            )


def _write_assigned_buffers(module: torch.nn.Module, snapshot: Snapshot, output: Any) -> Any:
    """`torch.export` does this only for the outermost module, and lets the old value be overwritten
    while the result or another assignment still needs it."""
    owners = {id(compat.buffers_of(part)): part for part in module.modules()}
    assigned = {
        place: (old, new)
        for place, old in snapshot.values.items()
        if place.identity in owners and (new := place.read()) is not old and _fits(new, old)
    }
    if not assigned:
        return output
    tensors = [it for it in snapshot.values.values() if _is_strided(it)]
    storages = [compat.storage_of(it) for it in tensors]
    # If the old tensor has another name too, that must keep its value.
    assigned = {
        place: (old, new)
        for place, (old, new) in assigned.items()
        if storages.count(compat.storage_of(old)) == 1
    }
    overwritten = {compat.storage_of(old) for old, _ in assigned.values()}

    def kept(value: Any) -> Any:
        is_at_risk = _is_strided(value) and compat.storage_of(value) in overwritten
        return value.clone() if is_at_risk else value

    output = pytree.tree_map(kept, output)
    for place, old, new in [(place, old, kept(new)) for place, (old, new) in assigned.items()]:
        setattr(owners[place.identity], place.key, old.copy_(new))
    return output


def _is_strided(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def _fits(new: Any, old: Any) -> bool:
    if not _is_strided(new) or not _is_strided(old):
        return False
    if (new.dtype, new.device, new.ndim) != (old.dtype, old.device, old.ndim):
        return False
    pairs = zip(new.shape, old.shape, strict=True)
    return all(compat.statically_known_true(size == other) for size, other in pairs)


class _Unreadable:
    """Stands for an attribute's value. It can be added to, but any use of what it holds fails."""

    def _absorb(self, *_: object) -> "_Unreadable":
        return self

    def _fail(self, *_: object) -> Any:
        raise TypeError("the value is read")

    __add__ = __radd__ = __sub__ = __setitem__ = append = extend = add = update = _absorb
    __bool__ = __eq__ = __ne__ = __hash__ = _fail


def refuse_lost_state(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    changes: Changes,
    carried: Collection[torch.Tensor],
) -> None:
    """`carried` are the tensors whose writes the compiled module does make."""
    if not changes.places and not changes.draws_numbers:
        return
    trials = _Trials(module, args, kwargs, carried)
    try:
        lost = trials.find_lost(changes.places)
        is_random = changes.draws_numbers and not lost and trials.vary()
    except Exception as error:
        raise ProgramError(f"from_torch cannot try the module in eager PyTorch: {error}") from error
    finally:
        trials.reset()
    if lost:
        _refuse(lost)
    if is_random:
        raise ProgramError(
            "from_torch would fix the numbers that forward draws from random or NumPy"
        )


def _refuse(places: Sequence[Place]) -> NoReturn:
    raise ProgramError(
        f"from_torch cannot carry the state that forward keeps in {_listed(places)}: make it a "
        "buffer of fixed size and dtype, or pass it in and return it"
    )


def _listed(places: Sequence[Place]) -> str:
    return ", ".join(dict.fromkeys(place.name for place in places))


class _Trials:
    """Eager calls of the module, none of which leaves a trace."""

    def __init__(
        self,
        module: torch.nn.Module,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        carried: Collection[torch.Tensor],
    ) -> None:
        self.module, self.example = module, (args, kwargs)
        self.start = Snapshot(module)
        self.carried = [(it, it.clone()) for it in carried]

    def find_lost(self, places: list[Place]) -> list[Place]:
        expected = self.call()
        if self.are_unread(places, expected):
            return []
        read = [it for it in places if not self.are_unread([it], expected)] or places
        self.reset()
        self.call()
        filled = Snapshot(self.module)
        contents = [_leaves(place.read()) for place in read]
        if not _equal(self.call(), expected):
            return read
        if unsettled := [it for it in filled.changes() if it in read]:
            return unsettled
        self.reset()
        self.call(_other_values)
        pairs = zip(read, contents, strict=True)
        return [place for place, it in pairs if not _equal(_leaves(place.read()), it)]

    def are_unread(self, places: list[Place], expected: list[Any]) -> bool:
        self.reset()
        for place in places:
            place.write(_Unreadable())
        try:
            return _equal(self.call(), expected)
        except Exception:
            return False

    def vary(self) -> bool:
        self.reset()
        expected = self.call()
        return not all(_equal(self.call(), expected) for _ in range(_TRIES_OF_CHANCE))

    def call(self, change: Callable[[torch.Tensor], torch.Tensor] = torch.clone) -> list[Any]:
        """All that a call gives and writes. What the compiled module carries is put back."""
        example = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, self.example)
        args, kwargs = pytree.tree_map_only(torch.Tensor, change, copy.deepcopy(example))
        homes = {compat.storage_of(tensor) for tensor, _ in self.carried}
        places = [
            place
            for place, it in self.start.values.items()
            if _is_strided(it) and compat.storage_of(it) in homes
        ]
        try:
            with torch.no_grad():
                result = self.module(*args, **kwargs)
            return _leaves((result, args, kwargs, [place.read() for place in places]))
        finally:
            for place in places:
                place.write(self.start.values[place])
            for tensor, values in self.carried:
                tensor.copy_(values)

    def reset(self) -> None:
        self.start.restore()


def _other_values(tensor: torch.Tensor) -> torch.Tensor:
    """Integers stay indices that are in range."""
    if tensor.is_floating_point():
        return tensor * 2 + 1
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
