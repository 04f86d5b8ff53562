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
    result, k, places = ir.fresh(), ir.fresh(), ir.fresh()
    loop = f"for {k.name} in range(0, {ir.text(out.shape[-1])}, 1)"
    ir.open([result], f"{loop} carry({places.name} = {first.name})")
    with ir.block():
        other = ir("view", ir("select", others, dim=-1, index=k), shape=[*out.shape[:-1], 1])
        moved_up = ir("where", ir("eq", places, other), k, places)
        ir.finish("yield", [ir("where", ir("eq", places, k), other, moved_up)])
    return result
