"""Everything that imports Numba. Each kernel takes plain arrays, and has a twin in NumPy."""
