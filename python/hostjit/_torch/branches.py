"""Records the branches that a model's own code takes on dynamic sizes.

PyTorch traces as if each dynamic size were at least 2, and keeps no guard for a branch which that
settles, such as `if x.shape[0] == 1`. Its graph is then wrong for a batch of 1.
"""

import contextlib
import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dynamo.variables.tensor import SymNodeVariable

_SYMBOL_MODULES = ("torch", "torch.fx.experimental.sym_node")


@contextlib.contextmanager
def watch(module: torch.nn.Module) -> Iterator[list[sympy.Basic]]:
    """Gives the list to which each condition that held is added while `module` is traced."""
    conditions: list[sympy.Basic] = []

    def attach(*_: object) -> None:
        fake_mode = torch._guards.detect_fake_mode()
        if fake_mode is not None and fake_mode.shape_env is not None:
            _listen(fake_mode.shape_env, conditions, tested, stack)

    with contextlib.ExitStack() as stack:
        tested = stack.enter_context(_watch_regions())
        stack.enter_context(module.register_forward_pre_hook(attach, prepend=True))
        yield conditions


@contextlib.contextmanager
def _watch_regions() -> Iterator[set[int]]:
    """Dynamo traces the body of a `cond` or a loop with symbols of its own. This gives the example
    values of those at which a branch there might go the other way for a size of 1."""
    tested: set[int] = set()
    evaluate = SymNodeVariable.evaluate_expr

    def evaluate_and_record(variable: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = evaluate(variable, *args, **kwargs)
        if isinstance(variable.sym_num, torch.SymBool):
            node: Any = variable.sym_num.node
            test, values = node.expr, node.shape_env.backed_var_to_val
            for symbol in test.free_symbols & values.keys():
                if test.xreplace({**values, symbol: sympy.Integer(1)}) != sympy.sympify(outcome):
                    tested.add(int(values[symbol]))
        return outcome

    with mock.patch.object(SymNodeVariable, "evaluate_expr", evaluate_and_record):
        yield tested


def _listen(
    shape_env: Any, conditions: list[sympy.Basic], tested: set[int], stack: contextlib.ExitStack
) -> None:
    """The shape environment belongs to this one trace, so nothing else is affected."""
    if "evaluate_sym_node" in vars(shape_env):
        return
    evaluate = shape_env.evaluate_sym_node

    def evaluate_and_record(node: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = evaluate(node, *args, **kwargs)
        frame = _caller(inspect.currentframe()) if node.pytype is bool else None
        if frame is None:
            return outcome
        if frame.f_code.co_name != "guard" or "__name__" in frame.f_globals:
            is_needed = _is_branch_of_model(frame, node.expr)
        else:
            # A guard of Dynamo's for a region, which asks every size to be at least 2.
            values = shape_env.backed_var_to_val
            is_needed = any(side.xreplace(values) in tested for side in node.expr.args)
        if is_needed:
            conditions.extend(_conditions(node.expr, bool(outcome), shape_env))
        return outcome

    shape_env.evaluate_sym_node = evaluate_and_record
    stack.callback(delattr, shape_env, "evaluate_sym_node")


def _conditions(test: sympy.Basic, outcome: bool, shape_env: Any) -> list[sympy.Basic]:
    if test.free_symbols:
        return [test if outcome else sympy.Not(test)]
    # SymPy has settled it, perhaps by taking a size to be positive. Which one is no longer known.
    return [
        sympy.Ge(size, 1, evaluate=False) for size in shape_env.var_to_range if size.is_positive
    ]


def _caller(frame: FrameType | None) -> FrameType | None:
    frame = frame.f_back if frame else None
    while frame is not None and frame.f_globals.get("__name__") in _SYMBOL_MODULES:
        frame = frame.f_back
    return frame


def _is_branch_of_model(frame: FrameType, test: sympy.Basic) -> bool:
    """PyTorch's own tests choose among layouts and equal algorithms, which changes no result."""
    is_pytorch = frame.f_globals.get("__name__", "").startswith("torch.")
    return not is_pytorch and not _is_moot_test_for_causality(frame, test)


def _is_moot_test_for_causality(frame: FrameType, test: sympy.Basic) -> bool:
    """Transformers computes `q_length > 1 and attention_mask is None and is_causal`, from the left.
    Where the rest is false, as in every encoder, the length decides nothing."""
    if frame.f_globals.get("__name__") != "transformers.integrations.sdpa_attention":
        return False
    known = frame.f_locals
    is_moot = known.get("attention_mask") is not None or known.get("is_causal") is False
    return is_moot and isinstance(test, sympy.StrictGreaterThan) and test.rhs == 1
