"""Moments and their merge, stacked linear algebra, and tail probabilities."""
