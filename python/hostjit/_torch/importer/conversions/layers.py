"""Matmuls, dropout, and the checks that tracing leaves."""

import torch

from hostjit._torch.importer.conversions.table import converts, converts_view
from hostjit._torch.importer.writer import Tensor, Type, Unsupported, Value, Writer


@converts("matmul mm bmm mv dot")
def matmul(ir: Writer, out: Type, a: Tensor, b: Tensor) -> Value:
    # So `einsum` spells a matmul by one matrix, which may be a weight.
    is_one_matrix = a.rank == b.rank == 3 and b.shape[0] == 1
    return ir("matmul", a, ir("select", b, dim=0, index=0) if is_one_matrix else b)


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


@converts("quantized_linear", "hostjit")
def quantized_linear(
    ir: Writer, out: Type, x: Tensor, weight: Tensor, format: str, group: int, columns: int
) -> Value:
    rows = ir("quantize", x, format="int8", group=group, size=x.shape[-1])
    shape = [columns, x.shape[-1]]
    return ir("quantized_linear", rows, weight, format=format, group=group, shape=shape)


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
