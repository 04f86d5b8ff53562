"""Writes, aliasing and strides are those of eager PyTorch, through both front ends."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import front_ends
import hostjit
from workloads import Function


def to_arguments(x, y):
    before = x * 1
    x[1:, ::2] += y[1:, ::2]
    x.T[0].zero_()
    y.view(-1)[3:6] = 7
    y.index_copy_(1, torch.tensor([2, 0]), x[:, :2]).masked_fill_(before > 1, -1.0)
    torch.mul(x, y, out=x)
    return before, x, y[0]


def through_views_of_a_temporary(x, y):
    t = x.T + 1
    row, snapshot = t[0], t.clone()
    t.mul_(2)
    row -= y[:, 0]
    t.T.view(-1)[-1] = 0
    t.chunk(2)[1].neg_()
    return t, row, snapshot


def that_only_their_result_shows(x, y):
    t = (x @ y.T).relu_()
    t += 1
    t.unsqueeze_(0)
    return t, torch.ones(3, 4, dtype=torch.float16).mul_(x), (x > 0).logical_or_(y > 0)


def after_a_copy_that_needs_no_work(x, y):
    kept = [x.flip(()), x.to(torch.float32, copy=True), x.T.reshape(-1), F.pad(x, (0, 0))]
    x.add_(y)
    return [it + 1 for it in kept]


def to_a_diagonal(x, y):
    x.diagonal().fill_(5)
    return x + y


def to_a_part_that_is_returned(x, y):
    return (x + y)[:, ::2].mul_(2)


def views_and_layouts(x, y):
    t = x + y
    images = t.view(1, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    convolved = [F.conv2d(it, y.view(1, 3, 2, 2), padding=1) for it in (images, t.view(1, 3, 2, 2))]
    views = [t[1:], t.T, t[0].expand(2, 4), x[:, 1], x.detach(), y.unsqueeze(0)]
    return t, *views, x.T * 2, x.T.clone(), images.relu(), x + y, torch.zeros(2), *convolved


def pair():
    return torch.randn(3, 4), torch.randn(3, 4)


@pytest.mark.parametrize("front_end", front_ends.FRONT_ENDS)
@pytest.mark.parametrize(
    "function",
    [
        to_arguments,
        through_views_of_a_temporary,
        that_only_their_result_shows,
        after_a_copy_that_needs_no_work,
        to_a_diagonal,
        to_a_part_that_is_returned,
        views_and_layouts,
    ],
)
def test_like_eager(front_end, function):
    compiled = front_end(function)
    for _ in range(2):
        front_ends.assert_like_eager(compiled, function, pair)


def apart():
    return torch.randn(4), torch.randn(4)


def shifted():
    base = torch.randn(6)
    return base[:4], base[2:]


def twice():
    return (torch.randn(4),) * 2


@pytest.mark.parametrize("front_end", front_ends.FRONT_ENDS)
@pytest.mark.parametrize("order", [(apart, shifted, twice), (shifted, apart)])
def test_arguments_may_overlap_on_any_call(front_end, order):
    def function(a, b):
        before = b.clone()
        a.mul_(2)
        b[1:].add_(1)
        return before - b, a * b

    compiled = front_end(function)
    for arguments in order:
        front_ends.assert_like_eager(compiled, function, arguments)


def test_a_write_that_would_be_lost_is_refused():
    compiled = hostjit.from_torch(Function(lambda x: x.view(-1)[:2].zero_().sum()), pair()[:1])
    with pytest.raises(hostjit.Error, match="view"):
        compiled(torch.ones(4, 3).T)


@pytest.mark.parametrize("is_contiguous", [False, True])
@pytest.mark.parametrize(
    "function", [lambda x: x.contiguous().mul_(5), lambda x: x.reshape(-1).mul_(5)]
)
def test_strides_that_would_redirect_a_write_are_refused(function, is_contiguous):
    def matrix(is_contiguous):
        return torch.rand(3, 3) if is_contiguous else torch.rand(3, 3).T

    compiled = front_ends.from_torch(function)
    front_ends.assert_like_eager(compiled, function, lambda: [matrix(is_contiguous)])
    with pytest.raises(hostjit.ArgumentError, match="contiguous"):
        compiled(matrix(not is_contiguous))


def test_a_written_argument_comes_back_as_itself():
    x = torch.ones(2)
    assert front_ends.backend(lambda it: it.add_(1).mul_(3))(x) is x
    assert x.tolist() == [6, 6]


def test_a_change_of_an_arguments_shape_is_refused():
    with pytest.raises(hostjit.ProgramError, match=r"aten\.t_"):
        hostjit.from_torch(Function(lambda x: x.add_(1).t_() + 1), pair()[:1])


@pytest.mark.parametrize("front_end", front_ends.FRONT_ENDS)
def test_autograd_learns_of_a_write(front_end):
    x, weight = torch.ones(3), torch.ones(3, requires_grad=True)
    loss = (x * weight).sum()
    front_end(lambda it: it.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(64, 64).requires_grad_(False)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.register_buffer("total", torch.zeros(64), persistent=False)

    def forward(self, x):
        self.calls += 1
        self.total = self.total + self.layer(x)
        return self.calls.clone(), self.total / self.calls


@pytest.mark.parametrize("is_functional", [False, True])
def test_buffers_stay_the_modules_own(is_functional):
    model, x = Tally(), torch.randn(64)
    program = torch.export.export(model, (x,)).run_decompositions() if is_functional else model
    compiled = hostjit.from_torch(program, None if is_functional else (x,))
    assert [int(compiled(x)[0]) for _ in range(3)] == [1, 2, 3]
    assert model.calls == 3
    assert_close(model.total, 3 * model.layer(x))
    model.calls.fill_(10)
    assert compiled(x)[0] == 11


def test_calls_take_turns_and_a_clone_starts_afresh(tmp_path):
    x = torch.randn(64)
    compiled = hostjit.from_torch(Tally(), (x,))
    with ThreadPoolExecutor(4) as pool:
        numbers = pool.map(lambda _: int(compiled(x)[0]), range(400))
    assert sorted(numbers) == list(range(1, 401))
    with front_ends.counting() as counts:
        clone = compiled.clone()
    assert counts["compilations"] == 0
    assert [clone(x)[0], clone(x)[0], compiled(x)[0]] == [1, 2, 401]

    clone.save(tmp_path / "tally.hir")
    assert_close(hostjit.load(tmp_path / "tally.hir")(x=x), clone(x))


def test_buffers_that_overlap_are_not_saved_apart(tmp_path):
    model = Tally()
    model.register_buffer("head", model.total[:2])
    model.forward = lambda x: model.total.add_(1)[0] + model.head + x
    compiled = hostjit.from_torch(model, (torch.ones(2),))
    assert compiled(torch.ones(2)).tolist() == [3, 3]
    with pytest.raises(hostjit.ProgramError, match="total and head"):
        compiled.save(tmp_path / "tally.hir")
