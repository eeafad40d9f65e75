"""The results of `verify`, `cost`, `partition` and `diff` as HTML."""

from collections import Counter
from collections.abc import Sequence

from irfront.analysis.cost import Cost
from irfront.analysis.differences import Diff
from irfront.analysis.partitioning import Partition
from irfront.display import markup
from irfront.display.aliases import Aliases
from irfront.display.changes import describe_changes, like_changes, like_nodes
from irfront.display.costs import CostTable
from irfront.display.families import COLOURS
from irfront.display.graph_html import cost_facts, legend_html, node_line, operator_chips
from irfront.display.markup import AMBER, GREEN, RED, chip, code, faint, text
from irfront.display.summary import MAX_ROWS
from irfront.display.wording import format_bytes, format_count, plural
from irfront.errors import printable
from irfront.ir.node import Node, Value
from irfront.verification.report import Report, _listed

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
    facts["Unchecked"] = markup.lines(list(map(node_line, report.unchecked)), MAX_ROWS)
    if report.reproducer is not None:
        lines = str(report.reproducer).splitlines()
        facts["Reproducer"] = markup.lines(list(map(code, lines)), _MAX_PARTS)
    verdict = chip("passed", GREEN) if report else chip("failed", RED)
    verdict = chip("inconclusive", AMBER) if report.inconclusive else verdict
    notes = (markup.note(text(note)) for note in report.notes[:MAX_ROWS])
    return markup.card(verdict, text(report.summary), markup.facts(facts), *notes)


def cost_html(cost: Cost) -> str:
    """The totals at an example size, and where the MACs are."""
    aliases = Aliases(cost._graph)
    costs = CostTable(cost, aliases)
    rows = [
        (
            f"{text(share.title)} {faint(share.name)}",
            text(format_count(share.macs)),
            text(format_bytes(share.weight_bytes)),
            markup.bar(share.macs / costs.macs, COLOURS[share.family].border),
        )
        for share in costs.by_scope()
    ]
    facts = cost_facts(costs) | {"Symbols": legend_html(aliases)}
    table = markup.table(rows, MAX_ROWS, headings=("NameScope", "MACs", "Weights", "Share"))
    parts = markup.facts(facts), f'<div style="margin-top:8px">{table}</div>'
    return markup.card("Cost", faint(plural(len(cost.nodes), "node")), *parts)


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
    changed = [
        (_like_nodes([change.new for change in changes]), text(describe_changes(changes)))
        for changes in like_changes(diff.changed)
    ]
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
    """A row for each operator that has several nodes, and for each other node with its type."""
    rows = [
        (
            _like_nodes(alike),
            "" if alike[1:] else code(", ".join(str(v.type) for v in alike[0].outputs if v)),
        )
        for alike in like_nodes(nodes)
    ]
    return markup.table(rows, MAX_ROWS)


def _like_nodes(nodes: Sequence[Node]) -> str:
    """One node, or an operator with its count and the names folded away."""
    if len(nodes) == 1:
        return node_line(nodes[0])
    names = markup.lines([code(node.name) for node in nodes], MAX_ROWS)
    return markup.folded(operator_chips(nodes), names)


def _typed(value: Value) -> str:
    return f"{code(value.name)}&ensp;{code(str(value.type))}"


def partition_text(partition: Partition) -> str:
    """A line for each part."""
    lines = []
    for number, (part, supported) in enumerate(zip(partition, partition.supported, strict=True)):
        counts = Counter(node.op.op_type for node in part.nodes).most_common()
        listed = printable(", ".join(f"{count} {name}" for name, count in counts))
        lines.append(f"{number:>3}  {'supported  ' if supported else 'unsupported'}  {listed}")
    return "\n".join(lines)


def report_text(report: Report) -> str:
    """The verdict, and where the results part if they do."""
    tried: dict[str, set[int]] = {}
    for sizes in report.trials:
        for symbol, size in sizes.items():
            tried.setdefault(symbol, set()).add(size)
    spans = {s: dict.fromkeys(map(str, (min(sizes), max(sizes)))) for s, sizes in tried.items()}
    ranges = _listed([f"{symbol}={'..'.join(span)}" for symbol, span in spans.items()])
    details = list(report.problems) or [f"at {s}" for s in [ranges] if s]
    if report.unchecked:
        details.append(f"no trial ran {_listed([node.label for node in report.unchecked])}")
    lines = [report.summary, *(f"  {detail}" for detail in details)]
    if report.departure is not None:
        lines.append(str(report.departure))
    if report.reproducer is not None:
        lines.append(str(report.reproducer))
    return "\n".join([*lines, *(f"Note: {note}" for note in report.notes)])
