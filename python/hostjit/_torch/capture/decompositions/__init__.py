"""Which operations PyTorch's tracer breaks up, and how: all that the table of conversions lacks.

Nearly all are PyTorch's own decompositions. The rest, in this folder, are written in PyTorch too.
"""

import functools

from hostjit._torch import compat
from hostjit._torch.capture.decompositions import (
    aggregates,
    cells,
    encoders,
    functions,
    gradients,
    linalg,
    lists,
    searches,
    shifts,
)
from hostjit._torch.capture.decompositions.table import OWN_DECOMPOSITIONS, Table, operations_named
from hostjit._torch.importer.conversions import CONVERSIONS

__all__ = [
    "after_autograd",
    "aggregates",
    "cells",
    "encoders",
    "functions",
    "gradients",
    "linalg",
    "lists",
    "searches",
    "shifts",
]

# PyTorch has decompositions of these too, though core ATen keeps them whole.
_BEYOND_CORE = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional
    _native_batch_norm_legit.default _native_batch_norm_legit.no_stats
    _native_batch_norm_legit_functional _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d addmv batch_norm_backward dist elu grid_sampler_2d isinf leaky_relu
    narrow_copy permute_copy round.decimals tril_indices triu_indices unbind_copy
    upsample_bicubic2d upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    upsample_trilinear3d view_copy.default
"""
# Its parts would draw other random numbers than eager PyTorch does.
_KEPT_WHOLE = "bernoulli"


@functools.cache
def after_autograd() -> Table:
    """For AOTAutograd and `make_fx`, which break up composite operations by themselves."""
    core = compat.core_decompositions()
    beyond = compat.get_decompositions(list(operations_named(_BEYOND_CORE)))
    return _not_converted(core | beyond | OWN_DECOMPOSITIONS)


def _not_converted(table: Table) -> Table:
    kept = set(operations_named(_KEPT_WHOLE))
    return {
        operation: decomposition
        for operation, decomposition in table.items()
        if str(operation) not in CONVERSIONS and operation not in kept
    }
