"""KV caches, which take memory only as they fill, and are kept for prompts that begin alike."""

import contextlib
import math
import mmap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hostjit import _native
from hostjit._errors import RunError
from hostjit._generation.program import CHUNK, Sizes
from hostjit._turns import Turns

_DTYPES = {"f16": np.float16, "f32": np.float32, "f64": np.float64}
_MOST_IDLE = 8
# Linux's MAP_NORESERVE, which Python names only from 3.13 on.
_NO_RESERVE = 0x4000
# A cache has room for this many tokens, over all its rows, or for twice what its first call needs.
_ROOM = 2**17


def reserve(shape: Sequence[int], dtype: str, device: str) -> Any:
    """NumPy would ask for huge pages, of which a head's first token would take a whole one."""
    size = math.prod(shape) * np.dtype(_DTYPES[dtype]).itemsize
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    except (OSError, OverflowError) as error:
        raise RunError(f"there is no room for a KV cache of {size} bytes: {error}") from None
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    array = np.frombuffer(pages, _DTYPES[dtype]).reshape(shape)
    return array if device == "cpu" else _native.to_device(array, device)


class Cache:
    def __init__(self, array: Any) -> None:
        self.array = array
        # The tokens whose keys and values it holds; -1 less the id for one that is masked.
        self._tokens = np.empty((array.shape[0], 0), np.int64)
        # Where a chunk began. Rounding depends on the chunks, so a prompt that is read again from
        # one of these gives what it gave before, bit for bit.
        self._starts = [0]

    def reusable(self, ids: Any, mask: Any) -> int:
        """How many of the first tokens need not be read again."""
        length = min(self._tokens.shape[1], ids.shape[1] - 1)
        differs = (self._tokens[:, :length] != _marked(ids, mask)[:, :length]).any(axis=0)
        common = int(differs.argmax()) if differs.any() else length
        return max(start for start in self._starts if start <= common)

    def keep(self, count: int) -> None:
        self._tokens = self._tokens[:, :count]
        self._starts = [start for start in self._starts if start <= count]

    def extend(self, ids: Any, mask: Any, prompt_length: int) -> None:
        """It now holds all these tokens but the last."""
        first = self._tokens.shape[1] // CHUNK * CHUNK + CHUNK
        self._tokens = _marked(ids, mask)[:, :-1]
        self._starts += [*range(first, prompt_length, CHUNK), self._tokens.shape[1]]


def _marked(ids: Any, mask: Any) -> Any:
    return np.where(mask, ids, -1 - ids)


class Caches:
    """Lends each call one of its own."""

    def __init__(self, sizes: Sizes, device: str) -> None:
        self._sizes, self._device = sizes, device
        self._idle: list[Cache] = []
        self._turns = Turns()

    def new(self, rows: int, length: int) -> Cache:
        heads, width = self._sizes.cache
        return Cache(reserve((rows, heads, length, width), self._sizes.cache_dtype, self._device))

    @contextlib.contextmanager
    def lent(self, ids: Any, mask: Any, length: int) -> Iterator[Cache]:
        """The one that knows most of this prompt, with room for `length` tokens."""
        with self._turns:
            shapes = [(it, it.array.shape) for it in self._idle]
            fitting = [it for it, shape in shapes if shape[0] == len(ids) and shape[2] >= length]
            cache = max(fitting, key=lambda it: it.reusable(ids, mask), default=None)
            # A new one takes the place of an old one, so there are no more than callers at once.
            self._idle = [it for it in self._idle if it is not cache] if cache else self._idle[1:]
        room = max(2 * length, _ROOM // len(ids) if self._device == "cpu" else 0)
        cache = cache or self.new(len(ids), min(room, self._sizes.max_length))
        try:
            yield cache
        finally:
            with self._turns:
                self._idle = [*self._idle, cache][-_MOST_IDLE:]

    def clear(self) -> None:
        with self._turns:
            self._idle = []
