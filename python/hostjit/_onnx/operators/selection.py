"""Operators that choose elements by their values."""

import math
from typing import Any

from hostjit._onnx import regions, sizes
from hostjit._onnx.arrays import (
    along,
    argsort,
    check,
    coordinates,
    cumsum,
    flatten,
    full,
    index,
    integer,
    moved,
    positions,
    put,
    reduce,
    replaced,
    select,
    stack,
    take,
    true_places,
    unsqueeze,
)
from hostjit._onnx.sizes import Size
from hostjit._onnx.table import converts
from hostjit._onnx.tensors import (
    I64,
    Tensor,
    apply,
    cast,
    clip,
    constant,
    reshape,
    transpose,
    where,
)


@converts("NonZero")
def nonzero(x: Tensor) -> Tensor:
    places = true_places(x)
    if x.rank == 0:
        return full([0, places.count], 0, I64)
    # It is mostly transposed next.
    return transpose(stack(coordinates(places, x.shape), 1), [1, 0])


@converts("Compress")
def compress(x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
    return take(flatten(x) if axis is None else x, true_places(condition), axis or 0, wraps=False)


@converts("TopK")
def top_k(x: Tensor, k: Any, axis: int, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    count = integer(k)
    check("le", count, x.shape[x.axis(axis)], "k exceeds the size")
    places = argsort(x, axis, bool(largest), count)
    return [index(x, *along(places, axis)), places]


@converts("Unique")
def unique(x: Tensor, sorted: int, axis: int | None = None) -> list[Tensor]:
    x, axis = (flatten(x), 0) if axis is None else (x, x.axis(axis))
    count, width = x.shape[axis], sizes.product(replaced(x.shape, axis))
    rows, steps = reshape(moved(x, axis, 0), [count, width]), positions(count)

    def sort_by_column(trip: Size, state: list[Tensor]) -> Any:
        column = take(select(rows, 1, width - 1 - trip), state[0], 0)
        return None, [take(state[0], argsort(column, 0), 0)], []

    (order,) = regions.loop(width, [steps], sort_by_column)
    rows = take(rows, order, 0)
    changes = cast(apply("ne", rows, take(rows, clip(steps - 1, 0, None), 0)), I64)
    is_first = (reduce("sum", changes, [1], False) > 0) | apply("eq", steps, 0)
    firsts = take(order, true_places(is_first), 0)
    groups = put(full([count], 0, I64), cumsum(cast(is_first, I64), 0) - 1, order)
    if not sorted:
        by_place = argsort(firsts, 0)
        firsts, groups = take(firsts, by_place, 0), take(argsort(by_place, 0), groups, 0)
    counts = put(full(firsts.shape, 0, I64), constant(1, I64), groups, adds=True)
    return [take(x, firsts, axis), firsts, groups, counts]


def _overlaps(boxes: list[Tensor], others: list[Tensor]) -> Tensor:
    """Intersection over union. A box is its two least coordinates, and then its greatest."""
    low = [apply("maximum", boxes[at], others[at]) for at in (0, 1)]
    high = [apply("minimum", boxes[at], others[at]) for at in (2, 3)]
    shared = apply("relu", high[0] - low[0]) * apply("relu", high[1] - low[1])
    first, second = ((it[2] - it[0]) * (it[3] - it[1]) for it in (boxes, others))
    return shared / (first + second - shared)


@converts("NonMaxSuppression")
def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    least: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    """Each trip picks the best box that is left, for all images and classes at once."""
    if most is None or 0 in scores.shape:
        return full([0, 3], 0, I64)
    a, b, c, d = (select(boxes, 2, at) for at in range(4))
    if center_point_box:
        sides = [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    else:
        sides = [apply(it, *pair) for it in ("minimum", "maximum") for pair in ((a, c), (b, d))]
    images, places = positions(scores.shape[0], 0, 3), positions(scores.shape[2], 2, 3)

    def pick(trip: Size, state: list[Tensor]) -> Any:
        left = where(state[0], scores, -math.inf)
        is_best = state[0] & apply("eq", left, reduce("amax", left, [2]))
        best = reduce("amin", where(is_best, places, scores.shape[2]), [2])
        is_found = best < scores.shape[2]
        chosen = [index(it, images, where(is_found, best, 0)) for it in sides]
        shares = _overlaps([unsqueeze(it, 1) for it in sides], chosen)
        stays = (
            state[0]
            & ~(shares > (reshape(overlap, ()) if overlap else 0))
            & apply("ne", places, best)
        )
        return reduce("amax", stays, keeps=False), [stays], [where(is_found, best, -1)]

    is_candidate = apply("eq", scores, scores) if least is None else scores > reshape(least, ())
    _, picks = regions.loop(integer(most), [is_candidate], pick, constant(scores.count, I64) > 0)
    picks = moved(select(picks, 3, 0), 0, 2)
    found = true_places(picks >= 0)
    return stack([*coordinates(found, picks.shape)[:2], take(flatten(picks), found, 0)], 1)
