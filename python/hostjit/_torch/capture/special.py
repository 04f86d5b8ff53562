"""`lgamma` and `digamma`, which the densities of `torch.distributions` need, computed in `f64`."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# The asymptotic series are accurate to `f64` from this on.
_SHIFT = 10
# The Bernoulli numbers B2, B4, ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def _series(z: Tensor, coefficients: list[float]) -> Any:
    total: Any = 0.0
    inverse = 1 / (z * z)
    for coefficient in reversed(coefficients):
        total = (total + coefficient) * inverse
    return total


def _reflected(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    wide = x.double()
    return wide, torch.where(wide < 0, 1 - wide, wide), math.pi * (wide - wide.round())


def _lgamma(x: Tensor) -> Tensor:
    wide, z, angle = _reflected(x)
    near = z.clamp(max=_SHIFT)
    steps = torch.where(
        z < _SHIFT, math.prod((near + it for it in range(1, _SHIFT)), start=near), 1
    )
    z = torch.where(z < _SHIFT, z + _SHIFT, z)
    tail = z * _series(z, [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)])
    value = (z - 0.5) * (z.log() - 1) + (math.log(math.tau) - 1) / 2 + tail - steps.log()
    value = torch.where(wide < 0, (math.pi / angle.sin().abs()).log() - value, value)
    value = torch.where((wide == 1) | (wide == 2), 0, torch.where(wide.isinf(), math.inf, value))
    return value.to(torch.result_type(x, 1.0))


def _digamma(x: Tensor) -> Tensor:
    wide, z, angle = _reflected(x)
    steps, z = sum(1 / (z + it) for it in range(_SHIFT)), z + _SHIFT
    tail = _series(z, [b / (2 * n) for n, b in enumerate(_BERNOULLI, 1)])
    value = z.log() - 0.5 / z - tail - steps
    below = torch.where(angle == 0, math.nan, value - math.pi / angle.tan())
    return torch.where(wide < 0, below, value).to(torch.result_type(x, 1.0))


SPECIAL: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.lgamma.default: _lgamma,
    torch.ops.aten.digamma.default: _digamma,
}
