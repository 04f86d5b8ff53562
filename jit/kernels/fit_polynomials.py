"""Fits the polynomials of vector_math.cpp, and prints them as C++, constant term first."""

import math
from collections.abc import Callable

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
    print(f"constexpr std::array {name}_terms{{{listed}}};  // {np.abs(rest).max():.1e}")


def normal_tail(x: float) -> float:
    return math.erfc(x / math.sqrt(2)) / 2


def main() -> None:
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


if __name__ == "__main__":
    main()
