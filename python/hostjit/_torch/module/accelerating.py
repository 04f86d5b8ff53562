"""Puts a compiled module in the place of the `forward` of a Transformers encoder."""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim

import hostjit
from hostjit._errors import ArgumentError, ProgramError
from hostjit._torch import compat
from hostjit._torch.module.compiled import CompiledModule
from hostjit._turns import Turns

# What one more call costs, in tokens: it reads all the weights again.
_TOKENS_A_CALL = 16
# Tracing a shorter text, or a batch of 1, would keep more guards.
_BATCH, _LEAST_LENGTH = 2, 7


def replace_forward(owner: object, options: Mapping[str, Any], skips_padding: bool) -> None:
    from transformers import PreTrainedModel

    root = owner if isinstance(owner, torch.nn.Module) else getattr(owner, "model", None)

    def outermost(module: torch.nn.Module) -> Iterator[PreTrainedModel]:
        if isinstance(module, PreTrainedModel):
            yield module
        else:
            for child in module.children():
                yield from outermost(child)

    models = list(outermost(root)) if isinstance(root, torch.nn.Module) else []
    if not models:
        raise ProgramError(f"accelerate finds no Transformers model in a {type(owner).__name__}")
    for model in models:
        if model.can_generate():
            raise ProgramError(f"accelerate takes encoders, but a {type(model).__name__} generates")
    for model in models:
        vars(model)["forward"] = _Forward(model, options, skips_padding)


class _Forward:
    """Compiled once for each set of arguments' names, dtypes and constant values."""

    def __init__(self, model: Any, options: Mapping[str, Any], skips_padding: bool) -> None:
        self._model, self._options, self._skips_padding = model, options, skips_padding
        self.__signature__ = inspect.signature(type(model).forward.__get__(model))
        self._compiled: dict[object, CompiledModule] = {}
        self._turns = Turns()

    def __reduce__(self) -> Any:
        return _Forward, (self._model, self._options, self._skips_padding)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._model.training:
            raise ArgumentError("accelerate is for inference: call eval() on the model")
        given = dict(zip(self.__signature__.parameters, args, strict=False), **kwargs)
        tensors = {name: it for name, it in given.items() if isinstance(it, torch.Tensor)}
        others = {name: it for name, it in given.items() if name not in tensors and it is not None}
        batch = max((len(it) for it in tensors.values() if it.ndim), default=1)
        kinds = frozenset(
            (name, it.dtype, it.shape[:1] == (batch,), _fixed_sizes(it))
            for name, it in tensors.items()
        )
        key = kinds, repr(sorted(others.items()))
        if key not in self._compiled:
            with self._turns:
                if key not in self._compiled:
                    self._compiled[key] = self._compile(tensors, others, batch)
        compiled, mask = self._compiled[key], tensors.get("attention_mask")
        if self._skips_padding and mask is not None and mask.ndim == 2 and len(mask) > 1:
            return _by_length(compiled, tensors, others)
        return compiled(**tensors, **others)

    def _compile(
        self, tensors: Mapping[str, torch.Tensor], others: dict[str, Any], batch: int
    ) -> CompiledModule:
        plain = copy.copy(self._model)
        vars(plain)["forward"] = _taking([*tensors, *others], type(plain).forward.__get__(plain))
        # The model's own call runs these around this one.
        compat.drop_forward_hooks(plain)
        example, shapes = {}, torch.export.ShapesCollection()
        for name, tensor in tensors.items():
            sizes = list(tensor.shape)
            dims = list(range(tensor.ndim - len(_fixed_sizes(tensor))))
            if sizes[:1] == [batch]:
                sizes[0] = _BATCH
            if len(dims) > 1:
                sizes[1] = max(sizes[1], _LEAST_LENGTH)
            example[name] = tensor.new_full(sizes, name == "attention_mask")
            shapes[example[name]] = {dim: Dim.AUTO for dim in dims if sizes[dim] > 1}
        return hostjit.from_torch(plain, (), example | others, shapes, **self._options)


def _taking(names: Sequence[str], method: Callable[..., Any]) -> Callable[..., Any]:
    """With dynamic sizes, PyTorch 2.11 exports no call that passes something to `**kwargs`."""

    def forward(**given: Any) -> Any:
        return method(**given)

    keywords = [inspect.Parameter(it, inspect.Parameter.KEYWORD_ONLY) for it in names]
    vars(forward)["__signature__"] = inspect.Signature(keywords)
    return forward


def _fixed_sizes(tensor: torch.Tensor) -> tuple[int, ...]:
    """All but the batch and, of a text or a sound, the length."""
    return tuple(tensor.shape[2 if tensor.ndim <= 3 else 1 :])


def _parts(lengths: Sequence[int]) -> list[int]:
    """Where to cut falling lengths, so that the parts, each padded to its first, cost least."""
    starts = [at for at, it in enumerate(lengths) if at == 0 or it != lengths[at - 1]]
    best: dict[int, tuple[int, list[int]]] = {0: (0, [0])}
    for end in [*starts[1:], len(lengths)]:
        cost, cuts = min(
            (cost + _TOKENS_A_CALL + (end - start) * lengths[start], cuts)
            for start, (cost, cuts) in best.items()
        )
        best[end] = cost, [*cuts, end]
    return best[len(lengths)][1]


def _by_length(
    compiled: CompiledModule, tensors: Mapping[str, torch.Tensor], others: Mapping[str, Any]
) -> Any:
    """What lies beyond a part's length is zero in the results."""
    mask = tensors["attention_mask"]
    batch, length = mask.shape
    ends = ((mask != 0) * torch.arange(1, length + 1)).amax(1)
    lengths, order = ends.clamp(min=1).sort(descending=True, stable=True)
    # The first part keeps its padding, so that its results have the whole ones' sizes.
    falling = [length, *lengths.tolist()[1:]]
    cuts = _parts(falling)
    if len(cuts) == 2 or any(it.shape[:2] != mask.shape for it in tensors.values()):
        return compiled(**tensors, **others)
    wholes: list[torch.Tensor] = []
    for start, end in itertools.pairwise(cuts):
        rows = order[start:end]
        part = {name: it[rows, : falling[start]] for name, it in tensors.items()}
        leaves, structure = compat.pytree.tree_flatten(compiled(**part, **others))
        if not all(isinstance(it, torch.Tensor) and it.shape[:1] == rows.shape for it in leaves):
            # Such as a loss, or a cache.
            return compiled(**tensors, **others)
        wholes = wholes or [it.new_zeros(batch, *it.shape[1:]) for it in leaves]
        for whole, leaf in zip(wholes, leaves, strict=True):
            whole[:, *(slice(0, it) for it in leaf.shape[1:])][rows] = leaf
    return compat.pytree.tree_unflatten(wholes, structure)
