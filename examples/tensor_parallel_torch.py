"""A tensor-parallel MLP block as a PyTorch module, compiled through both front ends.

torchrun --nproc-per-node 2 examples/tensor_parallel_torch.py
"""

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
import torch.nn.functional as F

import hostjit

WIDTH, HIDDEN, TOKENS = 96, 386, 21


class Block(torch.nn.Module):
    def __init__(self, units: range) -> None:
        super().__init__()
        # This stands for reading these units' rows of both matrices from a checkpoint.
        rows = [torch.randn(2, WIDTH, generator=torch.manual_seed(unit)) for unit in units]
        self.up, self.down = (torch.nn.Parameter(it / WIDTH**0.5) for it in torch.stack(rows, 1))

    def part(self, x: torch.Tensor) -> torch.Tensor:
        return F.gelu(F.linear(F.layer_norm(x, [WIDTH]), self.up)) @ self.down

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        whole: torch.Tensor = collectives.all_reduce(self.part(x), "sum", dist.group.WORLD)
        return x + whole


@torch.no_grad()
def main() -> None:
    rank, size = dist.get_rank(), dist.get_world_size()
    units = range(rank * HIDDEN // size, (rank + 1) * HIDDEN // size)
    block = Block(units)
    x = torch.randn(TOKENS, WIDTH, generator=torch.manual_seed(HIDDEN))
    results = {
        "from_torch": hostjit.from_torch(block, (x,))(x),
        "torch.compile": torch.compile(block, backend="hostjit", options={"strict": True})(x),
    }
    print(f"rank {rank} of {size} holds {len(units)} of {HIDDEN} hidden units", flush=True)
    if rank == 0:
        expected = x + Block(range(HIDDEN)).part(x)
        for front_end, y in results.items():
            difference = (y - expected).abs().max()
            print(f"{front_end}: largest difference from one process: {difference:.1e}")
            assert difference < 1e-4


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main()
    dist.destroy_process_group()
