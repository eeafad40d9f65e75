"""Rewrites a graph until an opset has all of its nodes, and runtimes read them rightly."""

from collections.abc import Callable, Sequence
from typing import Any

from irfront import ops
from irfront.errors import ExportError
from irfront.ir.builder import Builder
from irfront.ir.graph import Graph
from irfront.ir.node import Node
from irfront.ir.op import registry
from irfront.ir.printer import format_reasons
from irfront.onnx.exporter.fallbacks import fallbacks
from irfront.onnx.exporter.opsets import OLDEST_OPSET, Target, with_other_domains
from irfront.onnx.exporter.respellings import RESPELLINGS
from irfront.onnx.exporter.runtime_workarounds import made_portable
from irfront.onnx.exporter.spelling import Speller
from irfront.onnx.operators import NEWEST_OPSETS
from irfront.passes.driver.rewriting import rewrite
from irfront.passes.driver.rules import Replacement, Rule
from irfront.passes.lowering.lowering import LoweringError, lower

_NEWEST = NEWEST_OPSETS[""]


def fit(graph: Graph, opset: int | None) -> tuple[Graph, Target]:
    """`graph` in a form that can be written, and the opsets to write it at."""
    own = graph.metadata.opsets.get("", OLDEST_OPSET)
    target = Target({"": opset or min(max(own, OLDEST_OPSET), _NEWEST)}, Speller())
    graph = made_portable(graph)
    if target.misfits(graph):
        if opset is None:
            graph, target = _at_lowest_opset(graph, target)
        graph = _respelled(graph, target)
        if target.misfits(graph):
            # Each of the two kinds of rewriting may leave work for the other.
            graph = _lowered(graph, lambda node: not target.lack(node))
            graph = _lowered(made_portable(graph), lambda node: not target.lack(node))
    complete = with_other_domains(target, graph)
    if misfits := complete.misfits(graph):
        raise _refusal(misfits, complete)
    return graph, complete


def _at_lowest_opset(graph: Graph, target: Target) -> tuple[Graph, Target]:
    """The first opset from that of `target` on at which no node has to be decomposed."""
    opsets = range(target.opsets[""], _NEWEST + 1)

    def has_an_opset(node: Node) -> bool:
        return target.first_fitting([node], "", opsets) is not None

    if not all(map(has_an_opset, target.misfits(graph))):
        graph = made_portable(_lowered(graph, has_an_opset))
    nodes = list(filter(has_an_opset, _respelled(graph, target).walk()))
    return graph, target.with_opset("", target.first_fitting(nodes, "", opsets) or opsets.start)


def _respelled(graph: Graph, target: Target) -> Graph:
    roots = tuple(root for rule in RESPELLINGS for root in rule.roots)
    if not any(isinstance(node.op, roots) for node in target.misfits(graph)):
        return graph
    return rewrite(graph, [_only_for_misfits(rule, target) for rule in RESPELLINGS])


def _only_for_misfits(rule: Rule, target: Target) -> Rule:
    def replace(b: Builder, node: Node[Any]) -> Replacement:
        return rule(b, node) if target.lack(node) else None

    return Rule(rule.name, rule.roots, replace)


def _lowered(graph: Graph, fits: Callable[[Node], bool]) -> Graph:
    """`graph` with as many of its nodes fitting as the rules can manage."""
    if all(map(fits, graph.walk())):
        return graph
    classes = {*registry.values(), *(type(node.op) for node in graph.walk())}
    try:
        return lower(graph, dict.fromkeys(classes, fits), fallbacks(fits))
    except LoweringError as error:
        return error.graph


def _refusal(misfits: Sequence[Node], target: Target) -> ExportError:
    # An invalid branch is left out, since its If is listed.
    listed = (node for node in misfits if not isinstance(node.op, ops.InvalidBranch))
    lines = [f"opset {target.opsets['']} cannot express these nodes, and no rule replaces them"]
    lines += format_reasons((node, target.lack(node)) for node in listed)
    enough = target.first_fitting(misfits, "", range(OLDEST_OPSET, _NEWEST + 1))
    is_cure = enough is not None and enough != target.opsets[""]
    return ExportError("\n  ".join(lines) + (f"\nOpset {enough} has them." if is_cure else ""))
