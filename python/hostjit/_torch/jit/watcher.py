"""Sees the calls of a traced function that reach no dispatcher, or reach it too late."""

import inspect
from typing import Any

import torch
from torch import Tensor

from hostjit._errors import ProgramError
from hostjit._torch import compat
from hostjit._torch.jit.recorder import JitRecorder


class Watcher(torch.overrides.TorchFunctionMode):
    _READS = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__repr__, Tensor.__format__)

    def __init__(self, recorder: JitRecorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._data: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._READS:
            raise ProgramError(
                "this reads a tensor's values in Python, which a trace does not have: return the "
                "tensor, and do that outside"
            )
        if func == Tensor.data.__get__:  # type: ignore[attr-defined]
            alias = func(*args)
            self._data[id(alias)] = args[0], alias
            return alias
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            # As in `w.data -= step`.
            if self._data.get(id(args[1]), [None])[0] is args[0]:
                return None
            raise ProgramError("an assignment to .data would be lost: use .data.copy_(…)")
        if func is compat.is_all_true or (func is Tensor.__bool__ and _is_called_by_constraint()):
            # How `torch.distributions` checks its arguments.
            compat.assert_async(args[0].all(), "a distribution's parameter or value is not valid")
            return True
        if func in (Tensor.backward, torch.autograd.backward, torch.autograd.grad):
            self._recorder.has_run_backward = True
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            return _index(func, *args)
        return func(*args, **(kwargs or {}))


def _is_called_by_constraint() -> bool:
    return inspect.stack(0)[2].frame.f_globals is vars(torch.distributions.constraints)


def _index(func: Any, tensor: Tensor, index: Any, *value: Any) -> Any:
    """PyTorch would read an index of rank 0 in Python."""
    parts = index if isinstance(index, tuple) else (index,)

    def is_number(part: Any) -> bool:
        return (
            isinstance(part, Tensor) and not part.ndim and part.dtype in (torch.int32, torch.int64)
        )

    numbers = [it.item() if is_number(it) else it for it in parts]
    if all(map(lambda a, b: a is b, numbers, parts)):
        return func(tensor, index, *value)
    dim, rest = 0, []
    for at, part in enumerate(parts):
        if is_number(part):
            tensor = tensor.select(dim, numbers[at])
            continue
        rest.append(part)
        taken = [
            it.ndim if getattr(it, "dtype", None) == torch.bool else it is not None
            for it in parts[at:]
        ]
        dim = tensor.ndim - sum(taken[1:]) if part is Ellipsis else dim + taken[0]
    return func(tensor, tuple(rest), *value)
