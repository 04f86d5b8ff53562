"""Sizes that depend on the arguments: polynomials of symbols, quotients, minima and maxima."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from hostjit._onnx.writer import Spelt, writer

# The depth of a symbol of the signature, which is in sight everywhere.
ENTRY = -1
# A longer expression gets a name.
_LONGEST = 200
_MOST_CASES = 3


@dataclass(frozen=True, order=True)
class _Atom:
    text: str
    least: float = field(compare=False)
    depth: int = field(compare=False)  # of the block that defines it
    # Of a minimum or a maximum.
    choices: "tuple[Size, ...]" = field(compare=False, default=())


_Terms: TypeAlias = dict[tuple[_Atom, ...], int]


class Dim(Spelt):
    """Never a constant: arithmetic that gives one gives an `int`."""

    def __init__(self, terms: _Terms, floor: float = -math.inf) -> None:
        self.terms = terms
        # It is known to be no less, whatever its terms say.
        self.floor = floor
        self._text = ""

    def spelling(self) -> str:
        if not self._text:
            for atoms, factor in sorted(self.terms.items(), key=lambda it: (it[1] < 0, it[0])):
                factors = [str(abs(factor))] * (abs(factor) != 1 or not atoms)
                self._text += " - " if factor < 0 else " + "
                self._text += "*".join(factors + [it.text for it in atoms])
            self._text = self._text[3:] if self._text[1] == "+" else "0" + self._text
        return self._text

    __repr__ = spelling

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.spelling())

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, int | Dim):
            return NotImplemented
        terms = Counter(self.terms)
        terms.update(_terms(other))
        return _size(terms, self.floor + _floor(other))

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, int | Dim):
            return NotImplemented
        terms: _Terms = Counter()
        for left, a in self.terms.items():
            for right, b in _terms(other).items():
                terms[tuple(sorted(left + right))] += a * b
        is_natural = self.floor >= 0 and _floor(other) >= 0
        return _size(terms, self.floor * _floor(other) if is_natural else -math.inf)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, int | Dim) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: "Size") -> Any:
        return _quotient(self, other)

    def __rfloordiv__(self, other: int) -> Any:
        return _quotient(other, self)


Size: TypeAlias = int | Dim


def _terms(size: Size) -> _Terms:
    return size.terms if isinstance(size, Dim) else {(): size}


def _floor(size: Size) -> float:
    return size.floor if isinstance(size, Dim) else size


def _size(terms: _Terms, floor: float = -math.inf) -> Size:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Dim(terms, floor) if any(terms) else terms.get((), 0)


def symbol(text: str, floor: float, depth: int, choices: tuple[Size, ...] = ()) -> Dim:
    if len(text) > _LONGEST:
        return scalar("add", Dim({(_Atom(text, floor, depth),): 1}), 0, floor=floor)
    return Dim({(_Atom(text, floor, depth, choices),): 1}, floor)


def scalar(operation: str, *operands: object, floor: float = -math.inf, **attributes: Any) -> Dim:
    """The `i64` that an operation gives."""
    ir = writer()
    name = ir.pure(operation, *operands, **attributes).name
    return at_least(ir.once(name, lambda: symbol(name, -math.inf, ir.depth)), floor)  # type: ignore[no-any-return]


def natural(operation: str, *operands: object, **attributes: Any) -> Dim:
    """As `scalar`, for one that is never negative."""
    ir = writer()
    name = ir.pure(operation, *operands, **attributes).name
    size: Dim = ir.once(name, lambda: symbol(name, 0, ir.depth))
    return size


def at_least(size: Any, floor: float) -> Any:
    """The same size, for which the caller vouches."""
    return Dim(size.terms, floor) if isinstance(size, Dim) and size.floor < floor else size


def depth_of(*sizes: Size) -> int:
    return max((it.depth for size in sizes for it in _atoms(size)), default=ENTRY)


def _atoms(size: Size) -> Iterable[_Atom]:
    return (it for atoms in _terms(size) for it in atoms)


def _substituted(size: Size, values: dict[_Atom, Size]) -> Any:
    return sum(
        math.prod((values.get(it, Dim({(it,): 1})) for it in atoms), start=factor)
        for atoms, factor in _terms(size).items()
    )


def least(size: Size) -> float:
    """With each atom counted from its least value, a polynomial of positive terms only grows."""
    if isinstance(size, int) or any(it.least == -math.inf for it in _atoms(size)):
        return _floor(size)
    terms = _terms(_substituted(size, {it: Dim({(it,): 1}) + int(it.least) for it in _atoms(size)}))
    grows = all(factor > 0 for atoms, factor in terms.items() if atoms)
    return max(terms.get((), 0), size.floor) if grows else size.floor


def is_natural(size: Size, cases: int = _MOST_CASES) -> bool:
    """Whether it can be proved not to be negative."""
    if _floor(size) >= 0 or least(size) >= 0:
        return True
    atom = next((it for it in _atoms(size) if it.choices), None)
    if atom is None or cases == 0:
        return False
    proofs = (is_natural(_substituted(size, {atom: it}), cases - 1) for it in atom.choices)
    factors = [(atoms, factor) for atoms, factor in _terms(size).items() if atom in atoms]
    is_linear = [atoms for atoms, _ in factors] == [(atom,)]
    is_bounded_by_each = is_linear and (factors[0][1] > 0) == atom.text.startswith("max")
    return any(proofs) if is_bounded_by_each else all(proofs)


def _extreme(name: str, a: Size, b: Size) -> Any:
    for small, large in ((a, b), (b, a)):
        if is_natural(large - small):
            return small if name == "min" else large
    floor = (min if name == "min" else max)(least(a), least(b))
    return symbol(f"{name}({', '.join(sorted(map(str, (a, b))))})", floor, depth_of(a, b), (a, b))


def minimum(a: Size, b: Size) -> Any:
    return _extreme("min", a, b)


def maximum(a: Size, b: Size) -> Any:
    return _extreme("max", a, b)


def _quotient(dividend: Size, divisor: Size) -> Any:
    """Rounds down. The divisor is positive."""
    if dividend == divisor:
        return 1
    whole: _Terms = {}
    rest = dict(_terms(dividend))
    if len(_terms(divisor)) == 1:
        ((below, unit),) = _terms(divisor).items()
        for atoms, factor in _terms(dividend).items():
            if Counter(below) <= Counter(atoms) and (factor % unit == 0 or not atoms):
                left = tuple(sorted((Counter(atoms) - Counter(below)).elements()))
                whole[left], rest[atoms] = divmod(factor, unit)
    result, remainder = _size(whole), _size(rest)
    if remainder != 0 and (isinstance(remainder, Dim) or isinstance(divisor, Dim)):
        floor = _least_quotient(remainder, divisor)
        result += symbol(f"(({remainder})/({divisor}))", floor, depth_of(remainder, divisor))
    return at_least(result, _least_quotient(dividend, divisor))


def _least_quotient(dividend: Size, divisor: Size) -> float:
    floor = least(dividend)
    return floor // divisor if isinstance(divisor, int) and floor > -math.inf else min(floor, 0)


def ceiling(dividend: Size, divisor: Size) -> Any:
    return (dividend + divisor - 1) // divisor


def product(sizes: Iterable[Size]) -> Any:
    return math.prod(sizes)
