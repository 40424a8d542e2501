"""DOT to a picture, with no system Graphviz.

Graphviz runs in a process of its own. There it can be interrupted, a crash in its C code cannot take a notebook or a
finished training with it, and the warnings that its Fontconfig prints reach nobody.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from graphdsl.core.diagnostics import SpecError, error

SMALLER_HINT = "use a lower --depth, gather layers into blocks, or write a .dot file, which needs no layout"

_PROGRAM = Path(__file__).with_name("graphviz_program.py")
# The prologue, and the comments and tooltips that give Graphviz's own ids.
_SVG_EXTRAS = re.compile(rb"<\?xml.*?>\s|<!DOCTYPE.*?>\s|<!--.*?-->\s|<title>.*?</title>\s", re.DOTALL)


def lay_out(source: str, form: str, seconds: float) -> bytes:
    """An SVG comes as one bare element, which serves as a file and inside a page alike."""
    try:
        finished = subprocess.run(
            [sys.executable, "-P", _PROGRAM, form],
            input=source.encode(),
            capture_output=True,
            timeout=seconds,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
    except subprocess.TimeoutExpired:
        message = f"the diagram is so tangled that Graphviz did not lay it out in {seconds:g} seconds"
        raise SpecError(error("diagram-too-large", message, hint=SMALLER_HINT)) from None
    if finished.returncode:
        said = [line for line in finished.stderr.decode(errors="replace").splitlines() if "Fontconfig" not in line]
        message = f"Graphviz could not lay the diagram out: {said[-1] if said else f'status {finished.returncode}'}"
        raise SpecError(error("diagram-failed", message, hint="another --depth or --direction may work"))
    return _SVG_EXTRAS.sub(b"", finished.stdout) if form == "svg" else finished.stdout
