"""The formats, and which of them a path asks for. Nothing heavy is imported here."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from graphdsl.core.diagnostics import DataError, Span, SpecError, error, near_match, require_extra

DESCRIPTION_IN_FOLDER = "interface.json"

_FOLDER_SUFFIXES = ("", ".savedmodel", ".saved_model", ".tf")
_IN_A_SAVED_MODEL = {"saved_model.pb", "fingerprint.pb", "variables", "assets", DESCRIPTION_IN_FOLDER}


@dataclass(frozen=True)
class Format:
    title: str
    module: str  # beside this one, with `write(serving, path)`, `load(path)` and the `STRAY_SPACES` that it trims
    runtime: str
    needs: tuple[str, ...] = ()  # what the extra of the module's name installs
    has_doubles: bool = True  # arithmetic in float64

    def description_of(self, path: Path) -> Path:
        return path / DESCRIPTION_IN_FOLDER if self is SAVED_MODEL else path.with_name(f"{path.name}.json")


ONNX = Format("ONNX", "onnx", "onnxruntime", ("onnx", "onnxruntime", "tf2onnx"))
TFLITE = Format("TFLite", "tflite", "LiteRT", ("ai_edge_litert",), has_doubles=False)
SAVED_MODEL = Format("SavedModel", "saved_model", "TensorFlow")

_BY_SUFFIX = {".onnx": ONNX, ".tflite": TFLITE}


class Unsupported(Exception):
    """A format lacks these operations of TensorFlow's."""


def format_of(path: Path) -> Format:
    """The format that the path's suffix names, once it is known to be installed."""
    suffix = path.suffix.lower()
    chosen = _BY_SUFFIX.get(suffix, SAVED_MODEL)
    names_a_type = suffix == ".h5" or suffix[1:].isalpha()  # unlike `model.v2`
    if chosen is SAVED_MODEL and names_a_type and suffix not in _FOLDER_SUFFIXES and not path.is_dir():
        hint = near_match(suffix, _BY_SUFFIX) or "use .onnx, .tflite, .py, or no suffix for a SavedModel folder"
        raise SpecError(error("unknown-format", f"cannot export as `{suffix}`", Span(str(path)), hint))
    require_extra(chosen.module, chosen.needs, f"exporting to {chosen.title}")
    return chosen


def require_free(path: Path, chosen: Format) -> None:
    """An export replaces an earlier one, and nothing else."""
    if not path.exists():
        return
    if path.is_dir() != (chosen is SAVED_MODEL):
        found = "is a folder" if path.is_dir() else "is a file, and a SavedModel is a folder"
    elif path.is_dir() and (entries := {entry.name for entry in path.iterdir()}):
        if "saved_model.pb" in entries and entries <= _IN_A_SAVED_MODEL:
            return
        found = f"holds `{min(entries - _IN_A_SAVED_MODEL or entries)}`, which a SavedModel written here would destroy"
    else:
        return
    raise DataError(error("path-taken", f"`{path}` {found}", Span(str(path)), "choose another path"))
