"""Writes a model's forward pass as the IR that the token loop takes, for every size of a step."""

import bisect
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from hostjit._errors import ProgramError
from hostjit._generation import program
from hostjit._torch import graph
from hostjit._torch.backend.settings import describe
from hostjit._torch.decoders.joining import join_linear_layers
from hostjit._torch.decoders.step import Point, Step, trace
from hostjit._torch.importer.body import Body
from hostjit._torch.importer.graphs import Importer
from hostjit._torch.importer.writer import DTYPE_NAMES, Tensor, Type, Value

_USUAL = Point(rows=3, count=5, past=6, source=13)
_LEAST = Point(rows=1, count=1, past=0, source=1)
_SHORTEST = 12
# How the loop spells each.
_NAMES = Point("%live", "%count", "%past", "M")


def write(
    model: Any,
    dtype: torch.dtype,
    cache_dtype: torch.dtype,
    max_length: int,
    precision_of: Callable[[str], Hashable],
) -> tuple[str, program.Sizes]:
    """The whole program. Its `max_length` is less than the one given if the trace demands that."""
    steps = [trace(model, _USUAL, dtype, cache_dtype)]
    limit = _greatest(max_length, lambda it: _holds_at(steps[0], it))
    if limit < min(max_length, _SHORTEST):
        raise ProgramError("the model's code changes its rule with the length of the text")
    is_pair = model.config.is_encoder_decoder
    for point in _least_points(limit, is_pair):
        if not any(_covers(it, point) for it in steps):
            steps.append(trace(model, point, dtype, cache_dtype))
    first = steps[0]
    for step in steps:
        join_linear_layers(
            step.recorder.graph,
            lambda it, names=step.names: precision_of(names[it]) if it in names else None,  # type: ignore[misc]
        )
    sizes = program.Sizes(
        first.logits.meta["val"].shape[-1],
        min(limit + 1, max_length),
        limit,
        DTYPE_NAMES[cache_dtype],
        (first.cache.heads, first.cache.width),
        (max(first.memory.heads, 1), max(first.memory.width, 1)) if is_pair else None,
    )
    ir = Body()
    for name in program.NAMES:
        ir.unique(name)
    ir.check(ir("le", Value("%stop"), limit), f"the model's code holds only for {limit} tokens")
    outputs = _in_cases(ir, steps)
    ir.lines.append(
        f"%outputs = permute({outputs.name}, dims=[0, 1, 2]) "
        f": f32[%live, %kept_count, {sizes.vocabulary}]"
    )
    return program.text_of(sizes, "\n".join(ir.lines)), sizes


def _greatest(most: int, holds: Callable[[int], bool]) -> int:
    if holds(most):
        return most
    return bisect.bisect_left(range(1, most), True, key=lambda it: not holds(it))


def _holds_at(step: Step, length: int) -> bool:
    """For steps that end at this length, and have no size at its least."""
    counts = {it for it in (2, 3, program.CHUNK) if it < length - 1}
    points = (
        Point(rows, count, length - count, source)
        for rows, count, source in itertools.product((2, 1000), counts, (2, length))
    )
    return all(_covers(step, it) for it in points) and step.recorder.holds_at(length)


def _least_points(limit: int, has_source: bool) -> Iterator[Point]:
    """Those with fewer sizes at their least come first, since their traces hold more widely."""
    least = _LEAST if has_source else _LEAST._replace(source=_USUAL.source)
    points = [Point(*it) for it in itertools.product(*zip(_USUAL, least, strict=True))]
    points += [it._replace(past=1) for it in points if it.past == 0]
    points.sort(key=lambda it: sum(size <= 1 for size in it))
    return (it for it in points if it.past + it.count <= limit)


def _covers(step: Step, point: Point) -> bool:
    values = {step.kept: sympy.Integer(2)}
    for size, value in zip(step.sizes, point, strict=True):
        if isinstance(size, int) and size != value:
            return False
        for symbol in getattr(size, "free_symbols", ()):
            values[symbol] = value + symbol - size
    return all(it.xreplace(values) == sympy.true for it in step.conditions)


def _in_cases(ir: Body, steps: Sequence[Step]) -> Value:
    """Takes the first trace whose conditions hold."""
    step, *others = steps
    ir.symbols[step.kept] = "%kept_count"
    holds: Any = True
    for size, name in zip(step.sizes, _NAMES, strict=True):
        if isinstance(size, int):
            holds = ir("and", holds, ir("eq", Value(name), size))
        for symbol in getattr(size, "free_symbols", ()):
            ir.symbols[symbol] = name if size == symbol else f"({name} + 1)"
    for condition in dict.fromkeys(step.conditions):
        holds = ir("and", holds, condition)
    if not others:
        ir.check(holds, "the model was not traced for a step of these sizes")
        return _import_step(ir, step)
    result = ir.fresh()
    ir.open([result], f"if {ir.text(holds)}")
    with ir.block("} else {"):
        ir.finish("yield", [_import_step(ir, step)])
    with ir.block():
        ir.finish("yield", [_in_cases(ir, others)])
    return result


def _import_step(ir: Body, step: Step) -> Value:
    body = step.recorder.graph
    encoding = [it for it in body.nodes if it.target is step.memory.write]
    effects = [it for it in body.nodes if graph.has_effect(it) and it not in encoding]
    if encoding:
        ir.open([], f"if {ir('eq', Value('%past'), 0).name}")
        with ir.block():
            _StepImporter(ir, step, encoding).write()
            ir.lines += program.part("spread_memory").splitlines()
    importer = _StepImporter(ir, step, [*effects, step.logits])
    importer.write()
    logits: Value = importer.read(step.logits)
    return logits


class _StepImporter(Importer):
    """Writes what some nodes need, and takes the placeholders from the loop."""

    def __init__(self, ir: Body, step: Step, wanted: Sequence[Node]) -> None:
        nodes = graph.needed_for(step.recorder.graph, wanted)
        super().__init__(nodes, (), {}, step.logits.meta["val"].device)
        self.ir, self.step = ir, step

    def write(self) -> None:
        self.convert_all(self.nodes, self.aliasing, ())
        if lacks := [lack for found in self.imported.missing.values() for lack in found]:
            raise ProgramError(describe("from_transformers cannot convert:", lacks))

    def read(self, item: Any) -> Any:
        if isinstance(item, Node) and item.op == "placeholder" and item not in self.values:
            type = Type.of(item.meta["val"])
            value = self.placeholder(item, type)
            value = self.ir("copy", value) if item in self.aliasing.written else value
            self.ir.claim(value)
            self.values[item] = Tensor(type.dtype, type.shape, value.name)
        return super().read(item)

    def placeholder(self, node: Node, type: Type) -> Value:
        ir = self.ir
        if node in self.step.names:
            ir.stem = "weight"
            return ir("constant", name=self.step.names[node], type=type)
        if (literal := self.step.recorder.captured.get(node)) is not None:
            return ir("constant", values=literal.flatten().tolist(), type=type)
        whole = Value(f"%{node.target}")
        if node.target == "kept":
            return whole
        if str(node.target).startswith("source"):
            part = ir("index_select", whole, ir("rem", ir("arange", type.shape[0]), Value("B")))
        else:
            start = self.step.sizes.past if node.target == "positions" else 0
            places = ir("slice", whole, dim=1, start=start, stop=start + type.shape[1])
            part = ir("slice", places, dim=0, stop=type.shape[0])
            if node.target == "tokens":
                # A row that has ended goes on with its pad_token_id, which may be no token.
                pad, words = Value("%pad_token_id"), self.step.words
                is_known = ir("and", ir("ge", pad, 0), ir("lt", pad, words))
                part = ir("where", ir("eq", part, pad), ir("where", is_known, pad, 0), part)
        return ir("cast", part, dtype=type.dtype, type=type)
