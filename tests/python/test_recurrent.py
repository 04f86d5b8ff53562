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


def test_a_packed_sequence_is_refused_by_name():
    class Packing(nn.LSTM):
        def forward(self, x, lengths):
            return super().forward(nn.utils.rnn.pack_padded_sequence(x, lengths))[1]

    layer, args = Packing(5, 7).eval(), (torch.randn(3, 2, 5), torch.tensor([3, 2]))
    with pytest.raises(hostjit.ProgramError, match="PackedSequence"):
        hostjit.from_torch(layer, args)
    with pytest.raises(hostjit.ProgramError, match="PackedSequence"):
        hostjit.jit(layer)(*args)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_the_operations_that_cells_become_on_a_gpu(kind, bias):
    """They have no kernel for the CPU, but PyTorch's formulas for their gradients apply there."""
    cell = getattr(torch.nn, f"{kind.upper()}Cell")(3, 4, bias)
    x, h, c = torch.randn(2, 3), *torch.randn(2, 2, 4)

    def fused(x, h, c):
        operation = getattr(torch.ops.aten, f"_thnn_fused_{kind}_cell")
        gates = x @ cell.weight_ih.T, h @ cell.weight_hh.T
        return operation(*gates, c if kind == "lstm" else h, cell.bias_ih, cell.bias_hh)[:-1]

    def plain(x, h, c):
        return cell(x, (h, c)) if kind == "lstm" else (cell(x, h),)

    def with_gradients(step, *given):
        given = [it.detach().requires_grad_() for it in given]
        outputs = step(*given)
        sources = [*given[: 3 if kind == "lstm" else 2], *cell.parameters()]
        gradients = torch.autograd.grad(sum(it.sin().sum() for it in outputs), sources)
        return [it.detach() for it in (*outputs, *gradients)]

    compiled = hostjit.jit(lambda *given: with_gradients(fused, *given))
    torch.testing.assert_close(compiled(x, h, c), with_gradients(plain, x, h, c))
