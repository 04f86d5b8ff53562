"""A transformer's MLP block, with its hidden units shared out among the ranks.

mpirun -n 2 python examples/tensor_parallel.py
"""

import numpy as np
from numpy.typing import NDArray

import hostjit

WIDTH, HIDDEN, TOKENS = 96, 386, 21

WORLD = """
func @main() {
  %rank = rank()
  %size = world_size()
  return %rank, %size
}
"""

# H is the number of this rank's hidden units. With `split`, one part of the tokens travels while
# the next is multiplied.
BLOCK = """
func @main(%x: f32[T, D], %up: f32[H, D], %down: f32[H, D]) -> (f32[T, D]) {
  %normed = layer_norm(%x, dims=[1], eps=1e-5)
  %hidden = linear(%normed, %up)
  %active = gelu(%hidden, approximate="tanh")
  %part = matmul(%active, %down)
  %whole = all_reduce(%part)
  %y = add(%x, %whole)
  return %y
}
"""


def weights(units: range) -> NDArray[np.float32]:
    """Stands for reading these units' rows of both matrices from a checkpoint."""
    rows = [np.random.default_rng(unit).standard_normal((2, WIDTH), np.float32) for unit in units]
    return np.stack(rows, axis=1) / np.float32(WIDTH**0.5)


def in_one_process(x: NDArray[np.float32]) -> NDArray[np.float64]:
    up, down = weights(range(HIDDEN)).astype(np.float64)
    hidden = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) @ up.T
    active = hidden / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (hidden + 0.044715 * hidden**3)))
    return np.asarray(x + active @ down)


def main() -> None:
    rank, size = hostjit.compile(WORLD)()
    units = range(rank * HIDDEN // size, (rank + 1) * HIDDEN // size)
    x = np.random.default_rng(HIDDEN).standard_normal((TOKENS, WIDTH), np.float32)
    y = hostjit.compile(BLOCK, split=2)(x, *weights(units))
    print(f"rank {rank} of {size} holds {len(units)} of {HIDDEN} hidden units", flush=True)
    if rank == 0:
        difference = np.abs(y - in_one_process(x)).max()
        print(f"largest difference from one process: {difference:.1e}")
        assert difference < 1e-4


if __name__ == "__main__":
    main()
