"""A table with a column of every kind, and small models over it."""

import numpy as np
import pandas as pd
import yaml

import graphdsl
from graphdsl.analysis import analyse, data_slots
from graphdsl.compiler.model import build_model
from graphdsl.datasets.dataset import read_dataset

ROWS = 60
EPOCH = 1_700_000_000


def table():
    random = np.random.default_rng(1)

    def pick(*words):
        return random.choice(words, ROWS)

    return pd.DataFrame(
        {
            "sepal length (cm)": random.normal(5, 1, ROWS),
            "größe": random.normal(170, 10, ROWS),
            "seen": EPOCH + random.uniform(0, 20, ROWS),
            "due": EPOCH + random.uniform(100, 120, ROWS),
            "rooms": random.integers(1, 5, ROWS),
            "area": random.uniform(30, 200, ROWS),
            "price": random.normal(300_000, 50_000, ROWS),
            "city": pick("New York", "Zürich", "Oslo"),
            "class": pick("01234", "1234", "7"),
            "owner": pick("true", "false"),
            "grade": pick("good", "fair", "très bon"),
            "sold": pick("yes", "no"),
            "review": [" ".join(random.choice(["warm", "loud", "big", "old"], n % 6 + 1)) for n in range(ROWS)],
            "extras": pick("pool", "pool,lift", "garden,lift", ""),
            "day": pd.date_range("2024-01-01", periods=ROWS).astype(str),
            "photo": list(random.integers(256, size=(ROWS, 8, 8, 3), dtype=np.uint8)),
            "outline": list(random.integers(3, size=(ROWS, 8, 8), dtype=np.uint8)),
            "floors": random.integers(1, 5, ROWS),
            "wanted": pick("pool", "pool,lift", "garden,lift", ""),
        }
    )


def spec(text):
    return graphdsl.load(yaml.safe_load(text))


def untrained(text, data=None):
    """The arguments of `export` before the path. Random weights show a wrong conversion as well as any."""
    definition = spec(text).definition
    slots = data_slots(definition, analyse(definition))
    features = read_dataset(definition.data, slots, data or table()).prepare().preprocessor
    model = build_model(definition.graph, analyse(definition, features.sizes()).sizes).model
    return model, features, definition.data.derive


TABLE = """
data:
  derive:
    area_each: log(area / (rooms - 1))
inputs:
  wide:
    read:
      - number: [sepal length (cm), größe, rooms, area_each]
      - category: [city, owner, rooms]
  clock: {read: {number: [seen, größe]}}
  codes: {read: {category: {columns: [class, city], as: index}}}
layers:
  coded: {from: codes, apply: [Embedding: {input_dim: $vocabulary, output_dim: 3}, Flatten]}
  hidden: {from: [wide, clock, coded], apply: [Concatenate, Dense: {units: 8, activation: tanh}]}
outputs:
  price: {from: hidden, apply: {Dense: 1}, target: {number: {columns: price, scale: standard}}, loss: mse}
  due: {from: hidden, apply: {Dense: 1}, target: {number: {columns: due, scale: standard}}, loss: mse}
  grade:
    from: hidden
    apply: {Dense: $target}
    target: {category: grade}
    loss: {SparseCategoricalCrossentropy: {from_logits: true}}
  sold:
    from: hidden
    apply: {Dense: {units: 1, activation: sigmoid}}
    target: {category: sold}
    loss: binary_crossentropy
  code: {from: hidden, apply: {Dense: 2}}
train: {epochs: 1}
"""

PICTURES = """
inputs:
  photo: {shape: [8, 8, 3], read: {image: photo}}
  facts: {read: [number: area, tags: extras, date: day]}
layers:
  seen:
    from: photo
    apply:
      - RandomFlip
      - RandomRotation: 0.1
      - RandomZoom: 0.1
      - RandomContrast: 0.1
      - Conv2D: {filters: 4, kernel_size: 3, padding: same, activation: relu}
      - BatchNormalization
      - MaxPooling2D
      - Dropout: 0.2
  wide: {from: seen, apply: UpSampling2D}
  flat: {from: seen, apply: Flatten}
outputs:
  extras:
    from: [flat, facts]
    apply: [Concatenate, Dense: {units: $target, activation: sigmoid}]
    target: {tags: wanted}
    loss: binary_crossentropy
  outline:
    from: wide
    apply: {Conv2D: {filters: 3, kernel_size: 1, activation: softmax}}
    target: {image: outline}
    loss: sparse_categorical_crossentropy
  copy:
    from: seen
    apply: {Conv2DTranspose: {filters: 3, kernel_size: 2, strides: 2, activation: sigmoid}}
    target: {input: photo}
    loss: mse
train: {epochs: 1}
"""

TEXT = """
inputs:
  words: {read: {text: {column: review, length: 6}}}
layers:
  embedded: {from: words, apply: {Embedding: {input_dim: $vocabulary, output_dim: 4, mask_zero: true}}}
  attended:
    from: [embedded, embedded]
    apply:
      - MultiHeadAttention: {num_heads: 2, key_dim: 2}
      - LayerNormalization
      - Dense: {units: 4, activation: gelu}
      - GlobalAveragePooling1D
  read: {from: embedded, apply: {Bidirectional: {LSTM: 3}}}
  stacked:
    from: embedded
    apply:
      - GRU: {units: 3, return_sequences: true}
      - Conv1D: {filters: 3, kernel_size: 3, strides: 2, padding: same}
      - Conv1D: {filters: 3, kernel_size: 2}
      - GRU: {units: 3, return_sequences: true}
      - GlobalMaxPooling1D
outputs:
  grade:
    from: [attended, read, stacked]
    apply: [Concatenate, Dense: {units: $target, activation: softmax}]
    target: {category: grade}
    loss: categorical_crossentropy
train: {epochs: 1}
"""

WINDOWS = """
data: {split: {time: day}}
inputs:
  past: {read: {window: {columns: [area, seen], length: 4}}}
outputs:
  ahead:
    from: past
    apply: [LSTM: {units: 3, return_sequences: true}, GRU: 3, Dense: 4, Reshape: [2, 2]]
    target: {window: {columns: [area, seen], length: 2, scale: standard}}
    loss: mse
train: {epochs: 1}
"""

SMALL = """
inputs:
  facts: {read: [number: area, category: city]}
outputs:
  grade:
    from: facts
    apply: {Dense: {units: $target, activation: softmax}}
    target: {category: grade}
    loss: categorical_crossentropy
  price: {from: facts, apply: {Dense: 1}, target: {number: {columns: price, scale: standard}}, loss: mse}
train: {epochs: 1, optimizer: sgd}
"""
