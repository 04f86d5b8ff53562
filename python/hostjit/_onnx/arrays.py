"""The operations that move, gather and reduce elements, from which operators are built."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from hostjit._onnx import sizes
from hostjit._onnx.sizes import Dim, Size
from hostjit._onnx.tensors import (
    BOOL,
    I64,
    Tensor,
    apply,
    cast,
    clip,
    common_shape,
    conformed,
    constant,
    derived,
    emit,
    extreme,
    inverse,
    is_small,
    reshape,
    transpose,
    where,
    with_rank,
)
from hostjit._onnx.writer import writer
from hostjit._writer import Unsupported

# Among the origins of a tensor: the sizes of the inputs.
SHAPES = ...


class Unknown(Unsupported):
    """An operator needs to know now what only a call can tell."""

    def __init__(self, what: str, origins: frozenset[object] = frozenset([SHAPES])) -> None:
        super().__init__(f"with {what} that depends on data")
        self.origins = origins


def known(x: Any, what: str = "a setting") -> Any:
    """The numbers of an attribute, or of an input that stands for one, as an array."""
    if isinstance(x, Tensor) and not x.is_constant:
        raise Unknown(what, x.origins)
    return x.known if isinstance(x, Tensor) else np.asarray(x)


def listed(x: Any, what: str = "a setting") -> list[Any]:
    return list(known(x, what).ravel().tolist())


def fixed(size: Size) -> int:
    if isinstance(size, Dim):
        raise Unknown("a size")
    return size


def integers(x: Any) -> list[Any]:
    """As `listed`, but they may be sizes, or be read when the program runs."""
    if not isinstance(x, Tensor):
        return listed(x)
    if x.pieces:
        return [it for piece in x.pieces for it in integers(piece)]
    if x.known is not None:
        return list(cast(x, I64).known.ravel().tolist())
    if fixed(x.count) > 64:
        raise ValueError(f"{x.count} numbers are too many for a list of sizes")
    writer().read |= x.origins
    return [sizes.scalar("load", cast(flatten(x), I64), at) for at in range(x.count)]


def integer(x: Any) -> Any:
    (value,) = integers(x)
    return value


def replaced(shape: Sequence[Size], axis: int, *new: Size) -> tuple[Size, ...]:
    return (*shape[:axis], *new, *shape[axis + 1 :])


def full(shape: Sequence[Size], value: Any, dtype: Any) -> Tensor:
    if is_small(shape):
        return constant(np.full(shape, value), dtype)
    return emit("full", dtype, shape, np.asarray(value, dtype).item(), typed=True)


def positions(count: Size, axis: int = 0, rank: int = 1) -> Tensor:
    """0 to `count` along one axis."""
    row = constant(np.arange(count)) if is_small([count]) else emit("arange", I64, [count], count)  # type: ignore[arg-type]
    return reshape(row, replaced([1] * rank, axis, count))


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(x.axis(destination), order.pop(x.axis(source)))
    return transpose(x, order)


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis, 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def flatten(x: Tensor) -> Tensor:
    return reshape(x, [x.count])


def expand(x: Tensor, shape: Sequence[Size]) -> Tensor:
    asked, shape = shape, common_shape(x.shape, shape)
    for size, result in zip(reversed(asked), reversed(shape), strict=False):
        if isinstance(size, Dim) and size != result and writer().is_careful:
            check(
                "or",
                writer().pure("eq", size, 1),
                writer().pure("eq", size, result),
                "sizes do not broadcast",
            )
    if sizes.product(shape) == x.count and x.shape == tuple(shape[len(shape) - x.rank :]):
        return reshape(x, shape)
    if is_small(shape, x):
        return derived(x, np.broadcast_to(x.known, shape))  # type: ignore[arg-type]
    return emit("expand", x.dtype, shape, conformed(with_rank(x, len(shape)), shape), shape=shape)


def narrow(x: Tensor, axis: int, start: Size, count: Size, step: int = 1) -> Tensor:
    """So many elements, which the caller knows to be there."""
    axis = x.axis(axis)
    if (start, count, step) == (0, x.shape[axis], 1):
        return x
    shape = replaced(x.shape, axis, count)
    if step < 0:
        return take(x, positions(count) * step + start, axis, wraps=False)
    if x.base is not None:
        return transpose(narrow(x.base, x.order[axis], start, count, step), x.order)
    stop = start + count * step
    if is_small(shape, x) and isinstance(start, int):
        return derived(x, x.known[(slice(None),) * axis + (slice(start, stop, step),)])
    return emit("slice", x.dtype, shape, x, dim=axis, start=start, stop=stop, step=step, typed=True)


def split(x: Tensor, axis: int, count: int) -> list[Tensor]:
    width = x.shape[axis] // count
    return [narrow(x, axis, at * width, width) for at in range(count)]


def select(x: Tensor, axis: int, at: Size) -> Tensor:
    axis = x.axis(axis)
    if x.known is not None and isinstance(at, int) and -x.shape[axis] <= at < x.shape[axis]:
        return derived(x, x.known[(slice(None),) * axis + (at, ...)])
    return emit("select", x.dtype, replaced(x.shape, axis), x, dim=axis, index=at)


def flip(x: Tensor, axis: int) -> Tensor:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first, axis = parts[0], parts[0].axis(axis)
    if any((it.rank, it.dtype) != (first.rank, first.dtype) for it in parts):
        raise ValueError("its operands differ in rank or in type")
    parts = [it for it in parts if it.shape[axis] != 0] or [first]
    if len(parts) == 1:
        return parts[0]
    columns = zip(*(it.shape for it in parts), strict=True)
    shape = [
        min(it, key=lambda size: (isinstance(size, Dim), sizes.depth_of(size))) for it in columns
    ]
    shape[axis] = sum(it.shape[axis] for it in parts)
    if is_small(shape, *parts):
        return derived(first, np.concatenate([it.known for it in parts], axis))
    if order := next((it.order for it in parts if it.base is not None), None):
        beneath = [transpose(it, inverse(order)) for it in parts]
        shape = [shape[it] for it in inverse(order)]
        joined = emit("concat", first.dtype, shape, *beneath, dim=order[axis], typed=True)
        return transpose(joined, order)
    result = emit("concat", first.dtype, shape, *parts, dim=axis, typed=True)
    result.pieces = parts if first.rank == 1 else ()
    return result


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([unsqueeze(it, axis) for it in parts], axis)


def take(x: Tensor, places: Tensor, axis: int, wraps: bool = True) -> Tensor:
    """The axes of `places` stand where `axis` stood."""
    axis = x.axis(axis)
    size, shape = x.shape[axis], replaced(x.shape, axis, *places.shape)
    if places.known is not None and places.rank == 0:
        return select(x, axis, integer(places))
    is_fixed = places.is_constant and is_small(shape, x)
    if is_fixed and np.all((-size <= places.known) & (places.known < size)):
        return derived(x, np.take(x.known, places.known, axis))
    if x.base is not None and places.rank == 1:
        return transpose(take(x.base, places, x.order[axis], wraps), x.order)
    if axis == 0 and wraps:
        return index(x, places)
    if wraps and not (places.is_constant and np.all(places.known >= 0)):
        places = cast(places, I64)
        places = where(places < 0, places + size, places)
    vector = with_rank(places, 1)
    taken = replaced(x.shape, axis, *vector.shape)
    return reshape(emit("index_select", x.dtype, taken, x, vector, dim=axis), shape)


def index(x: Tensor, *places: Tensor) -> Tensor:
    """NumPy's `x[i, j, ...]`."""
    shape = [*common_shape(*(it.shape for it in places)), *x.shape[len(places) :]]
    return emit("index", x.dtype, shape, x, *places, typed=True)


def put(x: Tensor, values: Tensor, *places: Tensor, adds: bool = False) -> Tensor:
    return emit("index_put", x.dtype, x.shape, x, values, *places, accumulate=adds or None)


def along(places: Tensor, axis: int) -> list[Tensor]:
    """Indices that take `places` on one axis, and their own position on the others."""
    return [
        places if other == places.axis(axis) else positions(size, other, places.rank)
        for other, size in enumerate(places.shape)
    ]


_FOLDS: dict[str, Any] = {
    "sum": operator.add,
    "prod": operator.mul,
    "amin": sizes.minimum,
    "amax": sizes.maximum,
}


def reduce(
    operation: str, x: Tensor, axes: Sequence[int] | None = None, keeps: bool = True
) -> Tensor:
    """Over all axes by default. The result has the operand's dtype."""
    axes = sorted({x.axis(it) for it in (range(x.rank) if axes is None else axes)})
    kept = [1 if at in axes else size for at, size in enumerate(x.shape)]
    shape = kept if keeps else [size for at, size in enumerate(x.shape) if at not in axes]
    if all(x.shape[it] == 1 for it in axes):
        return reshape(x, shape)
    if operation in ("amax", "amin") and any(x.shape[it] == 0 for it in axes):
        return full(shape, extreme(x.dtype, operation == "amax"), x.dtype)
    for axis in axes if operation in ("amax", "amin") else ():
        size = x.shape[axis]
        if sizes.least(size) < 1 and (writer().is_careful or sizes.depth_of(size) > sizes.ENTRY):
            neutral = full(
                replaced(x.shape, axis, 1), extreme(x.dtype, operation == "amax"), x.dtype
            )
            x = concat([x, neutral], axis)
    if x.dtype == I64 and x.known is not None and x.rank == 1 and 0 < x.count <= 64:
        total = functools.reduce(_FOLDS[operation], x.known.tolist())
        if isinstance(total, Dim) or abs(total) < 2**63:
            return reshape(constant(total, I64), shape)
    if x.base is not None:
        beneath = reduce(operation, x.base, [x.order[it] for it in axes])
        return reshape(transpose(beneath, x.order), shape)
    dtype = I64 if operation in ("sum", "prod") and not x.is_float else x.dtype
    return cast(emit(operation, dtype, shape, x, dims=axes, keepdim=keeps or None), x.dtype)


def cumsum(x: Tensor, axis: int) -> Tensor:
    return cast(emit("cumsum", x.dtype if x.is_float else I64, x.shape, x, dim=axis), x.dtype)


def argsort(x: Tensor, axis: int, descending: bool = False, count: Size | None = None) -> Tensor:
    shape = x.shape if count is None else replaced(x.shape, x.axis(axis), count)
    return emit("argsort", I64, shape, x, dim=axis, descending=descending, count=count, typed=True)


def true_places(mask: Tensor) -> Tensor:
    """In order, the places in the flattened mask that are true."""
    flat = flatten(cast(mask, BOOL))
    if flat.is_constant:
        return constant(np.flatnonzero(flat.known))
    ones = cast(flat, I64)
    count = sizes.natural("item", reduce("sum", ones))
    # All false elements go to one spare place.
    targets = where(flat, cumsum(ones, 0) - 1, count)
    return narrow(put(full([count + 1], 0, I64), positions(flat.count), targets), 0, 0, count)


def coordinates(places: Tensor, shape: Sequence[Size]) -> list[Tensor]:
    """Of places in a flattened tensor."""
    rows = [places // sizes.maximum(sizes.product(shape[at + 1 :]), 1) for at in range(len(shape))]
    return [it % sizes.maximum(shape[at], 1) if at else it for at, it in enumerate(rows)]


def matmul(a: Tensor, b: Tensor) -> Tensor:
    require(a.shape[-1], b.shape[-min(b.rank, 2)], "the inner sizes")
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    a, b = (conformed(it, [*batch, *it.shape[-2:]]) for it in (a, b))
    shape = [*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ())]
    return emit("matmul", a.dtype, shape, a, b, typed=True)


def linear(x: Tensor, weight: Tensor) -> Tensor:
    require(x.shape[-1], weight.shape[1], "the inner sizes")
    return emit("linear", x.dtype, [*x.shape[:-1], weight.shape[0]], x, weight)


def require(a: Size, b: Size, what: str) -> None:
    if isinstance(a, int) and isinstance(b, int) and a != b:
        raise ValueError(f"{what} are {a} and {b}")
    if a != b:
        check("eq", a, b, f"{what} differ")


def check(relation: str, a: object, b: object, message: str) -> None:
    ir = writer()
    holds = ir.pure(relation, a, b)
    ir.once(("holds", holds), lambda: ir.check(holds, f"at {ir.stem}, {message}"))


def padded(x: Tensor, axis: int, before: Size, after: Size, mode: str, value: Tensor) -> Tensor:
    total = x.shape[axis] + before + after
    cuts = [sizes.maximum(-it, 0) for it in (before, after)]
    before, after = (sizes.maximum(it, 0) for it in (before, after))
    if mode == "constant" or before == after == 0:
        first, last = (expand(value, replaced(x.shape, axis, it)) for it in (before, after))
        return narrow(concat([first, x, last], axis), axis, cuts[0], total)
    x = narrow(x, axis, cuts[0], size := x.shape[axis] - sum(cuts))
    places = positions(total) - before
    if mode == "edge":
        places = clip(places, 0, size - 1)
    elif mode == "wrap":
        places = places % size
    elif mode == "reflect":
        places = (
            size
            - 1
            - apply("abs", size - 1 - apply("abs", places) % sizes.maximum(2 * size - 2, 1))
        )
    else:
        raise Unsupported(f"with mode={mode!r}")
    return take(x, places, axis, wraps=False)
