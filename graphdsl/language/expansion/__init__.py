"""Expand the nodes, steps and blocks of a spec into the calls of a flat graph."""
