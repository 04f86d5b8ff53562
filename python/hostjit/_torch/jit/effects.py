"""What a traced call left in Python's state: the assignments that each call must make again."""

import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from hostjit._errors import ProgramError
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

    def __init__(self, value: Any, results: list[Any], varying: Collection[int]) -> None:
        """So are the real tensors with these ids, since each call has others in their places."""
        self._leaves, self._spec = pytree.tree_flatten(value)
        self._places = []
        for at, leaf in enumerate(self._leaves):
            if isinstance(leaf, (compat.FakeTensor, *SYMBOLIC_TYPES)) or id(leaf) in varying:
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
    result: Template
    assignments: list[tuple[Place, Template]]
    # The places whose tensors are read at each call, with those that the trace found there.
    variables: dict[Place, Any]
    # The tensors and symbols that those templates need. The first few are the result's.
    results: list[Any]
    returned_count: int


def is_gradient(place: Place) -> bool:
    return place.key == "grad" and isinstance(place.holder, Tensor)


def effects_of(reach: Reach, returned: Any) -> Effects:
    def is_alone(value: Any) -> bool:
        leaves = pytree.tree_leaves(value)
        return bool(leaves) and all(
            isinstance(it, Tensor) and not it.requires_grad and reach.holders[id(it)] == 1
            for it in leaves
        )

    changes, results = reach.changes(), list[Any]()
    places = [*filter(is_gradient, reach.values), *changes]
    variables = {it: old for it in places if is_alone(old := reach.values.get(it))}
    varying = set(map(id, pytree.tree_leaves([*variables.values()])))
    effects = Effects(Template(returned, results, varying), [], variables, results, len(results))
    for stranger in effects.result.strangers[:1]:
        raise ProgramError(
            f"the function returns a {type(stranger).__name__}: return tensors, in tuples, lists "
            "and dictionaries"
        )
    for place in changes:
        old, new = reach.values.get(place, ABSENT), place.read()
        is_count = type(old) in (int, float) and type(new) in (int, float, *SYMBOLIC_TYPES)
        is_parameter = any(
            isinstance(it, compat.FakeTensor) and it.is_leaf and it.requires_grad
            for it in pytree.tree_leaves(new)
        )
        template = Template(new, results, varying)
        if reach.is_refilled(place) or is_count or is_parameter or template.strangers:
            raise Lost(place)
        effects.assignments.append((place, template))
    return effects


def line_that_changes(run: Callable[[], object], has_changed: Callable[[], bool]) -> str:
    """Runs it again, and looks after each of the user's lines."""
    found: list[str] = []
    last, before = [""], sys.gettrace()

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
