"""`nn.LSTM`, `GRU` and `RNN`, as loops of any length."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import hostjit
from front_ends import counting

LAYERS = [
    lambda: nn.LSTM(5, 7, 2, bidirectional=True),
    lambda: nn.LSTM(5, 7, 2, proj_size=3, batch_first=True, bias=False),
    lambda: nn.GRU(5, 7, 2, bidirectional=True, batch_first=True),
    lambda: nn.RNN(5, 7),
    lambda: nn.RNN(5, 7, 3, nonlinearity="relu", bidirectional=True),
]


@pytest.mark.parametrize("make", LAYERS)
@torch.no_grad()
def test_any_length_from_one_compilation(make):
    layer, free = make().eval(), dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    compiled = hostjit.from_torch(layer, (torch.randn(4, 3, 5),), dynamic_shapes=(free,))
    for sizes in (1, 1), (2, 30), (300, 2):
        assert_close(compiled(x := torch.randn(*sizes, 5)), layer(x))


@torch.no_grad()
def test_a_given_state_and_no_batch():
    layer, args = nn.LSTM(5, 7).eval(), (torch.randn(6, 5), (torch.randn(1, 7), torch.randn(1, 7)))
    assert_close(hostjit.from_torch(layer, args)(*args), layer(*args))


@pytest.mark.parametrize("make", LAYERS[:3])
def test_gradients_under_jit(make):
    layer = make().double()

    def gradients(x):
        return torch.autograd.grad(layer(x)[0].square().sum(), [*layer.parameters()])

    compiled = hostjit.jit(gradients, dynamic=True)
    with counting() as counts:
        for sizes in (4, 3), (9, 20):
            assert_close(compiled(x := torch.randn(*sizes, 5).double()), gradients(x))
    assert counts["compilations"] == 1
