"""Why a node cannot be written in an MLIR dialect, said of the user's own node."""

from collections.abc import Mapping

from irfront import ir, ops
from irfront.ops.opaque import InvalidBranch, Opaque
from irfront.passes.lowering.decompositions.table import built_in_rules, expansion_rules
from irfront.passes.rewriter.rules import RuleIndex

NO_FORMULA = "the size of its result depends on data"


def has_rules(op: ir.Op) -> bool:
    """Whether `lower` has a decomposition to try for `op`."""
    return bool(RuleIndex(built_in_rules()).for_op(op) or expansion_rules(op))


def reason_for(op: ir.Op, given: str, dialect: str) -> str:
    """Why `op` was not lowered. The reason that `lower` has `given` helps only if it has rules."""
    if has_rules(op):
        return given
    if isinstance(op, InvalidBranch):
        return f"its branch is invalid for these sizes: {op.error}"
    if isinstance(op, Opaque):
        return "irfront does not know this operator"
    return f"it has no counterpart in {dialect}, and no rule decomposes it"


def at_sources(
    refused: Mapping[ir.Node, str], lowered: ir.Graph, original: ir.Graph
) -> dict[ir.Node, str]:
    """The first reason for each node of `original` that led to a `refused` one, in order."""
    by_name = {node.name: node for node in original.walk()}
    by_origin = {node.origin.nodes: node for node in original.walk()}
    reasons: dict[ir.Node, str] = {}
    for node in filter(refused.__contains__, lowered.walk()):
        source = by_name.get(node.name) or by_origin.get(node.origin.nodes, node)
        reason = refused[node]
        reasons.setdefault(source, _why_no_formula(source) if reason == NO_FORMULA else reason)
    return reasons


def _why_no_formula(node: ir.Node) -> str:
    if isinstance(node.op, ops.If):
        return "its branches differ in shape"
    settings = (value for value in node.inputs[1:] if value)
    if isinstance(node.op, ops.Resize) and all(
        v.known is not None or v.as_sizes() for v in settings
    ):
        return "antialiasing, or a scale that float32 rounds, needs fixed sizes: pin its input's"
    return NO_FORMULA
