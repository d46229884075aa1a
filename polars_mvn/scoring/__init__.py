"""Fitted normal distributions, and the expressions that score rows against them."""
