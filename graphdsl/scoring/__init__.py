"""Losses and metrics on held-out rows, and the baselines to compare them with."""
