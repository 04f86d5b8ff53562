"""Branches and loops, whose results may have sizes that only a run can tell."""

from collections.abc import Callable, Sequence
from typing import Any

from hostjit._onnx import sizes
from hostjit._onnx.arrays import concat, full, narrow, select
from hostjit._onnx.sizes import Size
from hostjit._onnx.tensors import BOOL, Tensor, constant, reshape
from hostjit._onnx.writer import writer
from hostjit._writer import Value

# A size that is None may change.
Shape = list[Size | None]


def truth(condition: Tensor) -> object:
    if condition.is_constant:
        return bool(condition.known.item())
    return writer().pure("item", condition)


def _named(value: Value, dtype: Any, shape: Shape) -> Tensor:
    found = [
        sizes.natural("size", value, dim=at) if it is None else it for at, it in enumerate(shape)
    ]
    return Tensor(dtype, found, value.name)


def _within(shape: Sequence[Size], depth: int) -> Shape:
    return [it if sizes.depth_of(it) <= depth else None for it in shape]


def _merged(shape: Shape, dtype: Any, other: Tensor) -> Shape:
    if (len(shape), dtype) != (other.rank, other.dtype):
        raise ValueError(
            f"one path gives {dtype} of rank {len(shape)}, "
            f"and another {other.dtype} of rank {other.rank}"
        )
    return [a if a == b else None for a, b in zip(shape, other.shape, strict=True)]


def branch(condition: object, *sides: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    ir = writer()
    bodies, yielded = [], []
    for side in sides:
        with ir.apart() as lines:
            yielded.append(side())
            ir.finish("yield", yielded[-1])
        bodies.append(lines)
    shapes = [
        _merged(_within(a.shape, ir.depth), a.dtype, b) for a, b in zip(*yielded, strict=True)
    ]
    results = [ir.fresh() for _ in shapes]
    ir.open(results, f"if {ir.text(condition)}")
    ir.lines += [*bodies[0], "} else {", *bodies[1], "}"]
    return [
        _named(value, like.dtype, shape)
        for value, like, shape in zip(results, yielded[0], shapes, strict=True)
    ]


class _Stack:
    """Gathers what each trip gives, in a buffer that doubles unless the trips are counted."""

    def __init__(self, trip: Size, row: Tensor, count: Size | None) -> None:
        ir = writer()
        self.value, self.dtype = ir.fresh(), row.dtype
        self.shape = _within(row.shape, ir.depth - 1)
        # It is made before the loop if its sizes are known there.
        self.is_carried = count is None or None in self.shape
        if not self.is_carried:
            self.grown = Tensor(row.dtype, [count, *row.shape], self.value.name)  # type: ignore[list-item]
        else:
            old = _named(self.value, row.dtype, [None, *self.shape])
            more = [trip + 1 if count is None else count, *row.shape]
            (self.grown,) = branch(
                ir.pure("eq", old.shape[0], trip),
                lambda: [concat([reshape(old, [trip, *row.shape]), full(more, 0, row.dtype)], 0)],
                lambda: [old],
            )
        ir.effect("copy", row, out=select(self.grown, 0, trip))

    def start(self, count: Size | None) -> Tensor:
        rows = [0 if self.is_carried else count, *(it or 0 for it in self.shape)]
        ir = writer()
        empty = Tensor(self.dtype, rows, (ir.fresh() if self.is_carried else self.value).name)  # type: ignore[arg-type]
        ir.lines.append(f"{empty.name} = alloc() : {ir.type_text(empty)}")
        return empty


# From the trip's number and what is carried: whether to go on, what to carry, and what to stack.
Step = Callable[[Size, list[Tensor]], tuple[Tensor | None, Sequence[Tensor], Sequence[Tensor]]]


def loop(
    count: Size | None,
    initial: Sequence[Tensor],
    step: Step,
    condition: Tensor | None = None,
    shapes: list[Shape] | None = None,
) -> list[Tensor]:
    """At most `count` trips; with a `condition`, only while that holds. Gives what it carried, and
    then the stacks. `shapes` keeps what it learns of the sizes that change."""
    ir = writer()
    shapes = [] if shapes is None else shapes
    learnt = shapes or [list(it.shape) for it in initial]
    shapes[:] = [_merged(shape, it.dtype, it) for shape, it in zip(learnt, initial, strict=True)]
    counter, goes_on, *carried = (ir.fresh() for _ in range(2 + len(initial)))
    while True:
        with ir.apart() as lines:
            trip = sizes.symbol(counter.name, 0, ir.depth)
            ir.trips.append(trip)
            state = [
                _named(v, it.dtype, s) for v, it, s in zip(carried, initial, shapes, strict=True)
            ]
            again, state, rows = step(trip, state)  # type: ignore[assignment]
            ir.trips.pop()
            stacks = [_Stack(trip, it, count if condition is None else None) for it in rows]
            grown = [it.grown for it in stacks if it.is_carried]
            leading = [] if condition is None else [trip + 1, truth(again or constant(True, BOOL))]
            ir.finish("yield", [*leading, *state, *grown])
        merged = [
            _merged(s, it.dtype, new) for s, it, new in zip(shapes, initial, state, strict=True)
        ]
        if merged == shapes:
            break
        shapes[:] = merged

    buffers = [it.start(count) for it in stacks]
    slots = list(zip(carried, initial, shapes, strict=True))
    slots += [
        (it.value, b, [None, *it.shape])
        for it, b in zip(stacks, buffers, strict=True)
        if it.is_carried
    ]
    entries = [
        f"{value.name}: "
        f"{ir.text(it.dtype)}[{', '.join('?' if s is None else ir.text(s) for s in shape)}]"
        f" = {ir.text(it)}"
        for value, it, shape in slots
    ]
    results = [ir.fresh() for _ in slots]
    trips: Any = count
    if condition is None:
        carry = f" carry({', '.join(entries)})" if entries else ""
        ir.open(results, f"for {counter.name} in range(0, {ir.text(count)}, 1){carry}")
    else:
        entries[:0] = [f"{counter.name} = 0", f"{goes_on.name} = {ir.text(truth(condition))}"]
        done = ir.fresh()
        trips = sizes.symbol(done.name, 0, ir.depth)
        ir.open([done, ir.fresh(), *results], f"while carry({', '.join(entries)})")
        with ir.block("} do {"):
            is_early = True if count is None else ir("lt", counter, count)
            ir.finish("cond", [ir("and", goes_on, is_early)])
    ir.lines += [*lines, "}"]
    final = [_named(v, it.dtype, shape) for v, (_, it, shape) in zip(results, slots, strict=True)]
    filled = iter(final[len(initial) :])
    return final[: len(initial)] + [
        narrow(next(filled), 0, 0, trips) if it.is_carried else buffer
        for it, buffer in zip(stacks, buffers, strict=True)
    ]
