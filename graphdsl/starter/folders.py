"""A plan for a folder with a folder of images or of text files for each class."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

from PIL import Image, ImageOps

from graphdsl.core.diagnostics import DataError, Span, error
from graphdsl.starter.plan import Branch, Plan
from graphdsl.tables.sources.files import files_under, is_image

_PARTS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing"},
}
_LONGEST_SIDE = 64
_SHORTEST_SIDE = 8
_IMAGES_LOOKED_AT = 40
_GREY_MODES = {"1", "L", "LA", "I", "I;16", "F"}


def plan_folder(folder: Path, location: str, target: str | None) -> Plan:
    label = target if target and target.isidentifier() and target not in ("path", "row") else "label"
    top = _unwrapped(folder)
    parts = _parts_in(top)
    root = parts.pop("train", top)
    paths = [path for path in files_under(root) if path.parent != root]
    images = [path for path in paths if is_image(path)]
    texts = [path for path in paths if path.suffix.lower() == ".txt"]
    paths = max(images, texts, key=len)
    classes = {path.relative_to(root).parts[0] for path in paths}
    if len(classes) < 2:
        message = f"{root} does not hold a folder of images or .txt files for each of two or more classes"
        raise DataError(error("no-classes", message, Span(str(folder)), "for a table, give its file instead"))
    nested = any(len(path.relative_to(root).parts) > 2 for path in paths)
    pattern = f"{{{label}}}/{'**/' if nested else ''}*{'' if paths is images else '.txt'}"

    def source(part: Path) -> dict[str, str]:
        return {"files": (part.relative_to(top) / pattern).as_posix()}

    data = {"folder": (location / top.relative_to(folder)).as_posix(), **source(root)}
    plan = Plan(len(paths), label, "category", data)
    plan.remarks["files"] = "a row for each file; its folder's name is its class"
    plan.data |= {key: source(part) for key, part in parts.items() if any((part / name).is_dir() for name in classes)}
    if paths is images:
        plan.branches.append(Branch("image", "image", {"image": "path"}, image_shape(images)))
    else:
        plan.branches.append(Branch("text", "text", {"text": {"path": "{path}"}}))
    return plan


def _folders_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__MACOSX")))


def _unwrapped(folder: Path) -> Path:
    """Inside the folders that archives put around their contents."""
    inner = _folders_in(folder)
    return _unwrapped(inner[0]) if len(inner) == 1 and _folders_in(inner[0]) else folder


def _parts_in(folder: Path) -> dict[str, Path]:
    """Its folders to train, validate and test on, such as `seg_train`. Beside `bus` and `car`, `train` is a class."""
    found = {
        key: _unwrapped(inner)
        for inner in reversed(_folders_in(folder))
        for key, words in _PARTS.items()
        if words & set(re.findall(r"[a-z]+", inner.name.lower()))
    }
    is_split = "train" in found and (len(found) > 1 or len(_folders_in(found["train"])) > 1)
    return found if is_split else {}


def image_shape(paths: Sequence[Path]) -> tuple[int, int, int]:
    """The usual size of these images, scaled down to what trains quickly on a CPU."""
    sizes, modes = [], set()
    for path in paths[:: len(paths) // _IMAGES_LOOKED_AT + 1]:
        # Training names every broken image; here one is only of no help.
        with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
            modes.add(image.mode)
            image.draft(None, (4 * _LONGEST_SIDE, 4 * _LONGEST_SIDE))
            sizes.append(ImageOps.exif_transpose(image).size)
    width, height = map(median, zip(*sizes or [(_LONGEST_SIDE, _LONGEST_SIDE)], strict=True))
    scale = min(1, _LONGEST_SIDE / max(width, height))
    height, width = (max(_SHORTEST_SIDE, round(side * scale)) for side in (height, width))
    return height, width, 1 if modes and modes <= _GREY_MODES else 3
