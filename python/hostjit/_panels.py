"""Lays out a matrix that is quantised already, for `quantized_linear`. See docs/precision.md."""

from typing import Any

import numpy as np

PANEL, SUBGROUP, ZERO = 16, 32, 128


def encode(codes: Any, scales: Any, group: int, may_narrow: bool = True) -> tuple[str, Any]:
    """The format and the bytes, for signed codes `[N, K]` and a scale for each group of them."""
    n, k = codes.shape
    codes = np.pad(codes.astype(np.int16), ((0, -n % PANEL), (0, -k % min(group, 64)))) + ZERO
    scales = np.pad(scales.astype(np.float32), ((0, -n % PANEL), (0, 0)))
    panels = len(codes) // PANEL
    # By panel, subgroup, line, row and byte.
    lines = codes.astype(np.uint8).reshape(panels, PANEL, -1, SUBGROUP // 4, 4)
    lines = lines.transpose(0, 2, 3, 1, 4)
    count = lines.shape[1]
    format, parts = "int8", lines.reshape(panels, count, -1)
    if may_narrow:
        least = lines.min((2, 4), keepdims=True)
        if (nibbles := lines - least).max() < 16:
            levels = np.concatenate([np.ones_like(least), least], 4)
            pairs = nibbles[:, :, 0::2] + 16 * nibbles[:, :, 1::2]
            format = "int4"
            parts = np.concatenate([it.reshape(panels, count, -1) for it in (levels, pairs)], 2)
    headers = scales.reshape(panels, PANEL, -1).transpose(2, 0, 1).copy().view(np.uint8)
    step = group // SUBGROUP
    groups = (parts[:, at : at + step].reshape(panels, -1) for at in range(0, count, step))
    pieces = [it for pair in zip(headers, groups, strict=True) for it in pair]
    return format, np.concatenate(pieces, 1)
