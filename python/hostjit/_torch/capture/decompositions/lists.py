"""The `_foreach` operations, with which optimizers work: each is its namesake, tensor by tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hostjit._torch import compat
from hostjit._torch.capture.decompositions.table import OWN_DECOMPOSITIONS

_NAMESAKES = """
    abs acos add asin atan ceil clamp_max clamp_min clone cos cosh div erf erfc exp expm1 floor frac
    lerp lgamma log log10 log1p log2 max mm mul neg pow reciprocal round rsqrt sigmoid sign sin sinh
    sqrt sub tan tanh trunc
"""


def _norm(x: Tensor, ord: float = 2, dtype: torch.dtype | None = None) -> Any:
    return torch.linalg.vector_norm(x, ord, dtype=dtype)


_FOR_ONE: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _NAMESAKES.split()},
    "addcdiv": lambda x, top, bottom, value=1: torch.addcdiv(x, top, bottom, value=value),
    "addcmul": lambda x, left, right, value=1: torch.addcmul(x, left, right, value=value),
    "copy": lambda x, source, non_blocking=False: torch.ops.aten.copy(x, source),
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": _norm,
    "powsum": lambda x, ord=2, dtype=None: x.to(dtype or x.dtype).abs().pow(ord).sum(),
    "zero": torch.zeros_like,
}


def _for_each(name: str, *args: Any, **kwargs: Any) -> Any:
    function = _FOR_ONE[name.removesuffix("_")]
    if name.startswith("addc") and isinstance(args[-1], Tensor):
        # One tensor holds a factor for each member.
        return NotImplemented
    count = next(len(it) for it in args if isinstance(it, list | tuple))
    columns = [it if isinstance(it, list | tuple) else [it] * count for it in args]
    rows = zip(*columns, strict=True)
    if not name.endswith("_"):
        return [function(*row, **kwargs) for row in rows]
    for row in rows:
        row[0].copy_(function(*row, **kwargs))
    return None


for _operation in compat.all_operator_names():
    _packet, _, _overload = _operation.removeprefix("aten::").partition(".")
    _name = _packet.removeprefix("_foreach_")
    if _name != _packet and _name.removesuffix("_") in _FOR_ONE and "out" not in _overload:
        _each = getattr(getattr(torch.ops.aten, _packet), _overload or "default")
        OWN_DECOMPOSITIONS[_each] = partial(_for_each, _name)
