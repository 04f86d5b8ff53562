"""The recorder of a `jit`: it also knows regions, random numbers, and what it cannot follow."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from hostjit._errors import ProgramError
from hostjit._torch import compat
from hostjit._torch.capture import random, special
from hostjit._torch.capture.recording import Recorder
from hostjit._torch.graph import Own

aten = torch.ops.aten

# The target of what a region is given, which its loop defines.
GIVEN = Own(lambda: None)
_LARGEST_LITERAL = 256


@dataclass(eq=False)
class Region:
    """The body of a loop, or a branch. Its nodes lie in the one graph, and are marked as its own."""

    parent: "Region | None"
    nodes: list[Node] = field(default_factory=list)
    # What it reads from outside, and among those tensors the ones that need gradients.
    captured: dict[Node, None] = field(default_factory=dict)
    differentiable: dict[int, Tensor] = field(default_factory=dict)

    def outwards(self) -> Iterator["Region"]:
        yield self
        yield from self.parent.outwards() if self.parent else ()


class JitRecorder(Recorder):
    def __init__(self, mode: Any, on_capture: Callable[[Tensor], None]) -> None:
        super().__init__(mode)
        self.region: Region | None = None
        self.draws = random.Draws()
        # What the loops call to report their progress.
        self.callbacks: list[Callable[..., object]] = []
        self.has_run_backward = False
        self._on_capture = on_capture
        self._first = self.draws.table() | special.SPECIAL
        self._first |= {aten.lift_fresh.default: self._literal, compat.new_tangent: _new_tangent}

    def parts_of(self, func: Any) -> Callable[..., Any] | None:
        if func in self._first:
            return self._first[func]
        is_dropout = "dropout" in func.name() and "backward" not in func.name()
        return func.decompose if is_dropout else super().parts_of(func)  # type: ignore[no-any-return]

    def capture(self, name: str, real: Tensor) -> Tensor:
        self._on_capture(real)
        return super().capture(name, real)

    def _literal(self, real: Tensor) -> Any:
        """Of `torch.tensor(...)`, which is new at each call."""
        if isinstance(real, compat.FakeTensor):
            return real
        if real.numel() > _LARGEST_LITERAL:
            return real.clone()
        with compat.disable_modes():
            values = real.flatten().tolist()

        def write(ir: Any, out: Any) -> Any:
            return ir("copy", ir("constant", values=values, type=out))

        self.record(Own(write), (), {}, result := self.empty(real.shape, real))
        return result

    def add(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], name: str) -> Node:
        node = super().add(target, args, kwargs, name)
        if self.region is not None:
            node.meta["region"] = self.region
            self.region.nodes.append(node)
            for source in node.all_input_nodes:
                # A loop also names the results of its own regions.
                home = source.meta.get("region")
                for region in [] if home and home.parent is self.region else self._between(source):
                    region.captured[source] = None
        return node

    def _between(self, node: Node) -> list[Region]:
        """The open regions that it lies outside of."""
        opened = [*(self.region.outwards() if self.region else ()), None]
        if (home := node.meta.get("region")) not in opened:
            raise ProgramError(
                "a tensor is used outside the loop or branch that made it: return it from there"
            )
        return opened[: opened.index(home)]  # type: ignore[return-value]

    def fake_of(self, value: Any) -> Any:
        fake = super().fake_of(value)
        if isinstance(value, Tensor):
            if id(fake) not in self.nodes:
                raise ProgramError("a tensor is left over from another trace")
            for region in self._between(self.nodes[id(fake)][0]):
                if value.requires_grad:
                    region.differentiable[id(value)] = value
        return fake

    @contextlib.contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        """A write in there leaves an outer tensor the node that it had."""
        outer, before = self.region, dict(self.nodes)
        region.parent, self.region = outer, region
        try:
            yield
        finally:
            self.region = outer
            self.nodes.update(before)

    def given(self, shape: Sequence[Any], like: Tensor) -> Tensor:
        tensor = self.empty(shape, like)
        self.record(GIVEN, (), {}, tensor)
        return tensor


def _new_tangent(tangent: Tensor, primal: Tensor, self_num_batch_dims: int = 0) -> Tensor:
    """Zeros that lie in memory as the primal does, after the tangent's batch dimensions."""
    batch = self_num_batch_dims
    order = sorted(range(primal.ndim), key=primal.stride, reverse=True)
    zeros = tangent.new_zeros((*tangent.shape[:batch], *(primal.shape[it] for it in order)))
    return zeros.permute([*range(batch), *(batch + order.index(it) for it in range(primal.ndim))])


class Watcher(torch.overrides.TorchFunctionMode):
    """Sees the calls that read a tensor's memory, and so reach no dispatcher."""

    _READS = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__repr__, Tensor.__format__)

    def __init__(self, recorder: JitRecorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._READS:
            raise ProgramError(
                "this reads a tensor's values in Python, which a trace does not have: return the "
                "tensor, and do that outside"
            )
        if func == Tensor.data.__set__:  # type: ignore[attr-defined]
            raise ProgramError("an assignment to .data would be lost: use .data.copy_(…)")
        if func is compat.is_all_true or (func is Tensor.__bool__ and _is_called_by_constraint()):
            # How `torch.distributions` checks its arguments.
            compat.assert_async(args[0].all(), "a distribution's parameter or value is not valid")
            return True
        if func in (Tensor.backward, torch.autograd.backward, torch.autograd.grad):
            self._recorder.has_run_backward = True
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            return _index(func, *args)
        return func(*args, **(kwargs or {}))


def _is_called_by_constraint() -> bool:
    return inspect.stack(0)[2].frame.f_globals is vars(torch.distributions.constraints)


def _index(func: Any, tensor: Tensor, index: Any, *value: Any) -> Any:
    """PyTorch would read an index of rank 0 in Python."""
    parts = index if isinstance(index, tuple) else (index,)

    def is_number(part: Any) -> bool:
        return (
            isinstance(part, Tensor) and not part.ndim and part.dtype in (torch.int32, torch.int64)
        )

    numbers = [it.item() if is_number(it) else it for it in parts]
    if all(map(lambda a, b: a is b, numbers, parts)):
        return func(tensor, index, *value)
    dim, rest = 0, []
    for at, part in enumerate(parts):
        if is_number(part):
            tensor = tensor.select(dim, numbers[at])
            continue
        rest.append(part)
        taken = [
            it.ndim if getattr(it, "dtype", None) == torch.bool else it is not None
            for it in parts[at:]
        ]
        dim = tensor.ndim - sum(taken[1:]) if part is Ellipsis else dim + taken[0]
    return func(tensor, tuple(rest), *value)
