"""Draw the README's chart from the table in docs/performance.md."""

import altair as alt
import polars as pl

from benchmarks.harness import ROOT
from benchmarks.workloads import SHAPES, Workload

if __name__ == "__main__":
    lines = (ROOT / "docs/performance.md").read_text(encoding="utf-8").splitlines()
    lines = lines[lines.index("## Fitting") :]
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")
    ]
    bars = []
    for shape in SHAPES:
        name, *cells = next(
            row for row in rows if row[0] == Workload(*shape).name.split(", integer")[0]
        )
        ours, read, *peers = (float(cell.split()[0]) for cell in cells[:4])
        times = {"fastest peer": min(peers), "polars_mvn": ours, "only reading": read}
        bars += [(name.split(", integer")[0], *item) for item in times.items()]
    order = ["fastest peer", "polars_mvn", "only reading"]
    base = alt.Chart(pl.DataFrame(bars, ["shape", "who", "seconds"], orient="row")).encode(
        alt.X("seconds:Q"),
        alt.Y("shape:N", sort=None, title=None),
        alt.YOffset("who:N", sort=order),
    )
    colours = alt.Scale(domain=order, range=["#e8a15a", "#2f6db3", "#bbbbbb"])
    chart = base.mark_bar().encode(alt.Color("who:N", scale=colours, title=None))
    chart += base.mark_text(align="left", dx=3, fontSize=9).encode(
        alt.Text("seconds:Q", format=".2f")
    )
    title = "Covariances by group from zstd Parquet, two cores"
    chart.properties(title=title, width=420, height=270).save(
        ROOT / "docs/img/speed.png", scale_factor=1.5
    )
