"""One step of a recurrent layer, for the importer and for `scan`."""

from collections.abc import Callable, Sequence
from typing import Any

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def step(
    do: Callable[..., Any],
    kind: str,
    width: Any,
    given: Any,
    state: Sequence[Any],
    weight: Any,
    bias: Any = None,
    projection: Any = None,
) -> list[Any]:
    """`do` performs an operation of the IR's. `given` is what the input adds to the gates, which
    are in PyTorch's order. The state is the output, and for an LSTM then the cell."""

    def gate(gates: Any, at: int) -> Any:
        return do("slice", gates, dim=-1, start=at * width, stop=(at + 1) * width)

    own = do("linear", state[0], weight, bias)
    if kind == "gru":
        reset, keep = (do("sigmoid", do("add", gate(given, at), gate(own, at))) for at in (0, 1))
        new = do("tanh", do("add", gate(given, 2), do("mul", reset, gate(own, 2))))
        return [do("add", new, do("mul", keep, do("sub", state[0], new)))]
    gates = do("add", own, given)
    if kind != "lstm":
        return [do(kind.removeprefix("rnn_"), gates)]
    enter, keep, leave = (do("sigmoid", gate(gates, at)) for at in (0, 1, 3))
    cell = do("add", do("mul", keep, state[1]), do("mul", enter, do("tanh", gate(gates, 2))))
    output = do("mul", leave, do("tanh", cell))
    return [output if projection is None else do("linear", output, projection), cell]
