"""The two ways from PyTorch to hostjit, for tests that hold through both."""

import contextlib
import copy

import pytest
import torch
from torch.utils import _pytree as pytree

import hostjit
from workloads import Function


def backend(function, dynamic=None, **options):
    torch.compiler.reset()
    options = {"strict": True} | options
    return torch.compile(
        function, backend="hostjit", fullgraph=True, dynamic=dynamic, options=options
    )


def from_torch(function):
    """Compiles at the first call with each set of dtypes and sizes."""
    module = function if isinstance(function, torch.nn.Module) else Function(function)
    compiled = {}

    def call(*args):
        key = str(pytree.tree_map_only(torch.Tensor, lambda it: (it.dtype, it.shape), args))
        if key not in compiled:
            compiled[key] = hostjit.from_torch(module, args)
        return compiled[key](*args)

    return call


FRONT_ENDS = [backend, from_torch]
WAYS = ["plain", "strict", "frozen", "from_torch"]


def needs_newer_pytorch(reason):
    """For what the oldest supported PyTorch cannot trace, whatever the backend."""
    return pytest.mark.skipif(torch.__version__ < "2.12", reason=f"PyTorch 2.11 {reason}")


def through(way, model, dynamic=None):
    """As a user would have it: Dynamo may break the graph, and `from_torch` compiles just once."""
    if way != "from_torch":
        torch.compiler.reset()
        options = {"strict": way == "strict", "freeze": way == "frozen"}
        return torch.compile(model, backend="hostjit", dynamic=dynamic, options=options)
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    made = []

    def call(*args):
        if not made:
            shapes = torch.export.ShapesCollection()
            for it in filter(torch.is_tensor, pytree.tree_leaves(args)):
                shapes[it] = [torch.export.Dim.AUTO] * it.ndim
            made.append(
                hostjit.from_torch(module, args, dynamic_shapes=shapes if dynamic else None)
            )
        return made[0](*args)

    return call


class Net(torch.nn.Module):
    """Made of a function, which takes the module first, and of parts. Tensors become buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, torch.nn.Buffer(part) if type(part) is torch.Tensor else part)

    def forward(self, *args):
        return self.function(self, *args)


@torch.no_grad()
def assert_agrees(way, model, *calls, dynamic=None):
    """Each call gives eager's results, and the buffers end as eager's."""
    twin, compiled = copy.deepcopy(model), through(way, model, dynamic)
    for args in calls:
        expected = twin(*copy.deepcopy(args))
        assert_near(compiled(*args), expected)
    if isinstance(model, torch.nn.Module):
        assert_near(model.state_dict(), twin.state_dict())


def assert_near(result, expected):
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


@contextlib.contextmanager
def counting():
    """Afterwards the dictionary has by how much each of hostjit's counts rose."""
    before, risen = hostjit.counts(), {}
    yield risen
    risen.update({name: count - before[name] for name, count in hostjit.counts().items()})


def sharing(tensors):
    """For each pair, whether a write to one can show in the other."""

    def addresses(tensor):
        offsets = torch.arange(tensor.untyped_storage().nbytes())
        offsets = offsets.as_strided(tensor.shape, tensor.stride(), 0).flatten()
        return set((tensor.data_ptr() + offsets * tensor.element_size()).tolist())

    spans = list(map(addresses, tensors))
    return [[not first.isdisjoint(second) for second in spans] for first in spans]


def assert_like_eager(compiled, function, make_arguments):
    """In the results, their strides, what becomes of the arguments, and what aliases what."""
    outcomes = []
    for run in (compiled, function):
        torch.manual_seed(0)
        arguments = make_arguments()
        outcomes.append(pytree.tree_leaves([run(*arguments), arguments]))
    torch.testing.assert_close(*outcomes, equal_nan=True)
    mine, theirs = ([it for it in leaves if torch.is_tensor(it)] for leaves in outcomes)
    assert list(map(_strides, mine)) == list(map(_strides, theirs))
    assert sharing(mine) == sharing(theirs)


def _strides(tensor):
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for size, stride in steps if size > 1 and tensor.numel()]


def error(got, wanted):
    got, wanted = torch.as_tensor(got).float(), torch.as_tensor(wanted).float()
    return ((got - wanted).norm() / wanted.norm()).item()
