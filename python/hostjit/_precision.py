"""The keyword `precision`, and what a precision costs on given inputs."""

import copy
import fnmatch
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from hostjit import _native
from hostjit._errors import ProgramError

Precision: TypeAlias = str | Mapping[str, str]
# A pattern of the weights' names, and their precision.
Rule: TypeAlias = tuple[str, str]

_NAMES = ("exact", "bf16", "int8", "int4")


def rules_of(precision: object) -> list[Rule]:
    rules = []
    for pattern, name in (
        precision.items() if isinstance(precision, Mapping) else [("*", precision)]
    ):
        if not (isinstance(name, str) and name.lower() in _NAMES):
            listed = ", ".join(map(repr, _NAMES))
            raise ProgramError(f"precision must be one of {listed}, but is {name!r}")
        if not (isinstance(pattern, str) and pattern.isprintable()) or "," in pattern:
            raise ProgramError(f"a key of precision must be a name with no comma, not {pattern!r}")
        rules.append((pattern, name.lower()))
    return rules


def text_of(rules: Iterable[Rule]) -> str:
    return ",".join(map("=".join, rules))


def is_exact(text: str) -> bool:
    return all(rule.endswith("=exact") for rule in text.split(",") if rule)


def for_generation(text: str) -> str:
    """A decoder's activations have outliers, which spoil less of a small group."""
    return re.sub(r"=int8(?=,|$)", "=int8/32", text)


def pattern_of(name: str) -> str:
    return re.sub(r"[*?[]", r"[\g<0>]", name).replace(",", "?").replace("\\", "?")


def renamed(text: str, aliases: Mapping[str, Collection[str]], known: Collection[str]) -> str:
    """Rules by the names of a module's parameters, as rules by those of a program's weights.
    `aliases` has the module's names for each weight, and `known` all its names."""
    rules: list[Rule] = []
    for pattern, _, precision in (rule.rpartition("=") for rule in text.split(",") if rule):
        if pattern == "*":
            rules.append((pattern, precision))
            continue
        if not fnmatch.filter(known, pattern):
            raise ProgramError(f"in precision, '{pattern}' matches the name of no weight")
        chosen = (weight for weight, names in aliases.items() if fnmatch.filter(names, pattern))
        rules += [(pattern_of(weight), precision) for weight in chosen]
    return text_of(rules)


@dataclass(frozen=True)
class PrecisionReport:
    """Errors beside the exact results. Each is the largest over the results: of floats, the norm of
    the difference over that of the result; of others, the share of elements that differ."""

    precision: Precision
    overall: float
    # With only that weight lowered, the worst first.
    layers: dict[str, float]

    def keeping_exact(self, count: int) -> dict[str, str]:
        """A value for `precision` that leaves this many of the worst layers exact."""
        worst = [pattern_of(name) for name in list(self.layers)[:count]]
        rules = {pattern: it for pattern, it in rules_of(self.precision) if pattern not in worst}
        return rules | dict.fromkeys(worst, "exact")

    def __str__(self) -> str:
        rows = [("overall", self.overall), *self.layers.items()]
        return "\n".join(f"{error:9.2e}  {name}" for name, error in rows)


def compare_precision(
    compiled: Any, precision: Precision, /, *args: Any, **kwargs: Any
) -> PrecisionReport:
    """What `precision` would cost on these arguments, overall and for each weight.

    `compiled` is an exact result of `compile`, `load` or `from_torch`. Neither its state nor the
    arguments change. This compiles it once more for each weight.
    """
    if hasattr(compiled, "_flattened"):
        compiled, args = compiled._flattened(args, kwargs)
    elif kwargs or not isinstance(compiled, _native.Function):
        raise ProgramError("compare_precision takes what hostjit compiled, and its arguments")
    rules, names = rules_of(precision), compiled._quantizable_weights()
    if not names:
        raise ProgramError("this has no exact weight that a precision could lower")
    wanted = _outcome(compiled, args)

    def error_with(exact: Iterable[str]) -> float:
        text = text_of([*rules, *((pattern_of(name), "exact") for name in exact)])
        return float(
            np.max([0, *map(_error, _outcome(compiled._at_precision(text), args), wanted)])
        )

    layers = {name: error_with(it for it in names if it != name) for name in names}
    worst_first = sorted(layers.items(), key=lambda it: -np.nan_to_num(it[1], nan=np.inf))
    return PrecisionReport(precision, error_with(()), dict(worst_first))


def _outcome(function: _native.Function, args: Sequence[Any]) -> list[Any]:
    """The results, and then the arguments that the call writes, as NumPy arrays."""
    written = [at for at, it in enumerate(function._written()[: len(args)]) if it]
    given = [copy.deepcopy(it) if at in written else it for at, it in enumerate(args)]
    results = function(*given)
    values = results if isinstance(results, tuple) else () if results is None else (results,)
    return [_as_array(it) for it in (*values, *(given[at] for at in written))]


def _as_array(value: Any) -> Any:
    if hasattr(value, "numpy"):
        value = (value.double() if value.is_floating_point() else value).numpy()
    return np.array(value)


def _error(got: Any, wanted: Any) -> float:
    if got.shape != wanted.shape:
        return np.inf
    differs = (got != wanted) & ((got == got) | (wanted == wanted))
    if wanted.dtype.kind != "f" or not differs.any():
        return float(differs.sum() / max(differs.size, 1))
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    size = np.linalg.norm(wanted[np.isfinite(wanted)])
    return float(np.linalg.norm(got[differs] - wanted[differs]) / size) if size else np.inf
