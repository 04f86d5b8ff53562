"""What tracing assumed of the sizes, as conditions to check at each call."""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy

from hostjit._errors import ProgramError
from hostjit._torch import compat
from hostjit._torch.capture.tracing import Trace

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: compat.size_functions.FloorDiv,
    ast.Mod: compat.size_functions.PythonMod,
    ast.USub: operator.neg,
    ast.Not: sympy.Not,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
    ast.Eq: sympy.Eq,
    ast.NotEq: sympy.Ne,
    ast.Lt: sympy.Lt,
    ast.LtE: sympy.Le,
    ast.Gt: sympy.Gt,
    ast.GtE: sympy.Ge,
}
_FUNCTIONS = {
    "max": compat.size_functions.Max,
    "min": compat.size_functions.Min,
    "torch.sym_max": compat.size_functions.Max,
    "torch.sym_min": compat.size_functions.Min,
}


class Wording(sympy.printing.StrPrinter):  # type: ignore[misc]
    """Prints a condition as Python, with the text's names for its symbols."""

    def __init__(self, names: dict[sympy.Symbol, str]) -> None:
        super().__init__()
        self.names = names

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return self.names[symbol]

    def _print_Relational(self, relation: sympy.Rel) -> str:
        return f"{self._print(relation.lhs)} {relation.rel_op} {self._print(relation.rhs)}"


def range_conditions(trace: Trace) -> Iterator[sympy.Basic]:
    for size, bounds in trace.program.range_constraints.items():
        # Tracing gives sizes a lower bound of 2 by itself, which PyTorch does not enforce either.
        if bounds.lower.is_Integer and bounds.lower > 2:
            yield sympy.Ge(size, bounds.lower, evaluate=False)
        if bounds.upper.is_Integer:
            yield sympy.Le(size, bounds.upper, evaluate=False)


def traced_conditions(trace: Trace, shape_env: Any) -> Iterator[sympy.Basic]:
    yield from (shape_env.replace(guard.expr) for guard in shape_env.guards)
    for condition in trace.branches:
        if isinstance(condition, sympy.Rel):
            # Evaluating it would let SymPy settle that a size is at least 1.
            yield condition.func(*map(shape_env.replace, condition.args), evaluate=False)
        else:
            yield shape_env.replace(condition)


def stored_conditions(trace: Trace, sizes: Mapping[str, Any]) -> Iterator[sympy.Basic]:
    """A program that was saved and loaded has its guards only as Python text. `sizes` has the
    arguments' sizes by their spelling in that text."""
    for code in compat.stored_guards(trace.program):
        try:
            yield _evaluate(ast.parse(code, mode="eval").body, sizes)
        except (KeyError, SyntaxError):
            raise ProgramError(f"from_torch cannot check the export's guard {code}") from None


def _evaluate(node: ast.expr, sizes: Mapping[str, Any]) -> Any:
    def apply(function: Callable[..., Any], *operands: ast.expr) -> Any:
        return function(*(_evaluate(operand, sizes) for operand in operands))

    match node:
        case ast.Constant(int(value)):
            return sympy.sympify(value)
        case ast.UnaryOp(kind, operand):
            return apply(_OPERATORS[type(kind)], operand)
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]):
            return apply(_OPERATORS[type(kind)], left, right)
        case ast.BoolOp(kind, operands):
            return apply(_OPERATORS[type(kind)], *operands)
        case ast.Call(function, operands):
            return apply(_FUNCTIONS[ast.unparse(function)], *operands)
    return sympy.sympify(sizes[ast.unparse(node)])
