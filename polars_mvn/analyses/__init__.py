"""A file for each family of estimates or tests: a state in, a frame out."""
