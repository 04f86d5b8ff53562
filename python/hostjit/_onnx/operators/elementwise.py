"""Operators that treat all elements alike."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hostjit._onnx.reading import dtype_of
from hostjit._onnx.table import converts
from hostjit._onnx.tensors import F64, I64, U8, Tensor, apply, cast, clip, where, widened
from hostjit._onnx.writer import writer

_SAME = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "and": "And BitwiseAnd",
    "or": "Or BitwiseOr",
    "xor": "Xor BitwiseXor",
    "not": "Not BitwiseNot",
    **{it.lower(): it for it in ("Abs", "Neg", "Floor", "Ceil", "Round", "Sqrt", "Expm1")},
    **{it.lower(): it for it in ("Log1p", "Sigmoid", "Tanh", "Relu", "Sin", "Cos", "Where")},
}
for _operation, _operators in _SAME.items():
    converts(_operators)(partial(apply, _operation))


def _fold(operation: str, *operands: Tensor) -> Tensor:
    return functools.reduce(partial(apply, operation), operands)


converts("Sum")(partial(_fold, "add"))
converts("Max")(partial(_fold, "maximum"))
converts("Min")(partial(_fold, "minimum"))
converts("Mean")(lambda *xs: cast(_fold("add", *map(widened, xs)) / len(xs), xs[0].dtype))
converts("Identity")(lambda x: x)
converts("Reciprocal")(lambda x: 1 / x)
converts("IsNaN")(lambda x: apply("ne", x, x))
converts("Erf")(lambda x: cast(apply("erf", x if x.is_float else cast(x, F64)), x.dtype))
converts("PRelu")(lambda x, slope: where(x < 0, x * slope, x))
converts("Gelu")(lambda x, approximate: apply("gelu", x, approximate=approximate))
# `saturate` and `round_mode` concern only types that hostjit lacks.
converts("Cast")(lambda x, to, saturate=1, round_mode="": _cast(x, dtype_of(to)))
converts("CastLike")(lambda x, like, saturate=1, round_mode="": _cast(x, like.dtype))


def _cast(x: Tensor, dtype: Any) -> Tensor:
    if x.dtype.kind == "O" or not (x.is_constant and dtype.kind in "iu"):
        writer().text([dtype, dtype if x.is_constant and x.dtype.kind != "O" else x.dtype])
    return cast(x, dtype)


@converts("Clip")
def clip_(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return clip(x, min, max)


@converts("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_float else (a - apply("fmod", a, b)) // b


@converts("Mod")
def modulo(a: Tensor, b: Tensor, fmod: int) -> Tensor:
    return apply("fmod" if fmod else "rem", a, b)


@converts("Pow")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    dtype = (
        x.dtype if x.dtype == exponent.dtype else F64 if x.is_float or exponent.is_float else I64
    )
    if x.is_float and exponent.is_constant:
        is_held = np.array_equal(
            cast(cast(exponent, x.dtype), exponent.dtype).known, exponent.known
        )
        dtype = x.dtype if is_held else dtype
    return cast(apply("pow", cast(x, dtype), cast(exponent, dtype)), x.dtype)


@converts("BitShift")
def shift(x: Tensor, count: Tensor, direction: str) -> Tensor:
    return apply({"LEFT": "shift_left", "RIGHT": "shift_right"}[direction], x, count)


@converts("Sign")
def sign(x: Tensor) -> Tensor:
    return where(x > 0, 1, x if x.dtype == U8 else where(x < 0, -1, x))


@converts("IsInf")
def is_infinite(x: Tensor, detect_negative: int, detect_positive: int) -> Tensor:
    low = apply("eq", x, -math.inf) & bool(detect_negative)
    return low | apply("eq", x, math.inf) & bool(detect_positive)


def _formula(name: str, formula: Callable[..., Tensor]) -> None:
    @functools.wraps(formula)
    def convert(x: Tensor, **attributes: float) -> Tensor:
        return cast(formula(widened(x), **attributes), x.dtype)

    converts(name)(convert)


def softplus(x: Tensor) -> Tensor:
    return apply("relu", x) + apply("log1p", apply("exp", -apply("abs", x)))


def _cosine_of_sine(x: Tensor) -> Tensor:
    return apply("sqrt", (1 - x) * (1 + x))


def _half_exp(x: Tensor) -> Tensor:
    root = apply("exp", x * 0.5)
    return root * 0.5 * root


def _sinh(x: Tensor) -> Tensor:
    size = apply("abs", x)
    near = (apply("expm1", x) - apply("expm1", -x)) * 0.5
    return where(size < 20, near, apply("copysign", _half_exp(size), x))


def _unless_large(size: Tensor, value: Tensor) -> Tensor:
    """The square of a large number would overflow."""
    return where(size > 1e9, apply("log", size) + math.log(2), value)


def _asinh(x: Tensor) -> Tensor:
    size = apply("abs", x)
    near = apply("log1p", size + x * x / (1 + apply("sqrt", 1 + x * x)))
    return apply("copysign", _unless_large(size, near), x)


def _acosh(x: Tensor) -> Tensor:
    return _unless_large(x, apply("log1p", x - 1 + apply("sqrt", x - 1) * apply("sqrt", x + 1)))


# Recurrent layers name these too.
FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Tan": lambda x: apply("sin", x) / apply("cos", x),
    "Asin": lambda x: apply("atan2", x, _cosine_of_sine(x)),
    "Acos": lambda x: apply("atan2", _cosine_of_sine(x), x),
    "Atan": lambda x: apply("atan2", x, 1),
    "Sinh": _sinh,
    "Cosh": lambda x: _half_exp(x) + _half_exp(-x),
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Atanh": lambda x: (apply("log1p", x) - apply("log1p", -x)) * 0.5,
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + apply("abs", x)),
    "Mish": lambda x: x * apply("tanh", softplus(x)),
    "LeakyRelu": lambda x, alpha=0.01: where(x < 0, x * alpha, x),
    "ThresholdedRelu": lambda x, alpha=1.0: where(x > alpha, x, 0),
    "Elu": lambda x, alpha=1.0: where(x < 0, apply("expm1", x) * alpha, x),
    "Selu": lambda x, alpha, gamma: where(x > 0, x, apply("expm1", x) * alpha) * gamma,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: clip(x * alpha + beta, 0, 1),
}
for _name, _function in FORMULAS.items():
    _formula(_name, _function)
