"""Run the benchmarks: `python -m tests.benchmarks [TOPIC[:JOB,JOB]]...`."""

import argparse
import importlib
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path


def topics() -> list[str]:
    modules = sorted(Path(__file__).parent.glob("*.py"))
    return [path.stem for path in modules if re.search(r"^def tables\(", path.read_text(), re.MULTILINE)]


def main() -> None:
    known = topics()
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description="Print the benchmarks as Markdown.")
    parser.add_argument("topics", nargs="*", metavar="TOPIC[:JOB,JOB]", help=f"any of {', '.join(known)}; default all")
    requests = [request.partition(":") for request in parser.parse_args().topics or known]
    if unknown := [topic for topic, _, _ in requests if topic not in known]:
        parser.error(f"no topic named {', '.join(unknown)}; choose from {', '.join(known)}")

    versions = f"Python {platform.python_version()}, TensorFlow {version('tensorflow')}, Keras {version('keras')}"
    print(f"{os.cpu_count()} cores ({platform.machine()}), {versions}. Ratios: median (lowest to highest).\n")
    for topic, _, jobs in requests:
        for table in importlib.import_module(f"tests.benchmarks.{topic}").tables(jobs.split(",") if jobs else []):
            print(table, flush=True)


if __name__ == "__main__":
    main()
