"""Operators that give the same elements another shape, or a part of them."""

import functools
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from hostjit._onnx import sizes
from hostjit._onnx.arrays import (
    concat,
    expand,
    fixed,
    integers,
    listed,
    narrow,
    padded,
    replaced,
    require,
    unsqueeze,
)
from hostjit._onnx.sizes import Size
from hostjit._onnx.table import Node, converts
from hostjit._onnx.tensors import Tensor, constant, reshape, transpose
from hostjit._onnx.writer import writer

# No size reaches this, so a bound beyond it means the end.
_FAR = 2**60


def _asked_size(x: Tensor, at: int, size: Size, allowzero: int) -> Size:
    """A zero stands for the operand's size."""
    if allowzero or at >= x.rank or size == x.shape[at] or (isinstance(size, int) and size != 0):
        return size
    if size == 0:
        return x.shape[at]  # type: ignore[no-any-return]
    ir = writer()
    if sizes.is_natural(size - 1):
        return size
    if sizes.is_natural(size) and not ir.is_careful:
        ir.assume(
            "ge",
            size,
            sizes.minimum(x.shape[at], 1),
            sizes.depth_of(size, x.shape[at]) == sizes.ENTRY,
        )
        return size
    return sizes.scalar(
        "where", ir.pure("eq", size, 0), x.shape[at], size, floor=min(sizes.least(size), 0)
    )


@converts("Reshape")
def reshape_(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    asked = [_asked_size(x, at, it, allowzero) for at, it in enumerate(integers(shape))]
    if asked.count(-1) > 1 or any(isinstance(it, int) and it < -1 for it in asked):
        raise ValueError(f"{asked} is no shape")
    if -1 in asked:
        above, below = list(x.shape), []
        for size in asked:
            if size in above and size != 0:
                above.remove(size)
            elif size != -1:
                below.append(size)
        asked[asked.index(-1)] = sizes.at_least(sizes.product(above) // sizes.product(below), 0)
    elif not all(map(sizes.is_natural, asked)):
        ir = writer()
        given = functools.reduce(
            partial(sizes.natural, "mul"), (sizes.natural("abs", it) for it in asked)
        )
        rest = sizes.natural("floordiv", x.count, sizes.maximum(given, 1))
        asked = [
            it if sizes.is_natural(it) else sizes.natural("where", ir.pure("eq", it, -1), rest, it)
            for it in asked
        ]
    return reshape(x, asked)


@converts("Flatten")
def flatten_(x: Tensor, axis: int) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return reshape(x, [sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])])


@converts("Squeeze")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    dropped = [] if axes is None else [x.axis(it) for it in listed(axes, "a list of axes")]
    if not dropped:
        return reshape(x, [it for it in x.shape if sizes.least(it) > 1 or fixed(it) != 1])
    for axis in dropped:
        require(x.shape[axis], 1, "a size to drop and 1")
    return reshape(x, [it for at, it in enumerate(x.shape) if at not in dropped])


@converts("Unsqueeze")
def unsqueeze_(x: Tensor, axes: Any) -> Tensor:
    added, shape = listed(axes, "a list of axes"), list(x.shape)
    for axis in sorted(x.axis(it, len(added)) for it in added):
        shape.insert(axis, 1)
    return reshape(x, shape)


@converts("Transpose")
def transpose_(x: Tensor, perm: Sequence[int] | None = None) -> Tensor:
    return transpose(x, range(x.rank)[::-1] if perm is None else perm)


converts("Concat")(lambda *parts, axis: concat(parts, axis))
converts("Expand")(lambda x, shape: expand(x, integers(shape)))


@converts("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    for axis, (size, count) in enumerate(zip(x.shape, integers(repeats), strict=True)):
        if count != 1:
            copies = expand(unsqueeze(x, axis), replaced(x.shape, axis, count, size))
            x = reshape(copies, replaced(x.shape, axis, count * size))
    return x


@converts("Split")
def split_(
    node: Node, x: Tensor, split: Any = None, *, axis: int, num_outputs: int = 0
) -> list[Tensor]:
    size, count = x.shape[x.axis(axis)], num_outputs or node.outputs
    if split is not None:
        widths = integers(split)
    elif node.version >= 18:
        widths = [sizes.ceiling(size, count)] * (count - 1)
        widths.append(size - sum(widths))
    else:
        widths = [size // count] * count
    require(sum(widths), size, "the sum of the parts and the size")
    if any(isinstance(it, int) and it < 0 for it in widths):
        raise ValueError(f"its parts have the sizes {widths}")
    starts = itertools.accumulate(widths, initial=0)
    return [narrow(x, axis, start, width) for start, width in zip(starts, widths, strict=False)]


def _bound(place: Size, size: Size, low: int, high: Size) -> Any:
    """Counts a negative place from the end, and clamps it."""
    if isinstance(place, int) and abs(place) >= _FAR:
        return high if place > 0 else sizes.minimum(low, high)
    if sizes.is_natural(-place - 1):
        place = place + size
    elif not sizes.is_natural(place):
        ir = writer()
        near = sizes.scalar("minimum", sizes.scalar("maximum", place, -_FAR), _FAR)
        place = sizes.scalar("where", ir.pure("lt", near, 0), near + size, near)
    return sizes.minimum(sizes.maximum(place, low), high)


@converts("Slice")
def slice_(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = integers(starts), integers(ends)
    axes = range(len(starts)) if axes is None else listed(axes, "a list of axes")
    steps = [1] * len(starts) if steps is None else listed(steps, "a step")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size, step = x.shape[x.axis(axis)], max(-(2**40), min(step, 2**40))
        if step > 0:
            start = _bound(start, size, 0, size)
            span = _bound(end, size, 0, size) - start
        else:
            start = _bound(start, size, 0, size - 1)
            span = start - _bound(end, size, -1, size - 1)
        x = narrow(x, axis, start, sizes.ceiling(sizes.maximum(span, 0), abs(step)), step)
    return x


@converts("Pad")
def pad(
    x: Tensor, pads: Any, value: Any = None, axes: Tensor | None = None, *, mode: str
) -> Tensor:
    fill = reshape(value, ()) if isinstance(value, Tensor) else constant(value or 0, x.dtype)
    chosen = range(x.rank) if axes is None else listed(axes, "a list of axes")
    pads = integers(pads)
    for axis, before, after in zip(chosen, pads[: len(chosen)], pads[len(chosen) :], strict=True):
        x = padded(x, x.axis(axis), before, after, mode, fill)
    return x


@converts("DepthToSpace")
def depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    depth = c // (b * b)
    parts, order = {
        "DCR": ([b, b, depth], [0, 3, 4, 1, 5, 2]),
        "CRD": ([depth, b, b], [0, 1, 4, 2, 5, 3]),
    }[mode]
    return reshape(transpose(reshape(x, [n, *parts, h, w]), order), [n, depth, h * b, w * b])


@converts("SpaceToDepth")
def space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    order = {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]}[mode]
    blocks = transpose(reshape(x, [n, c, h // b, b, w // b, b]), order)
    return reshape(blocks, [n, c * b * b, h // b, w // b])
