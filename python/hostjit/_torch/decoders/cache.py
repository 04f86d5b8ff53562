"""What a model is given for its cache: each update becomes a write to a slice of one tensor."""

from typing import Any

import torch
from transformers import cache_utils

from hostjit._errors import ProgramError
from hostjit._torch.capture.recording import Recorder
from hostjit._torch.graph import Own
from hostjit._torch.importer.body import Body
from hostjit._torch.importer.writer import Size, Tensor, Type, Value
from hostjit._torch.symbolic import expression_of

# The mask hides what a sliding window has dropped, so it needs no layer of its own.
_SERVED = ("DynamicLayer", "DynamicSlidingWindowLayer", "DummyLayer")


class Slots:
    """Shares out the heads of `[rows, heads, tokens, width]`, which the loop knows by this name."""

    def __init__(self, recorder: Recorder, name: str, dtype: torch.dtype, past: Any) -> None:
        self.recorder, self.name, self.dtype, self.past = recorder, name, dtype, past
        self.heads = self.width = 0
        self.write = Own(self._write, has_effect=True)

    def add(self, *new: torch.Tensor) -> list[torch.Tensor]:
        """Gives the earlier keys and values, each followed by these."""
        firsts = []
        for part in new:
            if part.ndim != 4:
                raise ProgramError(f"the model caches a tensor of rank {part.ndim}, and not 4")
            firsts.append(self.heads)
            self.recorder.record(self.write, (part, self.heads), {}, None)
            self.heads, self.width = self.heads + part.shape[1], max(self.width, part.shape[3])
        # With no write after it, a read is not copied.
        return list(map(self._held, new, firsts))

    def _held(self, new: torch.Tensor, first: int) -> Any:
        rows, heads, count, width = new.shape
        shape = rows, heads, self.past + count, width
        held = self.recorder.empty(shape, new, self.dtype)
        self.recorder.record(Own(self._read), (first,), {}, held)
        return held.to(new.dtype)

    def _write(self, ir: Body, _: None, new: Tensor, first: int) -> None:
        place = self._slot(ir, new, first, expression_of(self.past))
        ir.effect("cast", new, dtype=self.dtype, out=place)

    def _read(self, ir: Body, out: Type, first: int) -> Value:
        return self._slot(ir, out, first, 0)

    def _slot(self, ir: Body, type: Type, first: int, start: Size) -> Value:
        rows, heads, count, width = type.shape

        def tokens() -> Value:
            live = ir("slice", Value(self.name), dim=0, stop=rows)
            whole = Type(self.dtype, (rows, self.heads, count, self.width))
            return ir("slice", live, dim=2, start=start, stop=start + count, type=whole)

        slot = ir(
            "slice",
            ir.once((self.name, rows, start, count), tokens),
            dim=1,
            start=first,
            stop=first + heads,
        )
        return slot if width == self.width else ir("slice", slot, dim=3, stop=width)


class Layer(cache_utils.DynamicLayer):
    def __init__(self, slots: Slots) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.slots = slots

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if self.is_initialized:
            raise ProgramError("the model updates a layer of its cache twice in one step")
        self.is_initialized = True
        self.keys, self.values = self.slots.add(key_states, value_states)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self.slots.past if self.keys is None else self.keys.shape[-2]


def cache_over(slots: Slots, config: Any) -> Any:
    cache = cache_utils.DynamicCache(config=config)
    for kind in {type(it).__name__ for it in cache.layers}.difference(_SERVED):
        raise ProgramError(
            f"the model keeps a recurrent or compressed state ({kind}), "
            "and not only keys and values"
        )
    cache.layers = [Layer(slots) for _ in cache.layers]
    # Some decoders have more layers than their configuration counts.
    cache.layer_class_to_replicate = lambda: Layer(slots)  # type: ignore[assignment]
    return cache
