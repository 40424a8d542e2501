"""Reading data as a spec would ask for it, without a model around it."""

import pytest

import graphdsl
from graphdsl.core.diagnostics import GraphdslError, Span
from graphdsl.tables.cells import labels
from graphdsl.tables.names import Need
from graphdsl.tables.reading import read_chunks
from graphdsl.tables.rows import concatenate

ASKED_AT = Span("spec.yaml", 7, 3)


def config_of(folder, **section):
    model = {"inputs": {"x": {"shape": [1]}}, "outputs": {"y": {"from": "x", "apply": {"Dense": 1}}}}
    definition = graphdsl.load({"data": {"folder": str(folder), **section}, **model}).definition
    assert not definition.diagnostics
    return definition.data


def needs(*required, optional=()):
    return [Need(name, ASKED_AT) for name in required] + [Need(name, ASKED_AT, optional=True) for name in optional]


def read_rows(config, needs, data=None):
    return concatenate(list(read_chunks(config, needs, data)))


def read_text(folder, content, *columns, name="t.csv", **table):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_rows(config_of(folder, table={"path": name, **table}), needs(*columns))


def words(rows, column):
    found = labels(rows, column)
    return [found.names[code] if code >= 0 else None for code in found.codes]


def fault_of(work, *arguments, **options):
    with pytest.raises(GraphdslError) as raised:
        work(*arguments, **options)
    return raised.value.diagnostics[0]
