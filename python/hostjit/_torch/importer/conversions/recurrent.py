"""One direction of a recurrent layer."""

from collections.abc import Sequence

from hostjit._torch import cells
from hostjit._torch.importer.body import Body
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Tensor, Type, Value


@converts("recurrence", "hostjit")
def recurrence(
    ir: Body,
    outs: Sequence[Type],
    kind: str,
    given: Tensor,
    state: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    reverse: bool,
) -> list[Value]:
    outputs, count = ir("alloc", type=outs[0]), given.shape[0]
    with ir.counting(
        (count - 1, -1, -1) if reverse else (0, count, 1), [ir("copy", it) for it in state]
    ) as (at, carried, final):
        row = ir("select", given, dim=0, index=at)
        carried[:] = cells.step(
            ir, kind, state[-1].shape[-1], row, carried, weight, bias, projection
        )
        ir.store(carried[0], ir("select", outputs, dim=0, index=at))
    return [outputs, *final]
