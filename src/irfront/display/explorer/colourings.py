"""The ways to colour the boxes of the page."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from attrs import field, frozen

from irfront import ir
from irfront.analysis.differences import Diff, diff
from irfront.display.costs import CostTable
from irfront.display.results import change_text
from irfront.display.structure.outline import own_operands
from irfront.display.values import format_range
from irfront.display.wording import format_bytes, format_count, plural, shorten
from irfront.errors import Error
from irfront.passes.lowering.keep import Keep, KeptOps
from irfront.verification.compare import Comparison
from irfront.verification.statistics import Statistics
from irfront.verification.trace import Trace

_HEAT = ("#fff1c2", "#ffd580", "#ffab66", "#ff8070")
_RED, _AMBER, _GREEN, _VIOLET = "#ff9c91", "#ffd580", "#a6e3b0", "#dda0ff"
_SHARES = (0.001, 0.01, 0.05, 0.2)
_NONFINITE, _FIRST_NONFINITE = 1e300, 1e301
"""Scores above all others. JSON has no infinity."""


class ColourStop(NamedTuple):
    """The colour of a box whose score is at least `score`."""

    score: float
    colour: str
    label: str


@frozen
class Colouring:
    """Nodes with a score and a note. A box has the highest score of its nodes, or their sum."""

    name: str
    steps: Sequence[ColourStop]
    nodes: Mapping[ir.Node, tuple[float, str]]
    is_share: bool = field(default=False, kw_only=True)
    """Whether the scores are shares of a whole, which add up."""
    by_operator: bool = field(default=False, kw_only=True)
    """Whether the page lists the nodes under their operators, and not by score."""
    remark: str = field(default="", kw_only=True)


def by_cost(costs: CostTable) -> list[Colouring]:
    """By MACs, and by the memory that is in use as a node finishes."""
    at = f"At {', '.join(costs.sizes())}." if costs.example else ""
    macs = {n: (m / costs.macs, f"{format_count(m)} MACs") for n, m in costs.node_macs.items() if m}
    peak = max([1, *costs.live_bytes.values()])
    live = {n: (size / peak, f"{format_bytes(size)} live") for n, size in costs.live_bytes.items()}
    return [
        Colouring("MACs", _percentages(*_SHARES), macs, is_share=True, remark=at),
        Colouring("Memory", _percentages(0.25, 0.5, 0.75, 0.95), live, remark=f"Of the peak. {at}"),
    ]


def by_support(graph: ir.Graph, keep: Keep) -> Colouring:
    """The nodes that `keep` does not cover."""
    kept = KeptOps(keep, graph)
    nodes = {
        node: (1.0, "; ".join(kept.objections(node)) or "not in keep")
        for node in graph.walk()
        if node not in kept
    }
    remark = f"Not supported: {plural(len(nodes), 'node')}."
    steps = [ColourStop(1, _RED, "not supported")]
    return Colouring("Unsupported", steps, nodes, by_operator=True, remark=remark)


def by_diff(graph: ir.Graph, changes: Diff) -> Colouring:
    """What changed. `graph` may be either of the two that were compared."""
    notes = _diff_notes(changes)
    nodes = {node: notes[node] for node in graph.walk() if node in notes}
    if not nodes and (changes.changed or (changes.added and changes.removed)):
        raise Error("this diff is of other graphs: explore one of the two that it compares")
    steps = [
        ColourStop(1, _AMBER, "changed"),
        ColourStop(2, _GREEN, "added"),
        ColourStop(3, _RED, "removed"),
    ]
    inner = len(nodes.keys() - graph.nodes)
    remark = changes.summary + f"; in their subgraphs, {plural(inner, 'node')} more" * bool(inner)
    return Colouring("Diff", steps, nodes, remark=f"{remark}.")


def _diff_notes(changes: Diff) -> dict[ir.Node, tuple[float, str]]:
    """A score and a note for the nodes of both graphs, also in the subgraphs of changed nodes."""
    notes = dict.fromkeys(changes.added, (2.0, "added"))
    notes |= dict.fromkeys(changes.removed, (3.0, "removed"))
    for change in changes.changed:
        pair = change.old, change.new
        notes |= dict.fromkeys(pair, (1.0, change_text([change])))
        old, new = change.old.op.bodies, change.new.op.bodies
        for name in old.keys() & new.keys():
            notes |= _diff_notes(diff(old[name], new[name]))
    return notes


def by_trace(graph: ir.Graph, trace: Trace) -> list[Colouring]:
    """By the largest magnitude in a node's results, weights and inputs, and by its time."""
    if trace.graph is not graph:
        raise Error("this trace is of another graph: explore trace.graph")
    floats = {row["name"] for row in trace.rows if row["type"].startswith(("f", "bf"))}
    floats.update(trace.float16_overflows)
    ranges, inputs = {}, set(graph.inputs)
    for node in graph.walk():
        given = [v for v in own_operands(node) if v and (v.data is not None or v in inputs)]
        if traced := [v for v in (*node.outputs, *given) if v and v.name in floats]:
            score = max(_magnitude(trace[value.name]) for value in traced)
            # An operand is named only where it decides the colour.
            note = "; ".join(
                f"{shorten(v.name, 60)}: " * (v in given) + (format_range(trace[v.name]) or "empty")
                for v in traced
                if v not in given or _magnitude(trace[v.name]) == score
            )
            ranges[node] = _FIRST_NONFINITE if node is trace.first_nonfinite else score, note
    steps = [
        ColourStop(100, _HEAT[0], "from 100"),
        ColourStop(10_000, _HEAT[1], "from 10,000"),
        ColourStop(65_520, _HEAT[2], "too large for float16"),
        ColourStop(_NONFINITE, _RED, "NaN or infinity"),
        ColourStop(_FIRST_NONFINITE, _VIOLET, "the first of those"),
    ]
    total = sum(trace.times.get(node, 0) for node in graph.nodes)
    seconds = ((node, trace.times.get(node, 0)) for node in graph.nodes)
    times = {node: (s / total, f"{1000 * s:.3g} ms") for node, s in seconds if s}
    return [
        Colouring("Range", steps, ranges, remark=_range_remark(trace, floats)),
        Colouring(
            "Time", _percentages(*_SHARES), times, is_share=True, remark="In the interpreter."
        ),
    ]


def _range_remark(trace: Trace, floats: Collection[str]) -> str:
    if not floats:
        return "The traced run has no floats."
    name = max(sorted(floats), key=lambda name: _magnitude(trace[name]))
    largest = f"{shorten(name, 60)}, {format_range(trace[name]) or 'empty'}"
    if _magnitude(trace[name]) < 100:
        return f"Nothing is coloured, as all magnitudes are under 100. The largest: {largest}."
    return f"The largest magnitude in results, weights and inputs. The largest of all: {largest}."


def by_comparison(graph: ir.Graph, comparison: Comparison) -> list[Colouring]:
    """By the relative error that a node adds, and by the total error of its results."""
    if comparison.graph is not graph:
        raise Error("explore the second of the two compared graphs, which is comparison.graph")
    deviations = [(each.node, each) for each in comparison.values() if each.node]
    added = [(n, d.added_error, f"adds {d.added_error:.2g}") for n, d in deviations]
    whole = [
        (n, d.relative_error, f"SNR {d.snr:.1f} dB, up to {d.max_error:.3g} off")
        for n, d in deviations
    ]
    steps, remark = _percentages(1e-4, 1e-3, 0.01, 0.1), "Relative to the first graph's values."
    return [
        # Sorted, so that a node with several results gets the score of the worst.
        Colouring(
            name,
            steps,
            {n: (min(e, _NONFINITE), note) for n, e, note in sorted(rows, key=lambda row: row[1])},
            remark=remark,
        )
        for name, rows in (("Added error", added), ("Error", whole))
    ]


def _magnitude(found: Statistics) -> float:
    if found.nonfinite:
        return _NONFINITE
    return min(max(-found.min, found.max), _NONFINITE / 2) if found.count else 0


def _percentages(*scores: float) -> list[ColourStop]:
    return [
        ColourStop(s, colour, f"from {100 * s:g}%") for s, colour in zip(scores, _HEAT, strict=True)
    ]
