"""Compares the outputs of two graphs on one set of feeds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from attrs import frozen

from irfront.errors import RunError, quote
from irfront.ir.dtypes import Array, widen
from irfront.verification.blame import Departure, first_departure
from irfront.verification.comparison import (
    Difference,
    Tolerance,
    compare,
    is_inexact,
    typical_magnitude,
)
from irfront.verification.lockstep import Jittered, Lockstep, Twins

_NOISE_MARGIN = 16


@frozen
class Trial:
    """The outcome of one run of both graphs."""

    sizes: Mapping[str, int]
    error: float
    problems: tuple[str, ...]
    departure: Departure | None
    notes: tuple[str, ...]
    flaws: Mapping[str, str]
    """For each output that shows little in this run, why."""


def run_trial(twins: Twins, feeds: Mapping[str, Any], tolerance: Tolerance, seed: int) -> Trial:
    """Raises `RunError` if the first graph does not accept `feeds`."""
    run = Lockstep(twins, feeds, tolerance, seed).run()
    names = [value.name for value in twins.before.outputs]
    sizes = {symbol: run.sizes[symbol] for symbol in twins.before.symbols if symbol in run.sizes}
    flaws = {n: flaw for n, item in zip(names, run.expected, strict=True) if (flaw := _flaw(item))}
    if run.failure is not None:
        return Trial(sizes, np.inf, (f"the second graph fails: {run.failure}",), None, (), flaws)
    differences = [compare(*pair, tolerance) for pair in zip(run.expected, run.got, strict=True)]
    notes = []
    if tolerance == Tolerance() and any(d.problem and np.isfinite(d.error) for d in differences):
        for position, excused in _within_noise(twins, feeds, seed, run, differences).items():
            differences[position] = excused
            notes.append(
                f"rounding alone moves output {quote(names[position])} about as much as the graphs "
                f"differ, so it was checked only to within that"
            )
    wrong = {position: d for position, d in enumerate(differences) if d.problem}
    # What differed before a discontinuity went no further, so it counts where it was found.
    measured = [d for value, d in run.differences.items() if value.name in twins.sensitive]
    errors = [d.error for d in differences] + [d.error for d in measured if not d.problem]
    stray = next((value for value, d in run.differences.items() if d.problem), None)
    if stray and not wrong and not notes:
        notes.append(f"the graphs differ in {quote(stray.name)}, but no output shows it")
    return Trial(
        sizes,
        max(errors, default=0.0),
        tuple(f"output {quote(names[position])}: {d.problem}" for position, d in wrong.items()),
        first_departure(twins, run.differences, wrong) if wrong else None,
        tuple(notes),
        flaws,
    )


def _within_noise(
    twins: Twins, feeds: Mapping[str, Any], seed: int, run: Lockstep, differences: list[Difference]
) -> dict[int, Difference]:
    """The outputs that differ no more than the first graph does from itself under rounding."""
    suspects = [k for k, d in enumerate(differences) if d.problem and is_inexact(run.expected[k])]
    try:
        noisy = Jittered(twins.before, feeds, seed).run().got if suspects else []
    except RunError:
        return {}
    excused = {}
    for k in suspects if noisy else ():
        if noisy[k].shape == run.expected[k].shape:
            slack = _NOISE_MARGIN * _noise(run.expected[k], noisy[k])
            excused[k] = compare(run.expected[k], run.got[k], Tolerance(), slack)
    return {k: difference for k, difference in excused.items() if not difference.problem}


def _noise(exact: Array, noisy: Array) -> Array:
    with np.errstate(all="ignore"):
        moved = np.nan_to_num(np.abs(widen(exact) - widen(noisy)), nan=0, posinf=0)
    # One draw can leave an element unmoved by chance; its neighbours show the usual amount.
    noise: Array = moved + typical_magnitude(moved)
    return noise


def _flaw(output: Any) -> str:
    if not isinstance(output, np.ndarray):
        return ""
    if output.size == 0:
        return "empty"
    if is_inexact(output):
        finite = np.count_nonzero(np.isfinite(output))
        if finite < output.size * 0.75:
            return f"{'largely' if finite else 'all'} NaN or infinite"
    if output.size == 1:
        return f"constant ({output.item()!r})"
    return "constant" if np.all(output == output.flat[0]) else ""
