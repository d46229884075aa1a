"""The two ways to turn a batch into moments: NumPy with BLAS, and compiled loops."""
