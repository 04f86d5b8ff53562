import enum
import os
from collections.abc import Callable
from typing import Any, Self, TypedDict, final, type_check_only

@type_check_only
class Stats(TypedDict):
    compile_seconds: float
    kernels: int
    allocations: int
    peak_bytes: int
    live_bytes: int
    weight_bytes: int

@type_check_only
class OperationTime(TypedDict):
    operations: str
    lines: list[int]
    runs: int
    seconds: float

class Engine(enum.Enum):
    jit = 0
    interp = 1

class Alloca(enum.Enum):
    auto = 0
    hoist = 1
    stacksave = 2

class CudaOptions:
    graphs: bool
    tf32: bool
    checked: bool

class Options:
    cuda: CudaOptions
    device: str
    engine: Engine
    alloca: Alloca
    threads: int
    streams: int
    split: int
    rank_timeout: float
    skip_passes: list[str]
    cross_check: bool
    profile: bool
    memory_limit: int | None
    def add_function(self, name: str, function: Callable[..., object], /) -> None: ...
    def add_kernel(self, name: str, ptx: bytes, /) -> None: ...

class Ranks:
    @staticmethod
    def of_mpi(comm: int, /) -> Ranks: ...
    @staticmethod
    def of_callable(rank: int, size: int, start: Callable[..., object], /) -> Ranks: ...
    def give_to(self, options: Options, /) -> None: ...

@final
class CancelScope:
    def __init__(self, timeout: float | None = None) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def cancel(self) -> None: ...

@final
class Function:
    def __call__(self, *arguments: object) -> Any: ...
    def _prefer_torch(self) -> None: ...
    def check_calls(self) -> None: ...
    def profile(self) -> list[OperationTime]: ...
    def stats(self) -> Stats: ...
    def save(self, path: str | os.PathLike[str]) -> None: ...

class Shortcut:
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def _open(self, function: Function, argument_count: int, /) -> None: ...

def native_calls() -> int: ...

class Weights:
    @property
    def nbytes(self) -> int: ...
    def _add(self, arrays: dict[bytes, object], /) -> None: ...
    def _share(self, name: str, other: Weights, other_name: str, /) -> None: ...

def compile(
    text: bytes,
    entry: bytes,
    weights: dict[bytes, object],
    store: Weights,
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

def load(path: str | os.PathLike[str], entry: bytes, verify: bool, /) -> Saved: ...
def save(
    function: Function, path: str | os.PathLike[str], metadata: str, tensors: dict[str, Any], /
) -> None: ...

@final
class DeviceArray:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    def numpy(self) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object: ...

def to_device(array: object, device: str = "cuda") -> DeviceArray: ...
def trim() -> int: ...
def version() -> str: ...
