"""Run on two ranks by torchrun: PyTorch's collectives import, and use their process group."""

import runpy
import signal
import sys
import tempfile
import warnings
from pathlib import Path

import killed
import meanings
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import hostjit


class Everything(torch.nn.Module):
    def __init__(self, group):
        super().__init__()
        self.group = group

    def forward(self, x):
        in_place = x * 3
        dist.all_reduce(in_place, group=self.group)
        results = [collectives.all_reduce(x, op, self.group) for op in ("avg", "max", "product")]
        results.append(collectives.all_gather_single(x, 1, self.group))
        results.append(collectives.reduce_scatter_single(x, "sum", 1, self.group))
        results.append(collectives.broadcast(x, self.group.size() - 1, self.group))
        return [in_place, *(result + 1 for result in results)]


def strictly(module):
    torch.compiler.reset()
    return torch.compile(module, backend="hostjit", fullgraph=True, options={"strict": True})


@torch.no_grad()
def check_imports(rank):
    x = torch.randn(3, 4, generator=torch.manual_seed(rank))
    alone = [dist.new_group([each]) for each in range(2)][rank]
    for group in (dist.group.WORLD, alone):
        module = Everything(group)
        compiled = hostjit.from_torch(module, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        torch.testing.assert_close(compiled(x[:2]), module(x[:2]))
        torch.testing.assert_close(strictly(module)(x), module(x))
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(path := Path(folder) / "alone.hir")
        torch.testing.assert_close(hostjit.load(path, communicator=alone)(x), module(x))
        with pytest.raises(hostjit.RunError, match="traced as rank 0 of 1"):
            hostjit.load(path)(x)

    def two_groups(x):
        return (
            collectives.all_reduce(
                collectives.all_reduce(x, "sum", alone) + 1, "sum", dist.group.WORLD
            )
            * 2
        )

    with warnings.catch_warnings(action="ignore", category=hostjit.FallbackWarning):
        torch.testing.assert_close(torch.compile(two_groups, backend="hostjit")(x), two_groups(x))


@torch.no_grad()
def check_distributed_tensors():
    torch.manual_seed(0)
    mlp = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.GELU(), torch.nn.Linear(32, 8))
    x = torch.randn(5, 8)
    expected = mlp(x)
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    parallelize_module(mlp, init_device_mesh("cpu", (2,)), plan)
    assert mlp[0].weight.to_local().shape == (16, 8)
    torch.testing.assert_close(strictly(mlp)(x), expected)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    runpy.run_path(sys.argv[1])["main"]()
    check_imports(dist.get_rank())
    check_distributed_tensors()
    meanings.check_dtypes(dist.get_rank(), 2, "jit")
    meanings.check_dimensions(dist.get_rank(), 2, split=3, threads=2)
    meanings.check_failures(dist.get_rank(), 2, "jit")
    print("the imports are right", flush=True)
    # torchrun would end the survivor before it could tell.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    killed.outlive_the_other()
