"""The operators that ONNX Runtime's optimiser and quantiser write."""

import math
from typing import Any

import numpy as np

from hostjit import _panels
from hostjit._onnx.arrays import known, linear, matmul, moved, require
from hostjit._onnx.operators.normalization import layer_norm
from hostjit._onnx.table import MICROSOFT, Node, converts
from hostjit._onnx.tensors import F32, Tensor, apply, cast, constant, emit
from hostjit._onnx.writer import writer
from hostjit._writer import Unsupported


@converts("FastGelu", MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return apply("gelu", x + bias if bias else x, approximate="tanh")


@converts("Gelu BiasGelu", MICROSOFT)
def gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return apply("gelu", x + bias if bias else x, approximate="none")


@converts("QuickGelu", MICROSOFT)
def quick_gelu(x: Tensor, alpha: float = 1.702) -> Tensor:
    return x * apply("sigmoid", x * alpha)


@converts("SkipLayerNormalization", MICROSOFT)
def skip_layer_norm(
    node: Node,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = x + skip + bias if bias else x + skip
    return [*layer_norm(node, total, scale, shift, axis=-1, epsilon=epsilon), total]


@converts("FusedMatMul", MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def turned(x: Tensor, is_batch_turned: int, is_transposed: int) -> Tensor:
        x = moved(x, 0, -2) if is_batch_turned else x
        return moved(x, -1, -2) if is_transposed and x.rank > 1 else x

    y = matmul(turned(a, transBatchA, transA), turned(b, transBatchB, transB))
    return y if alpha == 1 else y * alpha


def _unpacked(packed: Any, rows: int, bits: int) -> Any:
    """Neighbours share a byte, the first in its low bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return (packed.reshape(rows, -1, 1) >> shifts & 2**bits - 1).reshape(rows, -1).astype(np.int16)


@converts("MatMulNBits", MICROSOFT)
def matmul_n_bits(
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    order: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    """Activations are rounded to 8 bits only where the file or `precision` allows it."""
    if bits not in (2, 4, 8) or order is not None:
        raise Unsupported("with g_idx" if order else f"with bits={bits}")
    require(x.shape[-1], K, "the inner sizes")
    blocks, ir = np.arange(K) // block_size, writer()
    factors = known(scales, "a weight").astype(F32).reshape(N, -1)
    codes = _unpacked(known(packed, "a weight"), N, bits)[:, :K]
    if zeros is None:
        codes = codes - 2 ** (bits - 1)
    elif zeros.is_float:
        codes = codes - known(zeros, "a weight").astype(F32).reshape(N, -1)[:, blocks]
    else:
        codes = codes - _unpacked(known(zeros, "a weight"), N, bits)[:, blocks]
    group = math.gcd(block_size, 256)
    fits = (
        group >= _panels.SUBGROUP
        and codes.dtype.kind == "i"
        and -128 <= codes.min() <= codes.max() < 128
    )
    if fits and ir.is_cpu and (accuracy_level == 4 or not ir.is_exact):
        format, panels = _panels.encode(codes, factors[:, blocks[::group]], group)
        rows = ir.pure("quantize", cast(x, F32), format="int8", size=K, group=group)
        matrix = constant(panels, label=packed.label)
        y = emit(
            "quantized_linear",
            F32,
            [*x.shape[:-1], N],
            rows,
            matrix,
            format=format,
            shape=[N, K],
            group=group,
        )
    else:
        y = linear(cast(x, F32), constant(codes * factors[:, blocks], F32, packed.label))
    return cast(y + cast(bias, F32) if bias else y, x.dtype)
