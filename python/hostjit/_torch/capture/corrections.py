"""Where PyTorch's tracing differs from its kernels, or assumes more of sizes than they do."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from hostjit._torch import compat


@contextlib.contextmanager
def applied() -> Iterator[None]:
    with pooling_without_guards(), _integer_counts(), _eagers_scales():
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


@contextlib.contextmanager
def _eagers_scales() -> Iterator[None]:
    """Every overload of a resize is decomposed by one of these two functions."""

    def nearest(resize: Callable[..., Any]) -> Callable[..., Any]:
        def corrected(x: torch.Tensor, sizes: Any, scales: Any, exact: bool = False) -> Any:
            return resize(
                x, sizes, scales if exact else _scales(x, sizes, scales, "nearest"), exact
            )

        return corrected

    def linear(resize: Callable[..., Any]) -> Callable[..., Any]:
        def corrected(x: torch.Tensor, sizes: Any, align_corners: bool, scales: Any) -> Any:
            return resize(x, sizes, align_corners, _scales(x, sizes, scales, "linear"))

        return corrected

    with (
        compat.wrapping(compat.decompositions, "_upsample_nearest", nearest),
        compat.wrapping(compat.decompositions, "_upsample_linear", linear),
    ):
        yield


def _scales(x: torch.Tensor, results: Sequence[Any], scales: Any, mode: str) -> Any:
    """Those that eager PyTorch goes by. Some of its CPU kernels ignore a scale that turns out to
    keep a size, or to double it."""

    def effective(size: Any, scale: Any, result: Any) -> Any:
        for whole in (1, 2) if mode == "nearest" else (1,):
            is_near = scale is not None and whole < scale < whole + 1
            if is_near and result == whole * size and _has_shortcuts(x, results, mode):
                return float(whole)
        return scale

    return list(map(effective, x.shape[2:], scales, results)) if x.device.type == "cpu" else scales


def _has_shortcuts(x: torch.Tensor, results: Sequence[Any], mode: str) -> bool:
    """Of the kernels for `nearest`, only the one for small images, or channels that are last."""
    if mode != "nearest" or (x.ndim == 4 and sum(results) <= 128):
        return True
    layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    return x.ndim > 3 and x.is_contiguous(memory_format=layout) and x.shape[1] > 3
