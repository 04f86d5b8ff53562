"""The fused operations into which `nn.LSTMCell` and `nn.GRUCell` turn on a GPU.

The last result of each is what PyTorch's own backward operation reads.
"""

import torch
from torch import Tensor

from hostjit._torch.capture.decompositions.table import decomposes


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@decomposes("_thnn_fused_lstm_cell.default")
def lstm_cell(
    given: Tensor,
    own: Tensor,
    cell: Tensor,
    bias: Tensor | None = None,
    own_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    enter, keep, new, leave = (_biased(given, bias) + _biased(own, own_bias)).chunk(4, 1)
    enter, keep, new, leave = enter.sigmoid(), keep.sigmoid(), new.tanh(), leave.sigmoid()
    cell = keep * cell + enter * new
    return leave * cell.tanh(), cell, torch.cat([enter, keep, new, leave], 1)


@decomposes("_thnn_fused_lstm_cell_backward_impl.default")
def lstm_cell_backward(
    of_output: Tensor | None,
    of_cell: Tensor | None,
    old: Tensor,
    cell: Tensor,
    gates: Tensor,
    has_bias: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    enter, keep, new, leave = gates.chunk(4, 1)
    squashed = cell.tanh()
    of_output = torch.zeros_like(cell) if of_output is None else of_output
    total = _biased(of_output * leave * (1 - squashed * squashed), of_cell)
    parts = [
        total * new * enter * (1 - enter),
        total * old * keep * (1 - keep),
        total * enter * (1 - new * new),
        of_output * squashed * leave * (1 - leave),
    ]
    of_gates = torch.cat(parts, 1)
    return of_gates, total * keep, of_gates.sum(0) if has_bias else None


@decomposes("_thnn_fused_gru_cell.default")
def gru_cell(
    given: Tensor,
    own: Tensor,
    state: Tensor,
    bias: Tensor | None = None,
    own_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    first, second = _biased(given, bias).chunk(3, 1), _biased(own, own_bias).chunk(3, 1)
    reset, keep = ((first[at] + second[at]).sigmoid() for at in (0, 1))
    new = (first[2] + reset * second[2]).tanh()
    return new + keep * (state - new), torch.cat([reset, keep, new, state, second[2]], 1)


@decomposes("_thnn_fused_gru_cell_backward.default")
def gru_cell_backward(gradient: Tensor, saved: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, new, state, own_new = saved.chunk(5, 1)
    of_new = gradient * (1 - keep) * (1 - new * new)
    shared = [of_new * own_new * reset * (1 - reset), gradient * (state - new) * keep * (1 - keep)]
    gates = [torch.cat([*shared, it], 1) for it in (of_new, of_new * reset)]
    return *gates, gradient * keep, *(it.sum(0) if has_bias else None for it in gates)
