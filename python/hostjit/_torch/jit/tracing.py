"""Traces one call of a function, and leaves all as it was."""

import collections
import contextlib
import numbers
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TextIO

import sympy
import torch
from torch import Tensor
from torch.fx import Node

from hostjit import _loops
from hostjit._errors import ProgramError
from hostjit._torch import aliasing, compat, graph
from hostjit._torch.backend.settings import describe
from hostjit._torch.capture import branches, corrections, lowering, recording, recurrent
from hostjit._torch.capture.places import Place, is_same_contents
from hostjit._torch.compat import pytree
from hostjit._torch.importer.graphs import Lack
from hostjit._torch.jit import effects
from hostjit._torch.jit.arguments import Arguments, Position, StridesMatter
from hostjit._torch.jit.control import JitImporter
from hostjit._torch.jit.reach import Guard, Reach
from hostjit._torch.jit.recorder import JitRecorder
from hostjit._torch.jit.watcher import Watcher

aten = torch.ops.aten


@dataclass(frozen=True)
class Trace:
    """The function takes the leaves at `given`, then `fixed`, the tensors in the `variables` that
    `read` picks, the `hyperparameters` at `passed`, and a key from each of the `generators`."""

    text: str
    device: torch.device
    accepts: Callable[[Sequence[Any], Sequence[Any]], bool]
    guards: list[tuple[Guard | Callable[[], bool], str]]
    given: list[int]
    fixed: list[Tensor]
    variables: list[tuple[Place, Any, list[int]]]
    hyperparameters: list[tuple[Place, int | None]]
    passed: list[int]
    generators: list[torch.Generator | None]
    callbacks: list[Callable[..., object]]
    result: effects.Template
    assignments: list[tuple[Place, effects.Template]]
    # By their places among the results: values that tracing fixed, and tensors that eager PyTorch
    # would differentiate.
    frozen: dict[int, Any]
    result_count: int
    differentiable: list[int]


def trace(
    function: Callable[..., Any], leaves: Sequence[Any], spec: Any, dynamic: Collection[Position]
) -> Trace:
    with lowering.TRACING:
        try:
            try:
                return _Tracer(function, leaves, spec, dynamic).run()
            except StridesMatter:
                return _Tracer(function, leaves, spec, dynamic, has_strides=True).run()
        except effects.Lost as lost:
            line = _Tracer(function, leaves, spec, dynamic).line_that_changes(lost.place)
            raise ProgramError(
                f"jit cannot repeat the change of {lost.place.name}, which would happen only once, "
                "in the trace: return the value and store it outside, "
                f"or keep it in a tensor\n{line}"
            ) from None


class _Silence:
    """Stands for `sys.stdout`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._thread = stream, threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if threading.get_ident() == self._thread:
            raise ProgramError(
                "this would print only once, in the trace: return the value, and print outside"
            )
        return self._stream.write(text)


class _Tracer:
    def __init__(
        self,
        function: Callable[..., Any],
        leaves: Sequence[Any],
        spec: Any,
        dynamic: Collection[Position],
        has_strides: bool = False,
    ) -> None:
        self.function, self.leaves, self.spec = function, leaves, spec
        self.reach = Reach(function, *(it for it in leaves if not isinstance(it, Tensor)))
        self.recorder = JitRecorder(
            recording.fake_mode(), self.reach.add_tensor, self.reach.next_draw
        )
        self.arguments = Arguments(self.recorder, leaves, dynamic, has_strides)
        self.heard: list[sympy.Basic] = []
        self.free = [
            place
            for optimizer in self.reach.optimizers
            for group in optimizer.param_groups
            for key, value in group.items()
            if _is_hyperparameter(key, value) and (place := Place(group, id(group), key, key))
        ]

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        """The function runs on the user's own objects, which get fake tensors meanwhile."""
        sizes, was_enabled = self.arguments.sizes, torch.is_grad_enabled()
        with contextlib.ExitStack() as stack:
            stack.callback(torch.clear_autocast_cache)
            stack.callback(self.reach.drawn)
            stack.callback(self.reach.restore)
            stack.callback(compat.set_grad_enabled, was_enabled)
            stack.callback(setattr, _loops.tracing, "recorder", None)
            torch.clear_autocast_cache()
            for place in self.free:
                self.arguments.free(place)
            _loops.tracing.recorder = self.recorder
            for context in (
                compat.enable_python_dispatcher(),
                corrections.applied(),
                recurrent.as_loops(),
                lowering.without_onednn(),
                torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
                branches.listening(sizes[0], self.heard, only_python=True)
                if sizes
                else contextlib.nullcontext(),
                contextlib.redirect_stdout(_Silence(sys.stdout)),
            ):
                stack.enter_context(context)
            yield

    def _call(self) -> Any:
        args, kwargs = pytree.tree_unflatten(self.arguments.examples, self.spec)
        before, was_enabled = pytree.tree_flatten((args, kwargs)), torch.is_grad_enabled()
        try:
            with (
                _unfused(self.reach.optimizers),
                self.recorder.mode,
                self.recorder,
                Watcher(self.recorder),
            ):
                result = self.function(*args, **kwargs)
        except compat.DependsOnData as error:
            _refuse(
                "jit cannot follow Python code that depends on a tensor's value: "
                "write a branch with "
                "hostjit.cond or torch.where, and a loop with hostjit.while_loop",
                error,
            )
        except ProgramError as error:
            _refuse(str(error), error)
        if torch.is_grad_enabled() != was_enabled:
            raise ProgramError("the function leaves the grad mode changed: set it in a `with`")
        leaves, spec = pytree.tree_flatten((args, kwargs))
        if spec != before[1] or any(map(lambda a, b: a is not b, leaves, before[0])):
            raise ProgramError(
                "the function changes a list or a dictionary that it is given: return a new one"
            )
        return result

    def line_that_changes(self, place: Place) -> str:
        with self._tracing():
            old = place.read()
            contents = old.copy() if hasattr(old, "copy") and not isinstance(old, Tensor) else None

            def has_changed() -> bool:
                return place.read() is not old or (
                    contents is not None and not is_same_contents(old, contents)
                )

            return effects.line_that_changes(self._call, has_changed)

    def run(self) -> Trace:
        reach = self.reach
        for name in reach.iterators[:1]:
            raise ProgramError(
                f"jit would take from the iterator {name} only once: pass the item as an argument"
            )
        with self._tracing():
            symbols = {place: place.read() for place in self.free}
            returned = self._call()
            for place, value in symbols.items():
                if place.read() is not value:
                    raise effects.Lost(place)
                place.write(reach.values[place])
            for name in reach.drawn()[:1]:
                raise ProgramError(
                    f"the function sets or draws from {name}, which would happen only once, in the "
                    "trace: seed outside, and draw with torch.rand and its kin"
                )
            self._refuse_gradients_of_arguments()
            left = effects.effects_of(reach, returned)
            deferred = self._finish(left)
        return self._import(left, deferred)

    def _refuse_gradients_of_arguments(self) -> None:
        for example in self.arguments.examples:
            if isinstance(example, Tensor) and example.is_leaf and example.grad is not None:
                raise ProgramError(
                    "backward() reaches an argument that requires grad: "
                    "capture that tensor instead, "
                    "or return its gradient from torch.autograd.grad"
                )

    def _finish(self, left: effects.Effects) -> set[int]:
        """A captured tensor is written once, at the end, so its updates fuse. Gives the storages
        of those, which no argument may then share."""
        recorder = self.recorder
        recorder.finish(left.results)
        others = [it for it in self.leaves if isinstance(it, Tensor)]
        counts = collections.Counter(map(compat.storage_of, (*recorder.captured.values(), *others)))
        varying = set(map(id, pytree.tree_leaves([*left.variables.values()])))
        unshared = [
            node
            for node, it in recorder.captured.items()
            if counts[compat.storage_of(it)] == 1 and id(it) not in varying
        ]
        stores = aliasing.forward_writes(recorder.graph, unshared)
        with recorder.graph.inserting_before(recorder.graph.output_node()):
            for destination, value in stores.items():
                node = recorder.add(aten.copy_.default, (destination, value), {}, "store")
                node.meta.update(val=destination.meta["val"], is_view=True)
        return {compat.storage_of(recorder.captured[it]) for it in stores}

    def _import(self, left: effects.Effects, deferred: set[int]) -> Trace:
        recorder, arguments = self.recorder, self.arguments
        live = graph.live_operations(recorder.graph)
        returned = [] if recorder.has_run_backward else left.results[: left.returned_count]
        read = {it for node in (*live, recorder.graph.output_node()) for it in node.all_input_nodes}
        captured = {id(it): node for node, it in recorder.captured.items() if node in read}
        variables, varying = [], list[Node]()
        for place, old in left.variables.items():
            leaves, spec = pytree.tree_flatten(old)
            used = [at for at, it in enumerate(leaves) if id(it) in captured]
            variables.append((place, spec, used))
            varying += [captured.pop(id(leaves[at])) for at in used]
        symbols = {
            symbol
            for node in (*live, recorder.graph.output_node())
            for it in pytree.tree_leaves((node.args, node.kwargs))
            for symbol in getattr(it, "free_symbols", ())
        }
        passed = {
            at: node
            for at, (_, _, node) in enumerate(arguments.hyperparameters)
            if node.meta["val"].node.expr in symbols
        }
        parameters = [*arguments.nodes.values(), *captured.values(), *varying, *passed.values()]
        device = graph.device_of(recorder.graph)
        importer = JitImporter(live, parameters, device)
        arguments.guard_memory(importer.aliasing.written, deferred)
        imported = importer.run(graph.results(recorder.graph))
        lacks = [lack for found in imported.missing.values() for lack in found]
        lacks += [
            Lack(
                f"{graph.name_of(it)} of a tensor that is written in place",
                graph.place_in_model(it),
            )
            for it in imported.copied_views
            if importer.aliasing.root(it) in importer.aliasing.written
        ]
        if lacks:
            raise ProgramError(describe("jit cannot convert:", lacks))
        declared = (
            "extern @progress(%loop: i64, %done: i64, %total: i64)\n" if recorder.callbacks else ""
        )
        return Trace(
            declared + imported.text,
            device,
            arguments.test([*self.heard, *recorder.conditions]),
            self.reach.guards({*left.variables, *self.free}),
            list(arguments.nodes),
            [recorder.captured[it] for it in captured.values()],
            variables,
            [(place, part) for place, part, _ in arguments.hyperparameters],
            list(passed),
            [recorder.draws.generators[it] for it in sorted(importer.ir.keys)],
            recorder.callbacks,
            left.result,
            left.assignments,
            imported.frozen_results,
            len(left.results),
            [at for at, it in enumerate(returned) if getattr(it, "requires_grad", False)],
        )


@contextlib.contextmanager
def _unfused(optimizers: Sequence[torch.optim.Optimizer]) -> Iterator[None]:
    """`fused=True` asks for one opaque kernel. Ours fuse the plain form of the same update."""
    groups = [it for each in optimizers for it in each.param_groups if it.get("fused") is True]
    for group in groups:
        group["fused"] = False
    try:
        yield
    finally:
        for group in groups:
            group["fused"] = True


def _is_hyperparameter(key: object, value: Any) -> bool:
    """A learning rate may start as the integer 0."""
    if key != "params" and isinstance(value, tuple | list):
        return bool(value) and all(isinstance(it, float) for it in value)
    return isinstance(value, float) or (key == "lr" and isinstance(value, numbers.Real))


def _refuse(message: str, error: Exception) -> NoReturn:
    frames = [it for it in traceback.walk_tb(error.__traceback__) if recording.is_users(it[0])]
    place = "".join(traceback.StackSummary.extract(frames[-1:]).format())
    raise ProgramError(f"{message}\n{place}".rstrip()) from None
