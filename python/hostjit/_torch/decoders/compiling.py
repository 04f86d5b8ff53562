"""Turns a model of Transformers', or its name, into a `LanguageModel`."""

import dataclasses
import fnmatch
import json
import numbers
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from hostjit import _native, _precision
from hostjit._errors import Error, ProgramError
from hostjit._garbage import without_collections
from hostjit._generation.model import Description, LanguageModel
from hostjit._generation.program import Sizes
from hostjit._torch import compat
from hostjit._torch.backend import native
from hostjit._torch.decoders import identity, weights

# For a model that names no limit of its own.
_DEFAULT_LENGTH = 2048


@without_collections()
def compile_model(
    given: Any,
    max_length: Any,
    options: _native.Options,
    begin: Callable[[str], object] = lambda _: None,
) -> LanguageModel:
    """`begin` hears of each stage."""
    is_count = isinstance(max_length, numbers.Integral) and not isinstance(max_length, bool)
    if max_length is not None and not (is_count and 2 <= max_length < 2**31):
        raise ProgramError(f"max_length must be an integer of 2 or more, but is {max_length!r}")
    begin("reading")
    model = _read(given) if isinstance(given, str | os.PathLike) else given
    _check_kind(model)
    begin("tracing")
    tensors = weights.by_name(model)
    aliases = weights.aliases(model)
    known = [name for names in aliases.values() for name in names]
    is_exact = _precision.is_exact(options.precision)
    options.precision = _precision.renamed(options.precision, aliases, known)
    wanted = _length_of(model, max_length and int(max_length))
    text, sizes = _traced(model, wanted, is_exact, options.precision)
    if max_length is not None and sizes.max_length < wanted:
        raise ProgramError(
            f"the model's code changes its rule for positions after {sizes.max_length} tokens, "
            "so max_length must be no more than that"
        )
    begin("compiling")
    used = {name: it for name, it in tensors.items() if f'name="{name}"' in text}
    unused = {_precision.pattern_of(name) for name in tensors.keys() - used.keys()}
    rules = options.precision.split(",")
    rules = [it for it in rules if it.rpartition("=")[0] not in unused]
    options.precision = _precision.for_generation(",".join(rules))
    function = native.compile_text(text, used, options, prefers_torch=False)
    compiled = LanguageModel(function, _describe(model, sizes, text, aliases), options.device)
    _check_causal(compiled, sizes)
    return compiled


def _read(name: str | os.PathLike[str]) -> Any:
    """Transformers maps the checkpoint, and copies no tensor that has the dtype asked for."""
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind: Any = transformers.AutoModelForCausalLM
        kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else kind
        return kind.from_pretrained(name, dtype="auto", trust_remote_code=False)
    except Exception as error:
        raise ProgramError(f"Transformers cannot load {os.fspath(name)}: {error}") from error


def _check_kind(model: Any) -> None:
    kind = type(model).__name__
    if not isinstance(model, transformers.PreTrainedModel):
        raise ProgramError(f"from_transformers takes a model, a hub name or a folder, not a {kind}")
    if not model.can_generate():
        raise ProgramError(f"{kind} has no head that generates tokens")
    if model.main_input_name != "input_ids":
        raise ProgramError(f"{kind} takes {model.main_input_name}, and not token ids")
    if any(it.is_meta for it in model.parameters()):
        raise ProgramError(f"{kind} has parameters that are not loaded")


def _length_of(model: Any, wanted: int | None) -> int:
    """A table of positions is a hard limit. For rotary ones the configuration's is a default."""
    own = getattr(model.config.get_text_config(decoder=True), "max_position_embeddings", None)
    if own is None or own < 2:
        return wanted or _DEFAULT_LENGTH
    words = len(model.get_input_embeddings().weight)
    tables = [it.num_embeddings for it in model.modules() if isinstance(it, torch.nn.Embedding)]
    if words in tables:
        tables.remove(words)
    tables += [len(it) for it in model.buffers() if it.ndim == 2]
    has_table = any(0 <= it - own <= 2 for it in tables)
    return int(own if wanted is None or (has_table and own < wanted) else wanted)


def _traced(model: Any, length: int, is_exact: bool, precision: str) -> tuple[str, Sizes]:
    dtype = torch.float64 if model.dtype == torch.float64 else torch.float32
    cache_dtype = dtype if is_exact or dtype == torch.float64 else torch.float16
    # Weights are joined if these agree on them.
    rules = [it.rpartition("=") for it in precision.split(",")]
    rules = [] if all(pattern == "*" for pattern, _, _ in rules) else rules

    def precision_of(name: str) -> str:
        matching = (it for pattern, _, it in rules[::-1] if fnmatch.fnmatchcase(name, pattern))
        return next(matching, "exact")

    def write() -> str:
        # Here, since a trace that is cached needs none of the tracer.
        from hostjit._torch.decoders import forward

        try:
            text, sizes = forward.write(model, dtype, cache_dtype, length, precision_of)
        except Error:
            raise
        except compat.DependsOnData as error:
            raise ProgramError("the model's code branches on the values of its tensors") from error
        except Exception as error:
            raise ProgramError(f"from_transformers cannot trace the model: {error}") from error
        return json.dumps([text, dataclasses.asdict(sizes)])

    key = identity.key_of(model, length, cache_dtype, rules)
    text, sizes = json.loads(write() if key is None else _native.cached(key, write))
    return text, Sizes(**sizes)


def _describe(model: Any, sizes: Sizes, text: str, aliases: dict[str, list[str]]) -> Description:
    blank = transformers.GenerationConfig()
    neutral = {name: None for name in vars(blank) if not name.startswith("_")}
    neutral |= {
        name: it for name, it in compat.generation_defaults(blank)().items() if name in neutral
    }
    config = {name: getattr(model.generation_config, name, None) for name in neutral}
    config = {name: it for name, it in config.items() if it is not None}
    words = len(model.get_input_embeddings().weight)
    names = [name for each in aliases.values() for name in each]
    parts = weights.parts_in(text, aliases)
    return Description(str(model.name_or_path), sizes, words, config, neutral, names, parts)


def _check_causal(compiled: LanguageModel, sizes: Sizes) -> None:
    """A prompt is read in chunks, so no token may see a later one."""
    pair = np.array([[0, 0], [0, 1]])
    is_alone = sizes.memory is None
    logits = (
        compiled.logits(pair) if is_alone else compiled.logits(pair * 0, decoder_input_ids=pair)
    )
    first, second = logits[:, 0]
    rounding = 1e-4 * np.abs(first[np.isfinite(first)]).max(initial=0)
    if not np.allclose(first, second, rtol=0, atol=rounding, equal_nan=True):
        raise ProgramError("the model is not causal: a token's logits depend on later tokens")
