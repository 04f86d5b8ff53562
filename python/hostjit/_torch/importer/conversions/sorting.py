"""Sorting and selection. Equal elements keep their order, also where PyTorch leaves that open."""

from typing import Any

import torch

from hostjit._torch.importer.conversions.indexing import along
from hostjit._torch.importer.conversions.shaping import narrow, replaced, viewed, with_rank
from hostjit._torch.importer.conversions.table import converts
from hostjit._torch.importer.writer import Size, Tensor, Type, Value, Writer


def _order(ir: Writer, x: Tensor, dim: int, descending: bool, count: Size | None) -> Tensor:
    keys = ir.cast(x, torch.uint8) if x.dtype == torch.bool else x
    order = ir("argsort", keys, dim=dim, descending=descending or None, count=count)
    shape = x.shape if count is None else replaced(x.shape, dim, count)
    return Tensor(torch.int64, shape, order.name)


def _with_values(ir: Writer, out: Type, x: Tensor, dim: int, order: Tensor) -> list[Value]:
    values = Tensor(x.dtype, order.shape, ir("index", x, *along(ir, order, dim)).name)
    return [viewed(ir, values, out.shape), viewed(ir, order, out.shape)]


@converts("sort sort.stable")
def sort(ir: Writer, outs: list[Type], x: Tensor, dim: int, descending: bool, **_: Any) -> Any:
    x = with_rank(ir, x, 1)
    return _with_values(ir, outs[0], x, dim, _order(ir, x, dim, descending, None))


@converts("topk")
def topk(ir: Writer, outs: list[Type], x: Tensor, k: Size, dim: int, largest: bool, _: bool) -> Any:
    x = with_rank(ir, x, 1)
    count = k if outs[0].rank else 1
    return _with_values(ir, outs[0], x, dim, _order(ir, x, dim, largest, count))


@converts("kthvalue")
def kthvalue(ir: Writer, outs: list[Type], x: Tensor, k: Size, dim: int, keepdim: bool) -> Any:
    x = with_rank(ir, x, 1)
    last = narrow(ir, _order(ir, x, dim, False, k), dim, k - 1, 1)
    return _with_values(ir, outs[0], x, dim, Tensor(last.dtype, last.shape, ir("copy", last).name))
