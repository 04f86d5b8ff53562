"""What a traced call left in Python's state: the assignments that each call must make again."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from hostjit._torch import compat
from hostjit._torch.capture import recording
from hostjit._torch.capture.places import ABSENT, Place
from hostjit._torch.compat import pytree
from hostjit._torch.jit.reach import Reach
from hostjit._torch.symbolic import SYMBOLIC_TYPES

PLAIN = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device, type)


class Lost(Exception):
    """A change that would happen only once, in the trace."""

    def __init__(self, place: Place) -> None:
        self.place = place


class Template:
    """A nested value, whose tensors and symbols are results of the native call."""

    def __init__(self, value: Any, results: list[Any]) -> None:
        self._leaves, self._spec = pytree.tree_flatten(value)
        self._places = []
        for at, leaf in enumerate(self._leaves):
            if isinstance(leaf, (compat.FakeTensor, *SYMBOLIC_TYPES)):
                # Two names for one tensor stay so.
                same = [position for position, it in enumerate(results) if it is leaf]
                self._places.append((at, same[0] if same else len(results)))
                results += [] if same else [leaf]
                self._leaves[at] = None
        self.strangers = [
            it for it in self._leaves if not isinstance(it, (*PLAIN, Tensor)) and it is not ABSENT
        ]
        self._is_lone = self._spec.is_leaf()

    def filled(self, results: Sequence[Any]) -> Any:
        leaves = self._leaves.copy()
        for at, position in self._places:
            leaves[at] = results[position]
        return leaves[0] if self._is_lone else pytree.tree_unflatten(leaves, self._spec)


@dataclass
class Effects:
    assignments: list[tuple[Place, Template]] = field(default_factory=list)
    # The places whose tensors are read at each call, with those that the trace found there.
    variables: dict[Place, Any] = field(default_factory=dict)
    # A gradient that is there already, and the one that is to be written into it.
    stores: list[tuple[Tensor, Tensor]] = field(default_factory=list)


def is_gradient(place: Place) -> bool:
    return place.key == "grad" and isinstance(place.holder, Tensor)


def effects_of(reach: Reach, results: list[Any], returned: Sequence[Any]) -> Effects:
    """Adds the tensors that are assigned to `results`."""
    effects, changes = Effects(), reach.changes()

    def is_alone(value: Any) -> bool:
        leaves = pytree.tree_leaves(value)
        return bool(leaves) and all(
            isinstance(it, Tensor) and not it.requires_grad and reach.holders[id(it)] == 1
            for it in leaves
        )

    kept = {id(it) for it in pytree.tree_leaves([returned, [it.read() for it in changes]])}
    for place, old in reach.values.items():
        if is_gradient(place) and is_alone(old):
            effects.variables[place] = old
    for place in changes:
        old, new = reach.values.get(place, ABSENT), place.read()
        is_count = type(old) in (int, float) and type(new) in (int, float, *SYMBOLIC_TYPES)
        is_parameter = any(
            isinstance(it, compat.FakeTensor) and it.is_leaf and it.requires_grad
            for it in pytree.tree_leaves(new)
        )
        if reach.is_refilled(place) or is_count or is_parameter:
            raise Lost(place)
        if is_alone(old):
            effects.variables[place] = old
        if (
            is_gradient(place)
            and place in effects.variables
            and new is not None
            and id(old) not in kept
        ):
            effects.stores.append((old, new))
            continue
        template = Template(new, results)
        if template.strangers:
            raise Lost(place)
        effects.assignments.append((place, template))
    return effects


def line_that_changes(run: Callable[[], object], has_changed: Callable[[], bool]) -> str:
    """Runs it again, and looks after each of the user's lines."""
    found, last, before = [], [""], sys.gettrace()

    def watch(frame: FrameType, event: str, _: object) -> Any:
        if found or not recording.is_users(frame):
            return None
        if event != "call" and has_changed():
            found.append(last[0])
        last[0] = recording.place_in_code(frame) if event == "line" else last[0]
        return watch

    sys.settrace(watch)
    try:
        run()
    finally:
        sys.settrace(before)
    return found[0] if found else recording.place_in_code(inspect.currentframe())
