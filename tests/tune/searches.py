"""Specs to search, and a worker that dies."""

import subprocess
import sys

from tests.runs.examples import one_output

PRICE = {
    "apply": {"Dense": {"units": 1, "kernel_regularizer": {"L2": "$penalty"}}},
    "target": {"number": {"columns": "price", "scale": "standard"}},
    "loss": "mse",
    "metrics": ["mae", "R2Score"],
}
RATES = {"params.rate": {"log": [1e-4, 1e-1]}}
PASSWORD = "swordfish{@}/%marlin"

# The command as it is, but for a signal in the middle of the trial that the first argument counts to.
_DYING = """
import os, signal, sys
from graphdsl.tune.study import RunningTrial
from graphdsl_cli.main import main

left, report = int(sys.argv.pop(1)), RunningTrial.should_prune
jobs = set()

def report_or_die(self, step, value):
    jobs.add(self.number)
    if len(jobs) == left:
        os.kill(os.getpid(), signal.SIGKILL)
    return report(self, step, value)

RunningTrial.should_prune = report_or_die
main()
"""


def search_of(space, **settings):
    """Trials that differ only in their rate share one compiled loop, which keeps these tests quick."""
    return one_output(
        PRICE,
        params={"rate": 0.03, "penalty": 0.01},
        train={"optimizer": {"SGD": "$rate"}, "epochs": 8},
        tune={"space": space, **settings},
    )


def worker(*arguments, dies_in_trial=0):
    command = [sys.executable, "-c", _DYING, str(dies_in_trial), "tune", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def renewing(*arguments, first=""):
    """The command, set to renew its process after every second trial. Each process says that it has started."""
    code = f"""
import sys
from graphdsl_cli import tune
from graphdsl_cli.main import main

print("a new process", file=sys.stderr)
answers = iter([False, True])
tune._Growth.__call__ = lambda self: next(answers)
{first}
main()
"""
    return subprocess.run([sys.executable, "-c", code, "tune", *map(str, arguments)], capture_output=True, text=True)


def without_seconds(trials):
    return [{key: value for key, value in trial.items() if key != "seconds"} for trial in trials]
