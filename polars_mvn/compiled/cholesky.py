"""Inverse Cholesky factors, compiled, of four small matrices at once."""

import numpy as np

from polars_mvn.arrays import Floats, cache_aligned
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import load, offset, pointer, store
from polars_mvn.compiled.simd import LANES, divide, multiply, multiply_add, root, splat, subtract


def whiteners(matrices: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """As `linalg._whiteners`."""
    whitener, inflation = np.empty(matrices.shape), np.empty(scale.shape)
    space = cache_aligned(LANES * (2 * matrices[0].size + scale.shape[1]))
    _whiten(*map(np.ascontiguousarray, (matrices, scale)), space, whitener, inflation)
    return whitener, inflation


@kernel("const:float64[3] const:float64[2] float64[1] float64[3] float64[2]")
def _whiten(matrices: Floats, scale: Floats, space: Floats, out: Floats, inflation: Floats) -> None:
    size, p, _ = matrices.shape
    lower, row = pointer(space), LANES * p
    inverse, squares = offset(lower, p * row), offset(lower, 2 * p * row)
    for start in range(0, size, LANES):
        for g in range(LANES):
            at = min(start + g, size - 1) * p
            matrix, s = offset(pointer(matrices), at * p), offset(pointer(scale), at)
            for i in range(p):
                for j in range(p):
                    lower[i * row + LANES * j + g] = matrix[i * p + j] * s[i] * s[j]
        for i in range(p):
            own, found = offset(lower, i * row), offset(inverse, i * row)
            rest = load(own, LANES * i)
            for j in range(i):
                total = splat(0.0)
                for k in range(0, LANES * j, LANES):
                    total = multiply_add(load(own, k), load(lower, j * row + k), total)
                entry = subtract(load(own, LANES * j), total)
                entry = multiply(entry, load(inverse, j * row + LANES * j))
                store(own, LANES * j, entry)
                rest = subtract(rest, multiply(entry, entry))
            pivot = divide(splat(1.0), root(rest))
            store(found, LANES * i, pivot), store(squares, LANES * i, multiply(pivot, pivot))
            for j in range(0, LANES * i, LANES):
                total = splat(0.0)
                for k in range(j, LANES * i, LANES):
                    total = multiply_add(load(own, k), load(inverse, k * p + j), total)
                entry = multiply(total, subtract(splat(0.0), pivot))
                store(found, j, entry)
                store(squares, j, multiply_add(entry, entry, load(squares, j)))
        for g in range(min(LANES, size - start)):
            at = (start + g) * p
            whitener, s = offset(pointer(out), at * p), offset(pointer(scale), at)
            for i in range(p):
                pointer(inflation)[at + i] = squares[LANES * i + g]
                for j in range(p):
                    whitener[i * p + j] = inverse[i * row + LANES * j + g] * s[j]
