"""Keeps a model that is compiled with `freeze` to one set of weights, over all of its graphs.

A parameter is pinned to the values at which it was first frozen, and a graph that would see others
is refused. One that a graph trains or writes is live instead: no graph holds it as a constant.
"""

import functools
import traceback
import weakref
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node

from hostjit import _native
from hostjit._errors import ProgramError
from hostjit._torch import compat, graph
from hostjit._torch.aliasing import Aliasing


@dataclass
class _Record:
    # Removes the record when its parameter goes.
    watcher: weakref.ref[torch.Tensor]
    # What was frozen. A graph for one dtype, shape or device never runs with another.
    checksums: dict[object, int] = field(default_factory=dict)
    # The native copy for each, which all graphs share.
    copies: dict[object, _native.Weights] = field(default_factory=dict)
    # When a checksum was last found right.
    version: int = 0


# Both by the parameters' identities.
_pinned: dict[int, _Record] = {}
_live: dict[int, _Record] = {}


def forget() -> None:
    _pinned.clear()
    _live.clear()


def checksum(tensor: torch.Tensor) -> int:
    with compat.unset_fake_temporarily():
        flat = tensor.detach().resolve_neg().cpu().contiguous().as_strided([tensor.numel()], [1])
        return zlib.crc32(flat.view(torch.uint8).numpy().data)


def pin(parameters: Iterable[torch.Tensor]) -> None:
    for parameter in parameters:
        record, now = _record(_pinned, parameter), checksum(parameter)
        if record.checksums.setdefault(_kind(parameter), now) != now:
            raise ProgramError(
                f"a parameter of shape {list(parameter.shape)} has changed since it was frozen, "
                "and this call would mix old and new weights: call torch.compiler.reset() after "
                "changing them, or compile without freeze"
            )
        record.version = compat.version_of(parameter)


def copy_of(parameter: torch.Tensor) -> _native.Weights | None:
    """Of a pinned parameter, under the empty name."""
    return _record(_pinned, parameter).copies.get(_kind(parameter))


def keep_copy(parameter: torch.Tensor, store: _native.Weights, name: str) -> None:
    copy = _native.Weights()
    copy._share("", store, name)
    _record(_pinned, parameter).copies[_kind(parameter)] = copy


def _kind(parameter: torch.Tensor) -> object:
    return parameter.dtype, parameter.shape, parameter.device


def _record(records: dict[int, _Record], parameter: torch.Tensor) -> _Record:
    key = id(parameter)
    if key not in records:
        records[key] = _Record(weakref.ref(parameter, lambda _: records.pop(key, None)))
    return records[key]


def _thaw(parameters: Iterable[torch.Tensor]) -> None:
    new = [it for it in parameters if id(it) not in _live]
    pin(it for it in new if id(it) in _pinned)
    for parameter in new:
        _record(_live, parameter)
        _pinned.pop(id(parameter), None)


def _modules_being_called() -> list[torch.nn.Module]:
    """The outermost last."""
    # Reading the locals of the user's own frames would keep them alive.
    frames = (it for it, _ in traceback.walk_stack(None))
    callers = (
        it.f_locals.get("self") for it in frames if it.f_globals is vars(torch.nn.modules.module)
    )
    return [it for it in callers if isinstance(it, torch.nn.Module)]


def is_part_of_model(examples: Sequence[Any]) -> bool:
    """While Dynamo compiles a graph: whether the module that is being called has other parameters.
    Eager PyTorch may read those, as it does a recurrent layer's."""
    given = set(map(id, examples))
    models = _modules_being_called()[-1:]
    return any(id(it) not in given for model in models for it in model.parameters())


def names_of_parameters() -> dict[int, list[str]]:
    """By their identities, in the outermost module that is being called."""
    names: dict[int, list[str]] = {}
    for model in _modules_being_called()[-1:]:
        for name, parameter in model.named_parameters(remove_duplicate=False):
            names.setdefault(id(parameter), []).append(name.replace("_orig_mod.", ""))
    return names


def with_live_parameters(
    function: Callable[..., Any], examples: Sequence[Any]
) -> Callable[..., Any]:
    """For a graph that freezes nothing."""
    positions = [at for at, it in enumerate(examples) if isinstance(it, torch.nn.Parameter)]

    def call(*arguments: Any) -> Any:
        _thaw(arguments[at] for at in positions)
        return function(*arguments)

    return call


@dataclass
class Freezer:
    """Of one graph: the arguments that may become constants, and what became of them."""

    candidates: Collection[Node] = ()
    constants: set[Node] = field(default_factory=set)
    # All that is read anew at each call. An operation left to PyTorch reads a parameter so.
    variables: set[Node] = field(default_factory=set)

    def guard(
        self,
        body: Graph,
        buffers: Collection[int],
        is_part: bool,
        frozen: Callable[..., Any],
        compile_live: Callable[[], Callable[..., Any]],
    ) -> Callable[..., Any]:
        """`buffers` are positions of arguments. Loading a checkpoint changes those too."""
        nodes = list(enumerate(body.find_nodes(op="placeholder")))
        writes = Aliasing(graph.live_operations(body)).written
        constants = [at for at, it in nodes if it in self.constants]
        written = [at for at, it in nodes if it in writes and it in self.candidates]
        unwritten = self.variables - writes if constants else set()
        read = [(at, it) for at, it in nodes if it in unwritten]
        exposed = [at for at, it in read if it in self.candidates]
        watched = exposed + [at for at, _ in read if at in buffers] + (constants if is_part else [])
        parameters = constants + exposed
        live = functools.cache(compile_live)
        versions: dict[int, int] = {}

        def call(*arguments: Any) -> Any:
            if written:
                _thaw(arguments[at] for at in written)
            if _live and any(id(arguments[at]) in _live for at in parameters):
                _thaw(arguments[at] for at in parameters)
                return live()(*arguments)
            for at in watched:
                version = compat.version_of(tensor := arguments[at])
                if versions.setdefault(id(tensor), version) != version:
                    pin(filter(_may_have_changed, (arguments[at] for at in parameters)))
                    versions[id(tensor)] = version
                if at in exposed and id(tensor) not in _pinned:
                    pin([tensor])
            return frozen(*arguments)

        return call


def _may_have_changed(parameter: torch.Tensor) -> bool:
    return id(parameter) in _pinned and _pinned[id(parameter)].version != compat.version_of(
        parameter
    )
