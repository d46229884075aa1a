"""Moments, batched linear algebra, tails and formulas: arrays in, arrays out."""
