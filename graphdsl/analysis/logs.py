"""The names under which Keras logs a model's losses and metrics."""

import re
from collections import Counter

from graphdsl import catalog
from graphdsl.core.graph import Graph, Obj


def metric_name(metric: str | Obj) -> str:
    if isinstance(metric, str):
        return metric
    words = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", metric.name)
    return str(catalog.with_defaults(metric).get("name") or words.lower())


def log_names(graph: Graph) -> list[str]:
    """The names for the training rows. The validation rows have the same ones, after `val_`."""
    learning = [output for output in graph.outputs if output.loss is not None]
    names = ["loss", *(f"{output.name}_loss" for output in learning if len(learning) > 1)]
    seen: Counter[str] = Counter()
    for output in learning:
        for metric in output.metrics:
            name = f"{output.name}_{metric_name(metric)}" if len(graph.outputs) > 1 else metric_name(metric)
            names.append(f"{name}_{seen[name]}" if seen[name] else name)
            seen[name] += 1
    return names
