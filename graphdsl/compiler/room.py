"""Whether a model's weights can fit in memory at all, told before Keras starts to allocate them."""

from __future__ import annotations

from graphdsl.analysis import Analysis
from graphdsl.core.diagnostics import SpecError, error
from graphdsl.tables.memory import memory_limit

_BYTES_PER_WEIGHT = 4


def has_room(analysis: Analysis) -> bool:
    return _least_bytes(analysis) <= memory_limit()


def require_room(analysis: Analysis) -> None:
    if has_room(analysis):
        return
    counts = {layer: count for layer, count in analysis.parameters.items() if isinstance(count, int)}
    largest = max(counts, key=counts.__getitem__)
    needed, there = _least_bytes(analysis) / 2**30, memory_limit() / 2**30
    message = f"the weights alone need {needed:,.1f} GiB, and there are {there:,.1f} GiB"
    hint = f"this {largest.op.name} is the largest layer, with {counts[largest]:,} parameters"
    raise SpecError(error("out-of-memory", message, largest.op.origin, hint))


def _least_bytes(analysis: Analysis) -> int:
    """Of the total, or where a layer's count is unknown, of the largest that is known."""
    counts = (analysis.total_parameters, *analysis.parameters.values())
    return _BYTES_PER_WEIGHT * max((count for count in counts if isinstance(count, int)), default=0)
