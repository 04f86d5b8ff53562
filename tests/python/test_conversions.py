"""Each conversion from ATen gives what eager PyTorch gives."""

from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

import front_ends
import hostjit
from oracle import random
from workloads import Function

attend = F.scaled_dot_product_attention


def arithmetic(x, ids, mask):
    return [
        torch.add(x, ids, alpha=2),
        torch.sub(ids, ids * 2, alpha=3),
        2 - x,
        2 / x,
        ids / 4,
        ids // -2,
        ids % 3,
        torch.div(x, 0.3, rounding_mode="floor"),
        x**2 + x.abs() ** 0.5 + x.abs() ** -0.5 + x**3 + 2**x,
        ids**2.0,
        -x.exp().log().relu().sqrt() * x.tanh() + x.erf() * x.sigmoid() + x.sin() * x.cos(),
        ids.rsqrt(),
        x.log().isnan(),
        x.clamp(-0.5, 0.5) + x.clamp(min=0) + x.clamp_max(0.1) + torch.min(x, -x) + F.relu6(x),
        ids.clamp(max=1.5),
        F.hardtanh(ids, 1.0, 2.0),
        F.gelu(x) + F.gelu(x, approximate="tanh") + F.silu(x),
        (x > 0) & ~mask | (ids == 2) | (x <= ids),
        torch.logical_and(x, ids) | torch.logical_not(ids),
        torch.where(mask, x, -inf),
        torch.where(mask, 1, 2.5),
        x.masked_fill(mask, nan),
        ids.masked_fill(mask, 2.5),
        mask.masked_fill(ids > 1, 1),
        x.double().to(torch.half).type_as(ids),
        x.to("cpu", torch.bfloat16, copy=True).clone(),
    ]


def views(x, ids, mask):
    return [
        x.reshape(-1, 2).t(),
        x.T.flatten(),
        x.transpose(0, -1).contiguous().view(-1),
        x.unflatten(1, (2, 2)).permute(2, 0, 1).mT,
        x[None, :, None].squeeze(0).expand(-1, 2, -1),
        x[1:, -3::2],
        x[-50:2],
        x[-1].detach().expand_as(x),
        *x.unbind(1),
        *x.chunk(3, 1),
        *x.split([1, 3], -1),
    ]


def creation(x, ids, mask):
    return [
        torch.zeros_like(x) + x.new_ones(4) + torch.full_like(ids, 3) + torch.full([4], 0.5),
        x.new_full([x.shape[0]], 7, dtype=torch.int32),
        torch.arange(x.shape[0], dtype=torch.float64),
        torch.arange(1, 2, 0.25),
        torch.arange(9, 0, -2, dtype=torch.int32),
        torch.cat([x, ids, torch.empty(0)], 1),
        torch.stack([x, -x], -1),
        x.repeat(2, 1, 3),
        x + torch.tensor([1.0, 2, 3, 4]),
    ]


def indexing(x, ids, mask):
    cube = x[:, :, None, None] * x[0, :, None] + x[1]
    return [
        F.embedding(ids, x.T),
        F.embedding(ids[0, 0], x.T),
        x.index_select(1, ids[0]),
        x.gather(1, ids[1:, :3]),
        x.T[ids - 4],
        x[:, ids],
        cube[:, ids, ids[0]],
        cube[:, ids, :, ids[0]],
    ]


def reductions(x, ids, mask):
    return [
        x.sum() + x.mean() + x.max() - x.min(),
        x.mean(0, keepdim=True) + x.amax([0, 1]) + x.amin(-1, True),
        mask.sum(1),
        ids.sum(0, dtype=torch.int32),
        ids.mean(1, dtype=torch.float64),
        ids.int().cumsum(1),
        x.argmax(),
        x.argmax(keepdim=True),
        *x.max(1),
        mask.any(0),
        mask.any([0, 1]) & mask.any([]),
        (x * 100).log_softmax(1),
        ids.softmax(0, dtype=torch.float32),
        F.normalize(x, dim=1) + F.normalize(x, p=1, dim=0),
    ]


def layers(x, ids, mask):
    return [
        x @ x.T,
        torch.addmm(x[0], x.T, x, beta=0.5, alpha=2),
        torch.addmm(x[0] * nan, x.T, x, beta=0),
        F.linear(x, x.T @ x, x[0]) + F.linear(x, x.T @ x, x[0, :1]),
        F.linear(x, x[0]),
        F.layer_norm(x, [4], x[0], x[1]) + F.layer_norm(x, [4], None, x[1], 0.1),
        F.layer_norm(x.bfloat16(), [4], x[0], x[1]),
        *torch.native_layer_norm(x, [4], x[0], None, 1e-5),
        F.dropout(x, 0.5, training=False),
    ]


def attention(x, ids, mask):
    heads = torch.stack([x, -x, x * 2, x + 1])[None]
    keys = heads[:, :, :1].expand(-1, -1, 4, -1) * x[1, :, None]
    no_keys = mask & (torch.arange(x.shape[0]) > 0)[:, None]
    return [
        attend(heads, keys, keys),
        attend(heads, keys, keys, no_keys, scale=0.3),
        attend(heads, keys, keys, torch.where(no_keys, x, -inf)),
        attend(heads, keys, keys, is_causal=True),
        attend(heads, keys[:, :2], keys[:, 2:], enable_gqa=True),
    ]


def decomposed(x, ids, mask):
    written = x + 1
    row = written[0]
    written *= 2
    with torch.enable_grad():
        softened = F.hardsigmoid(x)
    return [row, written.relu_(), softened, F.rms_norm(x, [4], eps=0.1), x.square(), x.tril()]


def inputs(rows):
    return (
        random(torch.float32, rows, 4),
        random(torch.int64, rows, 4) % 4,
        random(torch.bool, rows, 4),
    )


@pytest.mark.parametrize(
    "function", [arithmetic, views, creation, indexing, reductions, layers, attention, decomposed]
)
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
def test_conversions(function, is_dynamic):
    shapes = (({0: torch.export.Dim.DYNAMIC},) * 3,) if is_dynamic else None
    compiled = hostjit.from_torch(Function(function), inputs(5), dynamic_shapes=shapes)
    for rows in (5, 7) if is_dynamic else (5,):
        torch.testing.assert_close(compiled(*inputs(rows)), function(*inputs(rows)), equal_nan=True)


def test_gather_refuses_a_negative_index():
    x, ids, _ = inputs(2)
    compiled = hostjit.from_torch(Function(lambda x, ids: x.gather(1, ids)), (x, ids))
    with pytest.raises(hostjit.RunError, match="index"):
        compiled(x, ids - 4)


def test_a_copy_does_not_alias_the_argument():
    x = torch.ones(3)
    function = Function(lambda x: (x.clone(), x * 1, x.to(x.dtype, copy=True)))
    for result in hostjit.from_torch(function, (x,))(x):
        assert result.tolist() == [1, 1, 1]
        result.zero_()


@pytest.mark.parametrize("shape", [(3, 0), (0, 2, 3)])
def test_the_greatest_distance_between_empty_tensors(shape):
    def distances(a, b):
        return torch.cdist(a, b, p=float("inf"))

    x = torch.ones(shape)
    torch.testing.assert_close(front_ends.backend(distances)(x, x + 1), distances(x, x + 1))
