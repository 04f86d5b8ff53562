"""Where PyTorch's tracing differs from its kernels, or assumes more of sizes than they do."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from hostjit._torch import compat

aten = torch.ops.aten

_INTERPOLATE = inspect.signature(F.interpolate)
_RESIZES = {
    aten.upsample_nearest1d.vec: "nearest",
    aten.upsample_nearest2d.vec: "nearest",
    aten.upsample_nearest3d.vec: "nearest",
    aten.upsample_linear1d.vec: "linear",
    aten.upsample_bilinear2d.vec: "bilinear",
    aten.upsample_trilinear3d.vec: "trilinear",
}


@contextlib.contextmanager
def applied() -> Iterator[None]:
    with pooling_without_guards(), _integer_counts(), _Resizing():
        yield


def pooling_without_guards() -> contextlib.AbstractContextManager[None]:
    """With `ceil_mode`, PyTorch branches on whether the last window would start in the padding."""

    def wrap(count: Callable[..., Any]) -> Callable[..., Any]:
        def windows(
            size: Any, width: Any, left: Any, right: Any, step: Any, gap: Any, ceil_mode: bool
        ) -> Any:
            if ceil_mode:
                right = right + min(step - 1, gap * (width - 1) - right)
            return count(size, width, left, right, step, gap, False)

        return windows

    return compat.wrapping(compat.meta_kernels, "pooling_output_shape_pad_lr", wrap)


def _integer_counts() -> contextlib.AbstractContextManager[None]:
    """PyTorch 2.11 traces the indices and counts of `unique` with the dtype of its values."""

    def wrap(unique: Callable[..., Any]) -> Callable[..., Any]:
        def corrected(*args: Any, **kwargs: Any) -> Any:
            values, *rest = unique(*args, **kwargs)
            return values, *(it.new_empty(it.shape, dtype=torch.int64) for it in rest)

        return corrected

    return compat.wrapping(compat.fake_kernels, "_unique", wrap)


class _Resizing(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.interpolate:
            call = _INTERPOLATE.bind(*args, **kwargs)
            call.apply_defaults()
            given = call.arguments
            if given["scale_factor"] is not None and not given["recompute_scale_factor"]:
                given["scale_factor"] = _scales(
                    given["input"], given["scale_factor"], given["mode"]
                )
            return func(**given)
        if func in _RESIZES and not kwargs and args[-1] is not None:
            return func(*args[:-1], _scales(args[0], args[-1], _RESIZES[func]))
        return func(*args, **kwargs)


def _scales(x: torch.Tensor, scales: Any, mode: str) -> Any:
    """Those that eager PyTorch goes by. Some of its CPU kernels ignore a scale that turns out to
    keep a size, or to double it."""
    sizes = x.shape[2:]
    each: Sequence[Any] = scales if isinstance(scales, list | tuple) else [scales] * len(sizes)
    if len(each) != len(sizes) or not (mode == "nearest" or mode.endswith("linear")):
        return scales
    results = [torch.sym_int(size * scale) for size, scale in zip(sizes, each, strict=True)]

    def effective(size: Any, scale: Any, result: Any) -> Any:
        for whole in (1, 2) if mode == "nearest" else (1,):
            if (
                whole < scale < whole + 1
                and result == whole * size
                and _has_shortcuts(x, results, mode)
            ):
                return float(whole)
        return scale

    return list(map(effective, sizes, each, results)) if x.device.type == "cpu" else scales


def _has_shortcuts(x: torch.Tensor, results: list[Any], mode: str) -> bool:
    """Of the kernels for `nearest`, only the one for small images, or channels that are last."""
    if mode != "nearest" or (x.ndim == 4 and sum(results) <= 128):
        return True
    layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    return x.ndim > 3 and x.is_contiguous(memory_format=layout) and x.shape[1] > 3
