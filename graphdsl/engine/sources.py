"""The two forms in which rows reach the engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Encode = Callable[[Any], Any]


@dataclass(frozen=True)
class Arrays:
    """Rows held in memory, as any nest of arrays of one length.

    `encode` turns a batch of `columns` into `(x, y, sample_weight)`. It is written in `keras.ops` and treats each
    row by itself, always in the same way. Without it, `columns` is that tuple already.
    """

    columns: Any
    encode: Encode | None = None


@dataclass(frozen=True)
class Stream:
    """Rows that are read anew in every epoch: `batches(epoch)` is a `tf.data.Dataset`, shuffled by its maker.

    For resuming to be exact, the same epoch must give the same batches. `encode` is as for `Arrays`.
    """

    batches: Callable[[int], Any]
    rows: int | None
    encode: Encode | None = None


Source = Arrays | Stream
