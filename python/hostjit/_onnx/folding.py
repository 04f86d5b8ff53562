"""Element-wise operations of the IR's, on arrays of numbers or of sizes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hostjit._onnx import sizes
from hostjit._onnx.sizes import Size

_NUMPY: dict[str, Callable[..., Any]] = {
    **{
        it: getattr(operator, it)
        for it in [
            "add",
            "sub",
            "mul",
            "neg",
            "floordiv",
            "eq",
            "ne",
            "lt",
            "le",
            "gt",
            "ge",
            "xor",
        ]
    },
    **{
        it: getattr(np, it)
        for it in ["abs", "floor", "ceil", "round", "trunc", "sqrt", "exp", "log", "sin", "cos"]
    },
    **{it: getattr(np, it) for it in ["minimum", "maximum", "fmod", "where"]},
    "div": np.divide,
    "rem": np.remainder,
    "pow": np.float_power,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
}


class _Undecided(Exception):
    pass


def _is_less(a: Size, b: Size) -> bool:
    if sizes.is_natural(b - a - 1):
        return True
    if sizes.is_natural(a - b):
        return False
    raise _Undecided


def _is_equal(a: Size, b: Size) -> bool:
    if a != b and not sizes.is_natural(b - a - 1) and not sizes.is_natural(a - b - 1):
        raise _Undecided
    return a == b


def _quotient(a: Size, b: Size) -> Any:
    if not sizes.is_natural(b - 1):
        raise _Undecided
    return a // b


def _natural(a: Size) -> Size:
    if not sizes.is_natural(a):
        raise _Undecided
    return a


_SIZES: dict[str, Callable[..., Any]] = {
    **{it: _NUMPY[it] for it in ("add", "sub", "mul", "neg")},
    "abs": _natural,
    "minimum": sizes.minimum,
    "maximum": sizes.maximum,
    "floordiv": _quotient,
    "rem": lambda a, b: a - _quotient(a, b) * b,
    "fmod": lambda a, b: a - _quotient(_natural(a), b) * b,
    "where": lambda condition, a, b: a if condition else b,
    "eq": _is_equal,
    "ne": lambda a, b: not _is_equal(a, b),
    "lt": _is_less,
    "gt": lambda a, b: _is_less(b, a),
    "le": lambda a, b: not _is_less(b, a),
    "ge": lambda a, b: not _is_less(a, b),
}


def fold(operation: str, arrays: list[Any]) -> Any:
    """None if only a call can tell, or if the call that gets there must fail."""
    if any(it.dtype == object for it in arrays):
        if operation not in _SIZES:
            return None
        try:
            return np.frompyfunc(_SIZES[operation], len(arrays), 1)(
                *(it.astype(object) for it in arrays)
            )
        except _Undecided:
            return None
    if arrays[-1].dtype.kind in "iu" and (
        operation == "pow" or (operation in ("floordiv", "rem", "fmod") and not arrays[1].all())
    ):
        return None
    return _NUMPY[operation](*arrays) if operation in _NUMPY else None
