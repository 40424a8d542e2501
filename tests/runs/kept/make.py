"""Write the kept run: `python -m tests.runs.kept.make`.

Every later release must open it, so once a format is released its folder is never written again.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import graphdsl
from graphdsl.runs.record import FORMAT
from tests.runs.examples import flats, flats_spec, write_project

KEPT = Path(__file__).resolve().parent


def main():
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        run = graphdsl.load(write_project(Path(), flats_spec())).train()
        flats(20, seed=1).to_csv(KEPT / "rows.csv", index=False)
        run.predict(KEPT / "rows.csv").to_csv(KEPT / "answers.csv", index=False)
        shutil.rmtree(KEPT / f"format-{FORMAT}", ignore_errors=True)
        shutil.copytree(run.path, KEPT / f"format-{FORMAT}", ignore=shutil.ignore_patterns("report.html"))


if __name__ == "__main__":
    main()
