"""How often the tests of means reject a true null at 5%, and what that safety costs in power.

Every experiment is a stratum of one fit, so each test is a single call with `within=`.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import polars as pl

import polars_mvn as mvn
from benchmarks.harness import row, table, wanted

EXPERIMENTS = 5000
# Wide or long experiments are repeated less often, but at least this many times.
MAX_VALUES, MIN_EXPERIMENTS = 15_000_000, 2000

# Each has mean 0, so that scaling a group changes only its spread.
DATA = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "t₅": lambda rng, shape: (
        rng.standard_normal(shape) / np.sqrt(rng.chisquare(5, (shape[0], 1)) / 5)
    ),
    "0/1": lambda rng, shape: (rng.random(shape) < 0.1) - 0.1,
    "zero-heavy": lambda rng, shape: (
        (rng.random(shape) < 0.2) * rng.lognormal(size=shape) - 0.2 * np.exp(0.5)
    ),
}
# The spread of a skewed metric follows from its mean, so under H₀ it is the same in every group.
SKEWED = ("0/1", "zero-heavy")


class Design(NamedTuple):
    """Groups `g` of these sizes and standard deviations, in p columns.

    With `across`, they are the cells of `a` × `b`, where `b` has that many levels. If `staggered`,
    each group has its standard deviation in one column of its own.
    """

    sizes: tuple[int, ...]
    p: int
    spreads: tuple[float, ...] = ()
    across: int = 0
    staggered: bool = False

    def __str__(self):
        def listed(values):
            runs = [(value, len(list(run))) for value, run in groupby(values)]
            return ", ".join(f"{k} × {v}" if k > 2 else ", ".join([str(v)] * k) for v, k in runs)

        spreads = f"; SD {listed(self.spreads)}" if self.spreads else ""
        return f"n {listed(self.sizes)}; p {self.p}{spreads}" + ", a column each" * self.staggered


ONE_GROUP = [Design((20,), 3), Design((60,), 20), Design((200,), 3), Design((12,), 10)]
TWO_GROUPS = [
    Design((20, 20), 6),
    Design((20, 20), 6, (3, 1)),
    Design((42, 42), 14, (2, 1)),
    Design((20, 200), 3),
    Design((20, 200), 6, (1.15, 1)),
    Design((20, 200), 6, (3, 1)),
    Design((20, 200), 6, (1, 3)),
    Design((60, 180), 20, (1.08, 1)),
    Design((60, 180), 20, (2, 1)),
    Design((100, 1000), 3),
    Design((12, 100), 10),
    Design((12, 100), 10, (3, 1)),
]
ONE_WAY = [
    Design((20, 20, 20), 6),
    Design((20, 20, 20), 6, (4, 1, 1)),
    Design((20, 40, 160), 3),
    Design((20, 40, 160), 6, (3, 2, 1)),
    Design((20, 40, 160), 6, (1, 2, 3)),
    Design((20,) * 6 + (60,) * 6, 5, (1.1,) * 6 + (1,) * 6),
    Design((20,) * 6 + (60,) * 6, 5, (3,) * 6 + (1,) * 6),
    Design((20, 20, 20, 20, 20, 20), 6, (6, 1, 1, 1, 1, 1)),
    Design((20,) * 12, 6, (2,) + (1,) * 11),
    Design((21, 21, 21, 21), 7, (5, 5, 5, 5), staggered=True),
    Design((8, 12, 40), 6, (3, 2, 1)),
]
FACTORIAL = [
    Design((20, 40, 30, 60, 20, 90), 4, (), 2),
    Design((20, 40, 30, 60, 20, 90), 4, (4, 2, 2, 1, 3, 1), 2),
    Design((20, 40, 30, 60, 20, 90), 4, (1, 2, 2, 3, 1, 4), 2),
]
POWER = [
    Design((20, 200), 3),
    Design((100, 100), 5),
    Design((100, 1000), 3),
    Design((100, 400), 20),
    Design((100, 200, 600), 5),
    Design((100, 100, 100, 300, 300, 300), 10),
]


def simulate(design, data="normal", *, shift=0.0, covariate=False, count=None, seed=0):
    """A fit of independent experiments `e`. The first group's first mean is `shift`.

    A `covariate` z is out of balance between the groups, and all columns depend on it.
    """
    rng, sizes, p = np.random.default_rng(seed), design.sizes, design.p
    count = count or int(np.clip(MAX_VALUES // (sum(sizes) * p), MIN_EXPERIMENTS, EXPERIMENTS))
    g = np.tile(np.repeat(np.arange(len(sizes)), sizes), count)
    values = DATA[data](rng, (len(g), p))
    if design.spreads:
        scaled = np.eye(len(sizes), p) if design.staggered else np.ones(p)
        values *= (np.array(design.spreads)[:, None] ** scaled)[g]
    values[:, 0] += shift * (g == 0)
    keys = {"e": np.repeat(np.arange(count), sum(sizes))}
    keys |= {"a": g // design.across, "b": g % design.across} if design.across else {"g": g}
    extra = {}
    if covariate:
        extra["z"] = rng.standard_normal(len(g)) + (g == 0)
        values += extra["z"][:, None]
    columns = {f"x{j}": values[:, j] for j in range(p)} | extra
    return mvn.fit(pl.DataFrame(columns | keys), list(columns), group_by=list(keys))


def rate(frame, *by):
    """The percentage of answers that reject at 5%; the highest, if they are split `by` columns."""
    share = (100 * (pl.col("p_value") < 0.05).mean()).alias("share")
    return float((frame.group_by(*by).agg(share) if by else frame.select(share))["share"].max())


def two_sample(fit, **options):
    return rate(fit.hotelling_two_sample(0, 1, within="e", **options))


def manova(fit, formula=None, **options):
    """The worst of the terms and the four tests."""
    return rate(
        fit.manova(formula, within="e", **options).filter(pl.col("term") != "z"), "term", "test"
    )


def repeated(fit, **options):
    frame = fit.repeated_measures(within="e", **options)
    return rate(frame.filter(method="huynh_feldt"), "term")


def factorial(fit, **options):
    return max(manova(fit, "a * b", ss_type=ss_type, **options) for ss_type in (1, 2, 3))


def pairwise(fit, **options):
    """How often any pair of an experiment is rejected."""
    pairs = fit.hotelling_pairwise(within="e", **options)
    return rate(pairs.group_by("e").agg(p_value=pl.col("p_adjusted").min()))


def sizes(title, designs, tests, *, covariate=False):
    """A row for each design and test, with the classical test on normal data for comparison."""
    if not wanted(title):
        return
    table(f"{title}: true nulls rejected, %", "design", "test", *DATA, "pooled, normal")
    options = {"covariates": "z"} if covariate else {}
    for design in designs:
        kinds = [data for data in DATA if not (design.spreads and data in SKEWED)]
        fits = {data: simulate(design, data, covariate=covariate) for data in kinds}
        for test in tests:
            found = [f"{test(fits[data], **options):.1f}" if data in fits else "" for data in DATA]
            pooled = test(fits["normal"], covariance="pooled", **options)
            row(design, test.__name__, *found, f"{pooled:.1f}")


def one_sample():
    table("One group: true nulls rejected, %", "design", "test", *DATA, "classical, zero-heavy")
    for design in ONE_GROUP:
        fits = [simulate(design, data) for data in DATA]
        for name, arguments in {"one_sample": [0], "paired": ["x0", "x1"]}.items():
            tests = [getattr(fit, f"hotelling_{name}") for fit in fits]
            frames = [test(*arguments) for test in tests] + [
                tests[-1](*arguments, skewness="ignore")
            ]
            row(design, name, *(f"{rate(frame):.1f}" for frame in frames))


def power():
    table("Power with equal covariances, %", "design", "test", "default", "pooled")
    for design in POWER:
        first, total = design.sizes[0], sum(design.sizes)
        # This noncentrality gives a power of about 60%, where a loss shows most.
        noncentrality = 2 + 3 * np.sqrt(design.p * (len(design.sizes) - 1))
        fit = simulate(design, shift=np.sqrt(noncentrality * total / (first * (total - first))))
        if len(design.sizes) == 2:
            name, found = "two_sample", [two_sample(fit, covariance=c) for c in ("auto", "pooled")]
        else:
            frames = [fit.manova(covariance=c, within="e") for c in ("auto", "pooled")]
            name, found = "wilks", [rate(frame.filter(test="wilks")) for frame in frames]
        row(design, name, *(f"{value:.1f}" for value in found))


def main():
    if wanted("One group"):
        one_sample()
    sizes("Two groups", TWO_GROUPS, [two_sample])
    sizes("Two groups and a covariate", TWO_GROUPS[3:7], [two_sample], covariate=True)
    sizes("One way", ONE_WAY, [manova, repeated])
    sizes("All pairs", ONE_WAY[2:5], [pairwise])
    sizes("One way and a covariate", ONE_WAY[2:5], [manova], covariate=True)
    sizes("Factorial", FACTORIAL, [factorial])
    if wanted("Power"):
        power()


if __name__ == "__main__":
    main()
