"""Why a value or a node cannot be written as StableHLO."""

from collections.abc import Mapping

from irfront import ir, ops
from irfront.errors import quote
from irfront.mlir import syntax
from irfront.ops.opaque import InvalidBranch, Opaque
from irfront.passes.lowering.decompositions.table import built_in_rules, expansion_rules
from irfront.passes.rewriter.rules import RuleIndex

NO_FORMULA = "the size of its result depends on data"


def type_problem(value: ir.Value) -> str | None:
    """Why StableHLO has no type for `value`, ignoring its sizes."""
    if problem := kind_problem(value):
        return problem
    return f"the rank of {quote(value.name)} is unknown" if value.shape is None else None


def kind_problem(value: ir.Value) -> str | None:
    """Why StableHLO has no type for `value`, ignoring its shape."""
    if not isinstance(value.type, ir.TensorType):
        return f"StableHLO has no {type(value.type).__name__.removesuffix('Type').lower()}s"
    if value.dtype == ir.STRING:
        return "StableHLO has no strings"
    if value.dtype not in syntax.ELEMENT_TYPES:
        return f"compilers of StableHLO do not take {ir.dtype_name(value.dtype)}"
    return None


def reason_for(op: ir.Op, given: str) -> str:
    """Why `op` was not lowered. The reason that `lower` has `given` helps only if it has rules."""
    if RuleIndex(built_in_rules()).for_op(op) or expansion_rules(op):
        return given
    if isinstance(op, InvalidBranch):
        return f"its branch is invalid for these sizes: {op.error}"
    if isinstance(op, Opaque):
        return "irfront does not know this operator"
    return "it has no counterpart in StableHLO, and no rule decomposes it"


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
