"""Makes a traced graph callable: native functions, and between them what is left to PyTorch."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from hostjit import _ranks
from hostjit._counts import totals
from hostjit._errors import ProgramError
from hostjit._torch import compat, graph
from hostjit._torch.aliasing import viewed
from hostjit._torch.backend import native
from hostjit._torch.backend.freezing import Freezer
from hostjit._torch.backend.partition import Segment, partition
from hostjit._torch.backend.settings import Settings
from hostjit._torch.importer.graphs import Lack
from hostjit._torch.symbolic import expression_of


def compile_graph(
    module: GraphModule, settings: Settings, freezer: Freezer | None = None
) -> Callable[..., Any]:
    """Takes the graph's arguments and gives its results."""
    device = graph.device_of(module.graph)
    freezer = freezer or Freezer()
    parts, missing = partition(module.graph, freezer.candidates, device)
    settings.report([lack for lacks in missing.values() for lack in lacks])
    stitcher = _Stitcher(module.graph, freezer)
    for part in parts:
        if isinstance(part, Node):
            stitcher.copy(part)
            continue
        try:
            stitcher.call_native(part, device, settings)
        except ProgramError as error:
            # The IR has limits, as on rank, that no conversion knows of.
            if settings.strict:
                raise
            lack = Lack(str(error).splitlines()[0], f"from {graph.place_in_model(part.nodes[0])}")
            settings.report([lack])
            for node in part.nodes:
                missing[node] = [lack]
                stitcher.copy(node)
    if missing:
        stitcher.graph.call_function(_count_fallbacks, (len(missing),))
    stitcher.graph.output(tuple(map_arg(graph.results(module.graph), stitcher.read)))
    for inner in module.modules():
        if missing and isinstance(inner, GraphModule):
            inner.recompile()
    forward: Callable[..., Any] = GraphModule(module, stitcher.graph).forward
    if not missing:
        return forward

    def without_autocast(*arguments: Any) -> Any:
        # The graph has autocast's conversions already.
        with compat.DisableAutocast():
            return forward(*arguments)

    return without_autocast


class _Stitcher:
    def __init__(self, traced: Graph, freezer: Freezer) -> None:
        self.freezer = freezer
        self.graph = Graph()
        self.values: dict[Node, Any] = {
            node: self.graph.placeholder(f"argument_{position}")
            for position, node in enumerate(traced.find_nodes(op="placeholder"))
        }

    def read(self, node: Node) -> Any:
        self.freezer.variables.add(node)
        if node not in self.values:
            if node.op != "get_attr":
                return expression_of(node.meta["val"])
            self.values[node] = self.graph.get_attr(str(node.target))
        return self.values[node]

    def copy(self, node: Node) -> None:
        assert callable(node.target)
        args, kwargs = map_arg((node.args, node.kwargs), self.read)
        self.values[node] = self.graph.call_function(node.target, args, kwargs)

    def call_native(self, segment: Segment, device: torch.device, settings: Settings) -> None:
        imported, options = segment.imported, settings.native_options(device)
        _ranks.choose(options, imported.group)
        weights = imported.weights.items()
        constants = {name: graph.attribute(it) for name, it in weights if it.op == "get_attr"}
        frozen = {name: self.values[node] for name, node in weights if name not in constants}
        self.freezer.constants.update(node for name, node in weights if name in frozen)
        arguments = [
            self.graph.call_method("item", (self.read(node),))
            if node in segment.unboxed
            else self.read(node)
            for node in segment.arguments
        ]
        part = native.Part(imported.text, constants, list(frozen), options)
        is_alone = imported.group is None
        function = native.shared(part, settings, device) if is_alone else native.function_of(part)
        if frozen:
            arguments.insert(0, tuple(frozen.values()))
        call = self.graph.call_function(function, tuple(arguments))

        frozen_results = imported.frozen_results
        computed = [at for at in range(len(segment.results)) if at not in frozen_results]
        moved = graph.misplaced(segment.results, segment.arguments, device)
        self.values.update({segment.results[at]: it for at, it in frozen_results.items()})
        for index, position in enumerate(computed):
            value = call
            if len(computed) > 1:
                value = self.graph.call_function(operator.getitem, (call, index))
            if position in moved:
                value = self.graph.call_method("to", (value, moved[position]))
            if _is_new_and_empty(segment.results[position]):
                # Such a tensor is made to be resized, which only PyTorch's own memory allows.
                value = self.graph.call_method("clone", (value,))
            self.values[segment.results[position]] = value


def _is_new_and_empty(node: Node) -> bool:
    is_empty = any(expression_of(it.numel()) == 0 for it in graph.tensors_of(node))
    return is_empty and viewed(node) is None


def _count_fallbacks(count: int) -> None:
    totals.fallbacks += count
