"""Pooling, over an image whose channels are last."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from hostjit._torch.importer.conversions.channels_last import (
    channels_last_type,
    from_channels_last,
    has_channels_last,
    to_channels_last,
)
from hostjit._torch.importer.conversions.elementwise import truncated_quotient
from hostjit._torch.importer.conversions.shaping import (
    moved,
    narrowed,
    positions,
    quotient,
    replaced,
    typed,
    viewed,
    widened,
)
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.conversions.windows import Windows
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer

_NO_POSITION = 2**62


class _Planes:
    """Shows a tensor as an image. Pooling treats all channels alike, so unless they are last in
    memory already they count as part of the batch, and nothing is transposed."""

    def __init__(self, ir: Writer, rank: int, x: Tensor, is_scattered: bool = False) -> None:
        """A gradient `is_scattered` unless its channels are last, and that costs more."""
        self.ir, self.rank = ir, rank
        self.is_channels_last = (is_scattered or has_channels_last(ir, x)) and x.rank == rank + 2
        self.sizes = x.shape[-rank:]

    def image(self, x: Tensor) -> Tensor:
        if self.is_channels_last:
            return to_channels_last(self.ir, x)
        return typed(self.type(x), self.ir("reshape", x, shape=self.type(x).shape))

    def type(self, type: Type) -> Type:
        if self.is_channels_last:
            return channels_last_type(type)
        return Type(type.dtype, (math.prod(type.shape[: -self.rank]), *type.shape[-self.rank :], 1))

    def result(self, out: Type, image: Value) -> Value:
        if self.is_channels_last:
            return from_channels_last(self.ir, typed(self.type(out), image))
        return self.ir("view", image, shape=out.shape)

    def pool(
        self,
        reduce: str,
        image: Tensor,
        windows: Windows,
        x: Type,
        out: Type,
        is_transposed: bool = False,
    ) -> Tensor:
        """`x` and `out` have the sizes of the image and of the result, as PyTorch has them."""
        type = Type(torch.int64 if reduce == "argmax" else image.dtype, self.type(out).shape)
        settings = windows.attributes(x, out, is_transposed)
        return typed(
            type, self.ir("pool", image, reduce=reduce, window=windows.sizes, **settings, type=type)
        )

    def window_dims(self) -> list[int]:
        return list(range(-self.rank, 0))

    def positions(self) -> Tensor:
        """An image of each element's place in its plane."""
        count = math.prod(self.sizes)
        flat = Tensor(torch.int64, (count,), self.ir("arange", count).name)
        return viewed(self.ir, flat, [1, *self.sizes, 1])


def _maxima(ir: Writer, outs: Any, planes: _Planes, patches: Tensor, places: Tensor) -> list[Value]:
    dims = planes.window_dims()
    largest = ir("amax", patches, dims=dims)
    # PyTorch gives the place of the first maximum, but of the last NaN.
    is_largest = ir("eq", patches, ir("amax", patches, dims=dims, keepdim=True))
    first = ir("amin", ir("where", is_largest, places, _NO_POSITION), dims=dims)
    last_nan = ir("amax", ir("where", ir("ne", patches, patches), places, -1), dims=dims)
    return [
        planes.result(outs[0], largest),
        planes.result(outs[1], ir("where", ir("lt", last_nan, 0), first, last_nan)),
    ]


def max_pool(
    rank: int,
    ir: Writer,
    outs: Any,
    x: Tensor,
    size: Sequence[Size],
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    ceil_mode: bool,
) -> list[Value] | Value:
    planes, windows = _Planes(ir, rank, x), Windows(rank, size, stride, padding, dilation)
    image = planes.image(x)

    def pooled(reduce: str, out: Type) -> Value:
        return planes.result(out, planes.pool(reduce, image, windows, x, out))

    return (
        pooled("max", outs)
        if isinstance(outs, Type)
        else list(map(pooled, ("max", "argmax"), outs))
    )


def _divisors(
    ir: Writer,
    planes: _Planes,
    windows: Windows,
    counts: Sequence[Size],
    ceil_mode: bool,
    counts_padding: bool,
    override: int | None,
) -> object:
    """How many elements each window is taken to have."""
    if override is not None:
        return override
    if not ceil_mode and (counts_padding or not any(windows.padding)):
        return math.prod(windows.sizes)
    product: object = 1
    settings = zip(windows.sizes, windows.steps, windows.padding, counts, planes.sizes, strict=True)
    for dim, (width, step, pad, count, size) in enumerate(settings, 1):
        margin = pad if counts_padding else 0
        start = ir("sub", ir("mul", positions(ir, count, dim, planes.rank + 2), step), pad)
        stop = ir("minimum", ir("add", start, width), size + margin)
        product = ir("mul", ir("sub", stop, ir("maximum", start, -margin)), product)
    return product


def average_pool(
    rank: int,
    ir: Writer,
    out: Type,
    x: Tensor,
    size: Sequence[Size],
    stride: Sequence[Size],
    padding: Sequence[Size],
    *rules: Any,
) -> Value:
    planes, windows = _Planes(ir, rank, x), Windows(rank, size, stride, padding)
    image, counts = widened(ir, planes.image(x)), out.shape[-rank:]
    total = planes.pool("sum", image, windows, x, out)
    divisors = _divisors(ir, planes, windows, counts, *rules)
    if not out.dtype.is_floating_point:
        return planes.result(out, truncated_quotient(ir, total, divisors))
    return planes.result(out, narrowed(ir, out, ir("div", total, divisors), image.dtype))


def average_pool_backward(
    rank: int,
    ir: Writer,
    out: Type,
    gradient: Tensor,
    x: Tensor,
    size: Sequence[Size],
    stride: Sequence[Size],
    padding: Sequence[Size],
    *rules: Any,
) -> Value:
    planes, windows = _Planes(ir, rank, x, True), Windows(rank, size, stride, padding)
    image = widened(ir, planes.image(gradient))
    divisors = _divisors(ir, planes, windows, gradient.shape[-rank:], *rules)
    shares = typed(image, ir("div", image, divisors))
    return planes.result(
        out, ir.cast(planes.pool("sum", shares, windows, gradient, out, True), out.dtype)
    )


class _AdaptiveWindows:
    """`count` windows that cover `size` elements. Each is a row as wide as the widest."""

    def __init__(self, ir: Writer, size: Size, count: Size) -> None:
        self.ir = ir
        if isinstance(size, int) and isinstance(count, int):
            self.width: Size = max(
                -(-(it + 1) * size // count) - it * size // count for it in range(count)
            )
        else:
            self.width = quotient(size + count - 1, count) + 1
        self.shape = (count, self.width)
        scaled = ir("mul", positions(ir, count, 0, 2), size)
        start = ir("floordiv", scaled, count)
        stop = ir("floordiv", ir("add", scaled, size + count - 1), count)
        places = ir("add", start, positions(ir, self.width, 1, 2))
        self.is_inside = ir("lt", places, stop)
        self.lengths = ir("sub", stop, start)
        # A short window repeats its last element.
        self.places = ir("minimum", places, ir("sub", stop, 1))

    def gather(self, x: Tensor, dim: int) -> Tensor:
        """The two dimensions of the windows take the place of `dim`."""
        gathered = self.ir("index_select", x, self.places, dim=dim)
        return Tensor(x.dtype, replaced(x.shape, dim, *self.shape), gathered.name)

    def shares(self, terms: Tensor, dim: int) -> Value:
        """Each element of a window over the window's length, and zero for the repeats."""
        ones = [1] * (terms.rank - dim - 2)
        is_inside = self.ir("view", self.is_inside, shape=[*self.shape, *ones])
        lengths = self.ir("view", self.lengths, shape=[self.shape[0], 1, *ones])
        return self.ir("where", is_inside, self.ir("div", terms, lengths), 0.0)


def adaptive_max_pool(rank: int, ir: Writer, outs: list[Type], x: Tensor, _: object) -> Any:
    planes = _Planes(ir, rank, x)
    patches, places = planes.image(x), planes.positions()
    for dim, (size, count) in enumerate(zip(planes.sizes, outs[0].shape[-rank:], strict=True), 1):
        windows = _AdaptiveWindows(ir, size, count)
        patches, places = (
            moved(ir, windows.gather(it, dim), dim + 1, -1) for it in (patches, places)
        )
    return _maxima(ir, outs, planes, patches, places)


def adaptive_average_pool(rank: int, ir: Writer, out: Type, x: Tensor, _: object) -> Value:
    planes = _Planes(ir, rank, x)
    image = widened(ir, planes.image(x))
    if all(count == 1 for count in out.shape[-rank:]):
        mean = ir("mean", image, dims=list(range(1, rank + 1)), keepdim=True)
        return planes.result(out, narrowed(ir, out, mean, image.dtype))
    for dim, (size, count) in enumerate(zip(planes.sizes, out.shape[-rank:], strict=True), 1):
        windows = _AdaptiveWindows(ir, size, count)
        mean = ir("sum", windows.shares(windows.gather(image, dim), dim), dims=[dim + 1])
        image = Tensor(image.dtype, replaced(image.shape, dim, count), mean.name)
    return planes.result(out, ir.cast(image, out.dtype))


def adaptive_average_pool_backward(
    rank: int, ir: Writer, out: Type, gradient: Tensor, x: Tensor
) -> Value:
    planes = _Planes(ir, rank, x)
    image = widened(ir, planes.image(gradient))
    for dim, size in enumerate(planes.sizes, 1):
        image = moved(ir, image, dim, 0)
        windows = _AdaptiveWindows(ir, size, image.shape[0])
        shares = windows.shares(viewed(ir, image, replaced(image.shape, 0, image.shape[0], 1)), 0)
        type = Type(image.dtype, replaced(image.shape, 0, size))
        total = ir("index_put", ir("full", 0, type=type), shares, windows.places, accumulate=True)
        image = moved(ir, typed(type, total), 0, dim)
    return planes.result(out, ir("cast", image, dtype=out.dtype))


converts("max_pool1d max_pool1d_with_indices")(partial(max_pool, 1))
converts("adaptive_avg_pool1d")(partial(adaptive_average_pool, 1))
for _rank in (2, 3):
    converts(f"max_pool{_rank}d max_pool{_rank}d_with_indices")(partial(max_pool, _rank))
    converts(f"avg_pool{_rank}d")(partial(average_pool, _rank))
    converts(f"avg_pool{_rank}d_backward")(partial(average_pool_backward, _rank))
    converts(f"adaptive_max_pool{_rank}d")(partial(adaptive_max_pool, _rank))
    converts(f"adaptive_avg_pool{_rank}d _adaptive_avg_pool{_rank}d")(
        partial(adaptive_average_pool, _rank)
    )
    converts(f"_adaptive_avg_pool{_rank}d_backward")(partial(adaptive_average_pool_backward, _rank))
