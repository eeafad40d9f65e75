"""`irfront lower --simplify` as a whole process, beside `onnxsim` with three checks."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import models
from benchmarks.measuring import Failure, Timing, isolated, race
from benchmarks.running import onnx_runtime
from benchmarks.tables import Section, Target, mean, milliseconds, times

MODELS = (*models.REAL, "mobilenet_v2", "mobilenet_v3", "text_detector", "efficientnet")


def report(names: Sequence[str]) -> Iterator[Section]:
    """The CPU time of each command, from the start of Python until the checked model is written."""
    rows, ratios, is_correct = [], [], True
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "irfront.onnx"), Path(folder, "onnxsim.onnx")
        # An installed package has bytecode, which a checkout may lack until it has run once.
        bytecode = Path(folder, "bytecode")
        for command in _commands("tiny", ours, theirs).values():
            _time(command, bytecode)
        for name in names:
            commands = _commands(name, ours, theirs)
            best = race({tool: partial(_time, commands[tool], bytecode) for tool in commands})
            is_correct = is_correct and isolated(partial(_agrees, name, ours))
            ratio = best["irfront"].seconds / best["onnxsim"].seconds if "onnxsim" in best else None
            ratios += filter(None, [ratio])
            rows.append([name, *(milliseconds(best.get(tool)) for tool in commands), times(ratio)])
    work = "Simplify, check and save, as a command"
    targets = [
        Target(f"{work}: geometric mean", mean(ratios), 0.7, is_correct),
        Target(f"{work}: the worst model", max(ratios, default=None), 1, is_correct),
    ]
    yield Section(work, ["Model", "irfront", "onnxsim", "Ratio"], rows, targets)


def _commands(name: str, ours: Path, theirs: Path) -> dict[str, list[str]]:
    """onnxsim has to be told the sizes to check at, and gets those of the standard feeds."""
    file = str(models.path(name))
    shapes = [f"{key}:{','.join(map(str, x.shape))}" for key, x in models.feeds(name).items()]
    checks = ["3", "--no-certify", "--test-input-shape", *shapes]
    return {
        "irfront": ["irfront", "lower", file, "--simplify", "-o", str(ours)],
        "onnxsim": ["onnxsim", file, str(theirs), *checks],
    }


def _time(command: Sequence[str], bytecode: Path) -> Timing:
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(bytecode), "PYTHONDONTWRITEBYTECODE": ""}
    start = _seconds_of_children()
    done = subprocess.run([sys.executable, "-m", *command], env=environment, capture_output=True)
    if done.returncode:
        raise Failure((done.stdout + done.stderr).decode().strip())
    return Timing(_seconds_of_children() - start)


def _seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _agrees(name: str, file: Path) -> bool:
    feeds = models.feeds(name)
    results, expected = (list(onnx_runtime(each)(feeds)) for each in (file, models.path(name)))
    return models.agree(name, results, expected)
