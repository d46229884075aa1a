"""Threads, the memory budget, progress, and the choice between NumPy and compiled code."""
