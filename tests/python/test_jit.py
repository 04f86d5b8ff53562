"""`jit`: arguments, state, transforms, and what it refuses."""

import random
import types

import numpy as np
import pytest
import torch
from torch import func, nn
from torch.testing import assert_close

import hostjit
from front_ends import counting

W = torch.linspace(-1, 1, 12).view(4, 3)


def energy(x):
    return (W @ x).tanh().square().sum()


def penalty(x):
    x = x.detach().requires_grad_()
    (slope,) = torch.autograd.grad(energy(x), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), x)[0]


@pytest.mark.parametrize(
    "function",
    [
        penalty,
        func.grad(energy),
        func.hessian(energy),
        func.jacrev(lambda x: (W @ x).sin()),
        lambda x: func.jvp(energy, (x,), (x.cos(),)),
        lambda x: func.vmap(func.grad(energy))(W * x),
        lambda x: {
            "pair": [x.sum().item() * 2, None],
            "picked": W[x.argmax(), 1:],
            "some": x[x > 0],
        },
    ],
)
def test_transforms_and_structures(function, engine):
    compiled = hostjit.jit(function, engine=engine)
    for x in torch.randn(2, 3):
        assert_close(compiled(x), function(x))


def test_arguments():
    def function(x, scale, count=2, *, more=None, name="a"):
        x.add_(1)
        return x[:count] * scale + (more["b"] if more else 0) + len(name)

    compiled = hostjit.jit(function)
    with counting() as counts:
        for size, scale, count in [(4, 0.5, 2), (5, 0.25, 3), (9, 3.0, 4), (7, -1.0, 2)]:
            x, y = torch.ones(size), torch.ones(size)
            assert_close(compiled(x, scale, count), function(y, scale, count))
            assert_close(x, y)
    assert counts["compilations"] == 2
    for kwargs in ({"name": "abc"}, {"name": "z"}, {"more": {"b": torch.ones(2).double()}}):
        assert_close(*(it(torch.ones(3), 2, **kwargs) for it in (compiled, function)))


def test_a_branch_on_a_size_or_a_number_is_checked():
    def function(x, gain):
        return x * gain if x.shape[0] > 1 and gain > 0 else x - 1

    compiled = hostjit.jit(function, dynamic=True)
    for size, gain in [(5, 2.0), (1, 2.0), (5, -2.0), (8, 0.5), (0, 1.0)]:
        assert_close(compiled(x := torch.randn(size), gain), function(x, gain))


def test_tensors_that_are_assigned_are_carried():
    class Filter:
        def __init__(self):
            self.start = torch.zeros(3)
            self.state, self.last = (self.start, torch.ones(3)), None

        def step(self, x):
            mean, spread = self.state
            self.state, self.last = (mean + x, spread * 2), x
            return mean * spread + self.start

        compiled = hostjit.jit(step)

    ours, eager = Filter(), Filter()
    with counting() as counts:
        for x in torch.randn(6, 3):
            assert_close(ours.compiled(x), eager.step(x))
            assert_close(vars(ours), vars(eager))
    assert counts["compilations"] <= 2


def test_overlapping_state_is_written_in_order():
    def make():
        whole = torch.arange(4.0)
        part = whole[1:3]
        return lambda x: (whole.mul_(2).sum() + part.add_(x).sum(), whole.clone())

    compiled, eager = hostjit.jit(make()), make()
    for x in torch.randn(3, 2):
        assert_close(compiled(x), eager(x))


def test_no_gradient_is_dropped_in_silence():
    layer = nn.Linear(2, 2)
    with pytest.raises(hostjit.RunError, match="call backward"):
        (hostjit.jit(layer)(torch.ones(2)).sum() + layer.bias.sum()).backward()


LOG, BOX, ITEMS, DICE = [], types.SimpleNamespace(calls=0), iter(range(9)), np.random.default_rng(0)


def appends(x):
    y = x + 1
    LOG.append(y)
    return y


def counts_calls(x):
    BOX.calls += 1
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (appends, r"(?s)change of LOG.*test_jit.py\", line \d+.*LOG.append"),
        (counts_calls, r"(?s)change of BOX.calls.*BOX.calls \+= 1"),
        (lambda x: print("hello"), r"(?s)print only once.*print\("),
        (lambda x: float(x.sum()), r"(?s)depends on a tensor's value.*float"),
        (lambda x: W.tolist(), "reads a tensor's values"),
        (lambda x: x * next(ITEMS), "the iterator ITEMS"),
        (lambda x: x * random.random(), "draws from random"),
        (lambda x: x * DICE.normal(), "draws from DICE"),
        (lambda x: (torch.manual_seed(12345), x)[1], "PyTorch's seed"),
        (lambda x: setattr(W, "data", x), r"assignment to \.data"),
        (lambda x: torch.fft.rfft(x).real, r"(?s)cannot convert.*fft.*test_jit.py"),
        (lambda x: object(), "returns a object"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(hostjit.ProgramError, match=message):
        hostjit.jit(function)(torch.ones(3))
    assert not LOG and not BOX.calls
