"""What users hold. Façades only: docstrings, and short methods that call an analysis."""
