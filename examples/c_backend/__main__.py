"""Compile a model to C, and compare it with irfront's interpreter at several sizes."""

import argparse
import sys
from pathlib import Path

import numpy as np

import irfront
from examples.c_backend import Executable

TOLERANCE = 1e-4
"""As a share of an output's largest finite magnitude."""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m examples.c_backend", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--source", type=Path, help="write the C source for the first sizes here")
    options = parser.parse_args()

    graph = irfront.load(options.model)
    executable = Executable(graph)
    verdicts = []
    for size in (1, 2, 5):
        feeds = irfront.sample_feeds(graph, dims=dict.fromkeys(graph.symbols[:1], size), seed=size)
        pairs = zip(executable(feeds), irfront.run(graph, feeds), strict=True)
        verdicts.append(all(_agree(actual, expected) for actual, expected in pairs))
        print(irfront.shapes.bind(graph, feeds), "agrees" if verdicts[-1] else "DIFFERS")
    if options.source:
        options.source.write_text(str(next(iter(executable.programs.values())).function))
    return 0 if all(verdicts) else 1


def _agree(actual: np.ndarray, expected: np.ndarray) -> bool:
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=TOLERANCE * largest, equal_nan=True)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except irfront.Error as error:
        sys.exit(f"error: {error}")
