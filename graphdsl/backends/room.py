"""Whether a model's weights can fit in memory at all, told before Keras starts to allocate them."""

from __future__ import annotations

from graphdsl.analysis import Analysis
from graphdsl.data.memory import memory_limit
from graphdsl.diagnostics import SpecError, error

_BYTES_PER_WEIGHT = 4


def has_room(analysis: Analysis) -> bool:
    return _least_parameters(analysis) * _BYTES_PER_WEIGHT <= memory_limit()


def require_room(analysis: Analysis) -> None:
    if has_room(analysis):
        return
    count, layer = max(
        ((count, layer) for layer, count in analysis.parameters.items() if isinstance(count, int)),
        key=lambda pair: pair[0],
    )
    needed = _least_parameters(analysis) * _BYTES_PER_WEIGHT
    message = f"the weights alone need {needed / 2**30:,.1f} GiB, and there are {memory_limit() / 2**30:,.1f} GiB"
    hint = f"this {layer.op.name} is the largest layer, with {count:,} parameters"
    raise SpecError(error("out-of-memory", message, layer.op.origin, hint))


def _least_parameters(analysis: Analysis) -> int:
    """The total, or where a layer's count is unknown, the largest that is known."""
    counts = (analysis.total_parameters, *analysis.parameters.values())
    return max((count for count in counts if isinstance(count, int)), default=0)
