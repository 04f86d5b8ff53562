"""Scaled dot-product attention."""

import torch

from hostjit._torch.importer.conversions.shaping import quotient
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Size, Tensor, Type, Unsupported, Value, Writer


@converts("scaled_dot_product_attention")
def attention(
    ir: Writer,
    out: Type,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: object,
    enable_gqa: bool,
) -> Value:
    if dropout > 0:
        raise Unsupported("with dropout, in training mode (call eval() on the module)")
    dtype = out.dtype
    if mask is not None and mask.dtype != torch.bool:
        # 16-bit floats may come with an f32 mask, whose values they cannot hold.
        dtype = torch.promote_types(dtype, mask.dtype)
        mask = ir.cast(mask, dtype)
    if not isinstance(scale, int | float | None):
        # It is known only at run time, so it goes into the queries, which 16 bits would round.
        dtype = torch.promote_types(dtype, torch.float32)
        query = Tensor(dtype, query.shape, ir("mul", ir.cast(query, dtype), scale).name)
        mask = mask if mask is None or mask.dtype == torch.bool else ir.cast(mask, dtype)
        scale = 1.0
    query, key, value = (_with_rank(ir, ir.cast(x, dtype), out.rank) for x in (query, key, value))

    grouped = enable_gqa and any(x.shape[-3] not in (1, query.shape[-3]) for x in (key, value))
    if grouped:
        heads = query.shape[-3]
        if key.shape[-3] != value.shape[-3]:
            value = _repeat_heads(ir, value, heads)
        groups = heads if key.shape[-3] == 1 else key.shape[-3]
        query, key, value = (_in_groups(ir, x, groups) for x in (query, key, value))
        mask = mask if mask is None or mask.rank < 3 else _in_groups(ir, mask, groups)

    result = ir("attention", query, key, value, mask, scale=scale, causal=is_causal or None)
    result = ir("reshape", result, shape=out.shape) if grouped else result
    return result if dtype == out.dtype else ir("cast", result, dtype=out.dtype)


def _viewed(ir: Writer, x: Tensor, *shape: Size) -> Tensor:
    return Tensor(x.dtype, shape, ir("view", x, shape=shape).name)


def _with_rank(ir: Writer, x: Tensor, rank: int) -> Tensor:
    return x if x.rank == rank else _viewed(ir, x, *[1] * (rank - x.rank), *x.shape)


def _in_groups(ir: Writer, x: Tensor, groups: Size) -> Tensor:
    """Splits the heads in two dimensions, so that a group's one key head broadcasts over it."""
    *batch, heads, rows, columns = x.shape
    split = (1, 1) if heads == 1 else (groups, quotient(heads, groups))
    return _viewed(ir, x, *batch, *split, rows, columns)


def _repeat_heads(ir: Writer, x: Tensor, heads: Size) -> Tensor:
    *batch, groups, length, width = x.shape
    spread = _in_groups(ir, x, groups)
    wide = ir("expand", spread, shape=[*batch, groups, quotient(heads, groups), length, width])
    shape = (*batch, heads, length, width)
    return Tensor(x.dtype, shape, ir("reshape", wide, shape=shape).name)
