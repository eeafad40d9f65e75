"""The results of `trace` and `compare`, as text and as HTML."""

import math
from collections.abc import Sequence

from irfront.analysis.statistics import Statistics
from irfront.debugging.comparing import Comparison
from irfront.debugging.tracing import Trace
from irfront.display import markup
from irfront.display.markup import code, faint, text
from irfront.display.plots import Point, layer_plot
from irfront.display.terminal_text import aligned
from irfront.display.wording import first, plural, shorten
from irfront.errors import quote
from irfront.ir.node import Value

_ROWS = 8
_NAME = 76
_FLOAT16_MAX = 65504


def trace_text(trace: Trace) -> str:
    """What is wrong with the numbers, and the values of the largest magnitude."""
    lines = [_trace_heading(trace), *_trace_findings(trace), *aligned(_largest(trace), _ROWS + 1)]
    return "\n".join(lines)


def trace_html(trace: Trace) -> str:
    """The same, with the largest magnitude in each layer as a plot."""
    computed = [row for row in trace.rows if row["node"] and _is_real(row)]
    points = [Point(_magnitude(trace[row["name"]]), bool(row["nonfinite"])) for row in computed]
    title = "Largest magnitude in each float value; red marks NaN or infinity"
    plot = layer_plot(points, logarithmic=True, limit=(_FLOAT16_MAX, "float16 limit"))
    notes = ["<br>".join(map(text, finding.split("\n"))) for finding in _trace_findings(trace)]
    parts = [*map(markup.note, notes), _figure(plot, title), _table(_largest(trace))]
    return markup.card("Trace", faint(_trace_heading(trace)), *parts)


def comparison_text(comparison: Comparison) -> str:
    """The error at the outputs, and the nodes that add the most."""
    lines = [_comparison_heading(comparison), *_comparison_findings(comparison)]
    return "\n".join([*lines, *aligned(_worst(comparison), _ROWS + 1)])


def comparison_html(comparison: Comparison) -> str:
    """The same, with the signal-to-noise ratio of each layer as a plot."""
    worst = comparison.worst[:3]
    points = [Point(each.snr, name in worst) for name, each in comparison.items() if each.node]
    title = "Signal-to-noise ratio of each value in dB; red marks those that add the most error"
    findings = "<br>".join(map(text, _comparison_findings(comparison)))
    parts = [findings, _figure(layer_plot(points), title), _table(_worst(comparison))]
    return markup.card("Comparison", faint(_comparison_heading(comparison)), *parts)


def describe_source(source: Value) -> str:
    """Where NaN or infinity began."""
    if source.producer is not None:
        return f"at {source.producer.label}, {source.producer.origin}"
    return f"in the {'input' if source.data is None else 'weight'} {quote(source.name)}"


def _trace_heading(trace: Trace) -> str:
    seconds = sum(trace.times.get(node, 0) for node in trace.graph.nodes)
    return f"{plural(len(trace), 'value')} of {plural(len(trace.times), 'node')}, {seconds:.3g} s"


def _trace_findings(trace: Trace) -> list[str]:
    findings = []
    if node := trace.first_nonfinite:
        inputs = [f"  {_name(name)}: {_range(trace[name])}" for name in trace.nonfinite_inputs]
        heading = f"NaN or infinity first appears at {shorten(node.label, 100)}. Its inputs:"
        findings.append("\n".join([heading, *first(inputs, 4)]))
    for name in [v.name for v in trace.graph.outputs if v.name in trace.nonfinite_sources][:3]:
        source = shorten(describe_source(trace.nonfinite_sources[name]), 200)
        findings.append(f"The output {_name(name)} is not finite. That began {source}")
    if names := trace.float16_overflows:
        listed = ", ".join(first(list(map(_name, names)), 5))
        findings.append(f"{plural(len(names), 'value')} would overflow float16: {listed}")
    return findings or ["No node makes NaN or infinity, and every value fits float16."]


def _largest(trace: Trace) -> list[Sequence[str]]:
    rows = [row for row in trace.rows if _is_real(row) and not math.isnan(row["max"])]
    rows.sort(key=lambda row: -_magnitude(trace[row["name"]]))
    numbers = ("min", "max", "mean", "std")
    cells = [
        (
            _name(row["name"]),
            _name(row["op"]),
            *(f"{row[k]:.3g}" for k in numbers),
            f"{row['zeros']:.0%}",
        )
        for row in rows[:_ROWS]
    ]
    return [("Largest values", "From", *numbers, "zeros"), *cells] if cells else []


def _comparison_heading(comparison: Comparison) -> str:
    skipped = f", {len(comparison.skipped):,} not comparable" if comparison.skipped else ""
    return f"{plural(len(comparison), 'shared value')}{skipped}"


def _comparison_findings(comparison: Comparison) -> list[str]:
    outputs = [
        (v.name, comparison[v.name]) for v in comparison.graph.outputs if v.name in comparison
    ]
    lines = [
        f"Output {_name(name)}: largest error {each.max_error:.3g}, SNR {each.snr:.1f} dB"
        for name, each in outputs
    ]
    return first(lines, 4)


def _worst(comparison: Comparison) -> list[Sequence[str]]:
    deviations = ((name, comparison[name]) for name in comparison.worst[:_ROWS])
    cells = [
        (
            _name(name),
            _name(each.node.op.op_type),
            f"{each.added_error:.2g}",
            f"{each.snr:.1f}",
            f"{each.max_error:.3g}",
        )
        for name, each in deviations
        if each.node
    ]
    headings = ("Most error added at", "From", "added", "SNR in dB", "largest error")
    return [headings, *cells] if cells else []


def _is_real(row: dict[str, str]) -> bool:
    return row["type"].startswith(("f", "bf"))


def _magnitude(each: Statistics) -> float:
    return max(abs(each.min), abs(each.max))


def _range(each: Statistics) -> str:
    infinite = f", {each.nonfinite:,} not finite" if each.nonfinite else ""
    zeros = round(each.zeros * each.count)
    return f"{each.min:.4g} to {each.max:.4g}, {plural(zeros, 'zero')}{infinite}"


def _name(name: str) -> str:
    return shorten(name, _NAME)


def _table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[code(row[0]), *map(text, row[1:])] for row in rows[1:]]
    return markup.table(cells, _ROWS, headings=rows[0]) if rows else ""


def _figure(svg: str, title: str) -> str:
    return f"<div>{faint(title)}</div><div>{markup.image(svg, title)}</div>" if svg else ""
