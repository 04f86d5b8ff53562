"""Graphs that need gradients: AOTAutograd makes a forward and a backward one, both compiled."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func  # type: ignore[attr-defined]
from torch.fx import GraphModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from hostjit._counts import totals
from hostjit._torch import graph, lowering
from hostjit._torch.importer import Lack
from hostjit._torch.settings import Settings
from hostjit._torch.stitching import compile_graph


def compile_with_autograd(
    module: GraphModule, example_inputs: Sequence[Any], settings: Settings
) -> Callable[..., Any]:
    # For each argument that AOTAutograd kept, whether the graph writes it.
    writes: list[bool] = []

    def compile_half(half: GraphModule, _: Sequence[Any]) -> Any:
        return make_boxed_func(compile_graph(half, settings))

    def compile_forward(half: GraphModule, examples: Sequence[Any]) -> Any:
        metadata: Any = torch._guards.TracingContext.get().fw_metadata
        writes.extend(argument.mutates_data for argument in metadata.input_info)
        return compile_half(half, examples)

    compiler = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=compile_half,
        decompositions=lowering.decompositions(),
    )
    # PyTorch's fused attention has a backward operation that nothing breaks up.
    with sdpa_kernel(SDPBackend.MATH):
        compiled = compiler(module, example_inputs)
    if not any(writes):
        return compiled
    # AOTAutograd takes arguments to overlap always as they did when it traced, and merges those.
    is_merged = len(writes) != len(example_inputs)
    operations = len(graph.live_operations(module.graph))

    def checked(*arguments: Any) -> Any:
        if not is_merged and not _overlap(arguments, writes):
            return compiled(*arguments)
        lack = Lack("a write to an argument that overlaps another", "in a graph with gradients")
        settings.report([lack])
        totals.fallbacks += operations
        return module(*arguments)

    return checked


def _overlap(arguments: Sequence[Any], writes: Sequence[bool]) -> bool:
    seen: dict[int, list[tuple[torch.Tensor, bool]]] = {}
    for argument, is_written in zip(arguments, writes, strict=True):
        if isinstance(argument, torch.Tensor) and argument.layout == torch.strided:
            sharers = seen.setdefault(argument.untyped_storage()._cdata, [])
            for other, is_other_written in sharers:
                if (is_written or is_other_written) and _meet(argument, other):
                    return True
            sharers.append((argument, is_written))
    return False


def _meet(first: torch.Tensor, second: torch.Tensor) -> bool:
    def end(tensor: torch.Tensor) -> int:
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        last = sum((size - 1) * stride for size, stride in steps)
        return tensor.data_ptr() + (last + 1) * tensor.element_size()

    return first.data_ptr() < end(second) and second.data_ptr() < end(first)
