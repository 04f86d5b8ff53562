"""Checks the keywords of `generate`, with the model's defaults, and gives the loop's arguments."""

import math
import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from hostjit._errors import ArgumentError
from hostjit._keys import draw_key

# Transformers' defaults.
HONOURED: dict[str, Any] = {
    "max_new_tokens": None,
    "max_length": None,
    "min_new_tokens": None,
    "min_length": 0,
    "do_sample": False,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "min_p": None,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "length_penalty": 1.0,
    "early_stopping": False,
    "num_return_sequences": 1,
    "eos_token_id": None,
    "pad_token_id": None,
    "bos_token_id": None,
    "decoder_start_token_id": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "suppress_tokens": None,
    "seed": None,
}
# They say how Transformers computes, and change no token.
_INERT = {
    "use_cache",
    "max_cache_len",
    "compile_config",
    "disable_compile",
    "prefill_chunk_size",
    "transformers_version",
}
_CACHES = ("dynamic", "static", "hybrid", "sliding_window", "hybrid_chunked", "offloaded")
_OBJECTS = ("generation_config", "logits_processor", "stopping_criteria", "assistant_model")
_DEFAULT_NEW_TOKENS = 20
_LARGEST = 2**31


class Settings:
    def __init__(
        self, given: Mapping[str, Any], config: Mapping[str, Any], neutral: Mapping[str, Any]
    ) -> None:
        """`neutral` has, for each setting that Transformers knows, the value that turns it off."""
        self._given = {name for name, value in given.items() if value is not None}
        self._values = {**HONOURED, **config, **given}
        for name, value in self._values.items():
            is_inert = name in _INERT or (name == "cache_implementation" and value in _CACHES)
            if name in HONOURED or is_inert or (name in _OBJECTS and value is None):
                continue
            is_plain = isinstance(value, bool | int | float | list)
            if name in neutral and (
                value is None or (is_plain and value == (neutral[name] or False))
            ):
                continue
            if name in given:
                raise ArgumentError(f"generate does not support {name}")
            raise ArgumentError(
                f"the model's generation config sets {name}={value!r}, which generate does not "
                f"support: pass {name}=None to go without it"
            )
        self.samples = bool(self._values["do_sample"])
        self.beams = self._integer("num_beams", 1, least=1)
        self.sequences = self._integer("num_return_sequences", 1, least=1)
        if self.sequences > self.beams and (self.beams > 1 or not self.samples):
            raise ArgumentError("num_return_sequences needs as many beams, or do_sample=True")
        self.ends = self._ids("eos_token_id")
        self.pad = next(map(int, [*self._ids("pad_token_id", most=1), *self.ends]), None)

    def decoder_start(self) -> int:
        for name in ("decoder_start_token_id", "bos_token_id"):
            for token in self._ids(name, most=1):
                return int(token)
        raise ArgumentError("an encoder-decoder model needs decoder_start_token_id")

    def arguments(self, length: int, max_length: int, vocabulary: int) -> dict[str, Any]:
        """For a prompt of this length. The loop takes 0 for a setting that is off."""
        penalty = self._real("repetition_penalty", 1.0, above=0)
        early = self._values["early_stopping"] or False
        early = early.lower() if isinstance(early, str) else early
        if early not in (False, True, "never"):
            raise ArgumentError(f"early_stopping must be True, False or 'never', not {early!r}")
        least = self._integer("min_length", 0) - length
        arguments = {
            "max_new_tokens": self._new_tokens(length, max_length),
            "min_new_tokens": self._integer("min_new_tokens", least),
            "eos_token_id": self.ends,
            "pad_token_id": self.pad or 0,
            "repetition_penalty": 0.0 if penalty == 1 else penalty,
            "no_repeat_ngram_size": self._integer("no_repeat_ngram_size", 0),
            "num_beams": self.beams,
            "length_penalty": self._real("length_penalty", 1.0),
            "early_stopping": (False, True, "never").index(early),
            "num_return_sequences": self.sequences,
        }
        suppressed = self._ids("suppress_tokens")
        arguments["suppress_tokens"] = suppressed[(suppressed >= 0) & (suppressed < vocabulary)]
        for name in ("forced_bos_token_id", "forced_eos_token_id"):
            arguments[name] = check_ids(name, self._ids(name), vocabulary)
        return arguments | (self._sampling() if self.samples else {})

    def _sampling(self) -> dict[str, Any]:
        top_p, min_p = self._share("top_p", 1.0), self._share("min_p", 0.0)
        return {
            "temperature": self._real("temperature", 1.0, above=0),
            "top_k": self._integer("top_k", 0),
            "top_p": 0.0 if top_p == 1 else max(top_p, sys.float_info.min),
            "min_p": min_p,
            "seed": self._seed(),
        }

    def _seed(self) -> int:
        seed = self._values["seed"]
        if seed is None:
            return draw_key()
        if not _is(seed, numbers.Integral) or not -(2**63) <= int(seed) < 2**64:
            raise ArgumentError(f"seed must be an integer of 64 bits, but is {seed!r}")
        return (int(seed) + 2**63) % 2**64 - 2**63

    def _new_tokens(self, length: int, max_length: int) -> int:
        name = "max_length" if self._values["max_new_tokens"] is None else "max_new_tokens"
        count = self._integer(name, length + _DEFAULT_NEW_TOKENS, least=1)
        count -= length if name == "max_length" else 0
        if count < 1:
            raise ArgumentError(
                f"the prompt has {length} tokens, but max_length is {count + length}: "
                "pass max_new_tokens"
            )
        # A default gives way to the limit.
        count = count if name in self._given else max(min(count, max_length - length), 1)
        if length + count > max_length:
            raise ArgumentError(
                f"a prompt of {length} tokens and {count} new ones are more than the max_length "
                f"of {max_length} that the model was compiled for"
            )
        return count

    def _integer(self, name: str, default: int, least: int = 0) -> int:
        value = self._values[name]
        if value is None:
            return default
        if not _is(value, numbers.Integral) or value < least:
            raise ArgumentError(f"{name} must be an integer of {least} or more, but is {value!r}")
        return min(int(value), _LARGEST)

    def _real(self, name: str, default: float, above: float = -math.inf) -> float:
        value = self._values[name]
        if value is not None and not (_is(value, numbers.Real) and above < value < math.inf):
            bound = f" above {above}" if math.isfinite(above) else ""
            raise ArgumentError(f"{name} must be a finite number{bound}, but is {value!r}")
        return default if value is None else float(value)

    def _share(self, name: str, default: float) -> float:
        if not 0 <= (value := self._real(name, default)) <= 1:
            raise ArgumentError(f"{name} must be from 0 to 1, but is {value!r}")
        return value

    def _ids(self, name: str, most: int = _LARGEST) -> Any:
        ids = integers(name, [] if self._values[name] is None else self._values[name]).reshape(-1)
        if len(ids) > most:
            raise ArgumentError(f"{name} must be one id, but has {len(ids)}")
        return ids


def _is(value: Any, kind: type) -> Any:
    return isinstance(value, kind) and not isinstance(value, bool)


def as_array(name: str, given: Any) -> Any:
    try:
        return np.asarray(given.cpu() if hasattr(given, "cpu") else given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(f"{name} is no array of integers: {error}") from None


def integers(name: str, given: Any) -> Any:
    array = as_array(name, given)
    if array.size and array.dtype.kind not in "iu":
        kind = array.dtype if array.dtype.kind in "fb" else type(given).__name__
        raise ArgumentError(f"{name} must be token ids, which are integers, and not {kind}")
    return array.astype(np.int64, order="C")


def check_ids(name: str, ids: Any, vocabulary: int) -> Any:
    for place in np.argwhere((ids < 0) | (ids >= vocabulary))[:1]:
        raise ArgumentError(
            f"{name}{place.tolist()} is {ids[tuple(place)]}, outside the vocabulary of {vocabulary}"
        )
    return ids
