import warnings
from pathlib import Path

import numpy as np
import pytest

import polars_mvn as mvn
from polars_mvn.cache import reading, versions
from tests.support import assert_same_fit, sample


class Lake:
    """A folder of data, a cache beside it, and the files that the latest cached fit scanned."""

    def __init__(self, root):
        self.path, self.cache, self.read = root / "lake", root / "cache", []

    def put(self, name, data):
        (file := self.path / f"{name}.parquet").parent.mkdir(parents=True, exist_ok=True)
        data.write_parquet(file, compression="uncompressed", statistics=False)
        return file

    def fill(self, count):
        return [self.put(i, sample(i, [5, 7, 3 * (i % 2)], 2)) for i in range(count)]

    def fit(self, *columns, source=None, **options):
        self.read.clear()
        return mvn.fit(source or self.path, *columns, cache=self.cache, **options)

    def check(self, *columns, source=None, **options):
        """Hold a cached fit to a fresh one, warnings included. Gives the files that it scanned."""
        with warnings.catch_warnings(record=True, action="always") as given:
            found = self.fit(*columns, source=source, **options)
        with warnings.catch_warnings(record=True, action="always") as due:
            expected = mvn.fit(source or self.path, *columns, **options)
        assert [str(w.message) for w in given] == [str(w.message) for w in due]
        assert_same_fit(found, expected, options.get("pooled_only", False))
        stats, fresh = found.stats(), expected.stats()
        assert stats.schema == fresh.schema
        assert stats["fit_notes"].equals(fresh["fit_notes"])
        np.testing.assert_allclose(stats["noise"], fresh["noise"], rtol=1e-9)
        further = {"third_moment", "dropped_moments", "weight_sum", "weight_square_sum"}
        for name in further.intersection(stats.columns):
            values, wanted = (np.array(s[name].drop_nulls().to_list()) for s in (stats, fresh))
            np.testing.assert_allclose(values, wanted, rtol=1e-9, atol=1e-9)
        return sorted(self.read)

    def entries(self, pattern="*"):
        return sorted(self.cache.glob(pattern))


@pytest.fixture
def lake(tmp_path, monkeypatch):
    lake, scan = Lake(tmp_path), reading.Summariser._scan

    def watched(self, source, *args, **kwargs):
        lake.read += [Path(file.path).stem for file in source.files]
        return scan(self, source, *args, **kwargs)

    monkeypatch.setattr(reading.Summariser, "_scan", watched)
    monkeypatch.setattr(versions, "TICK_NS", 0)
    return lake
