"""Matches a call, written as the module would take it, to the flat arguments of its export."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hostjit._errors import ArgumentError
from hostjit._torch.structure import Fixed, Leaf, Structure, is_same, take

# In the message of each check of what tracing assumed, which tells it from a failure midway.
COMPLAINT = "traced only for"


@dataclass(frozen=True)
class Signature:
    # The names that arguments given by position take, in order.
    positional: list[str]
    defaults: dict[str, Any]
    # Of each exported argument, in the order of the export.
    structures: dict[str, Structure]

    def flat_count(self) -> int | None:
        """With this many arguments by position, a call has them flat and in order."""
        names = list(self.structures)
        is_flat = all(isinstance(it, Leaf) for it in self.structures.values())
        return len(names) if is_flat and names == self.positional[: len(names)] else None

    def flatten(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], caches: list[Any]
    ) -> list[Any]:
        """Also adds the caches among the arguments to the list."""
        if len(args) > len(self.positional):
            limit = len(self.positional)
            raise ArgumentError(f"the module takes {limit} by position, but got {len(args)}")
        given = dict(zip(self.positional, args, strict=False), **kwargs)
        for name, value in zip(self.positional, args, strict=False):
            if isinstance(value, Mapping) and isinstance(self.structures.get(name), Leaf):
                raise ArgumentError(f"argument {name} is {unpacking_hint(value)}")
        if len(given) < len(args) + len(kwargs):
            twice = next(name for name in self.positional[: len(args)] if name in kwargs)
            raise ArgumentError(f"argument {twice} is given twice")
        if given.keys() != self.structures.keys():
            self._apply_defaults(given)
        leaves: list[Any] = []
        for name, structure in self.structures.items():
            take(structure, given[name], name, leaves, caches)
        return leaves

    def _apply_defaults(self, given: dict[str, Any]) -> None:
        for name, value in given.items():
            is_default = name in self.defaults and is_same(value, self.defaults[name])
            if name not in self.structures and not is_default:
                traced = ", ".join(self.structures)
                raise ArgumentError(f"argument {name} was not traced; these were: {traced}")
        for name in self.structures:
            if name not in given:
                default = self.defaults.get(name)
                is_fixed = isinstance(self.structures[name], Fixed)
                if name not in self.defaults or (default is None and not is_fixed):
                    raise ArgumentError(
                        f"argument {name} is missing: the example had it, so every call needs it"
                    )
                given[name] = default


def unpacking_hint(mapping: Mapping[Any, Any]) -> str:
    return f"a {type(mapping).__name__}: to pass its entries as keywords, put ** before it"
