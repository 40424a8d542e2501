"""Which colour a layer takes. A name always says the same in words, so nothing is lost in grey."""

import re
from typing import NamedTuple

from graphdsl.core.graph import Obj


class Colours(NamedTuple):
    fill: str
    outline: str
    text: str = "#18202c"
    soft_text: str = "#4a5565"


PALETTE = {
    "input": Colours("#2f3b4e", "#2f3b4e", "#ffffff", "#d3dae5"),
    "output": Colours("#14604a", "#14604a", "#ffffff", "#cdeadf"),
    "dense": Colours("#cfe2fb", "#3f77c2"),
    "convolution": Colours("#fddcb8", "#c9771c"),
    "sequence": Colours("#e2d5f7", "#7d58bf"),
    "embedding": Colours("#f9d5e3", "#bd5480"),
    "application": Colours("#f8ccc4", "#bf5543"),
    "pooling": Colours("#d5f0f1", "#3f969c"),
    "normalisation": Colours("#e1f2d9", "#67a04f"),
    "merge": Colours("#fdf3bd", "#ab921a"),
    "plain": Colours("#f1f3f6", "#929cab"),
    "op": Colours("#ffffff", "#929cab"),
}

_BY_NAME = {
    "sequence": "LSTM|GRU|RNN|Bidirectional|Attention",
    "convolution": "Conv",
    "dense": "Dense",
    "embedding": "Embedding",
    "pooling": "Pool|UpSampling|Resizing",
    "normalisation": "Normalization",
    "merge": "^(Add|Subtract|Multiply|Average|Maximum|Minimum|Concatenate|Dot)$",
}


def kind_of(op: Obj) -> str:
    if op.kind in ("op", "application"):
        return op.kind
    if isinstance(wrapped := op.args.get("layer"), Obj):
        return kind_of(wrapped)
    return next((kind for kind, pattern in _BY_NAME.items() if re.search(pattern, op.name)), "plain")
