"""Random operators. Each call draws a key; with a `seed`, it is that and the call's number."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hostjit._onnx.arrays import cumsum, full, known, positions, reduce, select, unsqueeze
from hostjit._onnx.reading import dtype_of
from hostjit._onnx.sizes import Size
from hostjit._onnx.table import Node, converts
from hostjit._onnx.tensors import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    Tensor,
    apply,
    cast,
    constant,
    emit,
    reshape,
    widened,
)
from hostjit._onnx.writer import writer
from hostjit._writer import Value


def _bits(shape: Sequence[Size], seed: float | None) -> Tensor:
    ir = writer()
    name = "key" if seed is None else "call"
    # No name of the model's has a dot.
    key = ir.extras.setdefault(name, Value(f"%random.{name}"))
    ir.draws += 1
    for word in (0 if seed is None else int(np.float32(seed).view(I32)), ir.draws, *ir.trips):
        key = ir.pure("random_bits", key, word)
    counter = constant(0, I64)
    for axis, size in enumerate(shape):
        counter = counter * size + positions(size, axis, len(shape))
    return emit("random_bits", I64, shape, key, counter)


def _uniform(shape: Sequence[Size], seed: float | None, dtype: Any = F32) -> Tensor:
    """From 0, up to but not including 1."""
    digits = {"float64": 53, "float32": 24, "float16": 11, "bfloat16": 8}[dtype.name]
    wide = F64 if dtype == F64 else F32
    return cast(_bits(shape, seed) & 2**digits - 1, wide) * 2.0**-digits


@converts("RandomUniform")
def uniform(
    shape: Sequence[Size], low: float, high: float, dtype: Any, seed: float | None = None
) -> Tensor:
    dtype = dtype_of(dtype) if isinstance(dtype, int) else dtype
    return cast(_uniform(shape, seed, dtype) * (high - low) + low, dtype)


@converts("RandomNormal")
def normal(
    shape: Sequence[Size], mean: float, scale: float, dtype: Any, seed: float | None = None
) -> Tensor:
    dtype = dtype_of(dtype) if isinstance(dtype, int) else dtype
    first, second = (_uniform(shape, seed, F64 if dtype == F64 else F32) for _ in range(2))
    radius = apply("sqrt", apply("log1p", -first) * -2)
    return cast(radius * apply("cos", second * math.tau) * scale + mean, dtype)


@converts("RandomUniformLike")
def uniform_like(
    x: Tensor, low: float, high: float, dtype: int = 0, seed: float | None = None
) -> Tensor:
    return uniform(x.shape, low, high, dtype or x.dtype, seed)


@converts("RandomNormalLike")
def normal_like(
    x: Tensor, mean: float, scale: float, dtype: int = 0, seed: float | None = None
) -> Tensor:
    return normal(x.shape, mean, scale, dtype or x.dtype, seed)


@converts("Bernoulli")
def bernoulli(x: Tensor, dtype: int = 0, seed: float | None = None) -> Tensor:
    return cast(
        _uniform(x.shape, seed, widened(x).dtype) < widened(x),
        dtype_of(dtype) if dtype else x.dtype,
    )


@converts("Multinomial")
def multinomial(logits: Tensor, dtype: int, sample_size: int, seed: float | None = None) -> Tensor:
    wide = cast(logits, F64)
    ends = cumsum(apply("exp", wide - reduce("amax", wide, [1])), 1)
    draws = _uniform([logits.shape[0], sample_size], seed, F64) * unsqueeze(select(ends, 1, -1), 1)
    passed = cast(unsqueeze(ends, 1) <= unsqueeze(draws, 2), I64)
    return cast(reduce("sum", passed, [2], False), dtype_of(dtype))


@converts("Dropout")
def dropout(
    node: Node,
    x: Tensor,
    ratio: Any = None,
    is_training: Tensor | None = None,
    seed: int | None = None,
) -> list[Tensor]:
    if is_training is None or not known(is_training, "a mode").item():
        return [x, full(x.shape, 1, BOOL if node.version >= 10 else x.dtype)]
    share = cast(reshape(ratio, ()), F32) if ratio else constant(0.5, F32)
    stays = _uniform(x.shape, seed) >= share
    return [x * cast(stays, x.dtype) * cast(1 / (1 - share), x.dtype), stays]
