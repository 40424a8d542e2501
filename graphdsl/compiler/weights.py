"""Load a saved model's weights into a built spec."""

from pathlib import Path

from graphdsl.compiler.keras_state import complaint, deep_graphs
from graphdsl.compiler.loose_weights import load_loose_weights
from graphdsl.compiler.model import Built
from graphdsl.compiler.model_files import holds_weights_alone, open_model
from graphdsl.compiler.pairing import Mismatch, copy_weights
from graphdsl.compiler.uses import functional
from graphdsl.core.diagnostics import Span, SpecError, error

_IMPORT = "`graphdsl import` writes the spec that fits a model; layers without weights may then be changed"
_SAVE_THE_MODEL = "load them into the original model, save that as `.keras`, and give that file"


def load_weights(built: Built, path: Path) -> None:
    """From a `.keras` or `.h5` model, or from a file of weights alone."""
    place = Span(str(path))
    if path.suffix == ".json":
        raise SpecError(error("bad-model-file", "a JSON config holds no weights", place))
    is_loose = holds_weights_alone(path)
    try:
        with deep_graphs():
            if is_loose:
                applications = [made for layer, made in built.layers.items() if layer.op.kind == "application"]
                load_loose_weights(built.model, path, applications)
            else:
                copy_weights(built.model, functional(open_model(path, compiled=False), place))
    except Mismatch as mismatch:
        message = f"these weights do not fit the spec: {complaint(mismatch)}"
        raise SpecError(error("weights-mismatch", message, place, _SAVE_THE_MODEL if is_loose else _IMPORT)) from None
