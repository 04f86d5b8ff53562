"""PyTorch's functional collectives. The compiler places the waits itself."""

from typing import Any

import torch

from hostjit._torch import compat
from hostjit._torch.importer import groups
from hostjit._torch.importer.conversions.table import converts_view
from hostjit._torch.importer.writer import Tensor, Type, Unsupported, Value, Writer

NAMESPACE = "_c10d_functional"
WAIT = f"{NAMESPACE}.wait_tensor.default"
_REDUCTIONS = {"sum": None, "avg": None, "product": "prod", "max": "max", "min": "min"}


def _join(ir: Writer, group: Any) -> int:
    """Makes the group the function's world, and gives its size."""
    if isinstance(group, str):
        group = compat.resolve_process_group(group)
    if not isinstance(group, torch.distributed.ProcessGroup):
        raise Unsupported("with a process group that is an argument of the graph")
    if not groups.takes_host_tensors(group):
        raise Unsupported(f"with {groups.NO_HOST_BACKEND}")
    if ir.group is not None and ir.group is not group:
        raise Unsupported("with a second process group")
    if ir.group is None:
        # Tracing has fixed both, so a saved module is of no use to another rank.
        traced = f"the module was traced as rank {group.rank()} of {group.size()}"
        ir.check(ir("eq", ir("rank"), group.rank()), traced)
        ir.check(ir("eq", ir("world_size"), group.size()), traced)
    ir.group = group
    return group.size()


def _reduce(ir: Writer, name: str, x: Tensor, reduction: Any, group: Any, **sizes: Any) -> Value:
    kind = str(reduction).lower()
    is_integer_mean = kind == "avg" and not x.dtype.is_floating_point
    if kind not in _REDUCTIONS or x.dtype == torch.bool or is_integer_mean:
        raise Unsupported(f"with the reduction {reduction} of {x.dtype}")
    count = _join(ir, group)
    total = ir(name, x, op=_REDUCTIONS[kind], **sizes)
    return ir("div", total, count) if kind == "avg" else total


# None is left out when it is empty, since the other ranks wait for it. What follows the group only
# tunes PyTorch's own back end.
@converts_view("all_reduce", NAMESPACE)
def all_reduce(ir: Writer, out: Type, x: Tensor, reduction: Any, group: Any, *_: object) -> Value:
    return _reduce(ir, "all_reduce", x, reduction, group)


@converts_view("reduce_scatter_tensor", NAMESPACE)
def reduce_scatter(
    ir: Writer, out: Type, x: Tensor, reduction: Any, count: int, group: Any, *_: object
) -> Value:
    return _reduce(ir, "reduce_scatter", x, reduction, group, size=out.shape[0])


@converts_view("all_gather_into_tensor", NAMESPACE)
def all_gather(ir: Writer, out: Type, x: Tensor, count: int, group: Any, *_: object) -> Value:
    _join(ir, group)
    return ir("all_gather", x if x.rank else ir("reshape", x, shape=[1]), size=out.shape[0])


@converts_view("broadcast", NAMESPACE)
def broadcast(ir: Writer, out: Type, x: Tensor, root: int, group: Any, *_: object) -> Value:
    _join(ir, group)
    return ir("broadcast", x, root=root)


@converts_view("wait_tensor", NAMESPACE)
def wait(ir: Writer, out: Type, x: Tensor) -> Value:
    return x
