"""Two ways to summarise a batch: NumPy with BLAS, and loops compiled by Numba."""
