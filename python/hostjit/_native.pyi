import enum
import os
from typing import Any, TypedDict, final, type_check_only

@type_check_only
class Stats(TypedDict):
    compile_seconds: float
    kernels: int
    allocations: int
    peak_bytes: int
    live_bytes: int

class Engine(enum.Enum):
    jit = 0
    interp = 1

class Alloca(enum.Enum):
    auto = 0
    hoist = 1
    stacksave = 2

class Options:
    device: str
    engine: Engine
    alloca: Alloca
    threads: int
    memory_limit: int | None

@final
class Function:
    def __call__(self, *arguments: object) -> Any: ...
    def stats(self) -> Stats: ...
    def save(self, path: str | os.PathLike[str]) -> None: ...

def compile(
    text: bytes,
    entry: bytes,
    weights: dict[bytes, object],
    options: Options,
    prefers_torch: bool,
    /,
) -> Function: ...

@final
class Saved:
    @property
    def metadata(self) -> str: ...
    def tensors(self, as_torch: bool, /) -> dict[str, Any]: ...
    def compile(self, options: Options, prefers_torch: bool, /) -> Function: ...

def load(path: str | os.PathLike[str], entry: bytes, /) -> Saved: ...
def save(
    function: Function, path: str | os.PathLike[str], metadata: str, tensors: dict[str, Any], /
) -> None: ...
def trim() -> int: ...
def version() -> str: ...
