"""Reading megapixel JPEGs, against a plain Pillow loop."""

import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from tests.benchmarks.harness import Table, duration, ratio, side_by_side, timed
from tests.features.samples import UNSPLIT, dataset_of, spec_of

PHOTOS = 60
PHOTO_SIZE = (2048, 1536)
SIDES = (64, 224)


def write_photos(folder):
    """Detail at every scale, so that the files are of a camera's size for their pixels."""
    random = np.random.default_rng(0)
    layers = [
        Image.fromarray(random.integers(0, 256, (3 * side, 4 * side, 3), np.uint8)).resize(PHOTO_SIZE)
        for side in (2, 8, 32, 128, 512)
    ]
    scene = np.mean([np.asarray(layer) for layer in layers], axis=0).astype(np.uint8)
    for number in range(PHOTOS):
        Image.fromarray(np.roll(scene, 33 * number, axis=1)).save(folder / f"{number}.jpg", quality=90)


def measure(folder, cache, side):
    spec = spec_of({"image": "path"}, data={"files": "{id}.jpg", **UNSPLIT}, shape=[side, side, 3])

    def plain():
        size = (side, side)
        return np.stack([Image.open(file).convert("RGB").resize(size, Image.BILINEAR) for file in folder.iterdir()])

    def again():
        return dataset_of(spec, folder).prepare().train.arrays()

    def first():
        shutil.rmtree(cache, ignore_errors=True)
        return timed(again)()

    seconds = side_by_side(plain=timed(plain), first=first, again=timed(again))
    ours = [(duration(seconds[run]), ratio(seconds["plain"], seconds[run])) for run in ("first", "again")]
    return [f"{side} x {side}", duration(seconds["plain"]), *ours[0], *ours[1]]


def tables(jobs):
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, GRAPHDSL_CACHE=f"{scratch}/cache"):
        folder = Path(scratch, "photos")
        folder.mkdir()
        write_photos(folder)
        rows = [measure(folder, Path(scratch, "cache"), side) for side in SIDES if not jobs or str(side) in jobs]
    columns = ["read at", "Pillow loop", "first run", "against Pillow", "from the cache", "against Pillow"]
    yield Table(f"Reading {PHOTOS} JPEGs of {PHOTO_SIZE[0]} x {PHOTO_SIZE[1]}", columns, rows)
