"""Records the branches that a model's own code takes on dynamic sizes.

PyTorch traces as if each dynamic size were at least 2, and keeps no guard for a branch which that
settles, such as `if x.shape[0] == 1`. Its graph is then wrong for a batch of 1.
"""

import contextlib
import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

import sympy
import torch

_SYMBOL_MODULES = (
    "torch",
    "torch.fx.experimental.sym_node",
    "torch.fx.experimental.symbolic_shapes",
)


@contextlib.contextmanager
def watch(module: torch.nn.Module) -> Iterator[list[sympy.Basic]]:
    """Gives the list to which each condition that held is added while `module` is traced."""
    conditions: list[sympy.Basic] = []

    def attach(*_: object) -> None:
        fake_mode = torch._guards.detect_fake_mode()
        if fake_mode is not None and fake_mode.shape_env is not None:
            _listen(fake_mode.shape_env, conditions, stack)

    with contextlib.ExitStack() as stack:
        stack.enter_context(module.register_forward_pre_hook(attach, prepend=True))
        yield conditions


def _listen(shape_env: Any, conditions: list[sympy.Basic], stack: contextlib.ExitStack) -> None:
    """The shape environment belongs to this one trace, so nothing else is affected."""
    if "evaluate_sym_node" in vars(shape_env):
        return
    evaluate = shape_env.evaluate_sym_node

    def evaluate_and_record(node: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = evaluate(node, *args, **kwargs)
        if node.pytype is bool and _is_branch_of_model(inspect.currentframe(), node.expr):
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


def _is_branch_of_model(frame: FrameType | None, test: sympy.Basic) -> bool:
    """PyTorch's own tests choose among layouts and equal algorithms, which changes no result."""
    frame = frame.f_back if frame else None
    while frame is not None and frame.f_globals.get("__name__") in _SYMBOL_MODULES:
        frame = frame.f_back
    if frame is None:
        return False
    # Dynamo takes the model's branches for it inside a `cond` or a loop. Its guards have no module.
    if frame.f_code.co_qualname == "SymNodeVariable.evaluate_expr":
        return True
    if frame.f_globals.get("__name__", "torch.").startswith("torch."):
        return False
    return not _is_moot_test_for_causality(frame, test)


def _is_moot_test_for_causality(frame: FrameType, test: sympy.Basic) -> bool:
    """Transformers computes `q_length > 1 and attention_mask is None and is_causal`, from the left.
    Where the rest is false, as in every encoder, the length decides nothing."""
    if frame.f_globals.get("__name__") != "transformers.integrations.sdpa_attention":
        return False
    known = frame.f_locals
    is_moot = known.get("attention_mask") is not None or known.get("is_causal") is False
    return is_moot and isinstance(test, sympy.StrictGreaterThan) and test.rhs == 1
