"""PyTorch's symbolic sizes, and conditions on them, as IR text."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch

from hostjit._errors import ProgramError

SYMBOLIC_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)

# By the name of the class, SymPy's or PyTorch's. Sizes keep the forms that the compiler can reason
# about; all else is computed by scalar operations.
_SIZE_FORMS = {
    "Add": "{} + {}",
    "Mul": "{}*{}",
    "FloorDiv": "{} / {}",
    "CleanDiv": "{} / {}",
    "Mod": "{0} - {1}*({0} / {1})",
    "Max": "max({}, {})",
    "Min": "min({}, {})",
}
_SCALAR_FORMS = {
    "Add": "add({}, {})",
    "Mul": "mul({}, {})",
    "FloorDiv": "floordiv({}, {})",
    "CleanDiv": "floordiv({}, {})",
    "Mod": "rem({}, {})",
    "PythonMod": "rem({}, {})",
    "Max": "maximum({}, {})",
    "Min": "minimum({}, {})",
    "Pow": "pow({}, {})",
    "PowByNatural": "pow({}, {})",
    "FloatPow": "pow({}, {})",
    "IntTrueDiv": "div({}, {})",
    "FloatTrueDiv": "div({}, {})",
    "Abs": "abs({})",
    "OpaqueUnaryFn_sqrt": "sqrt({})",
    "OpaqueUnaryFn_log": "log({})",
    "OpaqueUnaryFn_exp": "exp({})",
    "ToFloat": "cast({}, dtype=f64)",
    "FloorToInt": "floor({})",
    "CeilToInt": "ceil({})",
    "RoundToInt": "round({})",
    "TruncToFloat": "trunc({})",
    "OpaqueUnaryFn_sin": "sin({})",
    "OpaqueUnaryFn_cos": "cos({})",
    "OpaqueUnaryFn_tanh": "tanh({})",
    "TruncToInt": "cast({}, dtype=i64)",
    "Equality": "eq({}, {})",
    "Unequality": "ne({}, {})",
    "StrictLessThan": "lt({}, {})",
    "LessThan": "le({}, {})",
    "StrictGreaterThan": "gt({}, {})",
    "GreaterThan": "ge({}, {})",
    "And": "and({}, {})",
    "Or": "or({}, {})",
    "Not": "not({})",
}


def expression_of(number: Any) -> Any:
    """A Python number where the value is known, else a SymPy expression."""
    if not isinstance(number, SYMBOLIC_TYPES):
        return number
    expression = number.node.expr
    return number.node.pytype(expression) if not expression.free_symbols else expression


def text_of(
    expression: sympy.Basic, names: Mapping[sympy.Symbol, str], compute: Callable[[str], str]
) -> str:
    """The text of an operand. `compute` writes a scalar operation, and gives its result's name."""

    def bracketed(part: sympy.Basic) -> str:
        text = text_of(part, names, compute)
        return text if text.lstrip("%").replace("_", "").isalnum() else f"({text})"

    if expression in names or expression.is_Symbol:
        return names.get(expression, str(expression))
    if expression.is_Integer:
        return str(expression)
    if expression.is_Number:
        return repr(float(expression))
    if isinstance(expression, sympy.logic.boolalg.BooleanAtom):
        return str(bool(expression)).lower()

    kind, parts = type(expression).__name__, expression.args
    if kind == "Piecewise" and parts[-1].cond is sympy.true:
        chosen = bracketed(parts[-1].expr)
        for value, condition in reversed(parts[:-1]):
            chosen = compute(f"where({bracketed(condition)}, {bracketed(value)}, {chosen})")
        return chosen
    if kind == "Pow" and parts[1].is_Integer and parts[1] > 0:
        kind, parts = "Mul", (parts[0],) * int(parts[1])
    if kind == "PythonMod" and parts[1].is_positive:
        kind = "Mod"
    is_size = kind in _SIZE_FORMS and all(part.is_integer for part in parts)
    if is_size and (kind not in ("FloorDiv", "CleanDiv", "Mod") or parts[1].is_nonnegative):
        return functools.reduce(_SIZE_FORMS[kind].format, map(bracketed, parts))
    if kind not in _SCALAR_FORMS:
        raise ProgramError(f"hostjit cannot compute {expression}, for want of {kind}")
    form, operands = _SCALAR_FORMS[kind], [text_of(part, names, compute) for part in parts]
    if kind in ("FloorToInt", "CeilToInt", "RoundToInt"):
        return compute(_SCALAR_FORMS["TruncToInt"].format(compute(form.format(*operands))))
    if len(operands) == 1:
        return compute(form.format(*operands))
    return functools.reduce(lambda left, right: compute(form.format(left, right)), operands)
