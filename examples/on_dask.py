"""The same fit on a Dask cluster. Needs the `distributed` extra."""

import tempfile

import polars as pl
from distributed import Client

import polars_mvn as mvn

if __name__ == "__main__":
    # Threads in this process stand in for a cluster; give Client a scheduler's address instead.
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(
            processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as client,
    ):
        pl.read_parquet("data/flights.parquet").write_parquet(folder, partition_by="month")
        delays = ["dep_delay", "arr_delay"]
        fit = mvn.distributed.fit(folder, delays, group_by=["origin", "month"], client=client)
    print(fit.manova("origin * month").filter(test="pillai")["term", "f", "effect_size"])
