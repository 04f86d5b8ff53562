"""What `from_transformers` returns: `generate` and its kin, over the one compiled loop."""

import collections
import contextlib
import dataclasses
import fnmatch
import json
import os
import sys
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hostjit import _native, _precision
from hostjit._errors import ArgumentError, ProgramError
from hostjit._generation.caches import Caches, reserve
from hostjit._generation.program import Sizes
from hostjit._generation.settings import Settings, as_array, check_ids, integers

FORMAT = "hostjit.from_transformers"
# On a GPU, the host looks for the end of a text once in so many tokens.
_LOOKAHEAD = 8
_VERSION = 1


@dataclass(frozen=True)
class Description:
    """What is saved beside the program."""

    name: str
    sizes: Sizes
    input_vocabulary: int
    # What the generation config sets, and what each setting is when it is off.
    config: dict[str, Any]
    neutral: dict[str, Any]
    # All the model's names of tensors; and for each weight of the program, those of its parts.
    names: list[str]
    weights: dict[str, list[list[str]]]

    def rules(self, precision: str) -> str:
        """In terms of the saved weights, from rules by the model's own names."""
        rules = [it.rpartition("=") for it in precision.split(",") if it]
        if all(pattern == "*" for pattern, _, _ in rules):
            return precision
        for pattern, _, _ in rules:
            if not fnmatch.filter(self.names, pattern):
                raise ProgramError(f"in precision, '{pattern}' matches the name of no weight")

        def rule_for(names: list[str]) -> tuple[str, str]:
            return next(
                (it[::2] for it in rules[::-1] if fnmatch.filter(names, it[0])), ("*", "exact")
            )

        chosen = [it[::2] for it in rules if it[0] == "*"]
        for weight, parts in self.weights.items():
            if len({rule_for(it)[1] for it in parts}) > 1:
                joined = " and ".join(it[0] for it in parts)
                raise ProgramError(f"{joined} were saved as one matrix, and so take one precision")
            if (rule := rule_for(parts[0]))[0] != "*":
                chosen.append((_precision.pattern_of(weight), rule[1]))
        return _precision.text_of(chosen)

    def text(self) -> str:
        fields = {"format": FORMAT, "version": _VERSION, **dataclasses.asdict(self)}
        return json.dumps(fields, default=_plain)

    @staticmethod
    def of(text: str) -> "Description":
        fields = json.loads(text)
        if (version := fields.pop("version")) > _VERSION:
            raise ProgramError(
                f"the language model has version {version}, but this hostjit reads {_VERSION}"
            )
        del fields["format"]
        return Description(**fields | {"sizes": Sizes(**fields["sizes"])})


class LanguageModel:
    """A compiled model that generates tokens. Any number of threads may use it at once."""

    __module__ = "hostjit"

    def __init__(self, function: _native.Function, description: Description, device: str) -> None:
        self._function, self._description, self._device = function, description, device
        self._sizes = description.sizes
        self._caches = Caches(self._sizes, device)
        zeros = {"i64": 0, "f64": 0.0}
        self._off = {
            name: zeros.get(type, np.empty(0, np.int64)) for name, type in function._parameters()
        }
        self._off["lookahead"] = 0 if device == "cpu" else _LOOKAHEAD

    @classmethod
    def _load(cls, saved: _native.Saved, options: _native.Options) -> "LanguageModel":
        description = Description.of(saved.metadata)
        options.precision = _precision.for_generation(description.rules(options.precision))
        return cls(saved.compile(options, False), description, options.device)

    @property
    def max_length(self) -> int:
        """The most tokens in a prompt and its continuation together."""
        return self._sizes.max_length

    def generate(
        self, input_ids: Any, attention_mask: Any = None, *, streamer: Any = None, **settings: Any
    ) -> Any:
        """As Transformers' `generate`, in one native call; with a `streamer`, one a token."""
        arguments = self._prepare(input_ids, attention_mask, settings, streamer is not None)
        if streamer is None:
            return _like(input_ids, collections.deque(self._run(arguments), maxlen=1)[0])
        streamer.put(_like(input_ids, arguments["input_ids"].copy(), on_host=True))
        try:
            with contextlib.closing(self._run(arguments)) as steps:
                for ids in steps:
                    streamer.put(_like(input_ids, ids[:, -1].copy(), on_host=True))
        finally:
            streamer.end()
        return _like(input_ids, ids)

    def stream(
        self, input_ids: Any, attention_mask: Any = None, **settings: Any
    ) -> Generator[Any, None, None]:
        """The tokens of `generate` as they come, an id for each row. Nothing runs between them."""
        steps = self._run(self._prepare(input_ids, attention_mask, settings, True))
        return (_like(input_ids, ids[:, -1].copy()) for ids in steps)

    def logits(
        self, input_ids: Any, attention_mask: Any = None, *, decoder_input_ids: Any = None
    ) -> Any:
        """`f32[batch, length, vocabulary]`, with the positions that `generate` would use."""
        ids, mask = self._prompt(input_ids, attention_mask)
        start = None if self._sizes.memory is None else Settings({}, self._starts(), {})
        arguments = self._inputs(ids, mask, decoder_input_ids, start, 1)
        rows, length = arguments["input_ids"].shape
        if length > self._sizes.readable:
            raise ArgumentError(f"the model's code holds only for {self._sizes.readable} tokens")
        return _like(input_ids, self._call(arguments, self._caches.new(rows, length).array)[1])

    def clear_cache(self) -> None:
        """Frees the keys and values that are kept for the next prompt."""
        self._caches.clear()

    def stats(self) -> "_native.Stats":
        return self._function.stats()

    def profile(self) -> "list[_native.OperationTime]":
        return self._function.profile()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the program, its weights and the generation config, for `hostjit.load`."""
        _native.save(self._function, path, self._description.text(), {})

    def _starts(self) -> dict[str, Any]:
        names = ("decoder_start_token_id", "bos_token_id")
        return {name: self._description.config.get(name) for name in names}

    def _prepare(
        self, input_ids: Any, attention_mask: Any, given: dict[str, Any], streams: bool
    ) -> dict[str, Any]:
        decoder_ids = given.pop("decoder_input_ids", None)
        settings = Settings(given, self._description.config, self._description.neutral)
        if streams and settings.beams > 1:
            raise ArgumentError("a beam search knows its tokens only at its end: it cannot stream")
        ids, mask = self._prompt(input_ids, attention_mask)
        is_inferred = attention_mask is None and self._sizes.memory is None
        if is_inferred and settings.pad is not None and settings.pad not in settings.ends:
            mask = ids != settings.pad
        if settings.beams == 1 and settings.sequences > 1:
            ids, mask = (it.repeat(settings.sequences, axis=0) for it in (ids, mask))
            if decoder_ids is not None:
                decoder_ids = integers("decoder_input_ids", decoder_ids).repeat(
                    settings.sequences, 0
                )
        if decoder_ids is not None and self._sizes.memory is not None:
            decoder_ids = self._ids("decoder_input_ids", decoder_ids)
            if (decoder_ids[:, 0] != settings.decoder_start()).all():
                decoder_ids = np.insert(decoder_ids, 0, settings.decoder_start(), axis=1)
        arguments = self._inputs(ids, mask, decoder_ids, settings, settings.beams)
        length = arguments["input_ids"].shape[1]
        arguments |= settings.arguments(length, self.max_length, self._sizes.vocabulary)
        return arguments | {"steps": int(streams)}

    def _ids(self, name: str, given: Any) -> Any:
        ids = integers(name, given)
        if ids.size == 0:
            raise ArgumentError(f"{name} is empty: a prompt needs at least one token")
        if ids.ndim != 2:
            raise ArgumentError(f"{name} must be [batch, length], but is {list(ids.shape)}")
        if ids.shape[1] > self.max_length:
            raise ArgumentError(
                f"{name} has {ids.shape[1]} tokens, more than the max_length of {self.max_length} "
                "that the model was compiled for"
            )
        return check_ids(name, ids, self._description.input_vocabulary)

    def _prompt(self, input_ids: Any, attention_mask: Any) -> tuple[Any, Any]:
        ids = self._ids("input_ids", input_ids)
        if attention_mask is None:
            return ids, np.ones(ids.shape, bool)
        mask = as_array("attention_mask", attention_mask)
        if mask.shape != ids.shape or not np.isin(mask, (0, 1)).all():
            raise ArgumentError(
                f"attention_mask must be zeros and ones, in the shape {list(ids.shape)}"
            )
        if not mask.any(axis=1).all():
            raise ArgumentError(
                "attention_mask leaves a row empty: a prompt needs at least one token"
            )
        return ids, mask.astype(bool, order="C")

    def _inputs(
        self, ids: Any, mask: Any, decoder_ids: Any, settings: Settings | None, beams: int
    ) -> dict[str, Any]:
        if self._sizes.memory is None or settings is None:
            if decoder_ids is not None:
                raise ArgumentError("decoder_input_ids is for an encoder-decoder model")
            return {"input_ids": ids, "attention_mask": mask}
        if decoder_ids is None:
            decoder_ids = np.full((len(ids), 1), settings.decoder_start())
        decoder_ids = self._ids("decoder_input_ids", decoder_ids)
        if len(decoder_ids) != len(ids):
            raise ArgumentError("decoder_input_ids needs a row for each of input_ids")
        heads, width = self._sizes.memory
        shape = beams * len(ids), heads, ids.shape[1], width
        return {
            "input_ids": decoder_ids,
            "attention_mask": np.ones(decoder_ids.shape, bool),
            "source_ids": ids,
            "source_mask": mask,
            "memory": reserve(shape, self._sizes.cache_dtype, self._device),
        }

    def _run(self, arguments: dict[str, Any]) -> Generator[Any, None, None]:
        """Gives all the tokens so far, after each native call."""
        ids, mask, beams = (arguments[it] for it in ("input_ids", "attention_mask", "num_beams"))
        start = ids.shape[1]
        end = start + arguments["max_new_tokens"]
        is_kept = beams == 1 and self._sizes.memory is None
        with (
            self._caches.lent(ids, mask, end)
            if is_kept
            else contextlib.nullcontext(self._caches.new(beams * len(ids), end))
        ) as cache:
            cache.keep(cached := cache.reusable(ids, mask) if is_kept else 0)
            unfinished = True
            try:
                while unfinished:
                    made = ids.shape[1] - start
                    step = {
                        "input_ids": ids,
                        "attention_mask": mask,
                        "cached": cached,
                        "made": made,
                    }
                    ids, _, unfinished = self._call(arguments | step, cache.array)
                    cached = ids.shape[1] - 1
                    mask = np.hstack([mask, np.ones((len(mask), cached + 1 - mask.shape[1]), bool)])
                    yield ids.copy()
            finally:
                # After padding on the right, tokens get positions that no prompt would give them.
                if is_kept and ids.shape[1] > start and mask[:, start - 1].all():
                    cache.extend(ids, mask, start)

    def _call(self, arguments: Mapping[str, Any], cache: Any) -> list[Any]:
        results = self._function(*{**self._off, **arguments, "cache": cache}.values())
        return [it.numpy() if isinstance(it, _native.DeviceArray) else it for it in results]


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _like(given: Any, array: Any, on_host: bool = False) -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, torch.Tensor):
        return array
    return torch.from_numpy(array).to("cpu" if on_host else given.device)
