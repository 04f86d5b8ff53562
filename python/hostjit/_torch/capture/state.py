"""What a module's `forward` leaves behind for its next call.

A trace holds one call, and of what that changes only writes to tensors. So an assignment to a
buffer is turned into a write. Any other change is refused, unless a few eager calls show that it is
harmless: a record that nothing reads, or a cache that is filled once.
"""

import collections
import contextlib
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch

from hostjit._errors import ProgramError
from hostjit._torch import compat
from hostjit._torch.capture.places import Place, Snapshot
from hostjit._torch.capture.trials import Trials, is_strided
from hostjit._torch.compat import pytree


@dataclass
class Changes:
    places: list[Place] = field(default_factory=list)
    # It drew numbers, or can reach state that no snapshot shows.
    may_vary: bool = False
    # What the dynamic sizes were in the example.
    dynamic_sizes: set[int] = field(default_factory=set)


class _Mark(NamedTuple):
    storage: int
    version: int


@contextlib.contextmanager
def watching(module: torch.nn.Module) -> Iterator[Changes]:
    """While `module` is traced. Afterwards it is as it was before."""
    changes = Changes()
    started: list[tuple[Snapshot, dict[Place, _Mark], object]] = []

    def before(_: object, args: Any, kwargs: Any) -> None:
        tensors = filter(is_strided, pytree.tree_leaves((args, kwargs)))
        sizes: list[Any] = [size for it in tensors for size in it.shape]
        changes.dynamic_sizes = {it.node.hint for it in sizes if not isinstance(it, int)}
        snapshot = Snapshot(module)
        started.append((snapshot, _marks(snapshot.values), _generator_states()))

    def after(_: object, __: object, output: Any) -> Any:
        snapshot, marks, generators = started.pop()
        _refuse_moved_memory(snapshot, marks)
        output = _write_assigned_buffers(module, snapshot, output)
        changes.places = snapshot.changes()
        changes.may_vary = snapshot.has_hidden_state or generators != _generator_states()
        # `torch.export` would copy these into the old tensors, whether they fit or not.
        own = id(compat.buffers_of(module))
        assigned = [it for it in changes.places if it.identity == own and it in marks]
        if misfits := [it for it in assigned if not _has_size_of(it.read(), snapshot.values[it])]:
            _refuse(misfits)
        return output

    original = Snapshot(module)
    try:
        with (
            module.register_forward_pre_hook(before, prepend=True, with_kwargs=True),
            module.register_forward_hook(after),
        ):
            yield changes
    finally:
        original.restore()


def _generator_states() -> object:
    _, keys, *rest = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), rest


def _marks(values: Mapping[Place, Any]) -> dict[Place, _Mark]:
    tensors = {place: it for place, it in values.items() if is_strided(it)}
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
    tensors = [it for it in snapshot.values.values() if is_strided(it)]
    storages = [compat.storage_of(it) for it in tensors]
    # If the old tensor has another name too, that must keep its value.
    assigned = {
        place: (old, new)
        for place, (old, new) in assigned.items()
        if storages.count(compat.storage_of(old)) == 1
    }
    overwritten = {compat.storage_of(old) for old, _ in assigned.values()}

    def kept(value: Any) -> Any:
        is_at_risk = is_strided(value) and compat.storage_of(value) in overwritten
        return value.clone() if is_at_risk else value

    output = pytree.tree_map(kept, output)
    for place, old, new in [(place, old, kept(new)) for place, (old, new) in assigned.items()]:
        setattr(owners[place.identity], place.key, old.copy_(new))
    return output


def _fits(new: Any, old: Any) -> bool:
    return _has_size_of(new, old) and (new.dtype, new.device) == (old.dtype, old.device)


def _has_size_of(new: Any, old: Any) -> bool:
    if not is_strided(new) or not is_strided(old) or new.ndim != old.ndim:
        return False
    pairs = zip(new.shape, old.shape, strict=True)
    return all(compat.statically_known_true(size == other) for size, other in pairs)


def refuse_lost_state(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    changes: Changes,
    carried: Collection[torch.Tensor],
) -> None:
    """`carried` are the tensors whose writes the compiled module does make."""
    if not changes.places and not changes.may_vary:
        return
    trials = Trials(module, (args, kwargs), carried, changes.places)
    try:
        lost = [] if changes.may_vary and trials.vary() else trials.find_lost(changes.dynamic_sizes)
    except Exception as error:
        raise ProgramError(f"from_torch cannot try the module in eager PyTorch: {error}") from error
    if lost:
        _refuse(lost)
    if lost is not None:
        raise ProgramError(
            "from_torch would fix values that differ from call to call, as when forward draws from "
            "random, NumPy or an iterator"
        )


def _refuse(places: Sequence[Place]) -> NoReturn:
    raise ProgramError(
        f"from_torch cannot carry the state that forward keeps in {_listed(places)}: make it a "
        "buffer of fixed size and dtype, or pass it in and return it"
    )


def _listed(places: Sequence[Place]) -> str:
    return ", ".join(dict.fromkeys(place.name for place in places))
