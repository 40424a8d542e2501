"""Keras and TensorFlow, loaded through `startup`, for the rest of the engine to import."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from graphdsl.engine.startup import load_keras

keras: Any = load_keras()
tf: Any = importlib.import_module("tensorflow")


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Give an object another attribute for a while, unseen by Keras' tracking of what a layer holds."""
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)
