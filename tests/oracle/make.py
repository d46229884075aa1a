"""Rebuild answers.json. Needs R with car, MASS, rrcov, psych, lavaan and jsonlite."""

import subprocess
import tempfile
from pathlib import Path

import polars as pl

HERE = Path(__file__).parent

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for file in HERE.parents[1].glob("data/*.parquet"):
            pl.read_parquet(file).write_csv(Path(folder, file.stem + ".csv"), null_value="NA")
        subprocess.run(["Rscript", HERE / "answers.R", folder, HERE / "answers.json"], check=True)
