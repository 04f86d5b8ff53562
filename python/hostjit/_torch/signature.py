"""Matches a call, written as the module would take it, to the flat arguments of its export."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from hostjit._errors import ArgumentError

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Signature:
    def __init__(self, program: ExportedProgram, forward: inspect.Signature | None) -> None:
        """`forward` is the module's own signature, where there is a module to ask."""
        args, kwargs = program.call_spec.in_spec.children()
        parameters = forward.parameters.values() if forward else ()
        recorded = getattr(program.module_call_graph[0].signature, "forward_arg_names", None) or []
        # The names that arguments given by position take, in order.
        self.positional = [it.name for it in parameters if it.kind in _POSITIONAL]
        for position in range(len(self.positional), args.num_children):
            self.positional.append(recorded[position] if recorded else f"args_{position}")
        self.defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
        # The structure of each exported argument, in the order of the export.
        names = self.positional[: args.num_children] + list(kwargs.context)
        self.structures = dict(zip(names, args.children() + kwargs.children(), strict=True))
        self._nested = {name for name, spec in self.structures.items() if not spec.is_leaf()}
        # Whether a call that gives everything by position has its arguments flat and in order.
        self.is_flat = not self._nested and names == self.positional[: len(names)]

    def leaves(self) -> list[tuple[str, str]]:
        """Each flattened argument, as its parameter's name and the path within that."""
        leaves = []
        for name, spec in self.structures.items():
            example = pytree.tree_unflatten([0] * spec.num_leaves, spec)
            paths = [pytree.keystr(path) for path, _ in pytree.tree_leaves_with_path(example)]
            leaves += [(name, path) for path in paths]
        return leaves

    def flatten(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any]:
        if len(args) > len(self.positional):
            limit = len(self.positional)
            raise ArgumentError(f"the module takes {limit} by position, but got {len(args)}")
        given = dict(zip(self.positional, args, strict=False), **kwargs)
        if len(given) < len(args) + len(kwargs):
            twice = next(name for name in self.positional[: len(args)] if name in kwargs)
            raise ArgumentError(f"argument {twice} is given twice")
        if given.keys() != self.structures.keys():
            self._apply_defaults(given)
        if not self._nested:
            return [given[name] for name in self.structures]
        return [leaf for name in self.structures for leaf in self._flatten_one(name, given[name])]

    def _apply_defaults(self, given: dict[str, Any]) -> None:
        for name, value in given.items():
            is_default = name in self.defaults and is_same(value, self.defaults[name])
            if name not in self.structures and not is_default:
                traced = ", ".join(self.structures)
                raise ArgumentError(f"argument {name} was not traced; these were: {traced}")
        for name in self.structures:
            if name not in given:
                if name not in self.defaults:
                    raise ArgumentError(f"argument {name} is missing")
                given[name] = self.defaults[name]

    def _flatten_one(self, name: str, value: Any) -> list[Any]:
        try:
            return list(self.structures[name].flatten_up_to(value))
        except ValueError as error:
            raise ArgumentError(f"argument {name} lacks its traced structure: {error}") from None


def is_same(value: object, other: object) -> bool:
    """Whether tracing would have gone the same way: 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if isinstance(value, float) and isinstance(other, float):
        return value.hex() == other.hex()
    if isinstance(other, int | str | tuple | list):
        return type(value) is type(other) and value == other
    return value is other
