"""Connecting to S3 through PyArrow, with the options and environment variables of Polars."""

import os

lazy import pyarrow.fs as pafs

from polars_mvn.sources.base import reading
from polars_mvn.sources.stores import Remote, StorageOptions

SCHEMES = ("s3", "s3a")
# Polars' keys, less the optional "aws_", and the arguments of S3FileSystem that they stand for.
ARGUMENTS = {
    "access_key_id": "access_key",
    "secret_access_key": "secret_key",
    "session_token": "session_token",
    "token": "session_token",
    "default_region": "region",
    "region": "region",
    "endpoint": "endpoint_override",
    "endpoint_url": "endpoint_override",
    "skip_signature": "anonymous",
    "virtual_hosted_style_request": "force_virtual_addressing",
    # PyArrow goes by the endpoint's own scheme.
    "allow_http": None,
}
CREDENTIALS = ("access_key", "secret_key", "session_token")
FLAGS = ("anonymous", "force_virtual_addressing")
# Settings that Polars takes from the environment, and PyArrow would ignore.
POLARS_VARIABLES = ("AWS_REQUEST_PAYER", "AWS_SSE_CUSTOMER_KEY_BASE64", "AWS_ENDPOINT_URL_S3")


def is_supported(options: StorageOptions | None) -> bool:
    """Whether PyArrow has a counterpart of every setting."""
    known = all(_key(key) in ARGUMENTS for key in options or {})
    return known and not any(name in os.environ for name in POLARS_VARIABLES)


def connect(scheme: str, bucket: str, options: StorageOptions | None) -> Remote:
    # PyArrow finds credentials in the environment by itself, and so they are never pickled.
    inherited = {
        key: value
        for key, argument in ARGUMENTS.items()
        if argument not in CREDENTIALS and (value := os.environ.get(f"AWS_{key.upper()}"))
    }
    arguments = {
        argument: str(value).lower() in ("true", "1") if argument in FLAGS else value
        for key, value in (*inherited.items(), *(options or {}).items())
        if (argument := ARGUMENTS[_key(key)])
    }
    with reading(f"{scheme}://{bucket}", ValueError, TypeError):
        if "region" not in arguments:
            own_server = "endpoint_override" in arguments
            arguments["region"] = "us-east-1" if own_server else pafs.resolve_s3_region(bucket)
        return Remote(pafs.S3FileSystem(**arguments), f"{scheme}://", options)


def _key(key: str) -> str:
    return key.lower().removeprefix("aws_")
