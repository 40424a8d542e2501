"""Static analysis, without Keras or data: shapes, parameter counts and lints."""

from dataclasses import replace

from graphdsl.analysis.data_needs import data_slots
from graphdsl.analysis.lints import lint
from graphdsl.analysis.metric_info import log_names
from graphdsl.analysis.result import Analysis, KerasFindings
from graphdsl.analysis.shape_inference import Findings, Inference
from graphdsl.analysis.sizes import settled_sizes
from graphdsl.core.config import Definition
from graphdsl.core.diagnostics import tidied
from graphdsl.core.graph import UNKNOWN, DataSizes
from graphdsl.core.tensors import TensorType, shape_text

__all__ = ["Analysis", "KerasFindings", "analyse", "data_slots", "log_names", "shape_text"]


def analyse(definition: Definition, sizes: DataSizes | None = None, found: KerasFindings | None = None) -> Analysis:
    """Shapes, counts and diagnostics. `sizes` is what the data decided, and `found` what Keras made of the graph."""
    graph, keras = definition.graph, found or KerasFindings()
    settled, size_faults = settled_sizes(graph, sizes or DataSizes())
    starts = {
        node.name: TensorType(settled.shapes.get(node.name, UNKNOWN), settled.dtypes.get(node.name))
        for node in graph.inputs
    }
    findings = Findings(settled, keras.tensors, dict(keras.parameters))
    inference = Inference(graph, findings, starts)
    inference.run()
    analysis = Analysis(
        tensors={each.ref: TensorType(each.shape, each.dtype) for some in findings.results.values() for each in some},
        parameters=findings.parameters,
        total_parameters=findings.total(graph),
        ops=findings.ops,
        sizes=settled,
        diagnostics=(),
        needs_keras=findings.needs_keras and found is None,
        needs_data=bool(findings.missing_sizes) or not all(start.known for start in starts.values()),
    )
    faults = [*size_faults, *findings.diagnostics, *(findings.missing_sizes if sizes else ())]
    return replace(analysis, diagnostics=tidied([*faults, *lint(definition, analysis, inference.wiring)]))
