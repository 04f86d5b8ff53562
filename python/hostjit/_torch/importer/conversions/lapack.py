"""The factorizations and solves that are too large to write out."""

import torch

from hostjit._torch.importer.body import Body
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Tensor, Type, Value, Writer


@converts("lu", "hostjit")
def lu(ir: Writer, out: Type, a: Tensor) -> Value:
    return ir("lu", a)


@converts("cholesky", "hostjit")
def cholesky(ir: Writer, out: Type, a: Tensor) -> Value:
    return ir("cholesky", a)


@converts("solve_triangular", "hostjit")
def solve_triangular(ir: Writer, out: Type, a: Tensor, b: Tensor, upper: bool, unit: bool) -> Value:
    return ir("solve_triangular", a, b, upper=upper, unit=unit)


@converts("pivoted_places", "hostjit")
def pivoted_places(ir: Body, out: Type, pivots: Tensor) -> Value:
    first = ir("copy", ir("expand", ir("arange", out.shape[-1]), shape=out.shape))
    others = ir("sub", ir.cast(pivots, torch.int64), 1)
    with ir.counting((0, out.shape[-1], 1), [first]) as (k, places, results):
        other = ir("view", ir("select", others, dim=-1, index=k), shape=[*out.shape[:-1], 1])
        moved_up = ir("where", ir("eq", places[0], other), k, places[0])
        places[0] = ir("where", ir("eq", places[0], k), other, moved_up)
    return results[0]
