"""Operators that work along axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hostjit._onnx import regions, sizes
from hostjit._onnx.arrays import (
    concat,
    cumsum,
    flip,
    full,
    known,
    listed,
    moved,
    narrow,
    positions,
    reduce,
    replaced,
    select,
)
from hostjit._onnx.sizes import Size
from hostjit._onnx.table import Node, converts
from hostjit._onnx.tensors import F64, I64, Tensor, apply, cast, emit, reshape, where, widened

_sum = partial(reduce, "sum")


def mean(x: Tensor, axes: Sequence[int], keeps: bool = True) -> Tensor:
    return cast(reduce("mean", x if x.is_float else cast(x, F64), axes, keeps), x.dtype)


def _log_sum_exp(x: Tensor, axes: Sequence[int], keeps: bool) -> Tensor:
    """The largest term is 1. It is kept out of the sum, where it would swamp the others."""
    largest = reduce("amax", x, axes)
    shift = where(apply("abs", largest) < math.inf, largest, 0)
    is_top = apply("eq", x, shift)
    others = reduce("sum", where(is_top, 0, apply("exp", x - shift)), axes, keeps)
    total = apply("log1p", others + (reduce("sum", cast(is_top, x.dtype), axes, keeps) - 1))
    return total + reshape(shift, total.shape)


@converts("Exp")
def exp(x: Tensor) -> Tensor:
    y = apply("exp", x)
    y.exponents = (x, (), True)
    return y


@converts("Log")
def log(x: Tensor) -> Tensor:
    """A log-sum-exp that is written out is computed as one."""
    terms, axes, keeps = x.exponents or (x, (), True)
    return cast(_log_sum_exp(widened(terms), axes, keeps), x.dtype) if axes else apply("log", x)


def _real(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *rest: formula(x if x.is_float else cast(x, F64), *rest)


def _reduction(
    formula: Callable[..., Tensor],
    x: Tensor,
    axes: Any = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    chosen = (
        []
        if axes is None or (isinstance(axes, Tensor) and axes.count == 0)
        else listed(axes, "a list of axes")
    )
    if not chosen and not noop_with_empty_axes:
        chosen = list(range(x.rank))
    y = cast(formula(widened(x), chosen, bool(keepdims)), x.dtype)
    if formula is _sum and y is not x and x.exponents and not x.exponents[1]:
        y.exponents = (x.exponents[0], chosen, bool(keepdims))
    return y


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Sum": _sum,
    "Prod": partial(reduce, "prod"),
    "Max": partial(reduce, "amax"),
    "Min": partial(reduce, "amin"),
    "Mean": mean,
    "L1": lambda x, *rest: reduce("sum", apply("abs", x), *rest),
    "L2": _real(lambda x, *rest: apply("sqrt", reduce("sum", x * x, *rest))),
    "SumSquare": lambda x, *rest: reduce("sum", x * x, *rest),
    "LogSum": _real(lambda x, *rest: apply("log", reduce("sum", x, *rest))),
    "LogSumExp": _real(_log_sum_exp),
}
for _name, _formula in _FORMULAS.items():
    converts(f"Reduce{_name}")(partial(_reduction, _formula))


@converts("ArgMax")
def argmax(x: Tensor, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    axis = x.axis(axis)
    if select_last_index:
        return x.shape[axis] - 1 - argmax(flip(x, axis), axis, keepdims)  # type: ignore[no-any-return]
    shape = replaced(x.shape, axis, *[1] * bool(keepdims))
    return emit("argmax", I64, shape, x, dim=axis, keepdim=bool(keepdims))


@converts("ArgMin")
def argmin(x: Tensor, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
    return argmax(-x if x.is_float else ~x, axis, keepdims, select_last_index)


def _running(
    total: Callable[[Tensor, int], Tensor],
    neutral: int,
    x: Tensor,
    axis: Tensor,
    exclusive: int,
    reverse: int,
) -> Tensor:
    at = x.axis(known(axis, "an axis").item())
    x = flip(x, at) if reverse else x
    if exclusive:
        first = full(replaced(x.shape, at, 1), neutral, x.dtype)
        x = narrow(concat([first, x], at), at, 0, x.shape[at])
    return flip(total(x, at), at) if reverse else total(x, at)


def _cumprod(x: Tensor, axis: int) -> Tensor:
    wide = widened(x)

    def step(trip: Size, state: list[Tensor]) -> Any:
        product = state[0] * select(wide, axis, trip)
        return None, [product], [product]

    _, products = regions.loop(x.shape[axis], [full(replaced(x.shape, axis), 1, wide.dtype)], step)
    return cast(moved(products, 0, axis), x.dtype)


converts("CumSum")(partial(_running, cumsum, 0))
converts("CumProd")(partial(_running, _cumprod, 1))


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = widened(x) - reduce("amax", widened(x), [axis])
    return cast(shifted - _log_sum_exp(shifted, [axis], True), x.dtype)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return cast(apply("eq", positions(x.shape[axis], axis, x.rank), argmax(x, axis, 1)), x.dtype)


def _by_rows(formula: Callable[[Tensor, int], Tensor], node: Node, x: Tensor, axis: int) -> Tensor:
    """Before opset 13, a row is all axes from `axis` on."""
    axis = x.axis(axis)
    if node.version >= 13:
        return formula(x, axis)
    rows = reshape(x, [*x.shape[:axis], sizes.product(x.shape[axis:])])
    return reshape(formula(rows, axis), x.shape)


converts("Softmax")(partial(_by_rows, lambda x, at: emit("softmax", x.dtype, x.shape, x, dim=at)))
converts("LogSoftmax")(partial(_by_rows, _log_softmax))
converts("Hardmax")(partial(_by_rows, _hardmax))
