"""Importing this fills the table of conversions."""

from hostjit._onnx.operators import (  # noqa: F401
    contrib,
    control,
    creation,
    elementwise,
    indexing,
    linear,
    normalization,
    quantized,
    random,
    recurrent,
    reductions,
    resampling,
    selection,
    shaping,
    signals,
    windows,
)
