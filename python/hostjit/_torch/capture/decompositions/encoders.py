"""The fused operations into which `nn.TransformerEncoderLayer` and `nn.MultiheadAttention` turn in
eval mode."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hostjit._torch.capture.decompositions.table import decomposes

# The `mask_type` of a mask with a row for each sequence. The others broadcast as they are.
_PADDING = 1


@decomposes("_native_multi_head_attention.default")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """As in the kernel, any mask is read as a boolean one, and a row that it hides whole is NaN."""
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*it).unflatten(-1, (heads, -1)).transpose(1, 2) for it in parts)
    hidden = None if mask is None else mask != 0
    if hidden is not None and mask_type == _PADDING and hidden.ndim == 2:
        hidden = hidden[:, None, None]
    weights = None
    if need_weights:
        scores = (q / math.sqrt(width // heads)) @ k.mT
        weights = (scores if hidden is None else scores.masked_fill(hidden, -math.inf)).softmax(-1)
        mixed = weights @ v
        weights = weights.mean(1) if average_weights else weights
    elif hidden is None:
        mixed = torch.ops.aten.scaled_dot_product_attention(q, k, v)
    else:
        mixed = torch.ops.aten.scaled_dot_product_attention(q, k, v, ~hidden)
        mixed = mixed.masked_fill(hidden.all(-1, keepdim=True), math.nan)
    return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights


@decomposes("_transformer_encoder_layer_fwd.default")
def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    is_norm_first: bool,
    eps: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return attention(x, x, x, width, heads, *weights, mask, False, True, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        wide = F.linear(x, up_weight, up_bias)
        return F.linear(F.gelu(wide) if uses_gelu else wide.relu(), down_weight, down_bias)

    blocks = (attend, first_scale, first_shift), (feed_forward, second_scale, second_shift)
    for block, scale, shift in blocks:
        if is_norm_first:
            x = x + block(F.layer_norm(x, [width], scale, shift, eps))
        else:
            x = F.layer_norm(x + block(x), [width], scale, shift, eps)
    return x
