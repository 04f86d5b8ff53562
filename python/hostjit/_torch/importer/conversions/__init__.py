"""The table of conversions from ATen operations to IR."""

from hostjit._torch.importer.conversions import (
    attention,
    collectives,
    convolution,
    creation,
    elementwise,
    indexing,
    lapack,
    layers,
    masks,
    normalization,
    pooling,
    random,
    reductions,
    scattering,
    sorting,
    views,
    windows,
)
from hostjit._torch.importer.conversions.table import CONVERSIONS

__all__ = [
    "CONVERSIONS",
    "attention",
    "collectives",
    "convolution",
    "creation",
    "elementwise",
    "indexing",
    "lapack",
    "layers",
    "masks",
    "normalization",
    "pooling",
    "random",
    "reductions",
    "scattering",
    "sorting",
    "views",
    "windows",
]
