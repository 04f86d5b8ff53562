"""Traces one step of generation: the model's own code, on tokens that follow the cached ones."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node
from transformers import cache_utils

from hostjit._errors import ProgramError
from hostjit._torch import aliasing, compat, graph
from hostjit._torch.capture import branches, corrections, lowering, recording
from hostjit._torch.decoders import weights
from hostjit._torch.decoders.cache import Slots, cache_over
from hostjit._torch.decoders.rules import RuleRecorder
from hostjit._torch.symbolic import expression_of


class Point(NamedTuple):
    """Sizes of a step. A trace holds for others too, except where these are at their least."""

    rows: Any
    count: Any
    past: Any
    source: Any


@dataclass(frozen=True)
class Step:
    recorder: RuleRecorder
    logits: Node
    sizes: Point
    kept: sympy.Symbol
    # What the model's code and PyTorch's took to be true of the sizes.
    conditions: list[sympy.Basic]
    cache: Slots
    memory: Slots
    # Of the model's own tensors.
    names: dict[Node, str]
    # How many tokens it can read.
    words: int


def trace(model: Any, example: Point, dtype: torch.dtype, cache_dtype: torch.dtype) -> Step:
    """16-bit weights are widened to `dtype`."""
    mode, conditions = recording.fake_mode(), list[sympy.Basic]()
    # The past may be 0, and SymPy takes a symbol to be positive.
    kept, rows, count, after, source = (
        recording.size(mode, f"size{at}", it)
        for at, it in enumerate((2, example.rows, example.count, example.past + 1, example.source))
    )
    past, recorder = after - 1, RuleRecorder(mode)
    cache = Slots(recorder, "%cache", cache_dtype, past)
    memory = Slots(recorder, "%memory", cache_dtype, 0)
    with (
        lowering.TRACING,
        torch.inference_mode(),
        compat.DisableAutocast(),
        compat.enable_python_dispatcher(),
        corrections.applied(),
        branches.listening(kept, conditions, only_python=True),
        mode,
    ):
        shapes = {
            "kept": ((kept,), torch.int64),
            "tokens": ((rows, past + count), torch.int64),
            "visible": ((rows, past + count), torch.int64),
            "positions": ((rows, count), torch.int64),
            "source_ids": ((rows, source), torch.int64),
            "source_mask": ((rows, source), torch.int64),
        }
        given = {
            name: torch.empty(shape, dtype=kind, device=model.device)
            for name, (shape, kind) in shapes.items()
        }
        for name, it in given.items():
            recorder.argument(name, it)
        with recorder:
            names, stand_ins = {}, dict[int, Any]()
            for name, real in weights.by_name(model).items():
                fake = recorder.capture("weight", real)
                names[recorder.node_of(fake)] = name
                is_narrow = real.dtype in (torch.float16, torch.bfloat16)
                stand_ins[id(real)] = fake.to(dtype) if is_narrow else fake
            logits = _run(copy.deepcopy(model, stand_ins).eval(), given, cache, memory).float()
    if not cache.heads:
        raise ProgramError("the model keeps no keys and values in a Cache of Transformers'")
    recorder.finish([logits])
    _forget_writes(recorder, names)
    shape_env = mode.shape_env
    conditions = [it for it in conditions if it.doit() is not sympy.true]
    # Where PyTorch itself tells two sizes apart it chooses a layout, and the IR has its own.
    conditions += [it.expr for it in shape_env.guards if not isinstance(it.expr, sympy.Ne)]
    # A size that the trace has fixed is in no condition of its own.
    conditions += [sympy.Eq(*it) for it in shape_env.replacements.items() if it[0].is_positive]
    sizes = Point(*map(expression_of, (rows, count, past, source)))
    (result,) = graph.results(recorder.graph)
    words = len(model.get_input_embeddings().weight)
    return Step(
        recorder, result, sizes, expression_of(kept), conditions, cache, memory, names, words
    )


def _run(model: Any, given: dict[str, torch.Tensor], own: Slots, memory: Slots) -> torch.Tensor:
    """As `generate` calls it."""
    accepted = inspect.signature(model.forward).parameters
    inputs: dict[str, Any] = {"use_cache": True, "attention_mask": given["visible"]}
    cache = cache_over(own, model.config)
    if model.config.is_encoder_decoder:
        cache = cache_utils.EncoderDecoderCache(cache, cache_over(memory, model.config))
        inputs["attention_mask"] = given["source_mask"]
        if "decoder_attention_mask" in accepted:
            # With none, Transformers chooses among ways of masking by the sizes.
            inputs["decoder_attention_mask"] = given["visible"]
        inputs["encoder_outputs"] = model.get_encoder()(
            input_ids=given["source_ids"], attention_mask=given["source_mask"], return_dict=True
        )
    elif "position_ids" in accepted:
        inputs["position_ids"] = given["positions"]
    inputs["cache" if "cache" in accepted else "past_key_values"] = cache
    inputs = model.prepare_inputs_for_generation(
        given["tokens"], next_sequence_length=given["positions"].shape[1], **inputs
    )
    selected = []

    def select(_: object, args: tuple[Any, ...]) -> Any:
        selected.append(args[0].ndim == 3)
        return (args[0].index_select(1, given["kept"]), *args[1:]) if selected[-1] else None

    if (head := model.get_output_embeddings()) is not None:
        head.register_forward_pre_hook(select)
    logits: torch.Tensor = model(**inputs, return_dict=True).logits
    return logits if any(selected) else logits.index_select(1, given["kept"])


def _forget_writes(recorder: recording.Recorder, names: dict[Node, str]) -> None:
    """A buffer that is overwritten before it is read carries nothing from step to step."""
    aliasing.forward_writes(recorder.graph)
    for weight in names:
        if [it.target for it in weight.users] == [torch.ops.aten.copy_.default]:
            next(iter(weight.users)).target = torch.ops.aten.copy.default
    for node in aliasing.Aliasing(list(recorder.graph.nodes)).written:
        if node in recorder.captured and node in names:
            raise ProgramError(f"the model changes its own {names[node]} as it runs")
