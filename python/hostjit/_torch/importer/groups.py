"""A PyTorch process group as the communicator of a compiled function."""

import datetime
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from hostjit import _native
from hostjit._torch import compat
from hostjit._torch.importer.writer import DTYPE_NAMES

_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}
_REDUCTIONS = {"sum": "SUM", "prod": "PRODUCT", "max": "MAX", "min": "MIN"}
# Functions that share a group must share its communicator, which keeps their calls apart.
_ranks: "weakref.WeakKeyDictionary[Any, _native.Ranks]" = weakref.WeakKeyDictionary()

NO_HOST_BACKEND = "a process group that takes no CPU tensors (use the backend 'cpu:gloo,cuda:nccl')"


def ranks_of(group: Any) -> _native.Ranks:
    if group not in _ranks:
        start = functools.partial(_start, weakref.ref(group))
        _ranks[group] = _native.Ranks.of_callable(group.rank(), group.size(), start)
    return _ranks[group]


def takes_host_tensors(group: Any) -> bool:
    return torch.device("cpu") in compat.device_types(group)


class _Transfer:
    def __init__(self, work: Any, parts: Sequence[torch.Tensor]) -> None:
        self.work, self.parts = work, parts

    def test(self) -> bool:
        # Only `wait` raises the error of one that has failed.
        return bool(self.work.is_completed() and self.work.wait())

    def address(self) -> int:
        if len(self.parts) > 1:
            self.parts = [torch.cat(tuple(self.parts))]
        return self.parts[0].data_ptr()


def _start(
    reference: "weakref.ref[Any]",
    kind: str,
    data: bytearray,
    dtype: str,
    counts: list[int],
    reduction: str,
    root: int,
    seconds: float,
) -> _Transfer:
    group = reference()
    if group is None:
        raise RuntimeError("the process group has been destroyed")
    if not takes_host_tensors(group):
        raise RuntimeError(f"hostjit cannot use {NO_HOST_BACKEND}")
    empty = torch.empty(0, dtype=torch.uint8, device="cpu")
    sent = torch.frombuffer(data, dtype=torch.uint8) if data else empty
    # Later than hostjit's own deadline, but the group's thread must not wait on for its half hour.
    timeout = datetime.timedelta(seconds=max(seconds, 0) + 1)
    options: Any
    if kind == "broadcast":
        options = dist.BroadcastOptions()
        options.rootRank, options.timeout = root, timeout
        return _Transfer(group.broadcast([sent], options), [sent])
    if kind == "all_gather":
        # gloo gathers only equal parts.
        sizes = [count * _DTYPES[dtype].itemsize for count in counts]
        padded = torch.cat([sent, empty.new_zeros(max(sizes) - len(sent))])
        parts = [torch.empty_like(padded) for _ in sizes]
        options = dist.distributed_c10d.AllgatherOptions()  # type: ignore[attr-defined]
        options.timeout = timeout
        work = group.allgather([parts], [padded], options)
        return _Transfer(work, [part[:size] for part, size in zip(parts, sizes, strict=True)])
    whole = sent.view(_DTYPES[dtype])
    options = dist.AllreduceOptions()
    options.reduceOp, options.timeout = getattr(dist.ReduceOp, _REDUCTIONS[reduction]), timeout
    own = whole.split_with_sizes(counts)[group.rank()] if kind == "reduce_scatter" else whole
    return _Transfer(group.allreduce([whole], options), [own])
