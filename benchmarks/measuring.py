"""Takes each measurement in a fresh process with one thread. Memory is read from Linux's /proc."""

import gc
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from attrs import frozen

T = TypeVar("T")

ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
ROUNDS = 2
PATIENCE = 3.0
"""A call that takes more seconds than this is steady enough to be made only once."""
TIMEOUT = 300


@frozen
class Timing:
    """The CPU time of some work, and what is needed to check its result."""

    seconds: float
    result: Any = None


class Failure(Exception):
    """A measurement that ended without a result."""


def isolated(call: Callable[[], T]) -> T:
    """The result of `call`, which must pickle, in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "call.pickle")
        file.write_bytes(pickle.dumps(call))
        command = [sys.executable, "-m", "benchmarks.worker", str(file)]
        try:
            done = subprocess.run(
                command, env=os.environ | ONE_THREAD, capture_output=True, timeout=TIMEOUT
            )
        except subprocess.TimeoutExpired:
            raise Failure(f"no result after {TIMEOUT} s") from None
        if done.returncode:
            raise Failure(done.stderr.decode().strip() or f"exit status {done.returncode}")
        result: T = pickle.loads(file.read_bytes())
        return result


def race(calls: Mapping[str, Callable[[], Timing]]) -> dict[str, Timing]:
    """The best timing of each tool. They take turns, and a peer that fails is left out."""
    best: dict[str, Timing] = {}
    racing = dict(calls)
    for _ in range(ROUNDS):
        for tool, call in list(racing.items()):
            try:
                timing = isolated(call)
            except Failure as failure:
                if tool == "irfront":
                    raise
                print(f"{tool} failed: {str(failure).splitlines()[-1]}", file=sys.stderr)
                del racing[tool]
                continue
            if tool not in best or timing.seconds < best[tool].seconds:
                best[tool] = timing
            if timing.seconds > PATIENCE:
                del racing[tool]
    return best


def timed(work: Callable[[], Any]) -> Timing:
    """One call of `work`. CPU time counts page faults, and not the waits on a busy machine."""
    start = time.process_time()
    result = work()
    return Timing(time.process_time() - start, result)


def resident() -> int:
    """The bytes that this process holds now."""
    gc.collect()
    return _status("VmRSS")


def peak() -> int:
    """The most bytes that this process has held since `reset_peak`."""
    return _status("VmHWM")


def reset_peak() -> int:
    """Forget earlier peaks, and return the bytes that this process holds now."""
    held = resident()
    Path("/proc/self/clear_refs").write_text("5")
    return held


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))
