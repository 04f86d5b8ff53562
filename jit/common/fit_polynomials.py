"""Fits the polynomials of the math functions, constant term first.

python jit/common/fit_polynomials.py | clang-format-22 > jit/common/math/coefficients.hpp
"""

import math
from collections.abc import Callable

import mpmath as mp
import numpy as np

Real = Callable[[float], float]


def minimax(basis: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Lawson's iteration: least squares, reweighted towards the largest errors."""
    scale = np.abs(basis).max(axis=0)
    emphasis = np.ones(len(target))
    for _ in range(200):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis / scale * root[:, None], target * root)[0] / scale
        emphasis *= np.abs(basis @ solution - target) + 1e-30
        emphasis /= emphasis.sum()
    return solution


def fit(name: str, function: Real, weight: Real, low: float, high: float, terms: int) -> None:
    """Rounds one coefficient at a time to f32, and lets the later ones make up for it."""
    points = low + (high - low) * (1 - np.cos(np.pi * (np.arange(1000) + 0.5) / 1000)) / 2
    weights = np.array([weight(x) for x in points])
    basis = np.vander(points, terms, increasing=True) * weights[:, None]
    rest = np.array([function(x) for x in points]) * weights
    coefficients = []
    for term in range(terms):
        coefficients.append(np.float32(minimax(basis[:, term:], rest)[0]))
        rest -= basis[:, term] * float(coefficients[-1])
    listed = ", ".join(f"{float(coefficient):.9g}" for coefficient in coefficients)
    print(f"// Error {np.abs(rest).max():.1e}.\ninline constexpr std::array {name}{{{listed}}};")


def normal_tail(x: float) -> float:
    return math.erfc(x / math.sqrt(2)) / 2


def interpolate(name: str, function: Real, low: float, high: float, terms: int) -> None:
    """For f64: at Chebyshev's points, which is within a bit or two of the best."""
    coefficients, error = mp.chebyfit(function, [low, high], terms, error=True)
    listed = ", ".join(repr(float(coefficient)) for coefficient in reversed(coefficients))
    print(f"// Error {float(error):.1e}.\ninline constexpr std::array {name}{{{listed}}};")


def of_square(function: Real) -> Real:
    return lambda square: function(mp.sqrt(square))


def scaled_erfc(t: float) -> float:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1


def split(name: str, value: float, bits: int, parts: int) -> None:
    """As a sum. All parts but the last have so many bits."""
    found = []
    for part in range(parts):
        with mp.workprec(bits if part < parts - 1 else 53):
            found.append(float(+value))
        value -= found[-1]
    print(f"inline constexpr std::array {name}{{{', '.join(part.hex() for part in found)}}};")


def print_f64() -> None:
    tiny = 1e-12  # keeps the quotients off 0/0
    interpolate("exp", lambda r: (mp.expm1(r) - r) / r**2, -0.3467, 0.3468, 11)
    atanh = of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5)
    interpolate("atanh", atanh, tiny, 0.02944, 8)
    interpolate("erf", of_square(lambda x: mp.erf(x) / x - 1), tiny, 1, 13)
    interpolate("erfc", scaled_erfc, -1, 0.75, 23)
    interpolate("sin", of_square(lambda r: (mp.sin(r) - r) / r**3), tiny, 0.6169, 7)
    interpolate("cos", of_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4), tiny, 0.6169, 6)
    interpolate("atan", of_square(lambda t: (mp.atan(t) - t) / t**3), tiny, 1, 21)
    split("ln2", mp.log(2), 32, 2)
    split("two_thirds", mp.mpf(2) / 3, 53, 2)
    split("half_pi", mp.pi / 2, 53, 2)
    split("half_pi_short", mp.pi / 2, 33, 4)
    with mp.workprec(1400):
        bits = int(mp.ldexp(2 / mp.pi, 64 * 19))
    words = ", ".join(f"{bits >> 64 * word & 2**64 - 1:#018x}" for word in reversed(range(20)))
    print(f"inline constexpr std::array<std::uint64_t, 20> two_over_pi{{{words}}};")


def print_f32() -> None:
    # Each weight turns an error of the polynomial into the relative error of the whole function.
    fit(
        "exp",
        lambda r: (math.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(math.expm1(r)),
        -0.347,
        0.347,
        5,
    )
    fit("exp2", lambda r: (2**r - 1) / r, lambda r: abs(r) / 2**r, -0.5, 0.5, 6)
    fit(
        "log",
        lambda f: (math.log1p(f) - f) / f**2,
        lambda f: f**2 / abs(math.log1p(f)),
        math.sqrt(0.5) - 1,
        math.sqrt(2) - 1,
        9,
    )
    fit(
        "erf",
        lambda x: math.log(math.erfc(x)) / x + 1,
        lambda x: x * math.erfc(x) / math.erf(x),
        0,
        4,
        9,
    )
    # The far tail counts for less, as it adds next to nothing to a sum.
    fit(
        "normal_tail",
        lambda x: (math.log2(normal_tail(x)) + 1) / x,
        lambda x: x * math.log(2) * max(2 * normal_tail(x), 1e-4),
        0,
        13,
        10,
    )
    fit(
        "sin",
        lambda s: (math.sin(math.sqrt(s)) / math.sqrt(s) - 1) / s,
        lambda s: s * math.sqrt(s) / math.sin(math.sqrt(s)),
        0,
        (math.pi / 2) ** 2,
        4,
    )
    fit(
        "atan",
        lambda s: (math.atan(math.sqrt(s)) / math.sqrt(s) - 1) / s,
        lambda s: s * math.sqrt(s) / math.atan(math.sqrt(s)),
        0,
        1,
        9,
    )
    split("ln2", mp.log(2), 15, 2)
    split("half_pi", mp.pi / 2, 24, 2)
    split("pi", +mp.pi, 28, 2)


def main() -> None:
    mp.mp.dps = 80
    print("// Written by fit_polynomials.py, which says what each table approximates.")
    print("#pragma once\n\n#include <array>\n#include <cstdint>")
    for dtype, print_tables in (("f32", print_f32), ("f64", print_f64)):
        print(f"\nnamespace hostjit::jit::math::{dtype} {{\n")
        print_tables()
        print(f"\n}}  // namespace hostjit::jit::math::{dtype}")


if __name__ == "__main__":
    main()
