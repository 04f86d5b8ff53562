"""PyTorch's random operations, in terms of `hostjit::bits`: 64 random bits for each element.

They serve `jit` and `from_torch`. The backend leaves these operations to PyTorch.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hostjit._torch import compat

aten = torch.ops.aten

torch.library.define(
    "hostjit::bits", "(SymInt[] shape, int use, int source, Device device) -> Tensor"
)
torch.library.register_fake(
    "hostjit::bits",
    lambda shape, use, source, device: torch.empty(shape, dtype=torch.int64, device=device),
)

# Each try of a rejection sampler fails less than one time in four.
_TRIES = 24


class Draws:
    """Each use has a number of its own, and each generator a key."""

    def __init__(self, next_use: Callable[[Any], int] | None = None) -> None:
        self.generators: list[torch.Generator | None] = []
        uses = itertools.count()
        self._next_use = next_use or (lambda _: next(uses))

    def bits(self, like: Tensor, generator: Any) -> Tensor:
        known = [it and compat.address_of(it) for it in self.generators]
        if (address := generator and compat.address_of(generator)) not in known:
            self.generators.append(generator)
            known.append(address)
        source = known.index(address)
        drawn: Tensor = torch.ops.hostjit.bits(
            like.shape, self._next_use(generator), source, like.device
        )
        return drawn

    def table(self) -> dict[Any, Callable[..., Any]]:
        table: dict[Any, Callable[..., Any]] = {}
        for name, sample in _SAMPLERS.items():
            for packet in (name, f"{name}_"):
                for overload in getattr(aten, packet).overloads() if hasattr(aten, packet) else ():
                    operation = getattr(getattr(aten, packet), overload)
                    if "out" not in overload and compat.has_kernel(operation.name()):
                        table[operation] = functools.partial(self._run, operation, sample)
        return table

    def _run(self, operation: Any, sample: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        schema = compat.schema(operation)
        named = {it.name: it.default_value for it in schema.arguments}
        named |= dict(zip(named, args, strict=False), **kwargs)
        generator = named.pop("generator", None)
        options = {
            it: named.pop(it, None)
            for it in ("dtype", "device", "layout", "pin_memory", "memory_format")
        }
        options["dtype"] = kwargs.get("dtype")
        if options["dtype"] is None and sample in (_randint, _randperm) and "self" not in named:
            options["dtype"] = torch.int64
        options = {it: options[it] for it in ("dtype", "device")}
        if "self" in named:
            like = torch.empty_like(named["self"], **options)
            named["given"] = named.pop("self")
        elif tensors := [it for it in named.values() if isinstance(it, Tensor)]:
            like = torch.empty_like(torch.broadcast_tensors(*tensors)[0])
        else:
            like = torch.empty(named.pop("size") if "size" in named else [named["n"]], **options)
        named["low"] = named.pop("from", named.get("low", 0))
        result = sample(Source(self, like, generator), **named)
        if schema.is_mutable:
            return args[0].copy_(result)
        return result if sample in (_multinomial, _dropout) else result.to(like.dtype)


class Source:
    """Of numbers in the shape of one tensor."""

    def __init__(self, draws: Draws, like: Tensor, generator: Any) -> None:
        self.like, self._draws, self._generator = like, draws, generator
        self.dtype = torch.float64 if like.dtype == torch.float64 else torch.float32

    def shaped(self, *shape: Any, dtype: Any = None) -> "Source":
        return Source(self._draws, self.like.new_empty(shape, dtype=dtype), self._generator)

    def bits(self) -> Tensor:
        return self._draws.bits(self.like, self._generator)

    def uniform(self, dtype: Any = None) -> Tensor:
        """In [0, 1), also once it is rounded to `dtype`."""
        digits = 1 - int(math.log2(torch.finfo(dtype or self.dtype).eps))
        whole = self.bits() & 2**digits - 1
        return torch.mul((whole.int() if digits < 32 else whole).to(self.dtype), 2.0**-digits)

    def exponential(self) -> Tensor:
        """Never 0, and as fine near it as the dtype is."""
        fraction = (self.bits() & 2**62 - 1 | 1).to(self.dtype) * 2.0**-62
        return -(-fraction.clamp(max=1 - torch.finfo(self.dtype).eps / 2)).log1p()

    def normal(self) -> Tensor:
        return (2 * self.exponential()).sqrt() * (math.tau * self.uniform()).cos()


def _uniform(source: Source, low: float = 0, to: float = 1, **_: Any) -> Tensor:
    unit = source.uniform(source.like.dtype)
    return unit if (low, to) == (0, 1) else unit * (to - low) + low


def _normal(source: Source, mean: Any = 0, std: Any = 1, **_: Any) -> Tensor:
    return source.normal() * std + mean  # type: ignore[no-any-return]


def _randint(source: Source, low: Any, high: Any = None, to: Any = None, **_: Any) -> Any:
    high, dtype = to if high is None else high, source.like.dtype
    if high is None:
        digits = 1 - math.log2(torch.finfo(dtype).eps) if dtype.is_floating_point else None
        high = (
            2 if dtype == torch.bool else 2 ** int(digits) + 1 if digits else torch.iinfo(dtype).max
        )
    return (source.bits() & 2**63 - 1) % (high - low) + low


def _randperm(source: Source, **_: Any) -> Tensor:
    return source.bits().argsort(stable=True)


def _bernoulli(source: Source, given: Tensor, p: Any = None, **_: Any) -> Any:
    if isinstance(p, float):
        return source.bits() & 2**62 - 1 < int(p * 2**62)
    chances = given if p is None else p
    if isinstance(chances, Tensor):
        compat.assert_async(
            ((chances >= 0) & (chances <= 1)).all(), "a probability is not in [0, 1]"
        )
    return source.uniform() < chances


def _dropout(source: Source, input: Tensor, p: float, train: bool | None, **_: Any) -> Any:
    if train is False:
        return NotImplemented
    kept = _bernoulli(source, input, 1.0 - p)
    return input * kept * (0 if p == 1 else 1 / (1 - p)), kept


def _multinomial(
    source: Source, given: Tensor, num_samples: Any, replacement: bool, **_: Any
) -> Any:
    total = given.sum(-1, keepdim=True)
    is_sound = (given >= 0).all() & ((total > 0) & (total < math.inf)).all()
    compat.assert_async(
        is_sound, "multinomial needs finite weights that are not negative, nor all 0"
    )
    if replacement and not compat.statically_known_true(num_samples == 1):
        totals = given.double().cumsum(-1)
        draws = source.shaped(*given.shape[:-1], num_samples, dtype=torch.float64).uniform()
        return torch.searchsorted(totals, draws * totals[..., -1:], right=True)
    keys = (given / total).to(source.dtype) / source.exponential()
    is_one = compat.statically_known_true(num_samples == 1)
    return keys.argmax(-1, keepdim=True) if is_one else keys.topk(num_samples).indices


def _first(values: Tensor, is_accepted: Tensor) -> Tensor:
    return values.gather(-1, is_accepted.int().argmax(-1, keepdim=True)).squeeze(-1)


def _gamma(source: Source, given: Tensor, **_: Any) -> Tensor:
    """Marsaglia and Tsang's, whose tries fail one time in twenty at most."""
    tries = source.shaped(*given.shape, _TRIES // 2, dtype=source.dtype)
    d = torch.where(given < 1, given + 1, given).to(source.dtype)[..., None] - 1 / 3
    x = tries.normal()
    v = (1 + x * (9 * d).rsqrt()) ** 3
    is_accepted = (v > 0) & (-tries.exponential() < x * x / 2 + d * (1 - v + v.log()))
    boost = torch.where(given < 1, (-source.exponential() / given).exp(), 1)
    return (_first(d * v, is_accepted) * boost).clamp(min=torch.finfo(given.dtype).tiny)


def _dirichlet(source: Source, given: Tensor, **_: Any) -> Tensor:
    parts = _gamma(source.shaped(*given.shape, dtype=torch.float64), given.double())
    limits = torch.finfo(given.dtype)
    return (parts / parts.sum(-1, keepdim=True)).clamp(limits.tiny, 1 - limits.eps / 2)


def _poisson(source: Source, given: Tensor, **_: Any) -> Tensor:
    """By inversion below a rate of 10, and else by Hörmann's transformed rejection."""
    rate = given.double()[..., None]
    counts = torch.arange(48, dtype=torch.float64, device=given.device)
    totals = (torch.xlogy(counts, rate) - rate - (counts + 1).lgamma()).exp().cumsum(-1)
    few = (totals <= source.shaped(*rate.shape, dtype=torch.float64).uniform()).sum(-1)
    tries = source.shaped(*given.shape, _TRIES, dtype=torch.float64)
    b = 0.931 + 2.53 * rate.sqrt()
    a, u = -0.059 + 0.02483 * b, tries.uniform() - 0.5
    margin = 0.5 - u.abs()
    k = ((2 * a / margin + b) * u + rate + 0.43).floor()
    height = ((1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b)).log() - tries.exponential()
    is_accepted = (k >= 0) & (height <= k * rate.log() - rate - (k + 1).lgamma())
    return torch.where(given < 10, few, _first(k, is_accepted))


_SAMPLERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("rand", "rand_like", "uniform"), _uniform),
    **dict.fromkeys(("randn", "randn_like", "normal", "normal_functional"), _normal),
    **dict.fromkeys(("randint", "randint_like", "random"), _randint),
    "randperm": _randperm,
    "bernoulli": _bernoulli,
    "native_dropout": _dropout,
    "multinomial": _multinomial,
    "exponential": lambda source, lambd, **_: source.exponential() / lambd,
    "log_normal": lambda source, **named: _normal(source, **named).exp(),
    "cauchy": lambda it, median, sigma, **_: (
        (math.pi * (it.uniform() - 0.5)).tan() * sigma + median
    ),
    "geometric": lambda source, p, **_: (source.exponential() / -math.log1p(-p)).ceil(),
    "_standard_gamma": _gamma,
    "_sample_dirichlet": _dirichlet,
    "poisson": _poisson,
}
