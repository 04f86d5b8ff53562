"""Scaled dot-product attention, as two matrix products around one row kernel."""

import math
from functools import partial

import torch

from hostjit._torch.conversions.indexing import positions
from hostjit._torch.conversions.table import converts
from hostjit._torch.conversions.views import swapped
from hostjit._torch.writer import Size, Tensor, Type, Unsupported, Value, Writer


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
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    if dropout > 0:
        raise Unsupported("with dropout, in training mode (call eval() on the module)")
    dtype = torch.promote_types(out.dtype, torch.float32)
    query, key, value = (ir.cast(tensor, dtype) for tensor in (query, key, value))
    if enable_gqa:
        key, value = (_repeat_heads(ir, tensor, query.shape[-3]) for tensor in (key, value))

    # All that does not depend on the scores comes first, and once for all layers, so that what
    # lies between the two products fuses into one kernel.
    factor = _default_scale(ir, query.shape[-1]) if scale is None else scale
    bias = has_keys = causal = None
    if mask is not None:
        bias, has_keys = ir.once((mask, dtype), partial(_read_mask, ir, mask, dtype))
    if is_causal:
        if mask is not None:
            raise Unsupported("with both a mask and is_causal")
        sizes = query.shape[-2], key.shape[-2]
        causal = ir.once(("causal", sizes), partial(_causal_mask, ir, *sizes))

    scores = ir("matmul", query, ir("permute", key, dims=swapped(key.rank, -2, -1)))
    scores = ir("mul", scores, factor)
    if bias is not None:
        scores = ir("add", scores, bias)
    if causal is not None:
        scores = ir("where", causal, scores, -math.inf)
    weights = ir("softmax", scores, dim=-1)
    if has_keys is not None:
        # Where every key is masked, softmax gives NaN and PyTorch's attention gives zeros.
        weights = ir("where", has_keys, weights, 0.0)
    mixed = ir("matmul", weights, value)
    return mixed if dtype == out.dtype else ir("cast", mixed, dtype=out.dtype)


def _default_scale(ir: Writer, width: Size) -> float | Value:
    return 1 / math.sqrt(max(width, 1)) if isinstance(width, int) else ir("rsqrt", width)


def _read_mask(ir: Writer, mask: Tensor, dtype: torch.dtype) -> tuple[Value, Value]:
    """What to add to the scores, and whether each row keeps any key."""
    bias: Value
    if mask.dtype == torch.bool:
        bias = ir("where", mask, ir("full", 0.0, type=Type(dtype, ())), -math.inf)
    else:
        bias = ir.cast(mask, dtype)
    kept = mask if mask.dtype == torch.bool else ir("ne", mask, -math.inf)
    return bias, ir("gt", ir("sum", kept, dims=[-1], keepdim=True), 0)


def _causal_mask(ir: Writer, queries: Size, keys: Size) -> Value:
    return ir("ge", positions(ir, queries, 0, 2), positions(ir, keys, 1, 2))


def _repeat_heads(ir: Writer, x: Tensor, heads: Size) -> Tensor:
    *batch, groups, length, width = x.shape
    if groups == heads:
        return x
    spread = ir("view", x, shape=[*batch, groups, 1, length, width])
    spread = ir("expand", spread, shape=[*batch, groups, heads // groups, length, width])
    shape = (*batch, heads, length, width)
    return Tensor(x.dtype, shape, ir("reshape", spread, shape=shape).name)
