"""Sliding windows, for convolution and pooling; and padding."""

from collections.abc import Sequence
from typing import Any

from hostjit._torch.importer.conversions.channels_last import (
    channels_last_type,
    from_channels_last,
    has_channels_last,
    to_channels_last,
)
from hostjit._torch.importer.conversions.shaping import at_least_zero, narrow, quotient, typed
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer


class Windows:
    """From PyTorch's lists of settings. A list of one serves all dimensions."""

    def __init__(
        self,
        rank: int,
        sizes: Sequence[Size],
        steps: Sequence[Size],
        padding: Sequence[Size],
        dilations: Sequence[Size] = (1,),
    ) -> None:
        self.sizes, self.steps, self.padding, self.dilations = (
            [it[dim % len(it)] for dim in range(rank)]
            for it in (sizes, steps or sizes, padding, dilations)
        )

    def attributes(self, x: Type, out: Type, is_transposed: bool = False) -> dict[str, Any]:
        """The padding at the end is whatever gives the result's sizes."""
        rank = len(self.sizes)
        image, windows = (out, x) if is_transposed else (x, out)
        after = []
        for size, count, width, step, pad, gap in zip(
            image.shape[-rank:],
            windows.shape[-rank:],
            self.sizes,
            self.steps,
            self.padding,
            self.dilations,
            strict=True,
        ):
            span = gap * (width - 1) + 1
            is_usual = not is_transposed and count == quotient(size + 2 * pad - span, step) + 1
            after.append(pad if is_usual else (count - 1) * step + span - pad - size)
        settings = {
            "strides": (self.steps, 1),
            "dilations": (self.dilations, 1),
            "before": (self.padding, 0),
            "after": (after, 0),
        }
        named = {name: it for name, (it, usual) in settings.items() if it != [usual] * rank}
        return {**named, "transposed": is_transposed or None}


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
