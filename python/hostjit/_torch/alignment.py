"""Tensors at addresses that their dtype does not divide, which compiled code does not take.

Weights are such when they are mapped from a safetensors file whose header has an odd length.
"""

from collections.abc import Sequence
from typing import Any

import torch


def _is_misaligned(argument: Any) -> bool:
    return isinstance(argument, torch.Tensor) and argument.data_ptr() % argument.element_size() != 0


def aligned(argument: Any) -> Any:
    return argument.detach().clone() if _is_misaligned(argument) else argument


def realigned(arguments: Sequence[Any], may_copy: bool) -> list[Any] | None:
    """Arguments for a second try, or None if alignment was not the trouble."""
    if not any(map(_is_misaligned, arguments)):
        return None
    for argument in arguments:
        if isinstance(argument, torch.nn.Parameter) and _is_misaligned(argument):
            # It moves for good, as in `Module.to`: copying weights at each call is too expensive.
            with torch.inference_mode(argument.is_inference()):
                argument.data = aligned(argument)
    return [aligned(argument) if may_copy else argument for argument in arguments]
