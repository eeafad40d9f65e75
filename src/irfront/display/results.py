"""Which function shows which result."""

from collections.abc import Callable
from typing import Any

from irfront.analysis.cost import Cost
from irfront.analysis.differences import Diff
from irfront.analysis.partitioning import Partition
from irfront.debugging.comparing import Comparison
from irfront.debugging.tracing import Trace
from irfront.display import changes, costs, debugging, graph_html, result_html
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value
from irfront.verification.report import Report

TEXT: dict[type, Callable[[Any], str]] = {
    Comparison: debugging.comparison_text,
    Cost: costs.cost_text,
    Diff: changes.diff_text,
    Partition: result_html.partition_text,
    Report: result_html.report_text,
    Trace: debugging.trace_text,
}
HTML: dict[type, Callable[[Any], str]] = {
    Comparison: debugging.comparison_html,
    Cost: result_html.cost_html,
    Diff: result_html.diff_html,
    Graph: graph_html.graph_html,
    Node: graph_html.node_html,
    Partition: result_html.partition_html,
    Report: result_html.report_html,
    Trace: debugging.trace_html,
    Value: graph_html.value_html,
}
