"""The ways to colour the boxes of the page."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from attrs import field, frozen

from irfront.analysis.differences import Diff
from irfront.display.changes import describe_changes
from irfront.display.costs import CostTable
from irfront.display.wording import format_bytes, format_count, plural
from irfront.errors import Error
from irfront.ir.graph import Graph
from irfront.ir.node import Node
from irfront.passes.lowering.keep import Keep, KeptOps

_HEAT = ("#fff1c2", "#ffd580", "#ffab66", "#ff8070")
_RED, _AMBER, _GREEN = "#ff9c91", "#ffd580", "#a6e3b0"


class Step(NamedTuple):
    """The colour of a box whose score is at least `score`."""

    score: float
    colour: str
    label: str


@frozen
class Colouring:
    """Nodes with a score and a note. A box has the highest score of its nodes, or their sum."""

    name: str
    steps: Sequence[Step]
    nodes: Mapping[Node, tuple[float, str]]
    is_share: bool = field(default=False, kw_only=True)
    """Whether the scores are shares of a whole, which add up."""
    remark: str = field(default="", kw_only=True)


def by_cost(costs: CostTable) -> list[Colouring]:
    """By MACs, and by the memory that is in use as a node finishes."""
    at = f"At {', '.join(costs.sizes())}." if costs.example else ""
    macs = {n: (m / costs.macs, f"{format_count(m)} MACs") for n, m in costs.node_macs.items() if m}
    peak = max([1, *costs.live_bytes.values()])
    live = {n: (size / peak, f"{format_bytes(size)} live") for n, size in costs.live_bytes.items()}
    return [
        Colouring("MACs", _percentages(0.001, 0.01, 0.05, 0.2), macs, is_share=True, remark=at),
        Colouring("Memory", _percentages(0.25, 0.5, 0.75, 0.95), live, remark=f"Of the peak. {at}"),
    ]


def by_support(graph: Graph, keep: Keep) -> Colouring:
    """The nodes that `keep` does not cover."""
    kept = KeptOps(keep, graph)
    nodes = {
        node: (1.0, "; ".join(kept.objections(node)) or "its operator is not kept")
        for node in graph.walk()
        if node not in kept
    }
    remark = f"Not supported: {plural(len(nodes), 'node')}."
    return Colouring("Unsupported", [Step(1, _RED, "not supported")], nodes, remark=remark)


def by_diff(graph: Graph, diff: Diff) -> Colouring:
    """What changed. `graph` may be either of the two that were compared."""
    notes = dict.fromkeys(diff.added, (2.0, "added"))
    notes |= dict.fromkeys(diff.removed, (3.0, "removed"))
    for change in diff.changed:
        notes |= dict.fromkeys((change.old, change.new), (1.0, describe_changes([change])))
    nodes = {node: notes[node] for node in graph.nodes if node in notes}
    if not nodes and (diff.changed or (diff.added and diff.removed)):
        raise Error("this diff is of other graphs: explore one of the two that it compares")
    steps = [Step(1, _AMBER, "changed"), Step(2, _GREEN, "added"), Step(3, _RED, "removed")]
    return Colouring("Diff", steps, nodes, remark=f"{diff.summary}.")


def _percentages(*scores: float) -> list[Step]:
    return [Step(s, colour, f"from {100 * s:g}%") for s, colour in zip(scores, _HEAT, strict=True)]
