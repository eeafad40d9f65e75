"""Runs the parts of the benchmark, and prints the figures as Markdown."""

import argparse
import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks import command, loading, memory, models, running, scaling, simplifying
from benchmarks.tables import Target, summary

PARTS = {
    "run": (running.report, models.RUN),
    "load": (loading.report, models.LOADED),
    "simplify": (simplifying.report, models.REAL),
    "command": (command.report, command.MODELS),
    "chain": (loading.report_chain, ()),
    "scaling": (scaling.report, ()),
    "memory": (memory.report, (*models.RUN, "big_convolution")),
}
"""What measures each part, and the models that it takes."""
MODELS = sorted({name for _, names in PARTS.values() for name in names})
PACKAGES = "numpy onnx onnxruntime onnx-ir onnx-shape-inference onnxsim onnxslim onnxscript".split()


def main() -> int:
    """Return 1 if irfront gave a wrong result. A missed target is only reported."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--model", action="append", choices=MODELS, help="only this model")
    options = parser.parse_args()
    for part in set(options.parts) - PARTS.keys():
        parser.error(f"{part!r} is not one of {', '.join(PARTS)}")

    print(f"{_machine()}\n")
    targets: list[Target] = []
    for part in options.parts or PARTS:
        report, names = PARTS[part]
        chosen = [name for name in names if name in (options.model or names)]
        if options.model and not (chosen or options.parts):
            continue
        for section in report(chosen):
            print(f"{section}\n", flush=True)
            targets += section.targets
    print(summary(targets))
    return 0 if all(target.is_correct for target in targets) else 1


def _machine() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = named[1] if named else platform.machine()
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return f"{processor}, {os.cpu_count()} cores. Python {platform.python_version()}, {packages}."


if __name__ == "__main__":
    sys.exit(main())
