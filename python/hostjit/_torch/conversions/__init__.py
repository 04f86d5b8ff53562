"""The table of conversions from ATen operations to IR."""

from hostjit._torch.conversions import (
    attention,
    creation,
    elementwise,
    indexing,
    layers,
    reductions,
    views,
)
from hostjit._torch.conversions.table import CONVERSIONS

__all__ = [
    "CONVERSIONS",
    "attention",
    "creation",
    "elementwise",
    "indexing",
    "layers",
    "reductions",
    "views",
]
