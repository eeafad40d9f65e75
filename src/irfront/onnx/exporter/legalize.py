"""Chooses the opsets of the file, and lowers the nodes that they lack."""

from collections.abc import Callable, Sequence

from attrs import evolve

from irfront import ir, ops
from irfront.errors import ExportError
from irfront.onnx.composites import INTEGER_POOL_RULES
from irfront.onnx.exporter import checker
from irfront.onnx.exporter.functions import with_function_calls
from irfront.onnx.exporter.rules import apply_rules, legalization_rules
from irfront.onnx.exporter.target import Target, opaque_operators
from irfront.onnx.guards import with_guards
from irfront.onnx.operators import normal_domain
from irfront.onnx.opsets import CHEAP_RULES
from irfront.onnx.versions import NEWER_ONNX, NEWEST_OPSETS, ONNX_IS_OLDER
from irfront.passes.lowering.lowering import LoweringError, lower
from irfront.passes.rewriter.rewriting import rewrite, with_built_in_classes
from irfront.passes.rewriter.rules import Rule, RuleIndex

OPSETS = range(13, NEWEST_OPSETS[""] + 1)
"""The opsets of the default domain that can be written."""


def legalize(graph: ir.Graph, opset: int | None, extra: Sequence[Rule]) -> tuple[ir.Graph, Target]:
    """`graph` in a form that can be written, and the opsets to write it at.

    The `extra` rules are applied to all nodes, including those that legalization makes.
    """
    fixes = RuleIndex((*INTEGER_POOL_RULES, *extra, *checker.RULES))
    graph, target = _legalized(with_function_calls(with_built_in_classes(graph)), opset, fixes)
    # Guards come last, since legalization may rely on requirements too.
    guarded = with_guards(graph)
    return (graph, target) if guarded is graph else _legalized(guarded, opset, RuleIndex(()))


def _legalized(graph: ir.Graph, opset: int | None, fixes: RuleIndex) -> tuple[ir.Graph, Target]:
    own = graph.metadata.opsets.get("", OPSETS[0])
    target = Target({"": opset or min(max(own, OPSETS[0]), OPSETS[-1])})
    graph = apply_rules(graph, fixes)
    if was_illegal := target.illegal_nodes(graph):
        if opset is None:
            graph, target = _with_lowest_opset(graph, target, fixes)
        graph = _lowered(
            _with_cheap_rules(graph, target), lambda n: not target.why_illegal(n), fixes
        )
    complete = _with_other_domains(target, graph)
    if (was_illegal or complete is not target) and (illegal := complete.illegal_nodes(graph)):
        raise _export_error(illegal, complete)
    return evolve(graph, metadata=evolve(graph.metadata, opsets=complete.opsets)), complete


def opsets_needed(graph: ir.Graph, opset: int) -> dict[ir.Node, int | None]:
    """For each node that `opset` lacks, the first later opset that has it."""
    target, later = Target({"": opset}), range(opset, OPSETS.stop)
    return {node: target.first_opset([node], "", later) for node in target.illegal_nodes(graph)}


def _with_lowest_opset(
    graph: ir.Graph, target: Target, fixes: RuleIndex
) -> tuple[ir.Graph, Target]:
    """The first opset from that of `target` on at which no node has to be decomposed."""
    opsets = range(target.opsets[""], OPSETS.stop)

    def has_an_opset(node: ir.Node) -> bool:
        return target.first_opset([node], "", opsets) is not None

    if not all(map(has_an_opset, target.illegal_nodes(graph))):
        graph = _lowered(graph, has_an_opset, fixes)
    nodes = list(filter(has_an_opset, _with_cheap_rules(graph, target).walk()))
    return graph, target.with_opset("", target.first_opset(nodes, "", opsets) or opsets.start)


def _with_other_domains(target: Target, graph: ir.Graph) -> Target:
    """`target` with an opset for each other domain in `graph`: if possible, the model's own."""
    users: dict[str, list[ir.Node]] = {}
    own = dict(graph.metadata.opsets)
    for node in graph.walk():
        if node.op.domain:
            users.setdefault(normal_domain(node.op.domain), []).append(node)
        if isinstance(node.op, (ops.Opaque, ops.InvalidBranch)):
            for domain, _, opset in dict.fromkeys(opaque_operators(node.op)):
                users.setdefault(domain, []).append(node)
                own.setdefault(domain, opset)
    users.pop("", None)
    for domain, nodes in users.items():
        first = own.get(domain, 1)
        opsets = [first]
        if domain in NEWEST_OPSETS:
            opsets += [*range(first + 1, NEWEST_OPSETS[domain] + 1), *range(first - 1, 0, -1)]
        target = target.with_opset(domain, target.first_opset(nodes, domain, opsets) or first)
    return target


def _with_cheap_rules(graph: ir.Graph, target: Target) -> ir.Graph:
    def if_illegal(rule: Rule) -> Rule:
        return evolve(rule, function=lambda b, n: rule(b, n) if target.why_illegal(n) else None)

    rules = RuleIndex(map(if_illegal, CHEAP_RULES))
    has_work = any(rules.for_op(node.op) and target.why_illegal(node) for node in graph.walk())
    return rewrite(graph, rules.rules) if has_work else graph


def _lowered(graph: ir.Graph, is_legal: Callable[[ir.Node], bool], fixes: RuleIndex) -> ir.Graph:
    """`graph` with its illegal nodes lowered, except for those that no rule can lower."""

    def lower_once(graph: ir.Graph) -> ir.Graph:
        try:
            return lower(
                graph, {ir.Op: is_legal, ops.Identity: is_legal}, legalization_rules(is_legal)
            )
        except LoweringError as error:
            return error.graph

    if all(map(is_legal, graph.walk())):
        return graph
    # Lowering can emit nodes that need a fix, and a fix can emit nodes that need lowering.
    graph = apply_rules(lower_once(graph), fixes)
    return graph if all(map(is_legal, graph.walk())) else lower_once(graph)


def _export_error(illegal: Sequence[ir.Node], target: Target) -> ExportError:
    # An invalid branch is left out, since its If is listed.
    listed = (node for node in illegal if not isinstance(node.op, ops.InvalidBranch))
    lines = [f"opset {target.opsets['']} cannot express these nodes, and no rule replaces them"]
    lines += ir.format_reasons((node, target.why_illegal(node)) for node in listed)
    enough = target.first_opset(illegal, "", OPSETS)
    advice = ""
    if enough is None and ONNX_IS_OLDER:
        advice = f"\nAn opset after {OPSETS[-1]} may have them, and needs {NEWER_ONNX}."
    elif enough not in (None, target.opsets[""]):
        advice = f"\nOpset {enough} has them."
    return ExportError("\n  ".join(lines) + advice)
