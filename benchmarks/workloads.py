"""The inputs that the benchmarks share."""

import re
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from benchmarks.harness import FOLDER, ROOT

M = 1_000_000


def short(count):
    return f"{count // M}M" if count % M == 0 else f"{count:,}"


@dataclass(frozen=True)
class Workload:
    rows: int
    p: int
    groups: int
    key: str = "integer"
    values: str = "Float64"
    stored: str = "zstd"

    @property
    def name(self):
        notes = [f"{self.key} keys"] * (self.groups > 1) + [self.values] * (
            self.values != "Float64"
        )
        return ", ".join(
            [
                f"{short(self.rows)} × {self.p:,}",
                f"{short(self.groups)} groups" if self.keys else "no keys",
                *notes,
                self.stored,
            ]
        )

    @property
    def keys(self):
        return [] if self.groups == 1 else ["g", "h"] if self.key == "two-column" else ["g"]

    @property
    def columns(self):
        return ["e"] if self.values == "embedding" else [f"x{j}" for j in range(self.p)]

    @property
    def in_memory(self):
        return self.stored in ("in memory", "many chunks", "DuckDB table")

    def frame(self):
        rng = np.random.default_rng(self.rows + self.p)
        if self.values == "flights":
            data = pl.read_parquet(ROOT / "data/flights.parquet")
            data = data.select("dep_delay", "arr_delay", "air_time", "distance", "hour", g="dest")
            data = data.rename(dict(zip(data.columns, self.columns, strict=False)))
            return data[np.arange(self.rows) % data.height].rechunk()
        if self.values == "embedding":
            data = pl.DataFrame({"e": rng.standard_normal((self.rows, self.p), np.float32)})
        else:
            shared = rng.standard_normal(self.rows)
            data = pl.DataFrame({name: self._values(rng, shared + 5) for name in self.columns})
        return data.with_columns(**self._keys(rng)) if self.keys else data

    def path(self):
        """A file or folder, written on first use."""
        suffix = (
            ".arrow" if self.stored == "Arrow IPC" else "" if "files" in self.stored else ".parquet"
        )
        path = FOLDER / (re.sub(r"\W+", "-", self.name) + suffix)
        if not path.exists():
            FOLDER.mkdir(exist_ok=True)
            self._write(self.frame(), draft := path.with_name("draft"))
            draft.rename(path)
        return path

    def _write(self, data, path):
        if self.stored == "Arrow IPC":
            data.write_ipc(path)
        elif self.stored == "2,000 files":
            path.mkdir()
            for i, part in enumerate(data.iter_slices(self.rows // 2000)):
                part.write_parquet(path / f"{i}.parquet")
        elif self.stored == "one row group":
            data.write_parquet(path, row_group_size=self.rows)
        else:
            size = {"1,000-row groups": 1000, "1M-row groups": M}.get(self.stored)
            data.write_parquet(
                path,
                compression="snappy" if self.stored == "snappy" else "zstd",
                row_group_size=size,
            )

    def _values(self, rng, shared):
        values = pl.Series(shared + rng.standard_normal(self.rows))
        if self.values == "5% null":
            return values.scatter(rng.integers(0, self.rows, self.rows // 20), None)
        if self.values == "offset":
            return values + 1e9
        if self.values == "compressible":
            return (values > 8).cast(pl.Float64)
        return (
            (values * 100).cast(pl.Int64)
            if self.values == "Int64"
            else values.cast(getattr(pl, self.values))
        )

    def _keys(self, rng):
        weights = 1 / np.arange(1, self.groups + 1) if self.key == "Zipf" else np.ones(self.groups)
        ids = pl.Series(rng.choice(self.groups, self.rows, p=weights / weights.sum()))
        text = (
            "site-" + ids.cast(pl.String)
            if self.key in ("text", "long text", "categorical")
            else None
        )
        key = {
            "sorted": ids.sort,
            "sparse": lambda: pl.Series(rng.integers(0, 2**62, self.groups))[ids],
            "text": lambda: text,
            "long text": lambda: "warehouse/europe-west/" + text,
            "categorical": lambda: text.cast(pl.Categorical),
            "date": lambda: (ids + (date(2020, 1, 1) - date(1970, 1, 1)).days).cast(pl.Date),
        }
        if self.key == "two-column":
            return {"g": "site-" + (ids // 10).cast(pl.String), "h": ids % 10}
        return {"g": key.get(self.key, lambda: ids)()}


SHAPES = [
    (20 * M, 3, 10),
    (20 * M, 8, 100),
    (5 * M, 16, 5000),
    (5 * M, 32, 100),
    (M, 128, 10),
    (10 * M, 8, 200_000),
]
WORKLOADS = [
    Workload(*shape, stored=stored)
    for stored in ("zstd", "in memory")
    for shape in [(20 * M, 2, 1), *SHAPES, (50_000, 1000, 1)]
]
VARIANTS = [
    *(Workload(*shape, "text") for shape in SHAPES),
    Workload(2 * M, 64, 20),
    Workload(10 * M, 4, M, "sparse"),
    Workload(10 * M, 6, 50_000, "Zipf"),
    Workload(10 * M, 6, 1000, "sorted"),
    Workload(10 * M, 6, 365, "date", "Float32"),
    Workload(10 * M, 6, 500, "two-column", "Int64"),
    Workload(10 * M, 6, 50, "categorical", "5% null"),
    Workload(300_000, 384, 7, values="embedding"),
    Workload(20 * M, 5, 100, "text", "flights"),
    *(
        Workload(10 * M, 8, 100, stored=stored)
        for stored in ("snappy", "1,000-row groups", "2,000 files", "Arrow IPC", "DuckDB table")
    ),
    Workload(10 * M, 8, M, stored="in memory"),
    Workload(10 * M, 6, 200, "text", "5% null", "in memory"),
    Workload(10 * M, 6, 200, "long text", "Float32", "in memory"),
    Workload(300_000, 384, 7, values="embedding", stored="in memory"),
    Workload(10 * M, 8, 100, stored="many chunks"),
    Workload(100_000, 5, 12, stored="in memory"),
]
