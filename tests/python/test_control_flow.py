"""Branches, loops and sizes that depend on data are part of the one native call."""

import pytest
import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.export import Dim
from torch.testing import assert_close

import front_ends
import hostjit
from workloads import Function


def branches(x):
    def deeper(x):
        return torch.cond(x[0, 0] > 0, torch.sin, torch.cos, (x,)), x.sum(0)

    return torch.cond(x.sum() > 0, deeper, lambda x: (x.clone(), x[0] * 2), (x,))


def branches_of_two_sizes(x):
    return torch.cond(x.sum() > 0, lambda x: x[:1] + 1, lambda x: torch.cat([x, x]), (x,)) * 2


def branch_on_a_size(x):
    return torch.cond(x.shape[0] > 3, lambda: x + 1, lambda: x - 1)


def loop(x):
    def step(count, a, b):
        return count + 1, b * 1.5 + x.abs(), a.clone()

    start = (torch.tensor(0), x.abs(), x * x)
    return torch.while_loop(lambda count, a, b: a.sum() < 50, step, start)


def loop_with_an_integer(x):
    count, total = torch.while_loop(
        lambda i, a: i < x.shape[0], lambda i, a: (i + 1, a + x * i), (0, torch.zeros_like(x))
    )
    return total / count


def loop_that_writes(x):
    rows = torch.zeros(4, 3)

    def step(i, a):
        rows.index_copy_(0, i[None], a.sum(0, keepdim=True))
        x.mul_(0.5)
        return i + 1, a + x + rows.sum(0)

    return rows, torch.while_loop(lambda i, a: i < 3, step, (torch.tensor(0), x + 1))[1]


def recurrence(x):
    def step(state, row):
        state = (state + row).tanh()
        return state, state * x.sum()

    return [scan(step, torch.zeros(3), x, reverse=reverse) for reverse in (False, True)]


def rows(x):
    return map_rows(lambda row, scale: row.cumsum(0) * scale, x, x.sum())


def masks(x):
    kept = x[x > 0]
    return kept, kept.sum() / (1 + kept.shape[0]), (x < 0).nonzero() + 0, x[x[:, 0] > 0].softmax(1)


def items(x):
    count = (x > 0).sum().item()
    torch._check(count >= 0)
    return torch.arange(count) * x.max().item(), x.new_ones(count + 1, 2), count


FUNCTIONS = [
    branches,
    branches_of_two_sizes,
    branch_on_a_size,
    loop,
    loop_with_an_integer,
    pytest.param(loop_that_writes, marks=front_ends.needs_newer_pytorch("refuses it in eager too")),
    recurrence,
    rows,
    masks,
    items,
]


def with_dynamic_rows(function):
    shapes = (({0: Dim("rows")},),)
    return hostjit.from_torch(Function(function), (torch.ones(4, 3),), dynamic_shapes=shapes)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("front_end", ["backend", "from_torch"])
@torch.no_grad()
def test_one_compilation_and_one_call(front_end, function):
    torch.manual_seed(0)
    inputs = [torch.rand(4, 3), -torch.rand(2, 3), torch.randn(7, 3), torch.randn(5, 3) + 99]
    with front_ends.counting() as counts:
        if front_end == "backend":
            compiled = front_ends.backend(function)
        else:
            compiled = with_dynamic_rows(function)
            inputs.append(torch.randn(1, 3))
        for x in inputs:
            mine, theirs = x.clone(), x.clone()
            torch._dynamo.mark_dynamic(mine, 0)
            result = compiled(mine)
            # Left to itself, PyTorch would compile each of these operators.
            with torch.compiler.set_stance("force_eager"):
                assert_close([result, mine], [function(theirs), theirs])
    assert counts == {"compilations": 1, "native_calls": len(inputs), "fallbacks": 0}


@pytest.mark.parametrize("front_end", front_ends.FRONT_ENDS)
def test_what_the_model_promises_of_its_data_is_checked(front_end):
    def function(x, y):
        kept = x[x > 0]
        torch._check(kept.shape[0] == 2)
        return kept + y

    compiled = front_end(function)
    assert_close(compiled(torch.tensor([1, -1, 2]), torch.ones(2)), torch.tensor([2.0, 3.0]))
    with pytest.raises(hostjit.RunError):
        compiled(torch.tensor([1, 1, 2]), torch.ones(2))


def test_an_operation_that_is_missing_inside_a_region_is_named():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x.lgamma(), lambda x: -x, (x,)) + 1

    x = torch.rand(4, 3)
    with pytest.raises(hostjit.ProgramError, match="lgamma"):
        hostjit.from_torch(Function(function), (x,))
    with pytest.warns(hostjit.FallbackWarning, match="lgamma"):
        assert_close(front_ends.backend(function, strict=False)(x), x.lgamma() + 1)
