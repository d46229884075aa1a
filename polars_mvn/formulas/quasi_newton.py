"""Limited-memory BFGS for stacks of problems, with the EM step as its first guess at Newton's.

An EM step is nearly the gradient times a positive definite matrix, and BFGS learns what that
matrix lacks (Jamshidian and Jennrich's QN2). The result stays positive definite, so saddle points
repel it, where they attract methods that only seek a fixed point.
"""

from typing import NamedTuple

import numpy as np

from polars_mvn.arrays import Bools, Floats
from polars_mvn.core.linalg import dot

MEMORY = 20


class Secant(NamedTuple):
    """A `move` (G, k), and the falls in the gradient and in the EM step along it.

    `weight` (G,) is 1 / (move · gradient), or 0 where the function was not concave.
    """

    move: Floats
    gradient: Floats
    step: Floats
    weight: Floats


class History:
    """Each problem's last `MEMORY` secants."""

    def __init__(self) -> None:
        self._secants: list[Secant] = []

    def add(self, move: Floats, gradient: Floats, step: Floats) -> None:
        curvature = dot(move, gradient)
        usable = (curvature > 0) & np.isfinite(step).all(axis=1)
        vectors = (np.where(usable[:, None], x, 0) for x in (move, gradient, step))
        secant = Secant._make([*vectors, np.where(usable, 1 / curvature, 0)])
        self._secants = [*self._secants, secant][-MEMORY:]

    def keep(self, rows: Bools) -> None:
        if not rows.all():
            self._secants = [Secant._make(x[rows] for x in secant) for secant in self._secants]

    def direction(self, gradient: Floats, step: Floats) -> Floats:
        """The quasi-Newton move (G, k), by the two-loop recursion."""
        gradient, move, shares = gradient.copy(), step.copy(), []
        for secant in reversed(self._secants):
            shares.append(share := secant.weight * dot(secant.move, gradient))
            gradient -= share[:, None] * secant.gradient
            move -= share[:, None] * secant.step
        for secant, share in zip(self._secants, reversed(shares), strict=True):
            move += (share - secant.weight * dot(secant.gradient, move))[:, None] * secant.move
        return move
