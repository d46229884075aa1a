"""Run `python -m benchmarks [suite ...] [--only TEXT]`. Each suite prints Markdown tables."""

import os

# These hold OpenBLAS to an older kernel than the processor's own.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)
