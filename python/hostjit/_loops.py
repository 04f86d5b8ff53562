"""`scan`, `while_loop` and `cond`: plain Python, unless `jit` or `from_torch` is tracing."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from hostjit._errors import ProgramError

Progress = Callable[[int, int | None], object]
# A `scan` reports its progress so many times, and a `while_loop` after each so many trips.
REPORTS, TRIPS_A_REPORT = 100, 1000


class _Tracing(threading.local):
    # The recorder of the `jit` that this thread is tracing.
    recorder: Any = None


tracing = _Tracing()


def _front_end() -> Any:
    if tracing.recorder is not None:
        from hostjit._torch.jit import loops

        return loops
    if "torch" in sys.modules and sys.modules["torch"].compiler.is_exporting():
        from hostjit._torch.capture import exported_loops

        return exported_loops
    from hostjit._torch import plain_loops

    return plain_loops


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    *,
    checkpoint: bool = False,
    progress: Progress | None = None,
) -> tuple[Any, Any]:
    """Runs `carry, y = body(carry, x)` for each row of `xs`, and gives the last carry and the `y`s.

    With `checkpoint`, a gradient under `jit` stores about twice the square root of the carries, and
    recomputes the rest. `progress(done, total)` is called about a hundred times.
    """
    if progress is not None and not callable(progress):
        raise ProgramError("progress must be a function of the trips done and their total")
    carry, ys = _front_end().scan(body, init, xs, length, reverse, checkpoint, progress)
    return carry, ys


def while_loop(
    condition: Callable[[Any], Any],
    body: Callable[[Any], Any],
    init: Any,
    *,
    progress: Progress | None = None,
) -> Any:
    """Runs `state = body(state)` while `condition(state)` holds.

    `progress(done, None)` is called after each thousand trips.
    """
    return _front_end().while_loop(condition, body, init, progress)


def cond(
    predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands)` or `if_false(*operands)`, by a tensor of one element."""
    if isinstance(predicate, int):
        return (if_true if predicate else if_false)(*operands)
    return _front_end().cond(predicate, if_true, if_false, operands)
