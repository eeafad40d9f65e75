"""The description of each result, from which both its text and its HTML are made.

To show a new kind of result, derive its class from `Result` and register a function here.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import singledispatch
from typing import TypeVar

from irfront import ir
from irfront.analysis.cost import Cost
from irfront.analysis.differences import Change, Diff
from irfront.analysis.memory import MemoryPlan
from irfront.display import charts, values
from irfront.display import description as d
from irfront.display.aliases import Aliases
from irfront.display.colours import AMBER, COLOURS, GREEN, GREY, RED
from irfront.display.costs import CostTable, operator_chip, operator_counts
from irfront.display.pictures.drawing import NoGraphviz, overview
from irfront.display.summary import Summary
from irfront.display.wording import first, format_bytes, operator_name, plural, shorten
from irfront.errors import Error, quote
from irfront.passes.partition.partitioning import Partition
from irfront.passes.rewriter.remarks import Remark, Remarks
from irfront.verification.compare import Comparison
from irfront.verification.report import Report
from irfront.verification.statistics import Statistics
from irfront.verification.trace import Trace

T = TypeVar("T")

_TOP_ROWS = 8
_MAX_LISTED = 7
_NAME_LENGTH = 76
_MIN_GROUP = 3
_MAX_RULES = 24
_MAX_REASONS = 16
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')
_FLOAT16_MAX = 65504


@singledispatch
def describe(subject: object) -> d.Description:
    """What there is to show of a graph, a node, a value or a result."""
    raise TypeError(f"no description is registered for {type(subject).__name__}")


# Graphs, nodes and values


@describe.register
def _summary(summary: Summary) -> d.Description:
    return d.Description(summary.title, summary.subtitle(), summary.parts())


@describe.register
def _graph(graph: ir.Graph) -> d.Description:
    summary = Summary(graph)
    # Drawn first, so that the summary's legend covers the aliases in the picture.
    try:
        picture, notes = overview(graph, summary.aliases).svg, []
    except NoGraphviz as error:
        picture, notes = "", [d.Note(str(error))]
    return d.Description(summary.title, summary.subtitle(), [*summary.parts(), *notes], picture)


@describe.register(ir.Node)
def _node(node: ir.Node) -> d.Description:
    name_of = ir.signature(type(node.op)).input_name
    inputs = [(d.faint(name_of(k)), *_value_cells(value)) for k, value in enumerate(node.inputs)]
    attributes = [d.code(f"{name}={text}") for name, text in ir.format_attributes(node.op).items()]
    bodies = [(d.code(name), plural(len(b.nodes), "node")) for name, b in node.op.bodies.items()]
    facts = d.Facts(
        {
            "Inputs": d.Table(inputs),
            "Outputs": d.Table(list(map(_value_cells, node.outputs))),
            "Attributes": d.Lines(attributes),
            "Subgraphs": d.Lines(bodies),
            "Origin": str(node.origin),
            "Doc": ir.PathCutter([node])(node.origin.doc),
        }
    )
    return d.Description(operator_name(node.op), node.name, [facts])


@describe.register
def _value(value: ir.Value) -> d.Description:
    node = value.producer
    facts: dict[str, d.Content] = {
        "Type": d.code(str(value.type)),
        "Producer": (operator_chip(node.op), d.code(node.name)) if node else "",
        "Size": "" if value.data is None else format_bytes(value.data.nbytes),
        "Entries": d.code(values.format_entries(value) or ""),
    }
    role = "value" if node else "input" if value.data is None else "constant"
    return d.Description(value.name, role, [d.Facts(facts | _weight_facts(value))])


def _weight_facts(value: ir.Value) -> dict[str, d.Content]:
    if value.data is None:
        return {}
    if value.data.nbytes > values.MAX_BYTES:
        return {"Range": d.faint(f"not read, as it is over {format_bytes(values.MAX_BYTES)}")}
    try:
        found = values.weight_statistics(value.data)
    except Error as error:  # Its file may be gone.
        return {"Range": d.faint(ir.PathCutter()(str(error)))}
    if found is None:
        return {}
    histogram = d.Figure(charts.histogram(found.histogram))
    return {"Range": d.code(values.format_range(found)), "Histogram": histogram}


def _value_cells(value: ir.Value | None) -> tuple[d.Content, ...]:
    if value is None:
        return d.faint("omitted"), "", ""
    entries = values.format_entries(value)
    remark = d.code(f"= {entries}") if entries else d.faint("constant" if value.data else "")
    return d.code(value.name), d.code(str(value.type)), remark


# remarks, cost, plan_memory, partition and diff


@describe.register
def _remarks(log: Remarks) -> d.Description:
    applied: dict[str, list[ir.Node]] = {}
    declined: dict[tuple[str, str, str], list[Remark]] = {}
    for remark in log:
        if remark.applied:
            applied.setdefault(remark.rule, []).append(remark.node)
        else:  # Reasons that differ only in the names that they quote are one.
            kind = remark.rule, remark.node.op.op_type, _QUOTED.sub("", remark.reason)
            declined.setdefault(kind, []).append(remark)
    rules = sorted(applied, key=lambda rule: -len(applied[rule]))
    counts = first([f"{rule} {len(applied[rule]):,}" for rule in rules], _MAX_RULES)
    # Where a later rule took the node, a refusal matters less.
    replaced = {node for nodes in applied.values() for node in nodes}
    groups = sorted(declined.values(), key=lambda g: (g[0].node in replaced, -len(g)))
    reasons = [
        f"{g[0].rule} on {shorten(_label([r.node for r in g]), 120)}: {shorten(g[0].reason, 300)}"
        for g in groups
    ]
    total = sum(map(len, applied.values()))
    parts = [
        d.Note("Applied", [d.Items(counts)], GREEN) if applied else "",
        d.Note("Declined", first(reasons, _MAX_REASONS)) if declined else "",
    ]
    return d.Description("Remarks", f"{total:,} applied, {len(log) - total:,} declined", parts)


@describe.register
def _cost(cost: Cost) -> d.Description:
    aliases = Aliases(cost.graph)
    facts = CostTable(cost, aliases).facts(in_detail=True)
    return d.Description("Cost", "", [d.Facts(facts | {"Symbols": aliases.legend_table()})])


@describe.register
def _memory_plan(plan: MemoryPlan) -> d.Description:
    blocks = []
    for each in plan.allocations:
        colour = GREY if each.first < 0 else COLOURS[plan.nodes[each.first].op.family].border
        high = each.offset + each.size
        blocks.append(charts.Block(each.first, each.last, each.offset, high, colour))
    caption = f"{plural(len(plan.nodes), 'node')}, in the order of the run"
    facts: dict[str, d.Content] = {
        "Arena": (d.strong(format_bytes(plan.size)), d.faint(f"({plan.size:,} bytes)")),
        "Live at most": format_bytes(plan.live_bytes),
        "Values": f"{len(plan.offsets):,} in {plural(len(blocks), 'allocation')}",
    }
    chart = d.Figure(charts.block_chart(blocks, format_bytes, caption), "Offsets over time")
    return d.Description("Memory plan", "", [d.Facts(facts), chart])


@describe.register
def _partition(partition: Partition) -> d.Description:
    rows: list[Sequence[d.Content]] = []
    for number, part in enumerate(partition):
        is_supported = partition.supported[number]
        verdict = d.Chip("supported", GREEN) if is_supported else d.Chip("unsupported", RED)
        outputs = d.Table([(d.code(v.name), d.code(str(v.type))) for v in part.outputs])
        details = d.Details(plural(len(part.outputs), "output"), outputs)
        rows.append((str(number), verdict, (operator_counts(part.nodes), details)))
    counts = f"{plural(len(partition), 'part')}, {sum(partition.supported):,} supported"
    return d.Description("Partition", counts, [d.Table(rows, numeric=1)])


@describe.register
def _diff(diff: Diff) -> d.Description:
    def lines(sign: d.Chip, nodes: Sequence[ir.Node]) -> d.Lines:
        groups = _grouped(nodes, lambda node: operator_name(node.op))
        texts = ((_label(g), _names(g)) if g[1:] else d.code(ir.format_node(g[0])) for g in groups)
        return d.Lines([(sign, text) for text in texts])

    changed: list[d.Content] = []
    for changes in _grouped(diff.changed, lambda c: (operator_name(c.new.op), c.details)):
        nodes = [change.new for change in changes]
        text = f"{_label(nodes)}: {change_text(changes)}"
        changed.append((d.Chip("~", AMBER), text, _names(nodes)))
    interface = d.Lines([(d.Chip("!", AMBER), line) for line in diff.interface])
    removed, added = lines(d.Chip("-", RED), diff.removed), lines(d.Chip("+", GREEN), diff.added)
    return d.Description("Diff", "", [interface, removed, added, d.Lines(changed), diff.summary])


def change_text(changes: Sequence[Change]) -> str:
    """The details that `changes` share, and the largest difference in their weights."""
    errors = [change.weight_error for change in changes if change.weight_error is not None]
    amount = f" (weights differ by up to {max(errors):.3g})" if errors else ""
    return "; ".join(changes[0].details) + amount


def _label(nodes: Sequence[ir.Node]) -> str:
    if len(nodes) == 1:
        return nodes[0].label
    return f"{len(nodes):,} x {nodes[0].op.op_type}, such as {quote(nodes[0].name)}"


def _names(nodes: Sequence[ir.Node]) -> d.Content:
    return d.Details("names", d.Lines([d.code(node.name) for node in nodes])) if nodes[1:] else ""


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Items with equal keys together, the most frequent first. One or two stay on their own."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    large = sorted((g for g in groups.values() if len(g) >= _MIN_GROUP), key=lambda g: -len(g))
    return large + [[item] for g in groups.values() if len(g) < _MIN_GROUP for item in g]


# verify, trace and compare


@describe.register
def _report(report: Report) -> d.Description:
    verdict = d.Chip("passed", GREEN) if report else d.Chip("failed", RED)
    verdict = d.Chip("inconclusive", AMBER) if report.inconclusive else verdict
    details = [line for problem in report.problems for line in problem.split("\n")]
    if not details and (ranges := _size_ranges(report)):
        details.append(f"at {_listed(ranges)}")
    if report.feed_kinds:
        details.append(_feeds_used(report))
    if total := report.sites + report.skipped_sites:
        count = f"{report.sites:,} of {total:,}" if report.skipped_sites else f"{total:,}"
        details.append(f"and at {count} changed site{'s' * (total > 1)}, run alone")
    if report.unchecked:
        details.append(f"no trial ran {_listed([node.label for node in report.unchecked])}")
    parts: list[d.Content] = [d.Note(report.summary, details, verdict.colour)]
    for finding in filter(None, (report.departure, report.reproducer)):
        statement, *lines = str(finding).split("\n")
        parts.append(d.Note(statement, [d.code(line.removeprefix("  ")) for line in lines], RED))
    parts.append(d.Lines([d.Note(f"Note: {note}") for note in report.notes]))
    sizes = (", ".join(f"{name}={n}" for name, n in trial.items()) for trial in report.trials)
    parts.append(d.Details("Sizes tried", d.Lines(list(map(d.code, dict.fromkeys(sizes))))))
    return d.Description(verdict, "", parts)


def _feeds_used(report: Report) -> str:
    """The kinds of feeds: of all runs, or of the one in which the results differ."""
    kinds = Counter(report.feed_kinds if report or report.inconclusive else report.feed_kinds[-1:])
    phrases = ["your feeds"] if kinds.pop("given", 0) else []
    if kinds:
        counted = (f"{n} {kind}" if len(kinds) > 1 else kind for kind, n in kinds.items())
        sets = " sets of" if len(kinds) > 1 else ""
        phrases.append(f"{' and '.join(counted)}{sets} generated feeds")
    return f"on {' and '.join(phrases)}"


def _size_ranges(report: Report) -> list[str]:
    """The range of each symbol over all trials, as `batch=1..5`."""
    tried: dict[str, set[int]] = {}
    for trial in report.trials:
        for symbol, size in trial.items():
            tried.setdefault(symbol, set()).add(size)
    ends = {symbol: sorted({min(sizes), max(sizes)}) for symbol, sizes in tried.items()}
    return [f"{symbol}={'..'.join(map(str, sizes))}" for symbol, sizes in ends.items()]


@describe.register
def _trace(trace: Trace) -> d.Description:
    floats = [row for row in trace.rows if row["type"].startswith(("f", "bf"))]
    points = [
        charts.Point(_magnitude(trace[row["name"]]), bool(row["nonfinite"])) for row in floats
    ]
    chart = d.Figure(
        charts.line_chart(points, logarithmic=True, limit=(_FLOAT16_MAX, "float16 limit")),
        "Largest magnitude in each float input, weight and result; red marks NaN or infinity",
    )
    finite = (row for row in floats if not math.isnan(row["max"]))
    numbers = ("min", "max", "mean", "std")
    rows: list[Sequence[d.Content]] = [
        (
            d.code(_short(row["name"])),
            _short(row["op"]),
            *(f"{row[number]:.3g}" for number in numbers),
            f"{row['zeros']:.0%}",
        )
        for row in sorted(finite, key=lambda row: -_magnitude(trace[row["name"]]))[:_TOP_ROWS]
    ]
    table = d.Table(rows, ("Largest values", "From", *numbers, "zeros"))
    all_clear = d.Note("No node makes NaN or infinity, and every value fits float16.", (), GREEN)
    findings = list(_trace_findings(trace)) or [all_clear]
    seconds = sum(trace.times.get(node, 0) for node in trace.graph.nodes)
    counts = f"{plural(len(trace), 'value')} of {plural(len(trace.times), 'node')}, {seconds:.3g} s"
    return d.Description("Trace", counts, [*findings, chart, table])


def _trace_findings(trace: Trace) -> Iterator[d.Note]:
    if node := trace.first_nonfinite:
        inputs = [f"{_short(name)}: {_range(trace[name])}" for name in trace.nonfinite_inputs]
        statement = f"NaN or infinity first appears at {shorten(node.label, 100)}. Its inputs:"
        yield d.Note(statement, first(inputs, 4))
    for name in [v.name for v in trace.graph.outputs if v.name in trace.nonfinite_sources][:3]:
        source = shorten(describe_source(trace.nonfinite_sources[name]), 200)
        yield d.Note(f"The output {_short(name)} is not finite. That began {source}")
    if names := trace.float16_overflows:
        listed = _listed(list(map(_short, names)))
        yield d.Note(f"{plural(len(names), 'value')} would overflow float16: {listed}")


def describe_source(source: ir.Value) -> str:
    """Where NaN or infinity began."""
    if source.producer is not None:
        return f"at {source.producer.label}, {source.producer.origin}"
    return f"in the {'input' if source.data is None else 'weight'} {quote(source.name)}"


@describe.register
def _comparison(comparison: Comparison) -> d.Description:
    outputs = [
        f"Output {_short(v.name)}: largest error {each.max_error:.3g}, SNR {each.snr:.1f} dB"
        for v in comparison.graph.outputs
        if v.name in comparison and (each := comparison[v.name])
    ]
    worst = comparison.worst[:_TOP_ROWS]
    points = [charts.Point(e.snr, name in worst[:3]) for name, e in comparison.items() if e.node]
    chart = d.Figure(
        charts.line_chart(points),
        "Signal-to-noise ratio of each value in dB; red marks those that add the most error",
    )
    rows = [
        (
            d.code(_short(name)),
            _short(each.node.op.op_type),
            f"{each.added_error:.2g}",
            f"{each.snr:.1f}",
            f"{each.max_error:.3g}",
        )
        for name in worst
        if (each := comparison[name]).node
    ]
    table = d.Table(rows, ("Most error added at", "From", "added", "SNR in dB", "largest error"))
    skipped = f", {len(comparison.skipped):,} not comparable" if comparison.skipped else ""
    counts = plural(len(comparison), "shared value") + skipped
    return d.Description("Comparison", counts, [d.Lines(first(outputs, 4)), chart, table])


def _magnitude(found: Statistics) -> float:
    return max(abs(found.min), abs(found.max))


def _range(found: Statistics) -> str:
    nonfinite = f", {found.nonfinite:,} not finite" if found.nonfinite else ""
    zeros = round(found.zeros * found.count)
    return f"{found.min:.4g} to {found.max:.4g}, {plural(zeros, 'zero')}{nonfinite}"


def _short(name: str) -> str:
    return shorten(name, _NAME_LENGTH)


def _listed(items: Sequence[str]) -> str:
    return ", ".join(first(items, _MAX_LISTED))
