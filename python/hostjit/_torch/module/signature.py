"""Matches a call, written as the module would take it, to the flat arguments of its export."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram

from hostjit._errors import ArgumentError
from hostjit._torch.capture.caches import structure_from
from hostjit._torch.compat import pytree
from hostjit._torch.structure import Container, Fixed, Leaf, Structure, is_same, take

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Signature:
    # The names that arguments given by position take, in order.
    positional: list[str]
    defaults: dict[str, Any]
    # Of each exported argument, in the order of the export.
    structures: dict[str, Structure]

    @staticmethod
    def of(
        program: ExportedProgram, forward: inspect.Signature | None, frozen: Mapping[int, Any]
    ) -> "Signature":
        """`forward` is the module's own signature, where there is a module to ask."""
        parameters = forward.parameters.values() if forward else ()
        defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
        positional, names = _names(program, forward)
        whole = structure_from(program.call_spec.in_spec, frozen)
        assert isinstance(whole, Container)
        parts = [
            it for half in whole.children if isinstance(half, Container) for it in half.children
        ]
        return Signature(positional, defaults, dict(zip(names, parts, strict=True)))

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


def guard_paths(program: ExportedProgram, forward: inspect.Signature | None) -> list[str]:
    """Each flattened argument, as the export's guards spell it."""
    specs = [it for half in program.call_spec.in_spec.children() for it in half.children()]
    paths = []
    for name, spec in zip(_names(program, forward)[1], specs, strict=True):
        example = pytree.tree_unflatten([0] * spec.num_leaves, spec)
        leaves = pytree.tree_leaves_with_path(example)
        paths += [f"L[{name!r}]{pytree.keystr(path)}" for path, _ in leaves]
    return paths


def result_names(program: ExportedProgram) -> list[str]:
    """For each flattened result its path, such as `last_hidden_state` or `result_1`."""
    spec = program.call_spec.out_spec
    try:
        leaves = pytree.tree_leaves_with_path(pytree.tree_unflatten([0] * spec.num_leaves, spec))
    except Exception:
        # A container may know no keys, or take only tensors.
        leaves = []
    paths = ["_".join(re.findall(r"\w+", pytree.keystr(path), re.ASCII)) for path, _ in leaves]
    if len(paths) != spec.num_leaves:
        paths = list(map(str, range(spec.num_leaves)))
    return [it if it[:1].isalpha() else f"result_{it}".rstrip("_") for it in paths]


def _names(
    program: ExportedProgram, forward: inspect.Signature | None
) -> tuple[list[str], list[str]]:
    """Those that may be given by position, and those that were exported."""
    args, kwargs = program.call_spec.in_spec.children()
    parameters = forward.parameters.values() if forward else ()
    call = program.module_call_graph[0].signature
    recorded = call.forward_arg_names if call else None
    positional = [it.name for it in parameters if it.kind in _POSITIONAL]
    for position in range(len(positional), args.num_children):
        positional.append(recorded[position] if recorded else f"args_{position}")
    return positional, positional[: args.num_children] + list(kwargs.context)
