"""The results of `verify`, `cost`, `partition` and `diff` as HTML."""

from collections.abc import Mapping, Sequence

from irfront.analysis.cost import Cost
from irfront.analysis.differences import Diff
from irfront.analysis.partitioning import Partition
from irfront.display import markup
from irfront.display.families import family_of
from irfront.display.graph_html import node_line, operator_chips
from irfront.display.markup import AMBER, GREEN, RED, chip, code, faint, text
from irfront.display.summary import MAX_ROWS, cost_figures
from irfront.display.wording import format_bytes, format_count, plural
from irfront.errors import Error
from irfront.ir.node import Node, Value
from irfront.symbolic.dims import Size, evaluate, symbols_of
from irfront.verification.report import Report

_SAMPLE_SIZE = 128
"""What every symbol counts as when formulas are ranked."""
_MAX_PARTS = 20


def report_html(report: Report) -> str:
    """The verdict, and where the results part if they do."""
    sizes = (", ".join(f"{name}={n}" for name, n in trial.items()) for trial in report.trials)
    facts = {
        "Sizes tried": markup.lines([code(s) for s in dict.fromkeys(sizes) if s], MAX_ROWS),
        "Problems": markup.lines(list(map(text, report.problems)), MAX_ROWS),
    }
    if departure := report.departure:
        facts |= {
            "First to depart": code(departure.value.name),
            "How": text(departure.problem),
            "Node": node_line(departure.node) if departure.node else "",
            "Origin": text(str(departure.origin)),
        }
    verdict = chip("passed", GREEN) if report else chip("failed", RED)
    notes = (markup.note(text(note)) for note in report.notes[:MAX_ROWS])
    return markup.card(verdict, text(report.summary), markup.facts(facts), *notes)


def cost_html(cost: Cost) -> str:
    """The totals, and the nodes with the most MACs."""
    figures = cost_figures(cost.parameters, cost.parameter_bytes, cost.macs, cost.peak_bytes)
    facts = {caption: code(figure) for caption, figure in figures.items()}
    facts["Counted in part"] = operator_chips(cost.uncounted)
    return markup.card(
        "Cost", faint(plural(len(cost.nodes), "node")), markup.facts(facts), _costliest(cost)
    )


def _costliest(cost: Cost) -> str:
    formulas = {each.macs for each in cost.nodes.values()}
    sample = {name: _SAMPLE_SIZE for formula in formulas for name in symbols_of(formula)}
    numbers = {formula: _estimate(formula, sample) for formula in formulas}
    macs = {node: numbers[each.macs] for node, each in cost.nodes.items() if numbers[each.macs] > 0}
    total = sum(macs.values())
    rows = [
        (
            node_line(node),
            code(format_count(cost.nodes[node].macs)),
            code(format_bytes(cost.nodes[node].parameter_bytes)),
            markup.bar(macs[node] / total, family_of(node.op).border),
        )
        for node in sorted(macs, key=lambda node: -macs[node])
    ]
    share = f"Share, with symbols at {_SAMPLE_SIZE}" if sample else "Share"
    table = markup.table(rows, MAX_ROWS, headings=("Node", "MACs", "Weights", share))
    return f'<div style="margin-top:8px">{table}</div>'


def _estimate(formula: Size, sample: Mapping[str, int]) -> int:
    try:
        return evaluate(formula, sample)
    except Error:  # Such as a division by a size that is 0 at the sample.
        return 0


def partition_html(partition: Partition) -> str:
    """Each part with its operators and what it hands on."""
    rows = [
        (
            str(number),
            chip("supported", GREEN) if is_supported else chip("unsupported", RED),
            operator_chips(part.nodes, MAX_ROWS),
            markup.lines(list(map(_typed, part.outputs)), 3),
        )
        for number, (part, is_supported) in enumerate(
            zip(partition, partition.supported, strict=True)
        )
    ]
    counts = f"{plural(len(partition), 'part')}, {sum(partition.supported):,} supported"
    table = markup.table(rows, _MAX_PARTS, headings=("Part", "", "Operators", "Outputs"))
    return markup.card("Partition", faint(counts), table)


def diff_html(diff: Diff) -> str:
    """What was removed, added and changed."""
    changed = [(node_line(each.new), text("; ".join(each.details))) for each in diff.changed]
    sections = [
        ("Interface", AMBER, markup.lines(list(map(text, diff.interface)), MAX_ROWS)),
        ("Removed", RED, _listing(diff.removed)),
        ("Added", GREEN, _listing(diff.added)),
        ("Changed", AMBER, markup.table(changed, MAX_ROWS)),
    ]
    notes = (
        markup.note(f"<div><b>{title}</b></div>{content}", colour)
        for title, colour, content in sections
        if content
    )
    return markup.card("Diff", faint(diff.summary), *notes)


def _listing(nodes: Sequence[Node]) -> str:
    """Each node with its type, below counts by operator if not all are listed."""
    rows = [
        (node_line(node), code(", ".join(str(value.type) for value in node.outputs if value)))
        for node in nodes
    ]
    counts = f"<div>{operator_chips(nodes)}</div>" if len(nodes) > MAX_ROWS else ""
    return counts + markup.table(rows, MAX_ROWS)


def _typed(value: Value) -> str:
    return f"{code(value.name)}&ensp;{code(str(value.type))}"
