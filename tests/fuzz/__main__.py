"""Mutates small models, and reports whatever is neither a right result nor an `irfront.Error`.

    python -m tests.fuzz --count 100000
    python -m tests.fuzz --seeds 4711 --keep mutant.onnx

The mutants run one at a time in a process with capped memory. It needs Linux.
"""

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from attrs import evolve

from tests.fuzz.isolation import Died, Isolated
from tests.fuzz.judge import disagreements
from tests.fuzz.mutants import mutant
from tests.fuzz.originals import DATA_FILES, conformance_families
from tests.fuzz.trial import Fault, Trial


def examine(path, options, seed):
    """The steps that the mutant of `seed` passes, and its faults."""
    subject = mutant(seed, conformance=not options.quick, deep=options.deep)
    for file in filter(None, (path, options.keep)):
        file.write_bytes(subject.content)
    trial = Trial()
    graph = trial.load(path)
    if graph is not None and not options.load_only:
        trial.use(graph, subject.feeds)
    if options.judge and trial.results is not None:
        trial.faults += disagreements(subject.content, trial.feeds, trial.results)
    return trial.passed, [evolve(f, detail=f"{subject.story}\n{f.detail}") for f in trial.faults]


def fuzz(seeds, folder, options):
    """Print the first fault of each kind, and a summary. Returns whether there were any."""
    for name, content in DATA_FILES.items():
        (folder / name).write_bytes(content)
    if not options.quick:
        conformance_families()  # here, so that each new worker inherits them
    task = partial(examine, folder / "mutant.onnx", options)
    worker = Isolated(task, seconds=60, memory=3 * 2**30)
    passes, found = Counter(), defaultdict(list)
    try:
        for seed in seeds:
            try:
                passed, faults = worker(seed)
            except Died as error:
                passed, faults = [], [Fault(str(error), "")]
            passes.update(["all", *dict.fromkeys(passed)])
            for fault in faults:
                if fault.kind not in found:
                    print(f"seed {seed}: {fault.kind}\n{fault.detail}\n", flush=True)
                found[fault.kind].append(seed)
    finally:
        worker.stop()
        print("mutants that passed each step:", dict(passes))
        for kind, its_seeds in sorted(found.items()):
            print(f"{len(its_seeds)} x {kind}; seeds", *its_seeds[:5])
    return bool(found)


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000, help="how many seeds to try")
    parser.add_argument("--seeds", type=int, nargs="+", help="try only these")
    parser.add_argument("--quick", action="store_true", help="leave out onnx's conformance cases")
    parser.add_argument("--deep", action="store_true", help="pile up mutations that still load")
    parser.add_argument("--load-only", action="store_true", help="stop once a mutant has loaded")
    parser.add_argument("--judge", action="store_true", help="compare with ONNX Runtime too")
    parser.add_argument("--keep", type=Path, help="write the last mutant to this file")
    options = parser.parse_args()
    seeds = options.seeds or range(options.start, options.start + options.count)
    with tempfile.TemporaryDirectory() as folder:
        return fuzz(seeds, Path(folder), options)


if __name__ == "__main__":
    sys.exit(main())
