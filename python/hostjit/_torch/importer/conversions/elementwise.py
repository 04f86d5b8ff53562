"""Element-wise operations. The IR broadcasts and promotes as PyTorch does."""

from functools import partial
from typing import Any

import torch

from hostjit._torch.importer.conversions.channels_last import converts_pointwise, pointwise
from hostjit._torch.importer.conversions.shaping import narrowed, widened
from hostjit._torch.importer.conversions.table import converts_view
from hostjit._torch.importer.writer import Tensor, Type, Value, Writer

_ALIKE = {
    "mul": "mul.Tensor mul.Scalar",
    "floordiv": "floor_divide floor_divide.Scalar",
    "rem": "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor",
    "neg": "neg",
    "abs": "abs",
    "relu": "relu",
    "maximum": "maximum max.other clamp_min clamp_min.Tensor",
    "minimum": "minimum min.other clamp_max clamp_max.Tensor",
    "fmod": "fmod.Tensor fmod.Scalar",
    "shift_left": "__lshift__.Tensor __lshift__.Scalar bitwise_left_shift.Tensor "
    "bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor",
    "shift_right": "__rshift__.Tensor __rshift__.Scalar bitwise_right_shift.Tensor "
    "bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor",
    "not": "bitwise_not",
    "copy": "alias_copy lift_fresh_copy",
}
_ALIKE |= {name: name for name in ("floor", "ceil", "round", "trunc")}
_ALIKE |= {name: f"{name}.Tensor {name}.Scalar" for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ALIKE |= {
    name: f"__{name}__.Tensor __{name}__.Scalar "
    f"bitwise_{name}.Tensor bitwise_{name}.Scalar bitwise_{name}.Scalar_Tensor"
    for name in ("and", "or", "xor")
}
_FLOATING = "exp expm1 log log1p sqrt rsqrt tanh erf sigmoid sin cos atan2"


def alike(operation: str, ir: Writer, out: Type, *operands: object) -> Value:
    return ir(operation, *operands)


def floating(operation: str, ir: Writer, out: Type, x: Tensor, *others: object) -> Value:
    """Integers become PyTorch's default dtype, which need not be f32."""
    return ir(operation, x if x.dtype.is_floating_point else ir.cast(x, out.dtype), *others)


def logical(operation: str, ir: Writer, out: Type, *operands: Tensor) -> Value:
    return ir(operation, *(ir.cast(operand, torch.bool) for operand in operands))


for _name, _overloads in _ALIKE.items():
    converts_pointwise(_overloads)(partial(alike, _name))
for _name in _FLOATING.split():
    converts_pointwise(_name)(partial(floating, _name))
converts_pointwise("copysign.Tensor copysign.Scalar")(partial(floating, "copysign"))
for _name in ("and", "or", "xor", "not"):
    converts_pointwise(f"logical_{_name}")(partial(logical, _name))


def _scaled(ir: Writer, out: Type, x: object, alpha: object) -> object:
    if alpha == 1:
        return x
    if out.dtype == torch.bool:
        return ir("mul", x, bool(alpha))
    return ir("mul", ir.cast(x, out.dtype) if isinstance(x, Tensor) else x, alpha)


@converts_pointwise("add.Tensor add.Scalar")
def add(ir: Writer, out: Type, a: object, b: object, alpha: object) -> Value:
    return ir("add", a, _scaled(ir, out, b, alpha))


@converts_pointwise("sub.Tensor sub.Scalar")
def sub(ir: Writer, out: Type, a: object, b: object, alpha: object) -> Value:
    return ir("sub", a, _scaled(ir, out, b, alpha))


@converts_pointwise("rsub.Tensor rsub.Scalar")
def rsub(ir: Writer, out: Type, a: object, b: object, alpha: object) -> Value:
    return sub(ir, out, b, a, alpha)


@converts_pointwise("fma", "prims")
def fma(ir: Writer, out: Type, a: object, b: object, c: object) -> Value:
    """Dynamo writes `lerp` and `addcmul` with it, which eager computes as a product and a sum."""
    return ir("add", ir("mul", a, b), c)


def truncated_quotient(ir: Writer, a: object, b: object) -> Value:
    """Of integers, towards zero."""
    return ir("floordiv", ir("sub", a, ir("fmod", a, b)), b)


@converts_pointwise("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor")
def div(ir: Writer, out: Type, a: Any, b: Any, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return ir("floordiv", a, b)
    if rounding_mode == "trunc":
        is_float = out.dtype.is_floating_point
        return ir("trunc", ir("div", a, b)) if is_float else truncated_quotient(ir, a, b)
    return floating("div", ir, out, a, b) if isinstance(a, Tensor) else ir("div", a, b)


@converts_pointwise("isnan")
def isnan(ir: Writer, out: Type, x: Tensor) -> Value:
    return ir("ne", x, x)


@converts_pointwise("reciprocal")
def reciprocal(ir: Writer, out: Type, x: Tensor) -> Value:
    return ir("div", 1.0, ir.cast(x, out.dtype))


@converts_pointwise("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(ir: Writer, out: Type, base: object, exponent: object) -> Value:
    # PyTorch's own special cases, which differ from `pow` at -0 and -inf.
    if isinstance(base, Tensor) and out.dtype.is_floating_point and exponent in (0.5, -0.5):
        return ir("sqrt" if exponent == 0.5 else "rsqrt", ir.cast(base, out.dtype))
    if isinstance(base, Tensor) and exponent == 2:
        base = ir.cast(base, out.dtype)
        return ir("mul", base, base)
    return ir("pow", base, exponent)


@converts_pointwise("clamp clamp.Tensor hardtanh")
def clamp(ir: Writer, out: Type, x: Tensor, low: object, high: object) -> Value:
    value: Value = ir.cast(x, out.dtype)
    for operation, bound in (("maximum", low), ("minimum", high)):
        if isinstance(bound, float) and not out.dtype.is_floating_point:
            bound = int(bound)
        value = value if bound is None else ir(operation, value, bound)
    return value


@converts_pointwise("where.self where.ScalarSelf where.ScalarOther where.Scalar")
def where(ir: Writer, out: Type, condition: Tensor, a: object, b: object) -> Value:
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        a = ir("full", a, type=Type(out.dtype, ()))
    return ir("where", ir.cast(condition, torch.bool), a, b)


@converts_pointwise("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(ir: Writer, out: Type, x: Tensor, mask: Tensor, fill: object) -> Value:
    """The fill takes the dtype of `x`, and does not promote it."""
    if isinstance(fill, Tensor):
        fill = ir.cast(fill, out.dtype)
    elif not out.dtype.is_floating_point:
        fill = ir("full", fill, type=Type(out.dtype, ()))
    return ir("where", mask, fill, x)


@converts_pointwise("gelu")
def gelu(ir: Writer, out: Type, x: Tensor, approximate: str) -> Value:
    return ir("gelu", x, approximate=None if approximate == "none" else approximate)


@converts_pointwise("silu")
def silu(ir: Writer, out: Type, x: Tensor) -> Value:
    wide = widened(ir, x)
    return narrowed(ir, out, ir("mul", wide, ir("sigmoid", wide)), wide.dtype)


def _convert(ir: Writer, out: Type, x: Tensor, copy: bool) -> Value:
    return pointwise(to_copy, ir, out, x) if copy or x.dtype != out.dtype else x


@converts_view("to.dtype to.other")
def to(ir: Writer, out: Type, x: Tensor, like: object, _: bool, copy: bool, __: object) -> Value:
    return _convert(ir, out, x, copy)


@converts_view("to.device")
def to_device(ir: Writer, out: Type, x: Tensor, device: object, *rest: Any) -> Value:
    return to(ir, out, x, *rest)


@converts_view("to.dtype_layout type_as")
def to_layout(ir: Writer, out: Type, x: Tensor, *_: Any, copy: bool = False, **__: Any) -> Value:
    return _convert(ir, out, x, copy)


@converts_pointwise("_to_copy clone contiguous")
@converts_pointwise("convert_element_type", "prims")
def to_copy(ir: Writer, out: Type, x: Tensor, *__: object, **_: object) -> Value:
    return ir("copy", x) if x.dtype == out.dtype else ir.cast(x, out.dtype)
