"""Keras is seeded through the global generators, which are also the caller's."""

import random
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Without this, a loop that samples rows or settings and then trains would draw the same ones every time."""
    import numpy as np

    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
