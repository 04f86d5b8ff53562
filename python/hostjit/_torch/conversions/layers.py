"""Matrix products, layers that the compiler takes whole, and the checks that tracing leaves."""

from collections.abc import Sequence
from typing import Any

import torch

from hostjit._torch.conversions.channels_last import pointwise
from hostjit._torch.conversions.shaping import narrowed, typed, viewed, widened
from hostjit._torch.conversions.table import converts, converts_view
from hostjit._torch.writer import Size, Tensor, Type, Unsupported, Value, Writer


@converts("matmul mm bmm mv dot")
def matmul(ir: Writer, out: Type, a: Tensor, b: Tensor) -> Value:
    return ir("matmul", a, b)


@converts("addmm baddbmm")
def addmm(
    ir: Writer, out: Type, bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float
) -> Value:
    def scaled(x: Value, factor: float) -> Value:
        if factor == 1:
            return x
        return ir("mul", x, factor if out.dtype.is_floating_point else int(factor))

    product = scaled(ir("matmul", a, b), alpha)
    # With beta 0 the bias is not read, NaN or not.
    return product if beta == 0 else ir("add", product, scaled(bias, beta))


@converts("linear")
def linear(ir: Writer, out: Type, x: Tensor, weight: Tensor, bias: Tensor | None) -> Value:
    if weight.rank == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return ir("linear", x, weight, bias)
    product = ir("linear" if weight.rank == 2 else "matmul", x, weight)
    return product if bias is None else ir("add", product, bias)


@converts("layer_norm")
def layer_norm(
    ir: Writer,
    out: Type,
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enable: bool = False,
) -> Value:
    dims = list(range(-len(shape), 0))
    # Halves may come with f32 parameters.
    wide = ir.cast(x, next((it.dtype for it in (weight, bias) if it is not None), x.dtype))
    if weight is None and bias is not None:
        normal = ir("add", ir("layer_norm", wide, dims=dims, eps=eps), bias)
    else:
        normal = ir("layer_norm", wide, weight, bias, dims=dims, eps=eps)
    return normal if wide.dtype == out.dtype else ir("cast", normal, dtype=out.dtype)


@converts("native_layer_norm")
def native_layer_norm(
    ir: Writer,
    outs: list[Type],
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> list[Value]:
    """The mean and the inverse deviation are seldom used, and the compiler then drops them."""
    dims, wide = list(range(-len(shape), 0)), ir.cast(x, outs[1].dtype)
    mean = ir("mean", wide, dims=dims, keepdim=True)
    centred = ir("sub", wide, mean)
    variance = ir("mean", ir("mul", centred, centred), dims=dims, keepdim=True)
    inverse_deviation = ir("rsqrt", ir("add", variance, eps))
    return [layer_norm(ir, outs[0], x, shape, weight, bias, eps), mean, inverse_deviation]


def _normalize(
    ir: Writer, out: Type, x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor | None
) -> Value:
    wide = ir.cast(x, scale.dtype)
    normal = ir("mul", ir("sub", wide, mean), scale)
    return narrowed(ir, out, normal if bias is None else ir("add", normal, bias), wide.dtype)


@converts("batch_norm")
def batch_norm(
    ir: Writer,
    out: Type,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    is_training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Value:
    if is_training or mean is None or variance is None:
        raise Unsupported("in training mode (call eval() on the module)")
    variance = widened(ir, variance)
    scale = ir("rsqrt", ir("add", variance, eps))
    scale = scale if weight is None else ir("mul", scale, widened(ir, weight))
    by_channel = [x.shape[1], *[1] * (x.rank - 2)]
    operands = [
        it and viewed(ir, widened(ir, it), by_channel)
        for it in (mean, typed(variance, scale), bias)
    ]
    return pointwise(_normalize, ir, out, x, *operands)


@converts("_native_batch_norm_legit_no_training")
def native_batch_norm(ir: Writer, outs: list[Type], x: Tensor, *rest: Any) -> list[Value]:
    """The other two results are empty on the CPU."""
    weight, bias, mean, variance, momentum, eps = rest
    normal = batch_norm(ir, outs[0], x, weight, bias, mean, variance, False, momentum, eps)
    if outs[1].shape == (0,):
        return [normal, *(ir("full", 0, type=out) for out in outs[1:])]
    inverse_deviation = ir("rsqrt", ir("add", ir.cast(variance, outs[2].dtype), eps))
    return [normal, ir("cast", mean, dtype=outs[1].dtype), inverse_deviation]


@converts_view("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(ir: Writer, out: Type, x: Tensor, probability: float, is_training: bool) -> Value:
    if is_training and probability > 0:
        raise Unsupported("in training mode (call eval() on the module)")
    return x


@converts("native_dropout")
def native_dropout(
    ir: Writer, outs: list[Type], x: Tensor, probability: float, is_training: bool | None
) -> list[Value]:
    kept = dropout(ir, outs[0], x, probability, is_training is not False)
    return [ir("copy", kept), ir("full", True, type=outs[1])]


@converts("_assert_scalar")
def assert_scalar(ir: Writer, out: None, condition: object, message: str) -> None:
    ir.check(condition, message)


@converts("_assert_async _assert_async.msg")
def assert_tensor(ir: Writer, out: None, x: Tensor, message: str = "an assertion failed") -> None:
    ir.check(ir("item", ir.cast(x, torch.bool)), message)


@converts("_assert_tensor_metadata")
def assert_metadata(ir: Writer, out: None, *_: object, **__: object) -> None:
    """It held when the graph was traced, and the signature pins dtypes and devices."""
