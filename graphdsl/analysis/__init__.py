"""What can be told of a model without Keras and without data: shapes, parameter counts and mistakes."""

from graphdsl.analysis.logs import log_names, metric_name
from graphdsl.analysis.passes import analyse
from graphdsl.analysis.result import Analysis, KerasFindings
from graphdsl.analysis.slots import data_slots
from graphdsl.analysis.tensors import TensorType, shape_text

__all__ = [
    "Analysis",
    "KerasFindings",
    "TensorType",
    "analyse",
    "data_slots",
    "log_names",
    "metric_name",
    "shape_text",
]
