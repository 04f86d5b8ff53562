"""Operators that read between the elements."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from hostjit._onnx.arrays import (
    SHAPES,
    Unknown,
    fixed,
    index,
    integer,
    integers,
    known,
    moved,
    positions,
    select,
    take,
    unsqueeze,
)
from hostjit._onnx.sizes import Size
from hostjit._onnx.table import Node, converts
from hostjit._onnx.tensors import (
    F32,
    F64,
    I64,
    Tensor,
    apply,
    cast,
    clip,
    constant,
    extreme,
    reshape,
    where,
    widened,
)
from hostjit._writer import Unsupported


def _cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _taps(
    centre: Tensor, mode: str, a: float = -0.75, shrink: float = 1
) -> list[tuple[Tensor, Tensor]]:
    """The places around a coordinate, and their weights. Antialiasing widens the filter."""
    reach = math.ceil({"linear": 1, "cubic": 2}[mode] / shrink)
    taps = []
    for offset in range(1 - reach, reach + 1):
        place = apply("floor", centre) + offset
        distance = apply("abs", centre - place) * shrink
        taps.append(
            (place, clip(1 - distance, 0, None) if mode == "linear" else _cubic(distance, a))
        )
    return taps


def _total(terms: Sequence[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


def _source(mode: str, size: Size, count: Size, scale: Tensor, region: Sequence[Tensor]) -> Tensor:
    """Where each output lies in the input. ONNX Runtime computes this in `f32` too."""
    at, old, new = cast(positions(count), F32), constant(size, F32), constant(count, F32)
    centred = (at + 0.5) / scale - 0.5
    match mode:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return centred + old / 2 * (1 - new / (scale * old))
        case "pytorch_half_pixel":
            return where(new > 1, centred, 0)
        case "asymmetric":
            return at / scale
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        case "align_corners":
            return where(new > 1, at * (old - 1) / (new - 1), 0)
        case "tf_crop_and_resize":
            start, end = region
            spread = start * (old - 1) + at * (end - start) * (old - 1) / (new - 1)
            return where(new > 1, spread, (start + end) * 0.5 * (old - 1))
    raise Unsupported(f"with coordinate_transformation_mode={mode!r}")


def _nearest(centre: Tensor, mode: str) -> Tensor:
    rounding, shift = {
        "round_prefer_floor": ("ceil", -0.5),
        "round_prefer_ceil": ("floor", 0.5),
        "floor": ("floor", 0),
        "ceil": ("ceil", 0),
    }[mode]
    return apply(rounding, centre + shift)


def _targets(
    old: list[Size], scales: Tensor | None, wanted: Tensor | None, policy: str
) -> tuple[list[Size], list[Tensor]]:
    """The new sizes, and the scales."""
    if scales is not None and scales.count != 0:
        factors = [select(scales, 0, at) for at in range(fixed(scales.count))]
        is_whole = [it.is_constant and float(it.known).is_integer() for it in factors]
        return [
            n * int(it.known) if whole else integer(it * n)
            for n, it, whole in zip(old, factors, is_whole, strict=True)
        ], factors
    new = integers(wanted)
    factors = [constant(b, F32) / a for a, b in zip(old, new, strict=True)]
    if policy == "stretch":
        return new, factors
    choice = {"not_larger": "minimum", "not_smaller": "maximum"}[policy]
    factor = functools.reduce(partial(apply, choice), factors)
    return [integer(factor * it + 0.5) for it in old], [factor] * len(old)


@converts("Resize")
def resize(
    node: Node,
    x: Tensor,
    region: Tensor | None = None,
    scales: Tensor | None = None,
    wanted: Tensor | None = None,
    *,
    mode: str,
    axes: Any = None,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    """One axis at a time."""
    scales = region if node.version < 11 else scales
    # Which axes stay as they are decides how much there is to do.
    if scales is not None and scales.count != 0:
        scales = constant(known(scales, "a scale"))
    axes = [x.axis(it) for it in axes or range(x.rank)]
    counts, factors = _targets(
        [x.shape[it] for it in axes], scales, wanted, keep_aspect_ratio_policy
    )
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    y = x if mode == "nearest" else widened(x) if x.is_float else cast(x, F32)
    outside = []
    for at, (axis, count, scale) in enumerate(zip(axes, counts, factors, strict=True)):
        size = x.shape[axis]
        if count == size and not crops and (not scale.is_constant or scale.known == 1):
            continue
        ends = (
            [cast(select(region, 0, it), F32) for it in (at, at + len(axes))]
            if crops and region
            else []
        )
        centre = _source(coordinate_transformation_mode, size, count, scale, ends)
        spread = partial(reshape, shape=[count, *[1] * (x.rank - 1 - axis)])

        def read(place: Tensor, y: Tensor = y, axis: int = axis) -> Tensor:
            return take(y, clip(cast(place, I64), 0, y.shape[axis] - 1), axis, wraps=False)

        if mode == "nearest":
            y = read(_nearest(centre, nearest_mode or ("ceil" if scale.known < 1 else "floor")))
        else:
            if antialias and not scale.is_constant:
                raise Unknown(
                    "antialiasing, and a size",
                    (wanted.origins if wanted else frozenset()) | {SHAPES},
                )
            taps = _taps(
                centre, mode, cubic_coeff_a, min(float(scale.known), 1) if antialias else 1
            )
            if exclude_outside:
                taps = [(it, where((it >= 0) & (it < size), weight, 0)) for it, weight in taps]
            if exclude_outside or antialias:
                total = _total([weight for _, weight in taps])
                taps = [(it, weight / total) for it, weight in taps]
            terms = [(read(it), spread(cast(weight, y.dtype))) for it, weight in taps]
            if not scale.is_constant:
                # It may be the batch that is "resized", where a NaN must stay in its image.
                terms = [(where(apply("eq", weight, 0), 0, it), weight) for it, weight in terms]
            y = _total([it * weight for it, weight in terms])
        outside += [spread((centre < 0) | (centre > size - 1))] if crops else []
    for is_outside in outside:
        y = where(is_outside, extrapolation_value, y)
    if y.is_float and not x.is_float:
        y = clip(apply("round", y), extreme(x.dtype, True), extreme(x.dtype, False))
    return cast(y, x.dtype)


@converts("Upsample")
def upsample(node: Node, x: Tensor, scales: Any, mode: str) -> Tensor:
    return resize(
        node, x, scales if isinstance(scales, Tensor) else constant(scales, F32), mode=mode
    )


def _reflected(place: Tensor, size: Size, align_corners: int) -> Tensor:
    low, span = (
        (0.0, constant(size - 1, place.dtype))
        if align_corners
        else (-0.5, constant(size, place.dtype))
    )
    folded = span - apply("abs", span - apply("abs", place - low) % (span * 2)) + low
    return where(span > 0, folded, 0)


@converts("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    mode, rank = mode.removeprefix("bi"), x.rank - 2
    wide, grid = widened(x) if x.is_float else cast(x, F64), widened(grid)
    by_axis = []
    for at, size in enumerate(x.shape[2:]):
        unit = select(grid, -1, rank - 1 - at) + 1
        centre = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        if padding_mode != "zeros" and mode != "cubic":
            centre = (
                _reflected(centre, size, align_corners) if padding_mode == "reflection" else centre
            )
            centre = clip(centre, 0, size - 1)
        taps = (
            [(apply("round", centre), constant(1, centre.dtype))]
            if mode == "nearest"
            else _taps(centre, mode)
        )
        by_axis.append(
            [
                (_reflected(it, size, align_corners) if padding_mode == "reflection" else it, w)
                for it, w in taps
            ]
        )
    terms, image, batch = [], moved(wide, 1, -1), positions(x.shape[0], 0, rank + 1)
    for corner in itertools.product(*by_axis):
        places = [(it, size) for (it, _), size in zip(corner, x.shape[2:], strict=True)]
        value = index(image, batch, *(clip(cast(it, I64), 0, size - 1) for it, size in places))
        for it, size in places if padding_mode == "zeros" else ():
            value = where(unsqueeze((it >= 0) & (it < size), -1), value, 0)
        weight = functools.reduce(operator.mul, (it for _, it in corner))
        terms.append(value * unsqueeze(cast(weight, wide.dtype), -1))
    return cast(moved(_total(terms), -1, 1), x.dtype)
