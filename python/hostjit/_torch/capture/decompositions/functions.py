"""Element-wise functions that the IR lacks, in forms that neither cancel nor overflow early."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hostjit._torch import compat
from hostjit._torch.capture.decompositions.table import (
    OWN_DECOMPOSITIONS,
    Decomposition,
    decomposes,
    operations_named,
)

# Beyond these, 1 is lost beside the square of a number, and beside its exponential, even in f64.
_LARGE = 2.0**28
_LARGE_EXPONENT = 40.0


def _in_floats(formula: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    wide, dtype = compat.elementwise_dtypes(
        *operands, type_promotion_kind=compat.PromotionKind.INT_TO_FLOAT
    )
    return formula(*(operand.to(wide) for operand in operands)).to(dtype)


def _real_function(formula: Decomposition) -> Decomposition:
    """Enters the formula under its own name. It sees only f32 and f64."""
    decomposes(formula.__name__)(partial(_in_floats, formula))
    return formula


@_real_function
def tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


@_real_function
def asin(x: Tensor) -> Tensor:
    return torch.atan2(x, ((1 - x) * (1 + x)).sqrt())


@_real_function
def acos(x: Tensor) -> Tensor:
    return torch.atan2(((1 - x) * (1 + x)).sqrt(), x)


@_real_function
def atan(x: Tensor) -> Tensor:
    return torch.atan2(x, x.new_ones(()))


@_real_function
def sinh(x: Tensor) -> Tensor:
    size = x.abs()
    grown, root = size.expm1(), (size / 2).exp()
    moderate = (grown + grown / (grown + 1)) / 2
    return torch.where(size < _LARGE_EXPONENT, moderate, root / 2 * root).copysign(x)


@_real_function
def cosh(x: Tensor) -> Tensor:
    root = (x.abs() / 2).exp()
    return root / 2 * root + 0.5 / (root * root)


@_real_function
def asinh(x: Tensor) -> Tensor:
    size = x.abs()
    moderate = (size + x * x / (1 + (1 + x * x).sqrt())).log1p()
    return torch.where(size < _LARGE, moderate, size.log() + math.log(2)).copysign(x)


@_real_function
def acosh(x: Tensor) -> Tensor:
    moderate = (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p()
    return torch.where(x < _LARGE, moderate, x.log() + math.log(2))


@_real_function
def atanh(x: Tensor) -> Tensor:
    size = x.abs()
    return ((2 * size / (1 - size)).log1p() / 2).copysign(x)


@_real_function
def exp2(x: Tensor) -> Tensor:
    return torch.pow(2.0, x)


def _logarithm(x: Tensor, base: float) -> Tensor:
    """Exact at the powers of the base, since programs round it down to count digits."""
    logarithm = x.double().log() / math.log(base)
    if x.dtype != torch.float64:
        return logarithm.to(x.dtype)
    nearest = logarithm.round()
    return torch.where(torch.pow(base, nearest) == x, nearest, logarithm)


@_real_function
def log2(x: Tensor) -> Tensor:
    return _logarithm(x, 2.0)


@_real_function
def log10(x: Tensor) -> Tensor:
    return _logarithm(x, 10.0)


@_real_function
def hypot(x: Tensor, y: Tensor) -> Tensor:
    larger, smaller = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    ratio = torch.where(larger == 0, 0.0, smaller / larger)
    return torch.where(x.isinf() | y.isinf(), math.inf, larger * (1 + ratio * ratio).sqrt())


@_real_function
def angle(x: Tensor) -> Tensor:
    return torch.where(x < 0, math.pi, torch.where(x.isnan(), x, 0.0))


@decomposes("sign")
def sign(x: Tensor) -> Tensor:
    return x.clone() if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@decomposes("signbit")
def signbit(x: Tensor) -> Tensor:
    return x.new_ones(()).copysign(x) < 0 if x.is_floating_point() else x < 0


@decomposes("fmax")
def fmax(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x >= y) | y.isnan(), x, y)


@decomposes("fmin")
def fmin(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((x <= y) | y.isnan(), x, y)


def _spaced(operation: Any, *args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> Any:
    """PyTorch's decomposition rounds otherwise than its kernel, which shows in integers."""
    if dtype is not None and not dtype.is_floating_point:
        return NotImplemented
    return compat.decomposition_table[operation](*args, dtype=dtype, **kwargs)


for _operation in operations_named("linspace logspace"):
    OWN_DECOMPOSITIONS[_operation] = partial(_spaced, _operation)
