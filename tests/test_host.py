"""The library leaves its host's process as it found it. Only the command line may change it."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def printed(*arguments):
    """The last line of a fresh process, as JSON."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF", "KERAS"))}
    environment["PYTHONPATH"] = str(ROOT)
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def test_using_the_library_changes_nothing(here):
    before, after = printed("-m", "tests.host_state", "use")
    _, undisturbed = printed("-m", "tests.host_state", "idle")
    # A new layer takes its seed from Python's generator, as in plain Keras. The generator must not be seeded again.
    own_numbers = random.Random(7)
    assert after.pop("python draw") in [own_numbers.random() for _ in range(1000)][1:]
    assert after | {"python draw": before["python draw"]} == before | {
        key: undisturbed[key] for key in ("draws", "names")
    }


def test_keras_is_loaded_as_a_plain_import_would(here):
    def state_after(code):
        state = printed("-c", f"{code}; import json, tests.host_state as it; print(json.dumps(it.interpreter()))")
        return state | {"warnings": sorted(state["warnings"])}

    assert state_after("import graphdsl; graphdsl.fit") == state_after("import keras")
