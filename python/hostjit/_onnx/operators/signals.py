"""Fourier transforms, as products with their matrices. A complex tensor ends in an axis of 2."""

from typing import Any

import numpy as np

from hostjit._onnx.arrays import fixed, known, matmul, moved, narrow, unsqueeze
from hostjit._onnx.sizes import Size
from hostjit._onnx.table import converts
from hostjit._onnx.tensors import F64, Tensor, cast, constant, emit, reshape, widened
from hostjit._writer import Unsupported

MAX_LENGTH = 4096


def _length(given: Tensor | None, otherwise: Size) -> int:
    length = fixed(otherwise) if given is None else int(known(given, "a length").item())
    if not 0 < length <= MAX_LENGTH:
        raise Unsupported(f"with a length of {length}, where the limit is {MAX_LENGTH}")
    return length


def _transform(
    x: Tensor, length: int, outputs: int, is_inverse: bool = False, weights: Any = 1.0
) -> Tensor:
    """Along the last axis but one, whose elements are first multiplied by `weights`."""
    count, parts = fixed(x.shape[-2]), fixed(x.shape[-1])
    steps = np.arange(length)
    roots = np.exp(steps * (2j if is_inverse else -2j) * np.pi / length)
    matrix = roots[np.outer(steps[:count], steps[:outputs]) % length] * np.reshape(weights, (-1, 1))
    rows = np.stack([matrix, 1j * matrix][:parts], 1).view(F64).reshape(count * parts, -1)
    flat = reshape(x, [*x.shape[:-2], count * parts])
    return reshape(matmul(flat, constant(rows, x.dtype)), [*x.shape[:-2], outputs, 2])


@converts("DFT")
def dft(
    x: Tensor, length: Tensor | None = None, axis: Any = -2, *, inverse: int, onesided: int
) -> Tensor:
    axis = x.axis(known(axis, "an axis").item())
    x, size = moved(x, axis, -2), x.shape[axis]
    is_to_real = inverse and onesided
    n = _length(length, 2 * (size - 1) if is_to_real else size)
    count = min(fixed(size), n // 2 + 1 if is_to_real else n)
    # The error of a plain sum grows more quickly than an FFT's.
    dtype, x = x.dtype, cast(narrow(x, -2, 0, count), F64)
    if is_to_real:
        # Each term but those at the ends stands for its conjugate too.
        y = narrow(
            _transform(x, n, n, True, np.where(2 * np.arange(count) % n, 2, 1) / n), -1, 0, 1
        )
    else:
        y = _transform(x, n, n // 2 + 1 if onesided else n, bool(inverse), 1 / n if inverse else 1)
    return moved(cast(y, dtype), -2, axis)


@converts("STFT")
def stft(
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int,
) -> Tensor:
    x = unsqueeze(x, 2) if x.rank == 2 else x
    n, hop = (
        _length(length, window.shape[0] if window else x.shape[1]),
        known(step, "a step").item(),
    )
    shape = [x.shape[0], (x.shape[1] - n) // hop + 1, x.shape[2], n]
    frames = emit("unfold", x.dtype, shape, x, dim=1, size=n, step=hop, typed=True)
    frames = widened(frames) * widened(window) if window else widened(frames)
    return cast(_transform(moved(frames, 2, 3), n, n // 2 + 1 if onesided else n), x.dtype)
