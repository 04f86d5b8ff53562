"""Keeps the channels of images last in memory, from one convolution to the next.

A convolution gives a permuted view, of PyTorch's shape. Operations that do not care about the order
of dimensions work on the tensor beneath it, so that they fuse with the matmul that made it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from hostjit._torch.importer.conversions.shaping import moved, typed, with_rank
from hostjit._torch.importer.conversions.table import Conversion, converts
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer


def has_channels_last(ir: Writer, x: object) -> bool:
    return isinstance(x, Tensor) and x.name in ir.channels_last


def to_channels_last(ir: Writer, x: Tensor) -> Tensor:
    return ir.channels_last.get(x.name) or moved(ir, x, 1, -1)


def from_channels_last(ir: Writer, x: Tensor) -> Tensor:
    view = moved(ir, x, -1, 1)
    ir.channels_last[view.name] = x
    return view


def channels_last_type(type: Type) -> Type:
    shape: tuple[Size, ...] = (type.shape[0], *type.shape[2:], type.shape[1])
    return Type(type.dtype, shape)


def converts_pointwise(
    overloads: str, namespace: str = "aten"
) -> Callable[[Conversion], Conversion]:
    """As `converts`, for operations that broadcast their tensors and treat all elements alike."""

    def enter(conversion: Conversion) -> Conversion:
        converts(overloads, namespace)(partial(pointwise, conversion))
        return conversion

    return enter


def pointwise(
    conversion: Callable[..., Value], ir: Writer, out: Type, /, *args: Any, **kwargs: Any
) -> Value:
    if not any(has_channels_last(ir, it) and it.rank == out.rank for it in args):
        return conversion(ir, out, *args, **kwargs)
    operands = [
        to_channels_last(ir, with_rank(ir, it, out.rank))
        if isinstance(it, Tensor) and it.rank > 0
        else it
        for it in args
    ]
    inner = channels_last_type(out)
    return from_channels_last(ir, typed(inner, conversion(ir, inner, *operands, **kwargs)))
