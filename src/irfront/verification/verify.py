"""`verify`: checks that two graphs compute the same outputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from irfront import ir
from irfront.passes.editing.interface import with_interface_of
from irfront.verification.attempt import Attempt
from irfront.verification.discontinuities import require_steps
from irfront.verification.lockstep import SyncPoints
from irfront.verification.pairing import GraphPair
from irfront.verification.report import Findings, Report
from irfront.verification.sites.checking import Settings, SiteChecks
from irfront.verification.tolerance import Tolerance
from irfront.verification.trials import THOROUGH, Effort, run_trials

_BESIDE_SITES = Effort(runs=3, least=0.6, most=6.0)
"""The whole graphs need few trials if each change gets many of its own."""


def verify(
    before: ir.Graph,
    after: ir.Graph,
    feeds: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    dims: Mapping[str, int] | None = None,
    quantization_steps: int = 0,
) -> Report:
    """Run both graphs and compare their outputs. The `Report` is true if they agree.

    `feeds` is one set of feeds or several. Inputs without a feed get seeded ones, ordinary and
    extreme and at many sizes; `dims` fixes some of those sizes. Each changed region is then also
    run on its own, with such feeds as its operands. Changed nodes that nothing ran make the report
    inconclusive.
    Floats agree if `|got - expected| <= atol + rtol * |expected|`. By default `rtol` follows the
    coarser element type and `atol` the magnitude of each tensor; all other elements must be equal.
    With `quantization_steps=1`, each quantized value that both graphs name may be one step off,
    and both graphs then continue with the first one's value.
    """
    ir.require_graphs(before, after)
    tolerance = Tolerance(rtol, atol)
    require_steps(quantization_steps)
    pair = GraphPair(before, with_interface_of(before, after))
    if problems := tuple(pair.interface_problems()):
        return Report(trials=(), error=np.inf, problems=problems)
    dims = pair.dims_for(dims)
    points, findings = SyncPoints(pair), Findings(pair.before, pair.after)
    tolerance = evolve(tolerance, precision=pair.precision)
    findings.notes += pair.notes(generates_feeds=feeds is None)
    # What a conversion or the user's tolerance allows in the outputs says nothing about a site.
    relies_on_sites = tolerance.is_default and not pair.conversions

    def attempts() -> Iterator[Attempt]:
        trials = run_trials(
            lambda trial: Attempt(points, trial, tolerance, quantization_steps),
            pair.graphs,
            pair.feeds_for(feeds),
            dims=dims,
            seed=seed,
            effort=_BESIDE_SITES if relies_on_sites else THOROUGH,
        )
        return (attempt for _, attempt in trials)

    is_generated = False
    for attempt in attempts():
        trial, judge = attempt.trial, attempt.judge
        if attempt.problems:
            return findings.mismatch(trial, judge, attempt.problems, attempt.error, attempt.blame())
        if attempt.excuse:
            findings.notes.append(attempt.excuse)
        else:
            error = attempt.lockstep.max_resync_error
            findings.add(trial, judge, attempt.verdict, visited=attempt.visited, error=error)
        is_generated |= trial.is_generated
    settings = Settings(tolerance, quantization_steps, seed, dims, pair.feeds_for(feeds))
    return SiteChecks(pair, settings, attempts, findings).report(is_generated=is_generated)
