"""The shape of a spec as a JSON Schema. Steps and other Keras objects are left open: the catalog judges those."""

from typing import Any, get_args

from graphdsl.core.feature import DatePart, Scale

Schema = dict[str, Any]

IDENTIFIER = r"^[A-Za-z_][A-Za-z0-9_]*$(?!\n)"
DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64", "bool", "string", "complex64", "complex128"),
)
MAX_AXIS = 2**31 - 1


def _said(description: str, schema: Schema) -> Schema:
    return {"description": description, **schema}


def _types(schema: Schema) -> list[str]:
    return [schema["type"]] if isinstance(schema["type"], str) else schema["type"]


def _record(properties: dict[str, Schema], *required: str) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False, "required": list(required)}


def _either(*schemas: Schema) -> Schema:
    """Schemas of different types as one. Unlike `anyOf`, this lets a fault be placed inside the form that was used."""
    return {key: item for schema in schemas for key, item in schema.items()} | {
        "type": [kind for schema in schemas for kind in _types(schema)]
    }


def _list(item: Schema, least: int = 0, most: int | None = None) -> Schema:
    return {"type": "array", "items": item, "minItems": least} | ({"maxItems": most} if most else {})


def _one_or_more(item: Schema, least: int = 1) -> Schema:
    return _either(item, _list(item, least))


def _named(item: Schema) -> Schema:
    return {"type": "object", "propertyNames": {"pattern": IDENTIFIER}, "additionalProperties": item}


def _optional(schema: Schema) -> Schema:
    return _either(schema, {"type": "null"})


def _integer(least: int, most: int = MAX_AXIS) -> Schema:
    return {"type": "integer", "minimum": least, "maximum": most}


def _keras(kind: str, *types: str) -> Schema:
    """A Keras object; the schema for editors puts the catalog's forms where `$comment` names a kind."""
    return {"type": ["string", "object", *types], "$comment": kind}


_TEXT: Schema = {"type": "string", "minLength": 1}
_LABEL: Schema = {"type": ["string", "number", "boolean"]}
_NUMBER: Schema = {"type": "number"}
_PAIR = _list(_NUMBER, 2, 2)
_COLUMN = _said("A column's name.", _LABEL)
_COLUMNS = _said("Column names; `a..b` is every column from a to b.", _one_or_more(_LABEL))
_SCALE = _said("How values are scaled, by statistics of the training rows.", {"enum": list(get_args(Scale))})
_TEMPLATE = _said("A path beside the data, where {column} is that cell and {row} the row's position.", _TEXT)
_STEPS = _said("A step, or a list of steps each fed by the one before.", _keras("step", "array", "null"))

FEATURE_ARGUMENTS: dict[str, dict[str, Schema]] = {
    "number": {
        "columns": _COLUMNS,
        "scale": _SCALE,
        "missing": _said(
            "What an empty cell becomes.",
            {"type": ["string", "number"], "if": _TEXT, "then": {"enum": ["median", "mean", "drop", "error"]}},
        ),
    },
    "category": {
        "columns": _COLUMNS,
        "as": _said("One-hot vectors, or ids for an Embedding.", {"enum": ["one_hot", "index"]}),
        "positive": _said("The class that counts as 1 under a binary loss.", _LABEL),
        "min_count": _said("Rarer values count as unseen.", _integer(1)),
    },
    "tags": {"column": _COLUMN, "separator": _said("What stands between tags.", _TEXT)},
    "text": {
        "column": _COLUMN,
        "path": _TEMPLATE,
        "max_tokens": _said("The size of the vocabulary, with padding and unknown.", _integer(3)),
        "length": _said("How many tokens each row gives.", _integer(1)),
    },
    "date": {
        "column": _COLUMN,
        "format": _said("A strptime format, such as %d/%m/%Y.", _TEXT),
        "parts": _said(
            "Which parts to give.",
            _one_or_more({"type": "string", "if": _TEXT, "then": {"enum": list(get_args(DatePart))}}),
        ),
    },
    "image": {
        "column": _said("A column of paths or of pixels.", _LABEL),
        "path": _TEMPLATE,
        "grid": _said("Rows of path templates, tiled into one picture.", _list(_list(_TEXT, 1), 1)),
        "range": _said("The values of black and white.", _PAIR),
    },
    "array": {"column": _COLUMN},
    "window": {
        "columns": _COLUMNS,
        "length": _said("How many rows.", _integer(1)),
        "ahead": _said("For a target: how many rows on it starts.", _integer(1)),
        "scale": _SCALE,
    },
    "input": {"input": _said("The input whose values are the target.", _TEXT)},
}
_FEATURE_MEANINGS = {
    "number": "A float per column.",
    "category": "One of a set of values, one-hot or as an id.",
    "tags": "Several values in one cell, multi-hot.",
    "text": "Token ids.",
    "date": "Cyclic and linear parts of a date.",
    "image": "A picture, resized to the node's shape.",
    "array": "The cell as it is.",
    "window": "Consecutive rows of a time series.",
    "input": "For a target: what an input holds.",
}
_FEATURE = _record(
    {
        name: _either(next(iter(arguments.values())), _said(_FEATURE_MEANINGS[name], _record(arguments)))
        for name, arguments in FEATURE_ARGUMENTS.items()
    }
) | {"minProperties": 1, "maxProperties": 1}

_TABLE = {
    "path": _said("A file or a glob.", _TEXT),
    "columns": _said("The names of the columns of a file with no header.", _list(_LABEL, 1)),
    "header": _said("With false, the columns are c1, c2, ...", {"type": "boolean"}),
    "sheet": _said("A workbook's sheet.", {"type": ["string", "integer"]}),
    "encoding": _said("A text file's encoding.", _TEXT),
    "decimal": _said("The decimal mark, where the file leaves it in doubt.", {"enum": [".", ","]}),
}
SOURCES = {
    "table": _said("Delimited text, Parquet, Excel or JSON Lines.", _either(_TEXT, _record(_TABLE, "path"))),
    "arrays": _said(
        "One .npz, or a .npy or IDX file per column.",
        _either(_TEXT, {"type": "object", "additionalProperties": _TEXT, "minProperties": 1}),
    ),
    "files": _said('A row per file, as in "{label}/*.jpg".', _TEXT),
    "dataset": _said("A library's data set, such as sklearn/iris.", _TEXT),
}
_SHARE = _either({"type": "number", "minimum": 0}, _TEXT, _record(SOURCES) | {"minProperties": 1})
_DOWNLOAD = _either(_TEXT, _record({"url": _TEXT, "sha256": _LABEL}, "url"))
_SPLIT = _record({"group": _COLUMN, "time": _COLUMN, "format": _said("A strptime format for `time`.", _TEXT)}) | {
    "if": _TEXT,
    "then": {"enum": ["random"]},
}
_DATA = {
    **SOURCES,
    "folder": _said("What paths are relative to, itself relative to the spec.", _TEXT),
    "download": _said("Where to get the files when they are absent.", _one_or_more(_DOWNLOAD)),
    "derive": _said("New columns, each an expression.", {"type": "object", "additionalProperties": _LABEL}),
    "where": _said("Keeps the rows for which this holds.", _LABEL),
    "validation": _said("A fraction of all rows, a row count, or another source. Default 0.1.", _SHARE),
    "test": _said("A fraction of all rows, a row count, or another source. Default 0.2.", _SHARE),
    "split": _said("random, or by a group column, a time column or both.", _either(_TEXT, _SPLIT)),
    "seed": _said("Draws the split. Default: train.seed.", _integer(0)),
}

_INPUT = {
    "shape": _said("Without the batch axis; null is any length.", _list(_optional(_integer(1)), 0, 16)),
    "dtype": _said("Default float32.", {"enum": list(DTYPES)}),
    "read": _said("The features that fill it, joined along the last axis.", _one_or_more(_FEATURE)),
}
_LAYER = {
    "from": _said("The nodes that it reads: a, [a, b] or {keyword: a}.", {"type": ["string", "array", "object"]}),
    "compute": _said("Instead of from: an expression over nodes, with keras.ops functions.", _TEXT),
    "apply": _STEPS,
}
_CLASS_WEIGHT = {"type": ["string", "object"], "additionalProperties": {"type": "number", "minimum": 0}}
LEARNING = {
    "target": _said("The feature that it learns.", _FEATURE),
    "loss": _said("A Keras loss, or minimize.", _keras("loss", "null")),
    "metrics": _said("Keras metrics.", _keras("metric", "array", "null")),
    "loss_weight": _said("Its share of the total loss.", {"type": "number", "minimum": 0}),
    "class_weight": _said("balanced, or by class.", _CLASS_WEIGHT | {"if": _TEXT, "then": {"enum": ["balanced"]}}),
    "sample_weight": _said("The column that weighs each row.", _TEXT),
}
_BLOCK = {
    "args": _said("Names, or name: default.", {"type": ["array", "object", "string"]}),
    "apply": _STEPS,
    "inputs": _said("Default [x].", _one_or_more({"type": "string", "pattern": IDENTIFIER})),
    "layers": _said("Named nodes.", _named(_record(_LAYER))),
    "outputs": _said("Default: the one layer that nothing reads.", _one_or_more(_TEXT)),
}
_STAGE = {
    "optimizer": _said("A Keras optimizer. Default adam.", _keras("optimizer")),
    "epochs": _said("Default 10.", _integer(1)),
    "batch_size": _said("Default 32.", _integer(1)),
    "callbacks": _said("Keras callbacks.", _keras("callback", "array", "null")),
    "freeze": _said("Nodes, globs over their layers, and ! exceptions.", _optional(_one_or_more(_TEXT, 0))),
}
_TRAIN = {
    **_STAGE,
    "seed": _said("Default 0.", _integer(0)),
    "stages": _said("Each overrides train and goes on from the same weights.", _list(_record(_STAGE), 1, 100)),
}
_RANGE = _record({"int": _list({"type": "integer"}, 2, 2), "uniform": _PAIR, "log": _PAIR})
_AXIS = _either(_list({}, 1), _RANGE | {"minProperties": 1, "maxProperties": 1})
_TUNE = {
    "space": _said(
        "Choices or a range, by path.", {"type": "object", "additionalProperties": _AXIS, "minProperties": 1}
    ),
    "trials": _said("Default 20.", _integer(1)),
    "metric": _said("What to rank by. Default val_loss.", _TEXT),
    "folds": _said("Rank on this many folds rather than on the validation rows.", _integer(2)),
}

SCHEMA: Schema = _record(
    {
        "name": _said("Default: the file's stem.", _LABEL),
        "description": _said("What the model is for.", {"type": "string"}),
        "include": _said("Files whose blocks to bring in.", _one_or_more(_TEXT)),
        "params": _said("Values to use as $name.", _optional(_named({}))),
        "data": _said("Where the rows come from, and how they are split.", _optional(_record(_DATA))),
        "inputs": _said("The model's inputs.", _named(_optional(_record(_INPUT))) | {"minProperties": 1}),
        "blocks": _said("Steps with arguments; each use gets new weights.", _optional(_named(_record(_BLOCK)))),
        "shared": _said("Steps whose weights are the same in every use.", _optional(_named(_STEPS))),
        "layers": _said("Nodes between inputs and outputs.", _optional(_named(_record(_LAYER)))),
        "outputs": _said("The model's outputs.", _named(_record(_LAYER | LEARNING)) | {"minProperties": 1}),
        "train": _said("How to train.", _optional(_record(_TRAIN))),
        "tune": _said("What `graphdsl tune` searches.", _optional(_record(_TUNE, "space"))),
    },
    "inputs",
    "outputs",
)
