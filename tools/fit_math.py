"""Derives the coefficients of the vector math functions.

Usage: python tools/fit_math.py > crates/kernels/src/math/coefficients.rs && cargo fmt
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander
from numpy.typing import NDArray

Array = NDArray[np.float64]


def points(low: float, high: float) -> Array:
    """Chebyshev points, which crowd at the ends, where the error of a fit swings fastest."""
    unit: Array = (1 - np.cos(np.pi * (np.arange(4000) + 0.5) / 4000)) / 2
    return low + (high - low) * unit


def fit(t: Array, y: Array, scale: Array, degrees: tuple[int, int], first: float | None) -> list[Array]:
    """Finds P and Q, with Q(0) = 1 and P(0) = `first` if given, that minimize max |P/Q - y| / scale.

    Each round solves the linear problem P - yQ = 0, divided by the last Q. Lawson's reweighting, which
    favours the points with the largest error, turns least squares into minimax.
    """
    fixed = [] if first is None else [first]
    above, below = polyvander(t, degrees[0])[:, len(fixed) :], polyvander(t, degrees[1])[:, 1:]
    system = np.hstack([above, -y[:, None] * below])
    emphasis: np.ndarray = np.ones_like(t)
    denominator: np.ndarray = np.ones_like(t)
    for _ in range(200):
        weight = np.sqrt(emphasis) / np.abs(scale * denominator)
        weighted = system * weight[:, None]
        norms = np.linalg.norm(weighted, axis=0)
        solution = np.linalg.lstsq(weighted / norms, (y - sum(fixed)) * weight)[0] / norms
        p, q = np.r_[fixed, solution[: above.shape[1]]], np.r_[1, solution[above.shape[1] :]]
        denominator = polyval(t, q)
        error = np.abs((polyval(t, p) / denominator - y) / scale)
        emphasis = emphasis * np.sqrt(error / error.max()) + 1e-30
    return [p, q, error]


def emit(name: str, meaning: str, p: Array, q: Array, error: Array) -> None:
    print(f"\n/// {meaning}, to a relative error of {error.max():.1e}.")
    for suffix, values in [("", p)] if len(q) == 1 else [("_P", p), ("_Q", q)]:
        numbers = ", ".join(str(np.float32(value)) for value in values)
        print(f"pub const {name}{suffix}: [f32; {len(values)}] = [{numbers}];")


def apply(function: Callable[[float], float], x: Array) -> Array:
    return np.array([function(value) for value in x])


def main() -> None:
    print("//! Polynomials, lowest power first. Written by `tools/fit_math.py`.")
    print('\n#![expect(clippy::approx_constant, reason = "the slope of erf at 0 has a name")]')
    r = points(-math.log(2) / 2, math.log(2) / 2)
    y = 2 * np.exp(r)
    emit("EXP", "`2 exp(r)` for `|r| <= ln(2) / 2`", *fit(r, y, y, (5, 0), 2))
    y = (np.expm1(r) - r) / r**2
    emit("EXPM1", "`expm1(r) = r + r² P(r)` there", *fit(r, y, np.expm1(r) / r**2, (4, 0), None))

    f = points(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    y = (np.log1p(f) - f) / f**2
    meaning = "`log(1 + f) = f + f² P(f)` for `1 + f` within a factor of √2 of 1"
    emit("LOG", meaning, *fit(f, y, np.log1p(f) / f**2, (7, 0), None))

    x = points(0, 9)
    y = np.tanh(x) / x
    emit("TANH", "`tanh(x) = x P(x²) / Q(x²)` up to 9", *fit(x**2, y, y, (4, 4), 1))

    x = points(0, 3.9)
    y = apply(math.erf, x) / x
    emit("ERF", "`erf(x) = x P(x²) / Q(x²)` up to 3.9", *fit(x**2, y, y, (5, 5), None))

    x = points(0, 9.3)
    y = apply(math.erfc, x) * np.exp(x**2)
    emit("ERFC", "`erfc(x) = exp(-x²) P(x) / Q(x)` from 0 to 9.3", *fit(x, y, y, (4, 4), 1))

    x = points(1e-3, 0.5)
    y = (np.arcsin(x) - x) / x**3
    emit("ASIN", "`asin(x) = x + x³ P(x²)` up to 0.5", *fit(x**2, y, np.arcsin(x) / x**3, (4, 0), None))


if __name__ == "__main__":
    main()
