"""What the two front ends from PyTorch have done in this process."""

import dataclasses

from hostjit import _native


@dataclasses.dataclass(slots=True)
class _Totals:
    compilations: int = 0
    fallbacks: int = 0


totals = _Totals()


def counts() -> dict[str, int]:
    """Running totals for `from_torch` and the `torch.compile` backend, over all threads.

    `native_calls` and `compilations` count native functions called and compiled. `fallbacks`
    counts each time that the backend had PyTorch run an operation.
    """
    return {"native_calls": _native.native_calls(), **dataclasses.asdict(totals)}
