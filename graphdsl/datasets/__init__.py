"""Rows that are read once, split, and given to a model in batches."""
