"""Views. Their sizes come from the traced result, in which PyTorch has resolved each -1."""

from collections.abc import Sequence

from hostjit._torch.importer.conversions.shaping import (
    inverse,
    permuted,
    reshaped,
    viewed,
    with_rank,
)
from hostjit._torch.importer.conversions.table import converts_view
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer

# What tracing records for a slice with no end.
_NO_END = 2**63 - 1


@converts_view("alias detach lift_fresh resolve_conj resolve_neg")
@converts_view("view_of", "prims")
def alias(ir: Writer, out: Type, x: Tensor) -> Value:
    return x


# A `view` may copy here, as our strides need not be PyTorch's, unless the tensor is written.
@converts_view("reshape view _unsafe_view reshape_as view_as flatten.using_ints unflatten.int")
def reshape(ir: Writer, out: Type, x: Tensor, *_: object) -> Value:
    return x if x.shape == out.shape else ir("reshape", x, shape=out.shape)


@converts_view("unsqueeze")
@converts_view("split_dim squeeze", "prims")
def unsqueeze(ir: Writer, out: Type, x: Tensor, *_: object) -> Value:
    return ir("view", x, shape=out.shape)


@converts_view("squeeze squeeze.dim squeeze.dims")
def squeeze(ir: Writer, out: Type, x: Tensor, dims: int | Sequence[int] | None = None) -> Value:
    listed = [dims] if isinstance(dims, int) else range(x.rank) if dims is None else dims
    for size in (x.shape[dim] for dim in listed if x.rank):
        # Tracing keeps a dynamic size, so at 1 the rank would not be PyTorch's.
        if not isinstance(size, int):
            ir.check(ir("ne", size, 1), f"squeeze was traced only for {ir.text(size)} != 1")
    return x if x.shape == out.shape else ir("view", x, shape=out.shape)


@converts_view("expand expand_as broadcast_to")
def expand(ir: Writer, out: Type, x: Tensor, *_: object, **__: object) -> Value:
    return x if x.shape == out.shape else ir("expand", x, shape=out.shape)


@converts_view("broadcast_in_dim", "prims")
def broadcast_in_dim(ir: Writer, out: Type, x: Tensor, _: object, dims: Sequence[int]) -> Value:
    sizes = dict(zip(dims, x.shape, strict=True))
    return expand(ir, out, viewed(ir, x, [sizes.get(dim, 1) for dim in range(out.rank)]))


@converts_view("permute")
@converts_view("transpose", "prims")
def permute(ir: Writer, out: Type, x: Tensor, dims: Sequence[int]) -> Value:
    dims = [dim % x.rank for dim in dims]
    if x.name in ir.channels_last:
        places = inverse([0, *range(2, x.rank), 1])
        return permuted(ir, ir.channels_last[x.name], [places[dim] for dim in dims])
    return permuted(ir, x, dims)


@converts_view("transpose.int t mT")
def transpose(ir: Writer, out: Type, x: Tensor, first: int = -2, second: int = -1) -> Value:
    return x if x.rank < 2 else permute(ir, out, x, swapped(x.rank, first, second))


def swapped(rank: int, first: int, second: int) -> list[int]:
    dims = list(range(rank))
    dims[first], dims[second] = dims[second], dims[first]
    return dims


@converts_view("numpy_T")
def reverse_dimensions(ir: Writer, out: Type, x: Tensor) -> Value:
    return permute(ir, out, x, list(reversed(range(x.rank))))


@converts_view("slice.Tensor")
def slice_(
    ir: Writer, out: Type, x: Tensor, dim: int, start: Size | None, stop: Size | None, step: Size
) -> Value:
    stop = None if stop == _NO_END else stop
    if start in (None, 0) and stop in (None, x.shape[dim]) and step == 1:
        return x
    sliced = ir("slice", x, dim=dim, start=start, stop=stop, step=None if step == 1 else step)
    if all(isinstance(size, int | None) for size in (x.shape[dim], start, stop, step)):
        return sliced
    # The IR's size is clamped, as in min(T, 512), where tracing has proved it to be T.
    return ir("expand", sliced, shape=out.shape)


@converts_view("select.int")
def select(ir: Writer, out: Type, x: Tensor, dim: int, index: Size) -> Value:
    return ir("select", x, dim=dim, index=index)


@converts_view("unbind.int")
def unbind(ir: Writer, outs: list[Type], x: Tensor, dim: int) -> list[Value]:
    return [select(ir, out, x, dim, index) for index, out in enumerate(outs)]


@converts_view("unfold")
def unfold(ir: Writer, out: Type, x: Tensor, dim: int, size: Size, step: Size) -> Value:
    windows = ir("unfold", with_rank(ir, x, 1), dim=dim, size=size, step=step)
    return ir("expand" if x.rank else "view", windows, shape=out.shape)


@converts_view("diagonal")
def diagonal(ir: Writer, out: Type, x: Tensor, offset: int, first: int, second: int) -> Value:
    """Every so many elements of the flattened matrix."""
    pair = [first % x.rank, second % x.rank]
    x = permuted(ir, x, [dim for dim in range(x.rank) if dim not in pair] + pair)
    *batch, rows, columns = x.shape
    flat = reshaped(ir, x, [*batch, rows * columns])
    start, step = offset if offset >= 0 else -offset * columns, columns + 1
    return slice_(ir, out, flat, -1, start, start + out.shape[-1] * step, step)


@converts_view("chunk split.Tensor split_with_sizes")
def split(ir: Writer, outs: list[Type], x: Tensor, _: object, dim: int) -> list[Value]:
    parts = []
    start: Size = 0
    for out in outs:
        parts.append(slice_(ir, out, x, dim, start, start + out.shape[dim], 1))
        start += out.shape[dim]
    return parts
