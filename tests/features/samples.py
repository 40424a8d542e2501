"""Short ways from a spec's features to what the model would be given."""

import json

import numpy as np
import pytest

import graphdsl
from graphdsl.analysis import analyse, data_slots
from graphdsl.core.diagnostics import DataError
from graphdsl.datasets.dataset import read_dataset
from graphdsl.features.preprocessor import Preprocessor
from graphdsl.serving.records import RecordReader

UNSPLIT = {"validation": 0, "test": 0}
TRAINS_ON_NOTHING = {"from": "x", "apply": {"Dense": 1}, "loss": "minimize"}


def spec_of(read, output=None, data=UNSPLIT, **node):
    return {"data": data, "inputs": {"x": {"read": read, **node}}, "outputs": {"y": output or TRAINS_ON_NOTHING}}


def classifier(target="y", loss="sparse_categorical_crossentropy", units="$target", activation=None):
    activation = activation or ("softmax" if "categorical" in loss else "tanh" if loss == "hinge" else "sigmoid")
    target = {"category": target} if isinstance(target, str) else target
    return {"from": "x", "apply": {"Dense": {"units": units, "activation": activation}}, "target": target, "loss": loss}


def regressor(target, units=1):
    return {"from": "x", "apply": ["Flatten", {"Dense": units}], "target": target, "loss": "mse"}


def slots_of(definition):
    assert [str(found) for found in definition.diagnostics if found.severity == "error"] == []
    return data_slots(definition, analyse(definition))


def dataset_of(spec, data=None):
    definition = graphdsl.load(spec).definition
    return read_dataset(definition.data, slots_of(definition), data)


def prepare(spec, data=None):
    """Every test thereby also shows that the saved state reopens as the same features."""
    prepared = dataset_of(spec, data).prepare()
    saved = json.dumps(prepared.preprocessor.to_json(), allow_nan=False)
    assert Preprocessor.from_json(json.loads(saved)) == prepared.preprocessor
    return prepared


def inputs(part, node="x"):
    return np.asarray(part.preprocessor.encode_inputs(part.arrays())[node])


def targets(part, node="y"):
    return np.asarray((target := part.preprocessor.targets[node]).for_loss(target.values(part.arrays())))


def parse(spec, prepared, data):
    reader = RecordReader(graphdsl.load(spec).definition, prepared.preprocessor)
    return list(reader.inputs(reader.find(data)))


def new_inputs(spec, prepared, data, node="x"):
    (parsed,) = parse(spec, prepared, data)
    return np.asarray(prepared.preprocessor.encode_inputs(parsed.arrays)[node])


def counts(result):
    return {(count.what, count.column): count.rows for count in result.counts}


def fault(spec, data=None):
    with pytest.raises(DataError) as caught:
        prepare(spec, data)
    (diagnostic,) = caught.value.diagnostics
    return diagnostic
