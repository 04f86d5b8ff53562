"""Records the branches that a model's own code takes on dynamic sizes.

PyTorch traces as if each dynamic size were at least 2, and keeps no guard for a branch which that
settles, such as `if x.shape[0] == 1`. Its graph is then wrong for a batch of 1.
"""

import contextlib
import functools
import inspect
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

import sympy
import torch

from hostjit._torch import compat
from hostjit._torch.compat import pytree


@contextlib.contextmanager
def watch(module: torch.nn.Module) -> Iterator[list[sympy.Basic]]:
    """Gives the list to which each condition that held is added while `module` is traced."""
    conditions: list[sympy.Basic] = []
    heard: list[Any] = []

    def attach(_: object, args: Any, kwargs: Any) -> None:
        leaves = pytree.tree_leaves((args, kwargs))
        numbers = (
            it for leaf in leaves for it in (leaf.shape if torch.is_tensor(leaf) else [leaf])
        )
        size: Any = next((it for it in numbers if isinstance(it, torch.SymInt)), None)
        if size is not None and size.node.shape_env not in heard:
            heard.append(size.node.shape_env)
            stack.enter_context(listening(size, conditions, tested))

    with contextlib.ExitStack() as stack:
        tested = stack.enter_context(_watch_regions())
        stack.enter_context(
            module.register_forward_pre_hook(attach, prepend=True, with_kwargs=True)
        )
        yield conditions


@contextlib.contextmanager
def listening(
    size: torch.SymInt,
    conditions: list[sympy.Basic],
    tested: Collection[int] = (),
    only_python: bool = False,
) -> Iterator[None]:
    """Meanwhile adds each condition that held of this size, or of another of its trace. With
    `only_python`, not those that PyTorch's C++ asks for the model, as in `contiguous()`."""
    with _listening(size.node.shape_env, conditions, tested, only_python):
        _check_hearing(size, conditions)
        yield


@contextlib.contextmanager
def _watch_regions() -> Iterator[set[int]]:
    """Dynamo traces the body of a `cond` or a loop with symbols of its own. This gives the example
    values of those at which a branch there might go the other way for a size of 1."""
    tested: set[int] = set()

    def evaluate_and_record(variable: Any, evaluate: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = evaluate(variable, *args, **kwargs)
        if isinstance(variable.sym_num, torch.SymBool):
            node: Any = variable.sym_num.node
            test, values = node.expr, node.shape_env.backed_var_to_val
            for symbol in test.free_symbols & values.keys():
                if test.xreplace({**values, symbol: sympy.Integer(1)}) != sympy.sympify(outcome):
                    tested.add(int(values[symbol]))
        return outcome

    def wrap(evaluate: Any) -> Any:
        return functools.partialmethod(evaluate_and_record, evaluate)

    with compat.wrapping(compat.SymNodeVariable, "evaluate_expr", wrap):
        yield tested


def _listening(
    shape_env: Any, conditions: list[sympy.Basic], tested: Collection[int], only_python: bool
) -> contextlib.AbstractContextManager[None]:
    """The shape environment belongs to this one trace, so nothing else is affected."""

    def evaluate_and_record(evaluate: Any, node: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = evaluate(node, *args, **kwargs)
        frame = _caller(inspect.currentframe()) if node.pytype is bool else None
        if frame is None or (
            only_python and not _is_asked_by_python(inspect.currentframe(), frame)
        ):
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

    return compat.wrapping(
        shape_env, "evaluate_sym_node", lambda it: functools.partial(evaluate_and_record, it)
    )


def _check_hearing(size: torch.SymInt, conditions: list[sympy.Basic]) -> None:
    """Takes a branch as a model would. If it goes unheard, so would the model's."""
    count = len(conditions)
    if size > size - 1 and len(conditions) == count:
        compat.refuse("a ShapeEnv.evaluate_sym_node that hears of each branch on a size")
    del conditions[count:]


def _conditions(test: sympy.Basic, outcome: bool, shape_env: Any) -> list[sympy.Basic]:
    if test.free_symbols:
        return [test if outcome else sympy.Not(test)]
    # SymPy has settled it, perhaps by taking a size to be positive. Which one is no longer known.
    sizes = [it for it in shape_env.var_to_range if it.is_positive]
    return [sympy.true, *(sympy.Ge(it, 1, evaluate=False) for it in sizes)]


def _caller(frame: FrameType | None) -> FrameType | None:
    frame = frame.f_back if frame else None
    while frame is not None and frame.f_globals.get("__name__") in compat.SYMBOL_MODULES:
        frame = frame.f_back
    return frame


def _is_asked_by_python(frame: FrameType | None, caller: FrameType) -> bool:
    while frame is not None and frame.f_back is not caller:
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__") == "torch"


def _is_branch_of_model(frame: FrameType, test: sympy.Basic) -> bool:
    """PyTorch's own tests choose among layouts and equal algorithms, which changes no result."""
    is_pytorch = frame.f_globals.get("__name__", "").startswith("torch.")
    # But these refuse to normalize a lone element.
    is_pytorch &= frame.f_code.co_name not in ("_verify_batch_size", "_verify_spatial_size")
    return not is_pytorch and not _is_moot_test_for_causality(frame, test)


def _is_moot_test_for_causality(frame: FrameType, test: sympy.Basic) -> bool:
    """Transformers computes `q_length > 1 and attention_mask is None and is_causal`, from the left.
    Where the rest is false, as in every encoder, the length decides nothing. Nor does it where it
    only chooses how a lone query shares its keys."""
    if frame.f_globals.get("__name__") != "transformers.integrations.sdpa_attention":
        return False
    known = frame.f_locals
    is_moot = known.get("attention_mask") is not None or known.get("is_causal") is False
    return is_moot and isinstance(test, sympy.StrictGreaterThan | sympy.Eq) and test.rhs == 1
