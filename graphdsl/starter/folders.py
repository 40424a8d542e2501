"""A plan for a folder with a folder of images or of text files for each class."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

from PIL import Image, ImageOps

from graphdsl.data.sources.files import files_under, is_image
from graphdsl.diagnostics import DataError, Span, error
from graphdsl.starter.plan import Branch, Plan

_SET_ASIDE = {"test": ("test", "testing"), "validation": ("validation", "valid", "val", "dev")}
_LONGEST_SIDE = 64
_SHORTEST_SIDE = 8
_IMAGES_LOOKED_AT = 40
_GREY_MODES = {"1", "L", "LA", "I", "I;16", "F"}


def plan_folder(folder: Path, location: str, target: str | None) -> Plan:
    label = target if target and target.isidentifier() and target not in ("path", "row") else "label"
    inner = {path.name.lower(): path.name for path in folder.iterdir() if path.is_dir()}
    training = inner.get("train") or inner.get("training")
    root = folder / (training or "")
    paths = [path for path in files_under(root) if path.parent != root]
    images = [path for path in paths if is_image(path)]
    paths = images or [path for path in paths if path.suffix.lower() == ".txt"]
    classes = Counter(path.relative_to(root).parts[0] for path in paths)
    if len(classes) == 1 and all(len(path.relative_to(root).parts) > 2 for path in paths):  # an archive's own folder
        only = root / next(iter(classes))
        return plan_folder(only, f"{location}/{only.relative_to(folder).as_posix()}", target)
    if len(classes) < 2:
        message = f"{root} does not hold a folder of images or .txt files for each of two or more classes"
        raise DataError(error("no-classes", message, Span(str(folder)), "for a table, give its file instead"))
    nested = any(len(path.relative_to(root).parts) > 2 for path in paths)
    pattern = f"{{{label}}}/{'**/' if nested else ''}*{'' if images else '.txt'}"
    data = {"folder": location, "files": f"{training}/{pattern}" if training else pattern}
    plan = Plan(len(paths), label, "category", data)
    plan.remarks["files"] = "a row for each file; its folder's name is its class"
    for key, names in _SET_ASIDE.items():
        for name in (inner[name] for name in names if training and name in inner):
            if any((folder / name / known).is_dir() for known in classes):
                plan.data[key] = {"files": f"{name}/{pattern}"}
    if images:
        plan.branches.append(Branch("image", "image", {"image": "path"}, image_shape(images)))
    else:
        plan.branches.append(Branch("text", "text", {"text": {"path": "{path}"}}))
    return plan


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
