"""Talks to a language model. Ctrl-C ends an answer, /reset starts over, and Ctrl-D leaves."""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hostjit
from hostjit import _options
from hostjit._errors import ArgumentError, ProgramError
from hostjit._generation.model import LanguageModel


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a hub name, a folder, or a saved model")
    parser.add_argument("--precision", default="exact", help="exact, bf16, int8 or int4")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--max-length", type=int, help="of the whole conversation, in tokens")
    parser.add_argument("--max-new-tokens", type=int, default=512, help="of one answer")
    parser.add_argument("--temperature", type=float, help="0 is greedy; by default the model's")
    parser.add_argument("--top-k", type=int)
    parser.add_argument("--top-p", type=float)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--system", help="the system prompt")
    parser.add_argument("--tokenizer", help="its name or folder, if that is not the model's")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    model, tokenizer = _load(options)
    settings = {it: getattr(options, it) for it in ("temperature", "top_k", "top_p")}
    settings = {name: it for name, it in settings.items() if it is not None}
    settings |= {"do_sample": options.temperature != 0} if settings else {}
    settings |= {"seed": options.seed, "num_beams": 1}
    if tokenizer.chat_template is None:
        print("This model has no chat template, so each line is a prompt.", file=sys.stderr)
    opening = [{"role": "system", "content": options.system}] if options.system else []
    turns: list[dict[str, str]] = []
    for line in _lines():
        if line.lower() == "/reset":
            turns = []
            continue
        asked = [*turns, {"role": "user", "content": line}]
        ids = _ids_of(tokenizer, opening, asked)
        while (
            len(ids) > model.max_length - min(options.max_new_tokens, model.max_length // 4)
            and len(asked) > 1
        ):
            print("The oldest turn is left out, to make room.", file=sys.stderr)
            asked = asked[2:]
            ids = _ids_of(tokenizer, opening, asked)
        if len(ids) >= model.max_length:
            print(
                f"That is {len(ids)} tokens, and the limit is {model.max_length}.", file=sys.stderr
            )
            continue
        used = len(ids) if model._sizes.memory is None else 1
        count = min(options.max_new_tokens, model.max_length - used)
        tokens = model.stream([ids], [[1] * len(ids)], max_new_tokens=count, **settings)
        with contextlib.closing(tokens):
            turns = [*asked, {"role": "assistant", "content": _answer(tokenizer, tokens)}]


def _load(options: argparse.Namespace) -> tuple[LanguageModel, Any]:
    try:
        from tqdm import tqdm
    except ImportError:
        raise ProgramError("chat needs Transformers: pip install transformers torch") from None
    layout = "{desc:<10} |{bar:30}| {elapsed}"
    with tqdm(desc="importing", total=5, bar_format=layout, leave=False, disable=None) as bar:

        def begin(stage: str) -> None:
            bar.update()
            bar.set_description_str(stage)

        import transformers

        transformers.logging.disable_progress_bar()
        keywords = {"threads": options.threads, "precision": options.precision}
        if Path(options.model).is_file():
            if options.max_length is not None:
                raise ProgramError("a saved model has its max_length already")
            begin("compiling")
            model = hostjit.load(options.model, options.device, **keywords)
            if not isinstance(model, LanguageModel):
                raise ProgramError(f"{options.model} was not saved from from_transformers")
        else:
            from hostjit._torch.decoders.compiling import compile_model

            native = _options.native_options(options.device, **keywords)
            model = compile_model(options.model, options.max_length, native, begin)
        begin("tokenizer")
        name = options.tokenizer or model._description.name
        try:
            return model, transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise ProgramError(
                f"there is no tokenizer at {name!r} (see --tokenizer): {error}"
            ) from None


def _lines() -> Iterator[str]:
    with contextlib.suppress(EOFError):
        while True:
            if line := input("> " if sys.stdin.isatty() else "").removeprefix("\ufeff").strip():
                yield line


def _ids_of(tokenizer: Any, opening: list[dict[str, str]], turns: list[dict[str, str]]) -> Any:
    if tokenizer.chat_template is None:
        return tokenizer(turns[-1]["content"]).input_ids
    try:
        messages = [*opening, *turns]
        return tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False
        )
    except Exception as error:
        raise ArgumentError(f"the model's chat template refuses this: {error}") from None


def _answer(tokenizer: Any, tokens: Iterator[Any]) -> str:
    """Prints it as it comes."""
    ids, times, shown = [], [time.perf_counter()], ""
    with contextlib.suppress(KeyboardInterrupt):
        for token in tokens:
            ids.append(int(token[0]))
            times.append(time.perf_counter())
            text = tokenizer.decode(
                ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
            # A character may take several tokens.
            text = text.rstrip("\ufffd")
            print(text[len(shown) :], end="", flush=True)
            shown = max(shown, text, key=len)
    print(flush=True)
    if ids:
        rate = f", {(len(ids) - 1) / (times[-1] - times[1]):.0f} tokens/s" if len(ids) > 1 else ""
        print(
            f"[{len(ids)} tokens, the first in {times[1] - times[0]:.2f} s{rate}]", file=sys.stderr
        )
    return shown
