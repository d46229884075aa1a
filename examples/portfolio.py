"""A portfolio's risk: staggered listings, decay, shrinkage, and each day against those before."""

from datetime import date

import numpy as np
import polars as pl

import polars_mvn as mvn

# Simulated daily returns of 12 stocks in three sectors. Four list later, and four later still.
# Volatility doubles on day 600, and on day 700 two stocks move sharply apart.
rng, stocks = np.random.default_rng(0), [f"stock_{j}" for j in range(12)]
days = pl.Series("day", np.busday_offset(date(2021, 1, 4), np.arange(750)))
listed = np.repeat([0, 200, 450], 4)
market, sectors, own = (rng.normal(size=(750, count)) for count in (1, 3, 12))
values = 0.008 * market + 0.007 * np.tile(sectors, 4) + rng.uniform(0.006, 0.012, 12) * own
values[600:] *= 2
values[700, :2] += [0.12, -0.12]
values[np.arange(750)[:, None] < listed] = np.nan
returns = pl.DataFrame(values, stocks).fill_nan(None).with_columns(days)

# Only 300 days have all twelve. A pairwise fit gives each pair all the days that it has.
history = mvn.fit_pairwise(returns, stocks)
print("Days shared with the first stock:", history.n[0])
print("Correlations with it:", history.corr(nearest=True)[0].round(2))


def scored(names, start, end):
    """Each day from `start` up to `end`, against the days before it that have all of `names`."""
    complete = returns.drop_nulls(names)
    past = complete.mvn.fit(names, group_by="day").ewm("day", "60d", closed="left", min_samples=30)
    # Decay leaves few days for so many correlations, so they are shrunk towards their mean.
    shrinkage = mvn.Shrinkage(0.2, target="constant_corr")
    return complete.filter(pl.col("day").is_between(days[start], days[end - 1])).select(
        "day",
        stocks=len(names),
        surprise=past.mahalanobis_squared(shrinkage=shrinkage) / len(names),
    )


# A stock joins once it has 30 days of history. A usual day's surprise is about 1.
surprises = pl.concat(
    [scored(stocks[:4], 30, 230), scored(stocks[:8], 230, 480), scored(stocks, 480, 750)]
)
print(surprises.group_by("stocks").agg(pl.len(), pl.median("surprise")).sort("stocks"))
print(f"Volatility doubled on {days[600]}, and two stocks parted on {days[700]}.")
print(surprises.top_k(3, by="surprise").sort("surprise", descending=True))

# Today's minimum-variance portfolio, from the decayed covariance. Ledoit and Wolf's method picks
# the amount of shrinkage from the rows, with the same weights.
recent = returns.drop_nulls()
decay = 0.5 ** ((days[-1] - pl.col("day")).dt.total_days() / 60)
today = recent.mvn.fit(stocks, group_by="day").ewm("day", "60d").group(day=days[-1])
shrinkage = today.ledoit_wolf(recent, target="constant_corr", weights=decay)
holdings = today.precision(shrinkage=shrinkage).sum(axis=1)
print(f"Shrinkage {shrinkage.amount:.2f}; holdings:", (holdings / holdings.sum()).round(2))
