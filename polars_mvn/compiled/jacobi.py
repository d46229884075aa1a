"""Hestenes' one-sided Jacobi method, compiled, on several small matrices at once.

It rotates pairs of a matrix's rows until all are orthogonal. LAPACK is as accurate, but on
matrices this small it spends several times as long, one call at a time.
"""

import numpy as np

from polars_mvn.arrays import Bools, Floats, cache_aligned
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, add_to, load, offset, pointer, store
from polars_mvn.compiled.simd import (
    LANES,
    add,
    divide,
    multiply,
    multiply_add,
    multiply_subtract,
    root,
    splat,
    subtract,
    with_sign,
)

# Matrices in hand at once: enough to hide the latency of each rotation's square roots.
HAND = 4 * LANES
MAX_SWEEPS = 30
# A sweep that finds every cos² between rows below this is the last. It is near rounding, since
# among close singular values a sweep may reduce nothing.
SETTLED = 1e-27
# With the largest entry scaled to 1, shorter rows come too near underflow when squared twice.
MIN_SQUARE = 1e-120
# Keeps a pair of zero rows from giving 0/0.
TINY = 1e-300


def orthogonalised(matrices: Floats, companions: Floats) -> tuple[Floats, Floats, Floats, Bools]:
    """For matrices U·s·Vᵀ (G, p, p): s in no order, Vᵀ, Uᵀ·companions, and which of them to trust.

    Companions are (G, p, q), and q may be zero.
    """
    size, p, q = companions.shape
    values, trusted = np.empty((size, p)), np.empty(size, bool)
    right, turned = np.empty((size, p, p)), np.empty((size, p, q))
    space = cache_aligned(HAND * (p * (p + q + 1) + 4))
    inputs = map(np.ascontiguousarray, (matrices, companions))
    _orthogonalise(*inputs, MAX_SWEEPS, space, values, right, turned, trusted.view(np.uint8))
    return values, right, turned, trusted


@kernel()
def _inner_products(first: Pointer, second: Pointer, p: int, out: Pointer) -> None:
    a = b = c = d = splat(0.0)
    for k in range(0, p * HAND, HAND):
        a = multiply_add(load(first, k), load(second, k), a)
        b = multiply_add(load(first, k + 4), load(second, k + 4), b)
        c = multiply_add(load(first, k + 8), load(second, k + 8), c)
        d = multiply_add(load(first, k + 12), load(second, k + 12), d)
    store(out, 0, a), store(out, 4, b), store(out, 8, c), store(out, 12, d)


@kernel()
def _rotate(first: Pointer, second: Pointer, pitch: int, angles: Pointer) -> None:
    cosines = load(angles, 0), load(angles, 4), load(angles, 8), load(angles, 12)
    sines = load(angles, 16), load(angles, 20), load(angles, 24), load(angles, 28)
    for k in range(0, pitch, HAND):
        for g in range(HAND // LANES):
            x, y = load(first, k + LANES * g), load(second, k + LANES * g)
            store(first, k + LANES * g, multiply_subtract(cosines[g], x, multiply(sines[g], y)))
            store(second, k + LANES * g, multiply_add(sines[g], x, multiply(cosines[g], y)))


@kernel()
def _sweep(
    rows: Pointer, p: int, pitch: int, squares: Pointer, angles: Pointer, change: Pointer
) -> None:
    """Rotate each pair of rows once, and raise `change` above zero unless all had `SETTLED`.

    A row has p entries, then its companion's.
    """
    for i in range(p):
        for j in range(i + 1, p):
            first, second = offset(rows, i * pitch), offset(rows, j * pitch)
            _inner_products(first, second, p, angles)
            for g in range(0, HAND, LANES):
                inner = load(angles, g)
                a, b = load(squares, i * HAND + g), load(squares, j * HAND + g)
                half, square = multiply(subtract(b, a), splat(0.5)), multiply(inner, inner)
                radius = root(multiply_add(half, half, add(square, splat(TINY))))
                # The rotation takes (run, inner) to the first axis. One division serves.
                run = add(half, with_sign(radius, half))
                length = with_sign(root(multiply_add(run, run, square)), run)
                over = divide(splat(1.0), multiply(run, length))
                store(angles, g, multiply(multiply(over, run), run))
                store(angles, HAND + g, multiply(multiply(over, run), inner))
                moved = multiply(multiply(over, length), square)
                store(squares, i * HAND + g, subtract(a, moved))
                store(squares, j * HAND + g, add(b, moved))
                excess = multiply_add(multiply(a, b), splat(-SETTLED), square)
                add_to(change, g, add(excess, with_sign(excess, splat(1.0))))
            _rotate(first, second, pitch, angles)


@kernel()
def _measure(rows: Pointer, p: int, pitch: int, squares: Pointer) -> None:
    for i in range(p):
        row = offset(rows, i * pitch)
        _inner_products(row, row, p, offset(squares, i * HAND))


@kernel(
    "const:float64[3] const:float64[3] int64 float64[1] float64[2] float64[3] float64[3] uint8[1]"
)
def _orthogonalise(
    matrices: Floats,
    companions: Floats,
    sweeps: int,
    space: Floats,
    values: Floats,
    right: Floats,
    turned: Floats,
    trusted: Bools,
) -> None:
    size, p, q = turned.shape
    rows, pitch = pointer(space), (p + q) * HAND
    squares = offset(rows, p * pitch)
    angles, change = offset(squares, p * HAND), offset(squares, (p + 2) * HAND)
    scales = offset(change, HAND)
    for start in range(0, size, HAND):
        for g in range(HAND):
            at = min(start + g, size - 1) * p
            matrix, largest = offset(pointer(matrices), at * p), TINY
            companion = offset(pointer(companions), at * q)
            for k in range(p * p):
                largest = max(largest, abs(matrix[k]))
            scales[g], shrink = largest, 1 / largest
            for i in range(p):
                for k in range(p):
                    rows[i * pitch + k * HAND + g] = matrix[i * p + k] * shrink
                for k in range(q):
                    rows[i * pitch + (p + k) * HAND + g] = companion[i * q + k]
        _measure(rows, p, pitch, squares)
        for _ in range(sweeps):
            for g in range(HAND):
                change[g] = 0
            _sweep(rows, p, pitch, squares, angles, change)
            _measure(rows, p, pitch, squares)
            moving = False
            for g in range(HAND):
                moving |= change[g] > 0
            if not moving:
                break
        for g in range(min(HAND, size - start)):
            good, at = change[g] == 0, (start + g) * p
            for i in range(p):
                square = squares[i * HAND + g]
                good &= square > MIN_SQUARE
                pointer(values)[at + i], stretch = np.sqrt(square) * scales[g], 1 / np.sqrt(square)
                for k in range(p):
                    pointer(right)[(at + i) * p + k] = rows[i * pitch + k * HAND + g] * stretch
                for k in range(q):
                    pointer(turned)[(at + i) * q + k] = rows[i * pitch + (p + k) * HAND + g]
            pointer(trusted)[start + g] = good
