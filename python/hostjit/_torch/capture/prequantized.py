"""Lets layers that torchao has quantised run on hostjit's kernels, with their own codes."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hostjit._errors import ProgramError
from hostjit._panels import SUBGROUP, ZERO, encode

_GROUP = 128
_BYTES = "quantized_weight"


@torch.library.custom_op("hostjit::quantized_linear", mutates_args=())
def _linear(x: Tensor, weight: Tensor, format: str, group: int, columns: int) -> Tensor:
    raise ProgramError("hostjit::quantized_linear is only for tracing")


@_linear.register_fake
def _(x: Tensor, weight: Tensor, format: str, group: int, columns: int) -> Tensor:
    return x.new_empty(*x.shape[:-1], columns)


@contextlib.contextmanager
def traceable(module: object) -> Iterator[None]:
    """Meanwhile, each such layer has plain weights, and a trace of a `Linear` has their bytes."""
    layers = list(module.named_modules()) if isinstance(module, nn.Module) else []
    with contextlib.ExitStack() as undo:
        for name, layer in layers:
            if type(layer).__module__.startswith("torch.ao.nn.quantized"):
                raise ProgramError(
                    f"{name or 'the module'} was quantised by torch.ao, and cannot be exported: "
                    'give from_torch the float model, with precision="int8"'
                )
            weight: Any = dict(layer.named_parameters(recurse=False)).get("weight")
            if not type(weight).__module__.startswith("torchao"):
                continue
            codes, scales, group = _read(f"{name}.weight".lstrip("."), weight)
            plain = codes * scales.repeat_interleave(group, 1)[:, : codes.shape[1]]
            undo.callback(setattr, layer, "weight", weight)
            layer.weight = nn.Parameter(plain.to(weight.dtype), requires_grad=False)
            if type(layer).forward is nn.Linear.forward and "forward" not in vars(layer):
                format, data = encode(codes.numpy(force=True), scales.numpy(force=True), group)
                layer.register_buffer(_BYTES, torch.from_numpy(data).to(codes.device))
                undo.callback(delattr, layer, _BYTES)
                vars(layer)["forward"] = partial(_forward, layer, format, group)
                undo.callback(delattr, layer, "forward")
        yield


def _forward(layer: Any, format: str, group: int, input: Tensor) -> Tensor:
    if not torch.compiler.is_exporting():
        return nn.Linear.forward(layer, input)
    y: Tensor = _linear(input.float(), getattr(layer, _BYTES), format, group, layer.out_features)
    return (y if layer.bias is None else y + layer.bias).to(input.dtype)


def _read(name: str, weight: Any) -> tuple[Tensor, Tensor, int]:
    """The codes less their zero points, the scale of each group of them, and its size."""
    kind = type(weight).__name__

    def refusal(reason: str) -> ProgramError:
        return ProgramError(
            f"from_torch cannot take the weight {name}, {reason}: use torchao's Int8 or Intx "
            "configurations, or the float model with precision="
        )

    if kind not in ("Int8Tensor", "IntxUnpackedToInt8Tensor") or weight.ndim != 2:
        raise refusal(f"which is a {kind} of rank {weight.ndim}")
    if getattr(weight, "act_pre_scale", None) is not None:
        raise refusal("which scales its activations")
    (n, k), (height, width) = weight.shape, weight.block_size
    group = _GROUP if width >= k else math.gcd(width, _GROUP)
    if group < SUBGROUP:
        raise refusal(f"whose groups of {width} are no multiple of {SUBGROUP}")

    def spread(blocks: Tensor, step: int) -> Tensor:
        blocks = blocks.reshape(-(-n // height), -1)
        return blocks[torch.arange(n)[:, None] // height, torch.arange(0, k, step) // width]

    codes = weight.qdata.short()
    if weight.zero_point is not None:
        codes = codes - spread(weight.zero_point, 1).short()
    if codes.min() < -ZERO or codes.max() >= ZERO:
        raise refusal("whose zero points take its codes beyond 8 bits")
    return codes, spread(weight.scale, group).float(), group
