"""Operators that divide by a measure of spread."""

from collections.abc import Sequence

from hostjit._onnx.arrays import padded, reduce
from hostjit._onnx.reading import dtype_of
from hostjit._onnx.table import Node, converts
from hostjit._onnx.tensors import (
    Tensor,
    apply,
    cast,
    conformed,
    constant,
    emit,
    reshape,
    where,
    widened,
)


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = reduce("mean", x, axes)
    return mean, reduce("mean", (x - mean) * (x - mean), axes)


def _by_channel(vector: Tensor, like: Tensor) -> Tensor:
    shape = [*vector.shape, *[1] * (like.rank - vector.rank - 1)]
    return reshape(cast(vector, like.dtype), shape)


@converts("LayerNormalization")
def layer_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int = 1,
) -> list[Tensor]:
    axes, wide = list(range(x.axis(axis), x.rank)), widened(x)
    operands = [it and conformed(cast(it, wide.dtype), x.shape) for it in (scale, bias)]
    normal = cast(
        emit("layer_norm", wide.dtype, x.shape, wide, *operands, dims=axes, eps=epsilon), x.dtype
    )
    if node.outputs == 1:
        return [normal]
    mean, variance = _moments(wide, axes)
    return [
        normal,
        *(cast(it, dtype_of(stash_type)) for it in (mean, apply("rsqrt", variance + epsilon))),
    ]


@converts("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *running: Tensor,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Tensor]:
    wide = widened(x)
    scale, bias, mean, variance = (_by_channel(it, wide) for it in (scale, bias, *running))
    updated = []
    if training_mode:
        moments = _moments(wide, [0, *range(2, x.rank)])
        for like, old, new in zip(running, (mean, variance), moments, strict=True):
            updated.append(
                cast(reshape(old * momentum + new * (1 - momentum), like.shape), like.dtype)
            )
        mean, variance = moments
    factor = scale / apply("sqrt", variance + epsilon)
    return [cast(wide * factor + (bias - mean * factor), x.dtype), *updated]


@converts("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    wide = widened(x)
    mean, variance = _moments(wide, range(2, x.rank))
    factor = _by_channel(scale, wide) / apply("sqrt", variance + epsilon)
    return cast((wide - mean) * factor + _by_channel(bias, wide), x.dtype)


@converts("LpNormalization")
def lp_norm(x: Tensor, axis: int, p: int) -> Tensor:
    wide = widened(x)
    total = reduce("sum", {1: apply("abs", wide), 2: wide * wide}[p], [axis])
    norm = total if p == 1 else apply("sqrt", total)
    return cast(where(apply("eq", norm, 0), 0, wide / norm), x.dtype)


@converts("LRN")
def local_response(x: Tensor, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    wide = widened(x)
    squares = padded(
        wide * wide, 1, (size - 1) // 2, size // 2, "constant", constant(0, wide.dtype)
    )
    windows = emit("unfold", wide.dtype, [*x.shape, size], squares, dim=1, size=size)
    total = reduce("sum", windows, [-1], False)
    return cast(wide / apply("pow", total * (alpha / size) + bias, beta), x.dtype)
