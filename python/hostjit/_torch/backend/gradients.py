"""Graphs that need gradients: AOTAutograd makes a forward and a backward one, both compiled."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from hostjit._counts import totals
from hostjit._errors import Error
from hostjit._torch import compat, graph
from hostjit._torch.aliasing import Aliasing, span
from hostjit._torch.backend.settings import Settings
from hostjit._torch.backend.stitching import compile_graph
from hostjit._torch.capture import corrections, lowering
from hostjit._torch.importer.graphs import Lack


def compile_with_autograd(
    module: GraphModule, example_inputs: Sequence[Any], settings: Settings
) -> Callable[..., Any]:
    # For each argument that AOTAutograd kept, whether the graph writes it.
    writes: list[bool] = []

    def compile_half(half: GraphModule, _: Sequence[Any]) -> Any:
        return compat.make_boxed_func(
            or_left_to_pytorch(
                lambda: compile_graph(half, settings),
                lambda lack: left_to_pytorch(half, lack, settings),
            )
        )

    def compile_forward(half: GraphModule, examples: Sequence[Any]) -> Any:
        metadata: Any = compat.TracingContext.get().fw_metadata
        writes.extend(argument.mutates_data for argument in metadata.input_info)
        _save_copies_of_viewed_results(half, metadata)
        return compile_half(half, examples)

    compiler = compat.aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=compile_half,
        decompositions=lowering.decompositions(),
    )
    # PyTorch's fused attention has a backward operation that nothing breaks up.
    with lowering.TRACING, sdpa_kernel(SDPBackend.MATH), corrections.applied():
        compiled: Callable[..., Any] = compiler(module, example_inputs)
    if not any(writes):
        return compiled
    # AOTAutograd takes arguments to overlap always as they did when it traced, and merges those.
    named = (
        module.named_parameters(remove_duplicate=False),
        module.named_buffers(remove_duplicate=False),
    )
    held = [tensor for tensors in named for _, tensor in tensors]
    is_merged = len(writes) != len(held) + len(example_inputs)
    lack = Lack("a write to an argument that overlaps another", "in a graph with gradients")
    eager = left_to_pytorch(module, lack, settings)

    def checked(*arguments: Any) -> Any:
        is_apart = not is_merged and not _overlap([*held, *arguments], writes)
        return (compiled if is_apart else eager)(*arguments)

    return checked


def _save_copies_of_viewed_results(forward: GraphModule, metadata: Any) -> None:
    """AOTAutograd gives a result that is a view a version counter of its own. A write to it would
    change what is saved for the backward pass, unnoticed."""
    results, root = graph.results(forward.graph), Aliasing(list(forward.graph.nodes)).root
    first = metadata.num_mutated_inp_runtime_indices
    exposed = {root(results[first + at]) for at in metadata.unsafe_view_out_indices}
    output = forward.graph.output_node()
    for at in range(metadata.num_forward_returns, len(results)):
        if root(saved := results[at]) in exposed:
            with forward.graph.inserting_before(output):
                results[at] = forward.graph.call_function(torch.ops.aten.clone.default, (saved,))
            results[at].meta = {**saved.meta, "val": saved.meta["val"].clone()}
            output.args = (tuple(results),)
            forward.recompile()


def or_left_to_pytorch(
    compile: Callable[[], Callable[..., Any]], leave: Callable[[Lack], Callable[..., Any]]
) -> Callable[..., Any]:
    """Whatever PyTorch's tracers or a conversion raise, eager PyTorch can still run the graph."""
    try:
        return compile()
    except (Error, Warning, compat.RestartAnalysis):
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        return leave(Lack("a graph that could not be traced again", reason))


def left_to_pytorch(module: GraphModule, lack: Lack, settings: Settings) -> Callable[..., Any]:
    operations = sum(node.op.startswith("call_") for node in module.graph.nodes)

    def run(*arguments: Any) -> Any:
        settings.report([lack])
        totals.fallbacks += operations
        return module(*arguments)

    return run


def _overlap(arguments: Sequence[Any], writes: Sequence[bool]) -> bool:
    """By address, since tensors from NumPy or from hostjit overlap without sharing a storage."""
    spans = sorted(
        (*span(part), is_written)
        for argument, is_written in zip(arguments, writes, strict=True)
        for part in _plain_tensors(argument)
    )
    end_of_any = end_of_written = 0
    for start, end, is_written in spans:
        if start < min(end, end_of_any if is_written else end_of_written):
            return True
        end_of_any = max(end_of_any, end)
        end_of_written = max(end_of_written, end if is_written else 0)
    return False


def _plain_tensors(argument: Any) -> list[torch.Tensor]:
    if compat.is_wrapper_subclass(argument):
        return [it for inner in compat.inner_tensors(argument) for it in _plain_tensors(inner)]
    is_plain = isinstance(argument, torch.Tensor) and argument.layout == torch.strided
    return [argument] if is_plain else []
