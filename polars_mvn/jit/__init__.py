"""What compiled code is built from. Only `ledger` can be imported without loading Numba."""
