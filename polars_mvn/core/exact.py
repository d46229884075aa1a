"""Arithmetic on numbers held as two floats: a value and the residual that it rounds away."""

import numpy as np

from polars_mvn.arrays import Floats, two_sum

# Multiplying by 2²⁷ + 1 splits a float into halves whose products are exact (Dekker, 1971).
SPLITTER = 134_217_729.0


def linear_map(value: Floats, residual: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Apply `weights` (k, p) to two-float vectors (G, p), giving two-float vectors (G, k).

    A zero weight leaves its column out, even if the column is not finite.
    """
    total = np.zeros((len(weights), len(value)))
    error = np.zeros_like(total)
    for j, column in enumerate(weights.T):
        used = np.flatnonzero(column)
        product, lost = _two_product(column[used, None], value[:, j])
        total[used], carried = two_sum(total[used], product)
        error[used] += carried + lost + column[used, None] * residual[:, j]
    return two_sum(total.T, error.T)


def quotient(
    top: Floats, top_residual: Floats, bottom: Floats, bottom_residual: Floats
) -> tuple[Floats, Floats]:
    """The two-float quotient of two-float numbers."""
    value = top / bottom
    product, lost = _two_product(value, bottom)
    return value, ((top - product) - lost + top_residual - value * bottom_residual) / bottom


def _two_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    product = a * b
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _halves(a: Floats) -> tuple[Floats, Floats]:
    scaled = SPLITTER * a
    high = scaled - (scaled - a)
    return high, a - high
