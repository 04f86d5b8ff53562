"""The recorder of a `jit`: it also knows regions, random numbers, and what it cannot follow."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import Node

from hostjit._errors import ProgramError
from hostjit._torch import compat
from hostjit._torch.capture import random, special
from hostjit._torch.capture.recording import Recorder
from hostjit._torch.compat import pytree
from hostjit._torch.graph import Own
from hostjit._torch.symbolic import expression_of

aten = torch.ops.aten

# The target of what a region is given, which its loop defines.
GIVEN = Own(lambda: None)
_LARGEST_LITERAL = 256


@dataclass(eq=False)
class Region:
    """The body of a loop, or a branch. Its nodes lie in the one graph, marked as its own."""

    parent: "Region | None"
    nodes: list[Node] = field(default_factory=list)
    # What it reads from outside.
    captured: dict[Node, None] = field(default_factory=dict)
    tensors: dict[int, Tensor] = field(default_factory=dict)

    @property
    def differentiable(self) -> dict[int, Tensor]:
        return {key: it for key, it in self.tensors.items() if it.requires_grad}

    def outwards(self) -> Iterator["Region"]:
        yield self
        yield from self.parent.outwards() if self.parent else ()


class JitRecorder(Recorder):
    def __init__(
        self, mode: Any, on_capture: Callable[[Tensor], None], next_draw: Callable[[Any], int]
    ) -> None:
        super().__init__(mode)
        self.region: Region | None = None
        self.draws = random.Draws(next_draw)
        # What the loops call to report their progress.
        self.callbacks: list[Callable[..., object]] = []
        self.has_run_backward = False
        # What must hold of the sizes, though PyTorch keeps no guard for it.
        self.conditions: list[sympy.Basic] = []
        self._on_capture = on_capture
        # For each open region, the nodes that the tensors outside it have.
        self._outer_nodes: list[dict[int, tuple[Node, Tensor]]] = []
        self._first = self.draws.table() | special.SPECIAL
        self._first |= {aten.lift_fresh.default: self._literal, compat.new_tangent: _new_tangent}

    def parts_of(self, func: Any) -> Callable[..., Any] | None:
        if func in self._first:
            return self._first[func]
        is_dropout = "dropout" in func.name() and "backward" not in func.name()
        return func.decompose if is_dropout else super().parts_of(func)

    def capture(self, name: str, real: Tensor) -> Tensor:
        self._on_capture(real)
        fake = super().capture(name, real)
        for nodes in self._outer_nodes:
            nodes[id(fake)] = self.nodes[id(fake)]
        return fake

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func.overloadpacket in (aten.squeeze, aten.squeeze_):
            dims = pytree.tree_leaves(args[1:]) or range(args[0].ndim)
            sizes = [expression_of(args[0].shape[it]) for it in dims if args[0].ndim]
            self.conditions += [sympy.Ne(it, 1) for it in sizes if isinstance(it, sympy.Basic)]
        if torch.is_grad_enabled() and func.__name__.partition(".")[0].endswith("_"):
            self._refuse_history(*args)
        return super().__torch_dispatch__(func, types, args, kwargs)

    def _refuse_history(self, written: Any, *others: Any) -> None:
        """Autograd is about to give it one, which would outlast the trace or the region."""
        operands = pytree.tree_leaves((written, others))
        if not isinstance(written, Tensor) or not any(
            getattr(it, "requires_grad", 0) for it in operands
        ):
            return
        whole = compat.base_of(written)
        if not isinstance(whole, compat.FakeTensor) or self._between(self.node_of(whole)):
            raise ProgramError(
                "this writes a value that requires grad into a tensor from outside the function, "
                "loop or branch: detach() the value, or return it"
            )

    def _literal(self, real: Tensor) -> Any:
        """Of `torch.tensor(...)`, which is new at each call."""
        if isinstance(real, compat.FakeTensor):
            return real
        if not real.untyped_storage().resizable():
            raise ProgramError(
                "jit cannot share a NumPy array's memory: call torch.from_numpy outside"
            )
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
                region.tensors[id(value)] = value
        return fake

    @contextlib.contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        """A write in there leaves an outer tensor the node that it had."""
        outer = self.region
        self._outer_nodes.append(dict(self.nodes))
        region.parent, self.region = outer, region
        try:
            yield
        finally:
            self.region = outer
            self.nodes.update(self._outer_nodes.pop())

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
