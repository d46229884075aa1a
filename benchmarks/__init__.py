"""Run `python -m benchmarks [suite ...] [--only TEXT]`. Each suite prints Markdown tables."""
