"""In an install without extras, each feature that needs one names its install command."""

import polars_mvn as mvn

fit = mvn.fit("data/penguins.parquet")
for extra, use in [
    ("plot", lambda: fit.plot),
    ("distributed", lambda: mvn.distributed.fit("data")),
]:
    try:
        use()
    except mvn.MissingExtraError as error:
        message = str(error)
    else:
        message = "It ran."
    if f'pip install ".[{extra}]"' not in message:
        raise SystemExit(f"{extra}: {message}")
