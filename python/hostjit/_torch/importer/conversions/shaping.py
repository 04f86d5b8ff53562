"""Views that keep track of their types, from which the longer conversions are built."""

from collections.abc import Sequence

import torch

from hostjit._torch import compat
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer


def quotient(dividend: Size, divisor: Size) -> Size:
    if isinstance(dividend, int) and isinstance(divisor, int):
        return dividend // divisor
    return compat.size_functions.FloorDiv(dividend, divisor)


def at_least_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else compat.size_functions.Max(size, 0)


def typed(type: Type, value: Value) -> Tensor:
    return Tensor(type.dtype, type.shape, value.name)


def widened(ir: Writer, x: Tensor) -> Tensor:
    """16-bit floats become f32, for a conversion of several steps that PyTorch rounds only once."""
    return ir.cast(x, torch.float32) if x.dtype in (torch.float16, torch.bfloat16) else x


def narrowed(ir: Writer, out: Type, value: Value, dtype: torch.dtype) -> Tensor:
    """`value`, which has this dtype, with that of `out`."""
    return ir.cast(Tensor(dtype, out.shape, value.name), out.dtype)


def positions(ir: Writer, size: Size, dim: int, rank: int) -> Value:
    """0 to `size` along `dim`, in a tensor of this rank that broadcasts along the others."""
    shape = [size if other == dim else 1 for other in range(rank)]
    return ir("view", ir("arange", size), shape=shape)


def permuted(ir: Writer, x: Tensor, dims: Sequence[int]) -> Tensor:
    if list(dims) == list(range(x.rank)):
        return x
    return Tensor(x.dtype, tuple(x.shape[dim] for dim in dims), ir("permute", x, dims=dims).name)


def inverse(dims: Sequence[int]) -> list[int]:
    return sorted(range(len(dims)), key=dims.__getitem__)


def moved(ir: Writer, x: Tensor, source: int, destination: int) -> Tensor:
    dims = list(range(x.rank))
    dims.insert(destination % x.rank, dims.pop(source))
    return permuted(ir, x, dims)


def reshaped(ir: Writer, x: Tensor, shape: Sequence[Size]) -> Tensor:
    if x.shape == tuple(shape):
        return x
    return Tensor(x.dtype, tuple(shape), ir("reshape", x, shape=shape).name)


def viewed(ir: Writer, x: Tensor, shape: Sequence[Size]) -> Tensor:
    """For a reshape that suits any strides: it only splits dimensions, or adds or drops 1s."""
    if x.shape == tuple(shape):
        return x
    return Tensor(x.dtype, tuple(shape), ir("view", x, shape=shape).name)


def expanded(ir: Writer, x: Tensor, shape: Sequence[Size]) -> Tensor:
    if x.shape == tuple(shape):
        return x
    return Tensor(x.dtype, tuple(shape), ir("expand", x, shape=shape).name)


def with_rank(ir: Writer, x: Tensor, rank: int) -> Tensor:
    """With leading 1s, if it has fewer dimensions."""
    return viewed(ir, x, (1,) * (rank - x.rank) + x.shape)


def replaced(shape: Sequence[Size], dim: int, *sizes: Size) -> tuple[Size, ...]:
    dim %= len(shape)
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def narrow(ir: Writer, x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    if start == 0 and length == x.shape[dim]:
        return x
    shape = replaced(x.shape, dim, length)
    part = ir("slice", x, dim=dim, start=start, stop=start + length)
    if not all(isinstance(size, int) for size in (x.shape[dim], start, length)):
        # The IR's size is clamped, and here it is known not to be.
        part = ir("expand", part, shape=shape)
    return Tensor(x.dtype, shape, part.name)
