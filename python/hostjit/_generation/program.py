"""Puts the token loop, which the `.hir` files here hold, around a model's forward pass."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

# A prompt is read in chunks that end at multiples of this.
CHUNK = 128

_PARTS = {it.stem: it.read_text() for it in sorted(Path(__file__).parent.glob("*.hir"))}
# A forward pass may read these values, and must define no other of these names.
NAMES = sorted(
    {*re.findall(r"%(\w+)", "".join(_PARTS.values())), "source_ids", "source_mask", "memory"}
)


@dataclass(frozen=True)
class Sizes:
    """`cache` is the heads of all keys and values, and the width of the widest. `memory` is the
    same for an encoder's, if there is one."""

    vocabulary: int
    max_length: int
    # The model never reads the last token that it makes, so this may be one less.
    readable: int
    cache_dtype: str
    cache: tuple[int, int]
    memory: tuple[int, int] | None


def part(name: str) -> str:
    return _PARTS[name]


def text_of(sizes: Sizes, forward: str) -> str:
    """`forward` defines `%outputs`."""
    source = ""
    if sizes.memory is not None:
        heads, width = sizes.memory
        memory = f"inout %memory: {sizes.cache_dtype}[Q, {heads}, M, {width}]"
        source = f"%source_ids: i64[B, M], %source_mask: bool[B, M], {memory},"
    fields: dict[str, object] = {
        "source_parameters": source,
        "vocabulary": sizes.vocabulary,
        "max_length": sizes.max_length,
        "cache_dtype": sizes.cache_dtype,
        "cache_heads": sizes.cache[0],
        "cache_width": sizes.cache[1],
        "chunk": CHUNK,
    }

    def filled(found: re.Match[str]) -> str:
        indent, name = found[1] or "", found[2]
        if name in fields:
            return f"{indent}{fields[name]}"
        return textwrap.indent((forward if name == "forward" else expanded(name)).rstrip(), indent)

    def expanded(name: str) -> str:
        return re.sub(r"(^ +)?\$(\w+)", filled, _PARTS[name], flags=re.MULTILINE)

    return expanded("loop")
