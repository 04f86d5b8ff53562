"""Operators that read or replace elements through indices."""

from typing import Any

from hostjit._onnx import regions
from hostjit._onnx.arrays import (
    along,
    expand,
    fixed,
    flatten,
    index,
    positions,
    put,
    select,
    take,
    unsqueeze,
)
from hostjit._onnx.sizes import Size
from hostjit._onnx.table import converts
from hostjit._onnx.tensors import Tensor, apply, common_shape, reshape, where
from hostjit._writer import Unsupported

converts("Gather")(lambda x, places, axis: take(x, places, axis))
converts("GatherElements")(lambda x, places, axis: index(x, *along(places, axis)))


def _columns(places: Tensor) -> list[Tensor]:
    return [select(places, -1, at) for at in range(fixed(places.shape[-1]))]


@converts("GatherND")
def gather_nd(x: Tensor, places: Tensor, batch_dims: int = 0) -> Tensor:
    batch = [positions(places.shape[at], at, places.rank - 1) for at in range(batch_dims)]
    return index(x, *batch, *_columns(places))


def _scatter(x: Tensor, values: Tensor, places: list[Tensor], reduction: str) -> Tensor:
    if reduction in ("none", "add"):
        return put(x, values, *places, adds=reduction == "add")
    if reduction not in ("mul", "max", "min"):
        raise Unsupported(f"with reduction={reduction!r}")
    # An element may be named twice, so these go one by one.
    operation = {"mul": "mul", "max": "maximum", "min": "minimum"}[reduction]
    shape = common_shape(*(it.shape for it in places))
    places = [flatten(expand(it, shape)) for it in places]
    values = reshape(values, [places[0].count, *x.shape[len(places) :]])

    def step(trip: Size, state: list[Tensor]) -> Any:
        here = [select(it, 0, trip) for it in places]
        new = apply(operation, index(state[0], *here), select(values, 0, trip))
        return None, [put(state[0], new, *here)], []

    return regions.loop(places[0].count, [x], step)[0]


@converts("Scatter ScatterElements")
def scatter_elements(
    x: Tensor, places: Tensor, values: Tensor, axis: int, reduction: str = "none"
) -> Tensor:
    return _scatter(x, values, along(places, axis), reduction)


@converts("ScatterND")
def scatter_nd(x: Tensor, places: Tensor, values: Tensor, reduction: str = "none") -> Tensor:
    return _scatter(x, values, _columns(places), reduction)


@converts("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    axis = cache.axis(axis)
    places = [positions(size, at, axis + 1) for at, size in enumerate(update.shape[: axis + 1])]
    if starts is not None:
        places[axis] = places[axis] + reshape(starts, [starts.count, *[1] * axis])
    if mode == "circular":
        places[axis] = places[axis] % cache.shape[axis]
    return put(cache, update, *places)


@converts("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, batch_axis: int, time_axis: int) -> Tensor:
    places = [positions(x.shape[at], at, 2) for at in range(2)]
    lengths, time = unsqueeze(lengths, time_axis), places[1 - batch_axis]
    places[time_axis] = where(time < lengths, lengths - 1 - time, time)
    return index(x, *places)
