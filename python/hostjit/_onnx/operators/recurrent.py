"""Recurrent layers: a loop for each direction, with the input's matmul before it."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hostjit._onnx import regions
from hostjit._onnx.arrays import (
    check,
    expand,
    flip,
    full,
    integer,
    linear,
    narrow,
    reduce,
    select,
    split,
    stack,
    unsqueeze,
)
from hostjit._onnx.integers import integer_product
from hostjit._onnx.operators.elementwise import FORMULAS
from hostjit._onnx.operators.quantized import dynamic_quantize
from hostjit._onnx.sizes import Size
from hostjit._onnx.table import CONVERSIONS, MICROSOFT, converts
from hostjit._onnx.tensors import F32, I64, Tensor, apply, cast, clip, transpose, where

_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    **{it: partial(apply, it) for it in ("relu", "tanh", "sigmoid")},
    **{name.lower(): formula for name, formula in FORMULAS.items()},
    "affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: apply("tanh", x * beta) * alpha,
}
Product = Callable[[Tensor], Tensor]
# From a direction and its activations, what the input adds to the gates, and one step.
Cell = Callable[[int, list[Product]], tuple[Tensor, Callable[..., list[Tensor]]]]


def _activations(names: Sequence[str], alphas: Any, betas: Any) -> list[Product]:
    """Each takes the next of the numbers, if it has such a parameter."""
    left = {"alpha": list(alphas or ()), "beta": list(betas or ())}
    functions = [_ACTIVATIONS[it.lower()] for it in names]
    return [
        partial(
            it,
            **{
                name: rest.pop(0)
                for name, rest in left.items()
                if rest and name in inspect.signature(it).parameters
            },
        )
        for it in functions
    ]


def _layer(
    cell: Cell,
    usual: list[str],
    x: Tensor,
    width: Size,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    direction: str = "forward",
    layout: int = 0,
    activations: Any = None,
    activation_alpha: Any = None,
    activation_beta: Any = None,
    hidden_size: int | None = None,
) -> list[Tensor]:
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    functions = _activations(activations or usual * len(ways), activation_alpha, activation_beta)
    count, batch = x.shape[layout], x.shape[1 - layout]
    if lengths is not None:
        longest = integer(reduce("amax", cast(lengths, I64), keeps=False))
        check("le", longest, count, "a sequence's length is more than the input's")

    def run(way: int, is_backward: bool) -> list[Tensor]:
        given, advance = cell(way, functions[way * len(usual) : (way + 1) * len(usual)])

        def step(trip: Size, old: list[Tensor]) -> Any:
            at = count - 1 - trip if is_backward else trip
            new = advance(select(given, layout, at), *old)
            if lengths is None:
                return None, new, new[:1]
            is_live = unsqueeze(cast(lengths, I64), 1) > at
            return (
                None,
                [where(is_live, *it) for it in zip(new, old, strict=True)],
                [where(is_live, new[0], 0)],
            )

        zeros = full([batch, width], 0, x.dtype)
        state = [expand(select(it, layout, way), zeros.shape) if it else zeros for it in initial]
        *final, outputs = regions.loop(count, state, step)
        if lengths is not None:
            final = [where(unsqueeze(lengths, 1) > 0, it, 0) for it in final]
        return [flip(outputs, 0) if is_backward else outputs, *final]

    outputs, *finals = zip(*itertools.starmap(run, enumerate(ways)), strict=True)
    # The directions lie side by side, as the next layer reads them.
    joined = transpose(stack(outputs, 2), [1, 0, 2, 3] if layout else [0, 2, 1, 3])
    return [joined, *(stack(it, layout) for it in finals)]


def _biases(bias: Tensor | None, way: int, like: Tensor, count: Size) -> list[Tensor]:
    return split(select(bias, 0, way), 0, 2) if bias else [full([count], 0, like.dtype)] * 2


def _limited(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else clip(x, -limit, limit)


def _recurrent(name: str, domain: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The conversion hands the attributes that all layers have on to `_layer`."""

    def enter(function: Callable[..., Any]) -> Callable[..., Any]:
        converts(name, domain)(function)
        conversion = CONVERSIONS[domain, name]
        conversion.parameters |= set(list(inspect.signature(_layer).parameters)[6:])
        return function

    return enter


@_recurrent("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    clip: float | None = None,
    **settings: Any,
) -> list[Tensor]:
    def cell(way: int, functions: list[Product]) -> Any:
        first, second = _biases(bias, way, x, r.shape[1])
        own = select(r, 0, way)
        return linear(x, select(w, 0, way)) + (first + second), lambda given, h: [
            functions[0](_limited(linear(h, own) + given, clip))
        ]

    return _layer(cell, ["tanh"], x, r.shape[2], lengths, [hidden], **settings)


@_recurrent("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    clip: float | None = None,
    linear_before_reset: int = 0,
    **settings: Any,
) -> list[Tensor]:
    width = r.shape[2]

    def cell(way: int, functions: list[Product]) -> Any:
        first, second = _biases(bias, way, x, 3 * width)
        own = select(r, 0, way)

        def part(h: Tensor, start: int, count: int) -> Tensor:
            rows, shift = (narrow(it, 0, start * width, count * width) for it in (own, second))
            return linear(h, rows) + shift

        def advance(given: Tensor, h: Tensor) -> list[Tensor]:
            count = 3 if linear_before_reset else 2
            gates, added = split(part(h, 0, count), 1, count), split(given, 1, 3)
            keep, reset = (functions[0](_limited(gates[at] + added[at], clip)) for at in (0, 1))
            candidate = reset * gates[2] if linear_before_reset else part(reset * h, 2, 1)
            new = functions[1](_limited(candidate + added[2], clip))
            return [new + keep * (h - new)]

        return linear(x, select(w, 0, way)) + first, advance

    return _layer(cell, ["sigmoid", "tanh"], x, width, lengths, [hidden], **settings)


def _lstm(
    products: Callable[[int], Sequence[Product]],
    width: Size,
    x: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    clip: float | None,
    input_forget: int,
    **settings: Any,
) -> list[Tensor]:
    def cell(way: int, functions: list[Product]) -> Any:
        first, second = _biases(bias, way, x, 4 * width)
        of_input, of_state = products(way)

        def gate(sums: list[Tensor], at: int, c: Tensor) -> Tensor:
            peep = peepholes and split(select(peepholes, 0, way), 0, 3)[at]
            return functions[0](_limited(sums[at] + peep * c if peep else sums[at], clip))

        def advance(given: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            sums = split(of_state(h) + given, 1, 4)
            enter = gate(sums, 0, c)
            keep = 1 - enter if input_forget else gate(sums, 2, c)
            c = keep * c + enter * functions[1](_limited(sums[3], clip))
            return [gate(sums, 1, c) * functions[2](c), c]

        return of_input(x) + (first + second), advance

    return _layer(
        cell, ["sigmoid", "tanh", "tanh"], x, width, lengths, [hidden, memory], **settings
    )


@_recurrent("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    *rest: Any,
    clip: float | None = None,
    input_forget: int = 0,
    **settings: Any,
) -> list[Tensor]:
    def products(way: int) -> list[Product]:
        return [partial(linear, weight=select(it, 0, way)) for it in (w, r)]

    return _lstm(products, r.shape[2], x, *rest, clip=clip, input_forget=input_forget, **settings)


@_recurrent("DynamicQuantizeLSTM", MICROSOFT)
def quantized_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    *rest: Any,
    clip: float | None = None,
    input_forget: int = 0,
    **settings: Any,
) -> list[Tensor]:
    """The input is rounded as a whole, and the state at each step."""

    def product(matrix: Tensor, scale: Tensor, zero: Tensor, given: Tensor) -> Tensor:
        codes, own_scale, own_zero = dynamic_quantize(given)
        return cast(integer_product(codes, own_zero, matrix, zero), F32) * (own_scale * scale)

    def products(way: int) -> list[Product]:
        groups = ((w, *rest[5:7]), (r, *rest[7:9]))
        return [partial(product, *(select(it, 0, way) for it in group)) for group in groups]

    return _lstm(
        products, r.shape[1], x, *rest[:5], clip=clip, input_forget=input_forget, **settings
    )
