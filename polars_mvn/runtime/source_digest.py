"""Identifying this copy of the library, so that no cache outlives an upgrade or an edit."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def source_digest() -> str:
    """The SHA-256 of every source file in the package."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()
