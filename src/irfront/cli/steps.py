"""The passes that a command applies to a model, and their verification."""

from collections.abc import Callable, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import typer
from attrs import evolve

import irfront
from irfront import ir, symbolic
from irfront.cli.running import show_report
from irfront.cli.terminal import ANSWER_IS_NO, complain, working
from irfront.errors import printable
from irfront.onnx.guards import guarded_requirements
from irfront.verification.tolerance import is_conversion


class _Step(NamedTuple):
    option: str
    """The option whose pass has to be verified on its own; empty for one that may share a check."""
    before: ir.Graph
    after: ir.Graph


class Steps:
    """The graph as it goes through the passes."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        self._taken: list[_Step] = []

    def apply(
        self, option: str, function: Callable[..., ir.Graph], *args: Any, **kwargs: Any
    ) -> None:
        before, self.graph = self.graph, function(self.graph, *args, **kwargs)
        self._taken.append(_Step(option, before, self.graph))

    def verify(
        self, output: Path, feeds: Mapping[str, Any], save_feeds: Path | None, **settings: Any
    ) -> None:
        """Verify the steps that changed more than names, print the reports, and exit if one fails.

        A pass that may round differently is checked alone, so the others keep the usual tolerance.
        """
        groups = [list(group) for _, group in groupby(self._taken, lambda step: step.option)]
        checks = [_Step(group[0].option, group[0].before, group[-1].after) for group in groups]
        checks = [check for check in checks if _differ(check.before, check.after)]
        for number, (option, before, after) in enumerate(checks, start=1):
            if len(checks) > 1:
                print(f"Check {number} of {len(checks)}{option and f', for {option}'}:")
            limits = _added_limits(before, after) if option == "--to-integer" else []
            for need in limits:
                print(printable(f"The result requires {need}, so that integer sums fit"))
            with working("Verifying"):
                report = irfront.verify(
                    evolve(before, requirements=(*before.requirements, *limits)),
                    after,
                    feeds_for(before, feeds) or None,
                    quantization_steps=int(option == "--to-integer"),
                    **settings,
                )
            show_report(report, save_feeds)
            if not report:
                complain("error", f"the result did not pass the check, so {output} was not written")
                raise typer.Exit(ANSWER_IS_NO)


def _differ(before: ir.Graph, after: ir.Graph) -> bool:
    """Counts the nodes first, since `diff` has to read every weight."""
    return len(before.nodes) != len(after.nodes) or bool(irfront.diff(before, after))


def _added_limits(before: ir.Graph, after: ir.Graph) -> list[symbolic.Requirement]:
    """The limits on the inputs that a pass added. The file refuses what is past them."""
    added = (need for need in guarded_requirements(after) if need not in before.constraints)
    return [need for need in added if need.symbols <= set(before.symbols)]


def feeds_for(graph: ir.Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """The user's feeds for a graph in which earlier steps may have fixed or converted inputs."""
    types = {value.name: value.type for value in graph.inputs}
    adapted = {}
    for name, feed in feeds.items():
        type_ = types.get(name)
        if isinstance(type_, ir.TensorType) and is_conversion(feed.dtype, type_.dtype):
            with np.errstate(over="ignore"):
                adapted[name] = feed.astype(type_.dtype)
        elif feed.dtype in ir.FLOATS and (pair := graph.metadata.scale_and_zero_point(name)):
            is_codes = isinstance(type_, ir.TensorType) and type_.dtype == pair[1].dtype
            adapted[name] = _quantized(feed, *pair) if is_codes else feed
        elif name not in graph.metadata.fixed_inputs:
            adapted[name] = feed
    return adapted


def _quantized(x: ir.Array, scale: ir.Array, zero_point: ir.Array) -> ir.Array:
    limits = np.iinfo(zero_point.dtype)
    codes: ir.Array = np.clip(np.rint(x / scale) + zero_point, limits.min, limits.max)
    return codes.astype(zero_point.dtype)
