import json

import jsonschema
import pytest

from graphdsl import catalog
from graphdsl.editor_schema import editor_schema
from graphdsl.engine.libraries import keras
from graphdsl.language import bundled_specs, read_value


@pytest.fixture(scope="module")
def schema():
    return json.loads(json.dumps(editor_schema()))


def test_the_catalog_is_that_of_the_installed_keras():
    from graphdsl.catalog.generate import catalog_text

    assert catalog.STORE.read_text() == catalog_text(), "run `python -m graphdsl.catalog.generate`"


@pytest.mark.parametrize("kind", ["activation", "initializer", "regularizer", "constraint", "optimizer", "loss"])
def test_keras_knows_every_name_that_may_be_written_as_text(kind):
    get = getattr(keras, "losses" if kind == "loss" else f"{kind}s").get
    for name in catalog.names(kind):
        entry = catalog.lookup(kind, name)
        if not entry.plugin and not any(parameter.required for parameter in entry.parameters.values()):
            assert get(name if entry.function else entry.canonical or name) is not None


def test_the_editors_schema_accepts_every_bundled_spec(schema):
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    assert [
        name for name, path in bundled_specs().items() if not validator.is_valid(read_value(path.read_text()))
    ] == []


@pytest.mark.parametrize(
    "node", ["{form: x}", "{from: x, apply: [Dense: {unit: 1}]}", "{from: x, apply: {Dense: {use_bias: maybe}}}"]
)
def test_the_editors_schema_refuses_mistakes(schema, node):
    spec = read_value(f"{{inputs: {{x: {{shape: [$n]}}}}, outputs: {{y: {node}}}}}")
    assert not jsonschema.Draft7Validator(schema).is_valid(spec)


def test_the_editors_schema_explains_every_layers_arguments(schema):
    steps = schema["definitions"]["step"]["anyOf"][2]["properties"]
    assert "dimensionality of the output" in steps["Dense"]["properties"]["units"]["description"]
    for name in set(catalog.names("layer")) - set(catalog.plugins()):
        assert steps[name]["properties"].keys() == catalog.lookup("layer", name).parameters.keys()
