"""Sliding windows, for convolution and pooling. Images here are [batch, sizes..., channels]."""

from collections.abc import Sequence
from dataclasses import dataclass

from hostjit._torch.importer.conversions.channels_last import (
    channels_last_type,
    from_channels_last,
    has_channels_last,
    to_channels_last,
)
from hostjit._torch.importer.conversions.shaping import (
    at_least_zero,
    narrow,
    positions,
    quotient,
    replaced,
    typed,
)
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer


@dataclass(frozen=True)
class Window:
    """How a window slides along one dimension."""

    size: Size
    step: Size = 1
    padding: Size = 0
    dilation: Size = 1

    @property
    def span(self) -> Size:
        return self.dilation * (self.size - 1) + 1


def windows_of(rank: int, *settings: Sequence[Size]) -> list[Window]:
    """From lists of sizes, steps and so on. A list of one serves all dimensions."""
    return [Window(*(it[dim % len(it)] for it in settings)) for dim in range(rank)]


def padded(ir: Writer, x: Tensor, margins: dict[int, tuple[Size, Size]], fill: object) -> Tensor:
    """`margins` says, by dimension, how many elements come before and after."""
    margins = {dim: margin for dim, margin in margins.items() if margin != (0, 0)}
    if not margins:
        return x
    shape = tuple(size + sum(margins.get(dim, ())) for dim, size in enumerate(x.shape))
    type = Type(x.dtype, shape)
    whole = inside = typed(type, ir("full", fill, type=type))
    for dim, (before, _) in margins.items():
        inside = narrow(ir, inside, dim, before, x.shape[dim])
    ir.effect("copy", x, out=inside)
    return whole


def unfolded(
    ir: Writer, x: Tensor, windows: Sequence[Window], counts: Sequence[Size], fill: object
) -> Tensor:
    """A view [batch, counts..., channels, window sizes...] of the padded image."""
    margins = {
        dim: (it.padding, at_least_zero((count - 1) * it.step + it.span - it.padding - size))
        for dim, (it, count, size) in enumerate(zip(windows, counts, x.shape[1:], strict=False), 1)
    }
    for dim, window in enumerate(windows, 1):
        # An unpadded image whose windows fit needs no copy, whatever its size turns out to be.
        if window.padding == 0 and counts[dim - 1] == _count(x.shape[dim], window):
            del margins[dim]
    x = padded(ir, x, margins, fill)
    for dim, (it, count) in enumerate(zip(windows, counts, strict=True), 1):
        shape = (*replaced(x.shape, dim, count), it.size)
        view = ir("unfold", x, dim=dim, size=it.size, step=it.step, dilation=it.dilation)
        if not all(isinstance(size, int) for size in (x.shape[dim], count, it.size)):
            view = ir("expand", view, shape=shape)
        x = Tensor(x.dtype, shape, view.name)
    return x


def _count(size: Size, window: Window) -> Size:
    return quotient(size - window.span, window.step) + 1


def folded(ir: Writer, values: Tensor, windows: Sequence[Window], sizes: Sequence[Size]) -> Tensor:
    """Adds [batch, counts..., window sizes..., channels] up into an image of these sizes."""
    rank, index_rank = len(windows), values.rank - 1
    indices = [positions(ir, values.shape[0], 0, index_rank)]
    extents = []
    for dim, (it, size) in enumerate(zip(windows, sizes, strict=True), 1):
        starts = ir("mul", positions(ir, values.shape[dim], dim, index_rank), it.step)
        offsets = ir("mul", positions(ir, it.size, rank + dim, index_rank), it.dilation)
        indices.append(ir("add", starts, offsets))
        # The windows end before this, even those that `ceil_mode` adds.
        extents.append(size + 2 * it.padding + it.step - 1)
    type = Type(values.dtype, (values.shape[0], *extents, values.shape[-1]))
    image = typed(
        type, ir("index_put", ir("full", 0, type=type), values, *indices, accumulate=True)
    )
    for dim, (it, size) in enumerate(zip(windows, sizes, strict=True), 1):
        image = narrow(ir, image, dim, it.padding, size)
    return image


@converts("constant_pad_nd")
def constant_pad(ir: Writer, out: Type, x: Tensor, amounts: Sequence[Size], fill: object) -> Value:
    pairs = zip(amounts[::2], amounts[1::2], strict=True)
    margins = dict(zip(reversed(range(x.rank)), pairs, strict=False))
    if not has_channels_last(ir, x):
        return _pad_or_crop(ir, out, x, margins, fill)
    places = [0, x.rank - 1, *range(1, x.rank - 1)]
    margins = {places[dim]: margin for dim, margin in margins.items()}
    inner = _pad_or_crop(ir, channels_last_type(out), to_channels_last(ir, x), margins, fill)
    return from_channels_last(ir, inner)


def _pad_or_crop(
    ir: Writer, out: Type, x: Tensor, margins: dict[int, tuple[Size, Size]], fill: object
) -> Tensor:
    added = {}
    for dim, (before, after) in margins.items():
        start = at_least_zero(-before)
        x = narrow(ir, x, dim, start, x.shape[dim] - start - at_least_zero(-after))
        added[dim] = (at_least_zero(before), at_least_zero(after))
    whole = padded(ir, x, added, fill)
    # The result is a new tensor even if nothing was added.
    result = ir("copy", x) if whole is x else whole
    return typed(out, result if whole.shape == out.shape else ir("expand", result, shape=out.shape))
