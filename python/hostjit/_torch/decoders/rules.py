"""Finds the length at which a model's rule for positions changes, as a rotary embedding's may.

Such a rule looks at the greatest position of a step. Past that length the keys in the cache were
made by another rule, and a prompt that is read in chunks would not be read as in one piece.
"""

from collections.abc import Mapping
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from hostjit._errors import ProgramError
from hostjit._torch import compat, graph
from hostjit._torch.capture.recording import Recorder, is_reading
from hostjit._torch.symbolic import expression_of


class RuleRecorder(Recorder):
    """Takes a branch on the positions as for the shortest prompt."""

    def __init__(self, mode: Any) -> None:
        super().__init__(mode)
        self._tests: list[Node] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if is_reading(func) and len(args) == 1 and args[0].dtype == torch.bool:
            test = self.node_of(args[0])
            if (outcome := self._evaluate([test], 1)) is not None:
                self._tests.append(test)
                return outcome[0]
        return super().__torch_dispatch__(func, types, args, kwargs)

    def holds_at(self, length: int) -> bool:
        """Whether all that it drew from the positions as a whole is as for the shortest prompt."""
        rules = [*self._tests, *self._summaries()]
        first, last = self._evaluate(rules, 1), self._evaluate(rules, length)
        if first is None or last is None:
            raise ProgramError("the model computes from all the positions of a step together")
        return first == last

    def _summaries(self) -> list[Node]:
        (positions,) = self.graph.find_nodes(op="placeholder", target="positions")
        derived = {positions}
        summaries: dict[Any, Any] = {}
        of_text = set(self.graph.find_nodes(op="placeholder", target="tokens"))
        for node in self.graph.nodes:
            if not of_text.isdisjoint(node.all_input_nodes):
                of_text.add(node)
            elif node.op == "call_function" and not derived.isdisjoint(node.all_input_nodes):
                derived.add(node)
                sizes = [size for it in graph.tensors_of(node) for size in it.shape]
                if graph.tensors_of(node) and all(isinstance(it, int) for it in sizes):
                    summaries[node] = None
        if isinstance(positions.meta["val"].shape[1], int):
            return []
        return [it for it in summaries if not summaries.keys() >= it.users.keys()]

    def _evaluate(self, nodes: list[Node], length: int) -> list[Any] | None:
        """For one token at the end of a text of this length. None if they depend on more."""
        known: dict[Node, Any] = dict(self.captured)

        (positions,) = self.graph.find_nodes(op="placeholder", target="positions")
        ones = {expression_of(it): sympy.Integer(1) for it in positions.meta["val"].shape}

        def value(item: Any) -> Any:
            if isinstance(item, sympy.Basic):
                return int(item.xreplace({it: ones[it] for it in item.free_symbols}))
            if isinstance(item, Node) and item not in known:
                if item.target == "positions":
                    return torch.full((1, 1), length - 1, device=item.meta["val"].device)
                if not isinstance(item.target, compat.OpOverload):
                    raise LookupError
                args, kwargs = map_aggregate((item.args, item.kwargs), value)
                known[item] = item.target(*args, **kwargs)
            return known[item] if isinstance(item, Node) else item

        with compat.disable_modes():
            try:
                return [value(it).tolist() for it in nodes]
            except (LookupError, RecursionError):
                return None
