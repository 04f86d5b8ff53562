"""Traces the body of a loop or a branch once. Its gradient is a loop too, which recomputes a trip
from the carry that the trip began with."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from hostjit._errors import ProgramError
from hostjit._loops import Progress, tracing
from hostjit._torch import compat, graph, plain_loops
from hostjit._torch.aliasing import Aliasing
from hostjit._torch.jit import control
from hostjit._torch.jit.reach import Reach, leaves_behind
from hostjit._torch.jit.recorder import JitRecorder, Region
from hostjit._torch.trees import Tree, pair_of, truth_of

# Under a transform of `torch.func`, a scan of at most so many trips is written out.
_MOST_UNROLLED = 128


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[[], Any], backward: Callable[..., Any], *_: Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.reverse = backward
        return tuple(run())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise ProgramError("the gradient of a loop or a branch has no gradient of its own")
        return None, None, *ctx.reverse(gradients, ctx.needs_input_grad[2:])


def _is_transformed() -> bool:
    return compat.innermost_transform() is not None or compat.dual_level() >= 0


def _given(recorder: JitRecorder, shape: Sequence[Any], like: Tensor, may_vary: bool) -> Tensor:
    needs = may_vary and like.is_floating_point() and torch.is_grad_enabled()
    return recorder.given(shape, like).requires_grad_(needs)


def _call(function: Callable[..., Any], *args: Any) -> Any:
    reach = Reach(function)
    try:
        result = function(*args)
        if changed := [it for it in reach.changes() if reach.is_guarded(it)]:
            raise ProgramError(
                f"the body of a loop or a branch changes {changed[0].name}, which would happen "
                "only once, in the trace: put it in the carry, or in the result"
            )
    except BaseException:
        reach.restore()
        raise
    return result


def _record(recorder: JitRecorder, target: Any, args: Sequence[Any], results: list[Tensor]) -> Any:
    node = recorder.record(target, args, {}, results)
    node.meta["has_effect"] = target.has_effect()
    return results


def _effects(region: Region) -> list[Any]:
    return [it for it in region.nodes if graph.has_effect(it)]


def _gradients(
    recorder: JitRecorder,
    region: Region,
    outputs: Sequence[Tensor],
    given: Sequence[Tensor | None],
    inputs: Sequence[Tensor],
) -> list[Tensor | None]:
    """Inside the region. They stop at what it captures, though one such may depend on another."""
    pairs = [
        it for it in zip(outputs, given, strict=True) if it[0].requires_grad and it[1] is not None
    ]
    wanted = [it for it in inputs if it.requires_grad]
    if not pairs or not wanted:
        return [None] * len(inputs)
    with contextlib.ExitStack() as hooks:
        for tensor in wanted:
            # The user's own run once, on the sum.
            if own := getattr(tensor, compat.TENSOR_HOOKS[0]):
                hooks.callback(own.update, dict(own))
                own.clear()
            if tensor.grad_fn is not None:
                hooks.callback(tensor.grad_fn.register_prehook(lambda it: (None,) * len(it)).remove)
        ends, seeds = zip(*pairs, strict=True)
        found = iter(torch.autograd.grad(ends, wanted, seeds, retain_graph=True, allow_unused=True))
    return [next(found) if it.requires_grad else None for it in inputs]


def _unchanged(tensors: Sequence[Tensor]) -> Callable[[], None]:
    """Gives what checks that they are, for a gradient, which reads them again."""
    versions = list(map(compat.version_of, tensors))

    def check() -> None:
        if versions != list(map(compat.version_of, tensors)):
            raise ProgramError(
                "a tensor that a loop or a branch reads is written in place before its gradient is "
                "taken: give it a clone()"
            )

    return check


def _carries_of_gradient(
    before: Sequence[Tensor], outputs: Sequence[Tensor], given: Sequence[Tensor | None]
) -> list[int]:
    """Those that the gradient passes through. A zero in the place of another's could become NaN."""
    wanted = {at for at, it in enumerate(given) if it is not None}
    while True:
        reached = set(map(id, leaves_behind([outputs[at] for at in wanted])))
        more = {at for at, it in enumerate(before) if id(it) in reached}
        if more <= wanted:
            return [at for at, it in enumerate(before) if at in wanted and it.requires_grad]
        wanted |= more


def scan(
    body: Callable[..., Any],
    init: Any,
    xs: Any,
    length: Any,
    reverse: bool,
    checkpoint: bool,
    progress: Progress | None,
) -> tuple[Any, Any]:
    recorder, carry, inputs = tracing.recorder, Tree("carry", init), Tree("xs", xs)
    count = inputs.length(length)
    if _is_transformed():
        if count > _MOST_UNROLLED:
            raise ProgramError(
                "under a transform of torch.func a scan is written out, "
                f"for up to {_MOST_UNROLLED} "
                "trips: use torch.autograd.grad around it, or move the transform into its body"
            )
        return plain_loops.scan(body, init, xs, length, reverse, checkpoint, None)
    # Whether the carries need gradients shows for sure only afterwards.
    for may_vary in (Reach(body, carry.tensors, inputs.tensors).has_gradients, True):
        region = Region(recorder.region)
        with recorder.inside(region):
            before = [_given(recorder, it.shape, it, may_vary) for it in carry.tensors]
            rows = [_given(recorder, it.shape[1:], it, it.requires_grad) for it in inputs.tensors]
            given = recorder.node_of(before), recorder.node_of(rows)
            after, value = pair_of(
                _call(body, carry.of([it.clone() for it in before]), inputs.of(rows))
            )
            after, y = carry.next(after), Tree("y", value)
            results = recorder.node_of(after), recorder.node_of(y.tensors)
        if may_vary or not region.differentiable or not torch.is_grad_enabled():
            break
    check = _unchanged([*region.tensors.values(), *inputs.tensors])
    loop = control.Scan(
        region,
        _effects(region),
        *given,
        *results,
        bool(reverse),
        bool(checkpoint),
        _number_of(recorder, progress),
    )
    captured, saved = list(region.differentiable.values()), list[Tensor]()

    def forward() -> list[Tensor]:
        shapes = [(it.shape, it) for it in after] + [
            ((count, *it.shape), it) for it in (*y.tensors, *after)
        ]
        args = count, carry.tensors, inputs.tensors, [*region.captured], results
        made = _record(recorder, loop, args, [recorder.empty(*it) for it in shapes])
        saved[:] = made[len(after) + len(y.tensors) :]
        return made[: len(after) + len(y.tensors)]  # type: ignore[no-any-return]

    def backward(outer: Sequence[Tensor | None], needs: Sequence[bool]) -> list[Tensor | None]:
        check()
        floats = _carries_of_gradient(before, [*after, *y.tensors], outer)
        starts = [
            torch.zeros_like(carry.tensors[at]) if outer[at] is None else outer[at] for at in floats
        ]
        of_ys = outer[len(after) :]
        with recorder.inside(region):
            seeds: list[Any] = [
                recorder.given(it.shape, it) if at in floats else None
                for at, it in enumerate(after)
            ]
            seeds += [None if it is None else recorder.given(it.shape[1:], it) for it in of_ys]
            seed_nodes = recorder.node_of([it for it in seeds if it is not None])
            found = _gradients(
                recorder, region, [*after, *y.tensors], seeds, [*before, *rows, *captured]
            )
            found[: len(before)] = [
                it if at in floats else None for at, it in enumerate(found[: len(before)])
            ]
            for at in floats:
                found[at] = torch.zeros_like(before[at]) if found[at] is None else found[at]
            places = [
                at for at, it in enumerate(found) if it is not None and (needs[at] or at in floats)
            ]
            nodes = recorder.node_of([found[at] for at in places])
        stacked = sum(len(before) <= at < len(before) + len(rows) for at in places)
        target = control.ReverseScan(
            loop, _effects(region), seed_nodes, nodes, len(floats), stacked
        )
        whole = [*carry.tensors, *inputs.tensors, *captured]
        stacks = [it for it in of_ys if it is not None]
        args = count, saved, inputs.tensors, starts, stacks, [*region.captured], nodes, results
        made = _record(
            recorder, target, args, [recorder.empty(whole[at].shape, whole[at]) for at in places]
        )
        return [
            dict(zip(places, made, strict=True)).get(at) if it else None
            for at, it in enumerate(needs)
        ]

    made = _Differentiated.apply(forward, backward, *carry.tensors, *inputs.tensors, *captured)
    return carry.of(made[: len(after)]), y.of(made[len(after) :])


def while_loop(
    condition: Callable[..., Any], body: Callable[..., Any], init: Any, progress: Progress | None
) -> Any:
    if _is_transformed():
        raise ProgramError("while_loop cannot run under a transform of torch.func")
    recorder, state = tracing.recorder, Tree("state", init)
    test, step = Region(recorder.region), Region(recorder.region)

    def trace(region: Region, function: Callable[..., Any], read: Callable[[Any], Any]) -> Any:
        with recorder.inside(region):
            before = [_given(recorder, it.shape, it, False) for it in state.tensors]
            given = recorder.node_of(before)
            results = recorder.node_of(
                read(_call(function, state.of([it.clone() for it in before])))
            )
        return control.Block(region, _effects(region), given, results)

    blocks = (
        trace(test, condition, lambda it: [truth_of(it, "the condition")]),
        trace(step, body, state.next),
    )
    loop = control.While(*blocks, _number_of(recorder, progress))

    def forward() -> Any:
        args = state.tensors, [*test.captured, *step.captured], [it.results for it in blocks]
        return _record(recorder, loop, args, [recorder.empty(it.shape, it) for it in state.tensors])

    def backward(*_: object) -> None:
        raise ProgramError(
            "while_loop has no gradient, since its trips are not stored: use a scan of the most "
            "trips, with cond or torch.where for those that are not needed"
        )

    return state.of(
        _Differentiated.apply(forward, backward, *state.tensors, *step.differentiable.values())
    )


def cond(
    predicate: Any,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    operands: Sequence[Any],
) -> Any:
    predicate, recorder = truth_of(predicate, "the predicate"), tracing.recorder
    read = functools.partial(Tree, "the result")
    if _is_transformed():
        known = set(recorder.graph.nodes)
        first = read(if_true(*operands))
        second = first.alike(if_false(*operands), "if true", "if false")
        written = Aliasing([it for it in recorder.graph.nodes if it not in known]).written
        if any(it in known or it.op == "placeholder" for it in written):
            raise ProgramError(
                "under a transform of torch.func both branches run, so neither may write in place"
            )
        chosen = torch.as_tensor(predicate).reshape(()).bool()
        return first.of(
            [torch.where(chosen, *it) for it in zip(first.tensors, second, strict=True)]
        )
    regions = Region(recorder.region), Region(recorder.region)
    with recorder.inside(regions[0]):
        first = read(_call(if_true, *operands))
        results = [recorder.node_of(first.tensors)]
    with recorder.inside(regions[1]):
        second = first.alike(_call(if_false, *operands), "if true", "if false")
        results.append(recorder.node_of(second))
    captured = [*(regions[0].differentiable | regions[1].differentiable).values()]

    def branch(nodes: Sequence[Any], like: Sequence[Tensor]) -> Any:
        blocks = (
            control.Block(it, _effects(it), [], each)
            for it, each in zip(regions, nodes, strict=True)
        )
        args = predicate, [node for it in regions for node in it.captured], nodes
        return _record(
            recorder,
            control.Cond(next(blocks), next(blocks), nodes is not results),
            args,
            [recorder.empty(it.shape, it) for it in like],
        )

    def gradients(outer: Sequence[Tensor | None]) -> Iterator[Any]:
        for region, outputs in zip(regions, (first.tensors, second), strict=True):
            with recorder.inside(region):
                found = _gradients(recorder, region, outputs, outer, captured)
                pairs = zip(found, captured, strict=True)
                yield recorder.node_of(
                    [torch.zeros_like(like) if it is None else it for it, like in pairs]
                )

    check = _unchanged([it for region in regions for it in region.tensors.values()])

    def backward(outer: Sequence[Tensor | None], _: object) -> Any:
        check()
        return branch(list(gradients(outer)), captured)

    return first.of(_Differentiated.apply(lambda: branch(results, second), backward, *captured))


def _number_of(recorder: JitRecorder, progress: Progress | None) -> int | None:
    if progress is None:
        return None
    recorder.callbacks.append(progress)
    return len(recorder.callbacks) - 1
