"""The options of the `torch.compile` backend, and what they say about falling back."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from hostjit import _native, _options, _precision
from hostjit._errors import FallbackWarning, ProgramError
from hostjit._torch.importer.graphs import Lack

# One model is compiled many times over: for new sizes, and for its gradients.
reported: set[Lack] = set()


@dataclasses.dataclass(frozen=True)
class Settings:
    strict: bool = False
    freeze: bool = False
    engine: str = "jit"
    threads: int | None = None
    memory_limit: int | None = None
    graphs: bool = True
    checked: bool = False
    thin_rows: int = _native.Options().cuda.thin_rows
    rank_timeout: float = 60
    precision: tuple[_precision.Rule, ...] = ()

    @staticmethod
    def read(options: Mapping[str, Any] | None) -> "Settings":
        known = [field.name for field in dataclasses.fields(Settings)]
        for name, value in (options or {}).items():
            if name not in known:
                raise ProgramError(f"hostjit has no option {name!r}, only {', '.join(known)}")
            if name in ("strict", "freeze") and not isinstance(value, bool):
                raise ProgramError(f"{name} must be True or False, but is {value!r}")
        given = dict(options or {})
        given["precision"] = tuple(_precision.rules_of(given.get("precision", "exact")))
        settings = Settings(**given)
        if not (settings.freeze or _precision.is_exact(_precision.text_of(settings.precision))):
            raise ProgramError("precision lowers constant weights, so it needs the option freeze")
        settings.native_options(torch.device("cpu"))
        return settings

    def native_options(self, device: torch.device) -> _native.Options:
        # Dynamo compiles again when this changes.
        tf32 = device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"
        limits = self.threads, self.memory_limit, dict(self.precision)
        switches = {
            "graphs": self.graphs,
            "checked": self.checked,
            "thin_rows": self.thin_rows,
            "tf32": tf32,
        }
        return _options.native_options(
            device, self.engine, "auto", *limits, rank_timeout=self.rank_timeout, **switches
        )

    def report(self, lacks: Sequence[Lack]) -> None:
        """Refuses to leave these to PyTorch, or warns once of each."""
        if lacks and self.strict:
            raise ProgramError(describe("hostjit, being strict, cannot convert:", lacks))
        if new := [lack for lack in lacks if lack not in reported]:
            message = describe("hostjit cannot convert these, so PyTorch runs them:", new)
            warnings.warn(message, FallbackWarning, stacklevel=1)
            reported.update(new)


def describe(heading: str, lacks: Iterable[Lack]) -> str:
    places: dict[str, dict[str, None]] = {}
    for lack in lacks:
        places.setdefault(lack.what, {})[lack.place] = None
    lines = [heading]
    for what, found in places.items():
        lines += [f"  {what}", *(f"    {place}" for place in found)]
    return "\n".join(lines)
