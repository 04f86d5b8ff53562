"""Random bits."""

import math

from hostjit._torch.importer.body import Body
from hostjit._torch.importer.conversions.shaping import positions
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Type, Value


@converts("bits", "hostjit")
def bits(ir: Body, out: Type, shape: object, use: int, source: int, device: object) -> Value:
    """The counter is the element's place. A view of one range would not fuse."""
    counter = ir("arange", out.shape[-1]) if out.rank else ir("full", 0, type=out)
    for dim, size in enumerate(out.shape[:-1]):
        stride = math.prod(out.shape[dim + 1 :])
        counter = ir("add", ir("mul", positions(ir, size, dim, out.rank), stride), counter)
    return ir("random_bits", ir.random_key(use, source), counter)
