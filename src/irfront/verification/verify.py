"""`verify`, and the choice of what to run both graphs on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from irfront.errors import RunError, UnknownNameError, quote
from irfront.interpreter import run
from irfront.interpreter.bindings import require_sizes
from irfront.ir.dtypes import BOOL
from irfront.ir.graph import Graph, require_graphs
from irfront.ir.types import TensorType, sizes_in
from irfront.symbolic.dims import Dim
from irfront.verification.comparison import Tolerance, is_inexact
from irfront.verification.discontinuities import is_step
from irfront.verification.lockstep import Twins
from irfront.verification.report import Report
from irfront.verification.sample_inputs import STYLES, Sampler, Style, sizes_to_try
from irfront.verification.trials import Trial, run_trial

_FLAG_TYPES = (TensorType(BOOL, ()), TensorType(BOOL, (1,)))


def verify(
    before: Graph,
    after: Graph,
    feeds: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
) -> Report:
    """Run both graphs and compare their outputs. The `Report` is true if they agree.

    `feeds` is one set of feeds or several. Without it, seeded ones are made at several sizes.
    Floats agree if `|got - expected| <= atol + rtol * |expected|`. By default `rtol` follows the
    element type and `atol` the magnitude of each tensor; all other elements must be equal.
    """
    require_graphs(before, after)
    tolerance = Tolerance(rtol, atol)
    if problems := _interface_problems(before, after):
        return Report(trials=(), error=np.inf, problems=problems)
    twins, notes = Twins(before, after), list[str]()
    if feeds is None:
        planned = _generated_trials(twins, tolerance, seed, notes)
    else:
        several = feeds if isinstance(feeds, Sequence) else [feeds]
        planned = (run_trial(twins, each, tolerance, seed) for each in several)
    trials = []
    for trial in planned:
        trials.append(trial)
        if trial.problems:
            break
    if not trials:
        raise RunError("\n  ".join(["there are no feeds that the first graph runs on", *notes]))
    last = trials[-1]
    notes += [note for trial in trials for note in trial.notes]
    return Report(
        trials=tuple(trial.sizes for trial in trials),
        error=max(trial.error for trial in trials),
        problems=last.problems,
        departure=last.departure,
        notes=tuple(dict.fromkeys([*notes, *([] if last.problems else _doubts(trials))])),
    )


def sample_feeds(
    graph: Graph, *, dims: Mapping[str, int] | None = None, seed: int = 0
) -> dict[str, Any]:
    """Seeded feeds that `graph` runs on, as `verify` makes them. `dims` fixes some of the sizes."""
    require_graphs(graph)
    dims = dims or {}
    require_sizes(dims)
    for name in dims.keys() - set(graph.symbols):
        raise UnknownNameError("symbol", name, graph.symbols)
    sizes, rng = sizes_to_try(graph, dims)[0], np.random.default_rng(abs(seed))
    *candidates, last = [Sampler(graph, sizes, style, rng).feeds() for style in STYLES]
    return next((feeds for feeds in candidates if _runs(graph, feeds)), last)


def _runs(graph: Graph, feeds: Mapping[str, Any]) -> bool:
    try:
        run(graph, feeds)
    except RunError:
        return False
    return True


def _interface_problems(before: Graph, after: Graph) -> tuple[str, ...]:
    problems = []
    if len(before.outputs) != len(after.outputs):
        problems.append(f"the graphs have {len(before.outputs)} and {len(after.outputs)} outputs")
    fed = {value.name for value in before.inputs} | after.defaults.keys()
    extra = (value.name for value in after.inputs if value.name not in fed)
    return (*problems, *(f"only the second graph has the input {quote(name)}" for name in extra))


def _generated_trials(
    twins: Twins, tolerance: Tolerance, seed: int, notes: list[str]
) -> Iterator[Trial]:
    before, rng = twins.before, np.random.default_rng(abs(seed))
    pinned = _pinned_by(twins.after, before)
    if pinned:
        notes.append(f"the second graph fixes {', '.join(map(quote, pinned))}")
    choices = sizes_to_try(before, pinned)
    plans: list[tuple[Mapping[str, int], Sequence[Style]]] = [(sizes, STYLES) for sizes in choices]
    # Where data set sizes, as a duration does, wide numbers make much work out of small inputs.
    plans.append((choices[-1 if before.assumptions else 0], ["wide", *STYLES]))
    if any(map(is_step, before.walk())):
        plans.append((choices[0], ["halves"]))
    feeds: dict[str, Any] = {}
    for number, (sizes, styles) in enumerate(plans):
        overrides = _other_defaults(twins, rng) if number == len(choices) else {}
        if number == 1:
            overrides |= _other_flags(before, feeds)
        failure, ran = None, False
        for style in styles:
            feeds = Sampler(before, sizes, style, rng).feeds() | overrides
            try:
                trial = run_trial(twins, feeds, tolerance, seed)
            except RunError as error:
                failure = failure or error
                continue
            ran = True
            yield trial
            if style != STYLES[0] or not any("NaN" in flaw for flaw in trial.flaws.values()):
                break
        if not ran and number < len(choices):
            notes.append(f"the first graph refused the feeds made for {dict(sizes)}: {failure}")


def _pinned_by(after: Graph, before: Graph) -> dict[str, int]:
    """The symbols of `before` that are constants in `after`."""
    types = {value.name: value.type for value in after.inputs}
    return {
        old.name: new
        for value in before.inputs
        if value.name in types
        for old, new in zip(sizes_in(value.type), sizes_in(types[value.name]), strict=False)
        if isinstance(old, Dim) and old.name is not None and isinstance(new, int)
    }


def _other_defaults(twins: Twins, rng: np.random.Generator) -> dict[str, Any]:
    """Feeds for the float inputs that both graphs let a feed override."""
    names = [name for name in twins.before.defaults if name in twins.after.defaults]
    arrays: dict[str, Any] = {name: twins.before.defaults[name].constant for name in names}
    return {
        name: np.asarray(array * rng.uniform(0.5, 1, array.shape)).astype(array.dtype)
        for name, array in arrays.items()
        if is_inexact(array)
    }


def _other_flags(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """The opposite of each lone boolean in `feeds`, so that an If on it takes both branches."""
    flags = (value.name for value in graph.inputs if value.type in _FLAG_TYPES)
    return {name: np.asarray(~feeds[name]) for name in flags if name in feeds}


def _doubts(trials: Sequence[Trial]) -> Iterator[str]:
    for name, flaw in trials[0].flaws.items():
        flaws = [trial.flaws.get(name, "") for trial in trials]
        # A single element is constant only if it is the same in several runs.
        varies = flaw.startswith("constant (") and (len(trials) == 1 or len(set(flaws)) > 1)
        if all(flaws) and not varies:
            yield f"output {quote(name)} is {flaw}, so the check proves little about it"
