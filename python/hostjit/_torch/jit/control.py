"""Writes the loops and branches of a `jit`, and their gradients, as the IR's."""

import contextlib
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from hostjit._loops import REPORTS, TRIPS_A_REPORT
from hostjit._torch.aliasing import destinations
from hostjit._torch.importer.graphs import Importer
from hostjit._torch.importer.writer import Tensor, Type, Unsupported, Value
from hostjit._torch.jit.recorder import GIVEN, Region


class JitImporter(Importer):
    def __init__(
        self, live: Sequence[Node], arguments: Sequence[Node], device: torch.device
    ) -> None:
        super().__init__(live, arguments, {}, device)
        self.live = set(live)
        self.nodes = [it for it in live if "region" not in it.meta]
        self.ir.trip = 0

    def convert(self, node: Node) -> Any:
        if not isinstance(node.target, Control):
            return super().convert(node)
        self.ir.stem = "carried"
        used = {
            it.args[1] for it in node.users if it.target is operator.getitem and it in self.live
        }
        types = [Type.of(it) if at in used else None for at, it in enumerate(node.meta["val"])]
        operands = map_arg(node.args[: node.target.operand_count], self.read)
        return self.adopt(node.target.write(self, types, *operands), node.meta["val"])

    def run_region(
        self,
        region: Region,
        given: Sequence[tuple[Node, Value]],
        wanted: Sequence[Any],
        effects: Sequence[Node],
    ) -> list[Any]:
        """Writes what the results and the effects need."""
        for node, value in given:
            if node in self.aliasing.written:
                raise Unsupported("whose body writes its x")
            self.values[node] = self.adopt(value, node.meta["val"])
        needed = {it for it in (*wanted, *effects) if isinstance(it, Node)}
        for node in reversed(region.nodes):
            needed.update(node.all_input_nodes if node in needed else ())
        nodes = [it for it in region.nodes if it in needed and it.target is not GIVEN]
        self.convert_all(nodes, self.aliasing, ())
        return [self.read(it) for it in wanted]

    def passed_on(self, value: Any, node: Any = None) -> Any:
        """As a loop carries it: row-major, and in memory that nothing else writes."""
        if not isinstance(value, Tensor):
            return value
        is_own = (
            node is not None
            and "region" in node.meta
            and self.aliasing.root(node).meta.get("region") is node.meta["region"]
        )
        is_at_risk = not is_own and self.ir.base(value) in self.ir.changing
        return self.ir("copy", value) if is_at_risk or self.ir.base(value) != value.name else value

    def refuse_writes(self, region: Region, effects: Sequence[Node]) -> None:
        """A gradient runs the region again."""
        for node in effects:
            if isinstance(node.target, Control):
                for block in node.target.blocks():
                    self.refuse_writes(region, block.effects)
            for root in map(self.aliasing.root, destinations(node)):
                home = root.meta.get("region")
                if home is None or region not in home.outwards():
                    raise Unsupported("that has a gradient, and writes a tensor from outside it")

    @contextlib.contextmanager
    def trip(self, number: Value) -> Iterator[None]:
        outer = self.ir.trip
        self.ir.trip = number if outer == 0 else self.ir("random_bits", outer, number)
        yield
        self.ir.trip = outer


def _truth(ir: Any, value: Any) -> str:
    value = ir("item", ir.cast(value, torch.bool)) if isinstance(value, Tensor) else value
    return str(ir("cast", value, dtype=torch.bool).name)


@dataclass(eq=False)
class Block:
    region: Region
    effects: list[Node]
    given: list[Node]
    results: list[Any]

    def values(self, importer: JitImporter, carried: Sequence[Value]) -> list[Any]:
        given = list(zip(self.given, carried, strict=True))
        return importer.run_region(self.region, given, self.results, self.effects)

    def write(self, importer: JitImporter, carried: Sequence[Value]) -> list[Any]:
        return list(map(importer.passed_on, self.values(importer, carried), self.results))


class Control:
    """The target of a node. Its first arguments are its operands, and the rest keep alive what its
    regions need."""

    __name__ = "a loop or a branch"
    operand_count = 1
    progress: int | None = None

    def __call__(self) -> None:
        """A graph takes only what can be called."""

    def blocks(self) -> Sequence[Any]:
        return [self]

    def has_effect(self) -> bool:
        return self.progress is not None or any(it.effects for it in self.blocks())

    def write(self, importer: JitImporter, types: Any, /, *operands: Any) -> list[Any]:
        raise NotImplementedError


@dataclass(eq=False)
class Scan(Control):
    """It gives the carries, the stacked `y`s, and the carries that a gradient starts from."""

    region: Region
    effects: list[Node]
    before: list[Node]
    rows: list[Node]
    after: list[Node]
    ys: list[Node]
    reverse: bool
    checkpoint: bool
    progress: int | None
    operand_count = 3

    def row_of(self, ir: Any, stack: Value, trip: Value, count: Any) -> Value:
        index = ir("sub", count - 1, trip) if self.reverse else trip
        return ir("select", stack, dim=0, index=index)  # type: ignore[no-any-return]

    def span(self, ir: Any, count: Any) -> Any:
        """The trips from one stored carry to the next."""
        return (
            ir("add", ir("cast", ir("sqrt", count), dtype=torch.int64), 1) if self.checkpoint else 1
        )

    def given(
        self, ir: Any, carries: Sequence[Value], xs: Sequence[Value], trip: Value, count: Any
    ) -> list[Any]:
        rows = [self.row_of(ir, it, trip, count) for it in xs]
        return list(zip([*self.before, *self.rows], [*carries, *rows], strict=True))

    def write(self, importer: JitImporter, types: Any, /, *operands: Any) -> list[Any]:
        ir, (count, initial, xs) = importer.ir, operands
        span, first_saved = self.span(ir, count), len(self.after) + len(self.ys)
        stacks = [it and ir("alloc", type=it) for it in types[len(self.after) : first_saved]]
        places = ir("add", ir("floordiv", count, span), 1) if self.checkpoint else count
        saved = [
            it and ir("alloc", type=Type(it.dtype, (places, *it.shape[1:])))
            for it in types[first_saved:]
        ]
        every = ir("maximum", ir("floordiv", count + REPORTS - 1, REPORTS), 1)
        initial = [importer.passed_on(it) for it in initial]
        with (
            ir.counting((0, count, 1), initial) as (trip, carried, results),
            importer.trip(trip),
        ):
            is_due = (
                self.checkpoint and any(saved) and ir.only_if(ir("eq", ir("rem", trip, span), 0))
            )
            with is_due or contextlib.nullcontext():
                for stack, value in zip(saved, carried, strict=True):
                    if stack:
                        ir.store(
                            value,
                            ir(
                                "select",
                                stack,
                                dim=0,
                                index=ir("floordiv", trip, span) if is_due else trip,
                            ),
                        )
            ys = [(it, stack) for it, stack in zip(self.ys, stacks, strict=True) if stack]
            given = self.given(ir, carried, xs, trip, count)
            values = importer.run_region(
                self.region, given, [*self.after, *(it for it, _ in ys)], self.effects
            )
            for value, (_, stack) in zip(values[len(self.after) :], ys, strict=True):
                ir.store(value, self.row_of(ir, stack, trip, count))
            carried[:] = map(importer.passed_on, values, self.after)
            if self.progress is not None:
                done = ir("add", trip, 1)
                with ir.only_if(
                    ir("or", ir("eq", ir("rem", done, every), 0), ir("eq", done, count))
                ):
                    ir.effect("call @progress", self.progress, done, count)
        return [*results, *stacks, *saved]


@dataclass(eq=False)
class ReverseScan(Control):
    """Its results are the gradients of the carries, of `xs`, and of what the body captured."""

    loop: Scan
    effects: list[Node]
    seeds: list[Node]
    gradients: list[Node]
    carry_count: int
    stack_count: int
    operand_count = 5

    def has_effect(self) -> bool:
        return False

    def write(self, importer: JitImporter, types: Any, /, *operands: Any) -> list[Any]:
        ir, loop, (count, saved, xs, starts, of_ys) = importer.ir, self.loop, operands
        importer.refuse_writes(loop.region, self.effects)
        first_sum = self.carry_count + self.stack_count
        stacks = {
            at: ir("alloc", type=it)
            for at, it in enumerate(types[:first_sum])
            if it and at >= self.carry_count
        }
        sums = {at: ir("full", 0, type=it) for at, it in enumerate(types) if it and at >= first_sum}
        initial = [*map(importer.passed_on, starts), *sums.values()]

        def backwards(
            first: Any, end: Any, initial: Sequence[Value], kept: Sequence[Value]
        ) -> list[Value]:
            bounds = ir("sub", end, 1), ir("sub", first, 1), -1
            with (
                ir.counting(bounds, initial) as (trip, carried, results),
                importer.trip(trip),
            ):
                carries = [ir("select", it, dim=0, index=ir("sub", trip, first)) for it in kept]
                seeds = [
                    *carried[: self.carry_count],
                    *(loop.row_of(ir, it, trip, count) for it in of_ys),
                ]
                given = [
                    *loop.given(ir, carries, xs, trip, count),
                    *zip(self.seeds, seeds, strict=True),
                ]
                places = [*range(self.carry_count), *stacks, *sums]
                nodes = [self.gradients[at] for at in places]
                found = dict(
                    zip(
                        places,
                        importer.run_region(loop.region, given, nodes, self.effects),
                        strict=True,
                    )
                )
                for at, stack in stacks.items():
                    ir.store(found[at], loop.row_of(ir, stack, trip, count))
                totals = zip(carried[self.carry_count :], sums, strict=True)
                carried[:] = [
                    *(
                        importer.passed_on(found[at], self.gradients[at])
                        for at in range(self.carry_count)
                    ),
                    *(ir("add", total, found[at]) for total, at in totals),
                ]
            return results

        if not loop.checkpoint:
            results = backwards(0, count, initial, saved)
        else:
            span = loop.span(ir, count)
            kept = [ir("alloc", type=Type(it.dtype, (span, *it.shape[1:]))) for it in saved]
            last = ir("floordiv", count - 1, span)
            with ir.counting((last, -1, -1), initial) as (part, carried, results):
                first = ir("mul", part, span)
                end = ir("minimum", ir("add", first, span), count)
                start = [ir("copy", ir("select", it, dim=0, index=part)) for it in saved]
                with (
                    ir.counting((first, end, 1), start) as (trip, carries, _),
                    importer.trip(trip),
                ):
                    for stack, value in zip(kept, carries, strict=True):
                        ir.store(value, ir("select", stack, dim=0, index=ir("sub", trip, first)))
                    given = loop.given(ir, carries, xs, trip, count)
                    after = importer.run_region(loop.region, given, loop.after, loop.effects)
                    carries[:] = map(importer.passed_on, after, loop.after)
                carried[:] = backwards(first, end, carried, kept)
        made = dict(zip([*range(self.carry_count), *sums], results, strict=True)) | stacks
        return [made.get(at) for at in range(len(types))]


@dataclass(eq=False)
class While(Control):
    test: Block
    step: Block
    progress: int | None

    def blocks(self) -> Sequence[Any]:
        return self.test, self.step

    def write(self, importer: JitImporter, types: Any, /, *operands: Any) -> list[Any]:
        ir, initial = importer.ir, [0, *map(importer.passed_on, operands[0])]
        (trip, *carried), results = ([ir.fresh() for _ in initial] for _ in range(2))
        ir.open(results, f"while {ir.carry([trip, *carried], initial)}")
        with ir.block("} do {"), importer.trip(trip):
            ir.lines.append(f"cond {_truth(ir, *self.test.values(importer, carried))}")
        with ir.block(), importer.trip(trip):
            after, done = self.step.write(importer, carried), ir("add", trip, 1)
            if self.progress is not None:
                with ir.only_if(ir("eq", ir("rem", done, TRIPS_A_REPORT), 0)):
                    ir.effect("call @progress", self.progress, done, -1)
            ir.finish("yield", [done, *after])
        return results[1:]


@dataclass(eq=False)
class Cond(Control):
    if_true: Block
    if_false: Block
    is_gradient: bool

    def blocks(self) -> Sequence[Any]:
        return self.if_true, self.if_false

    def write(self, importer: JitImporter, types: Any, /, *operands: Any) -> list[Any]:
        ir = importer.ir
        results = [ir.fresh() for _ in types]
        ir.open(results, f"if {_truth(ir, operands[0])}")
        for block, closing in zip(self.blocks(), ("} else {", "}"), strict=True):
            importer.refuse_writes(block.region, block.effects if self.is_gradient else ())
            with ir.block(closing):
                ir.finish("yield", block.write(importer, ()))
        return results
