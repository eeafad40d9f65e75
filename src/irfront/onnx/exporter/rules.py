"""Applies the export's rules cheaply, and widens the element types that an opset lacks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.onnx import opsets
from irfront.passes.lowering.decompositions.control import if_as_taken_branch
from irfront.passes.rewriter.rewriting import Extension, Rewriter
from irfront.passes.rewriter.rules import Replacement, Rule, RuleIndex, rule


def apply_rules(graph: ir.Graph, rules: RuleIndex, *extensions: type[Extension]) -> ir.Graph:
    """`graph` rewritten by `rules`, or `graph` itself if none of them applies."""
    dry_run = _DryRun(graph)
    if any(dry_run.applies(rule, node) for node in graph.walk() for rule in rules.for_op(node.op)):
        return Rewriter(graph, rules, *extensions).run()
    return graph


class _Emitted(Exception):
    """A rule emitted a node."""


class _DryRun(ir.Builder):
    """Finds out whether a rule applies by stopping it at its first node, with no rebuild."""

    def __init__(self, graph: ir.Graph) -> None:
        super().__init__()
        self.facts.assume(graph.constraints)

    def applies(self, rule: Rule, node: ir.Node) -> bool:
        with symbolic.using(self.facts):
            try:
                return rule(self, node) is not None
            except (NotApplicable, symbolic.SizeOverflow):
                return False
            except _Emitted:
                return True

    def emit_many(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _Emitted

    tensor_with_size = inline = emit_many


_HALVES = {ir.FLOAT16: ir.FLOAT32, ir.BFLOAT16: ir.FLOAT32}


def legalization_rules(is_legal: Callable[[ir.Node], bool]) -> tuple[Rule, ...]:
    """The rules to try on nodes that fail `is_legal`, before the decompositions."""

    @rule(ir.Op)
    def in_wider_type(b: ir.Builder, node: ir.Node) -> Replacement:
        wider = _wider_types(node.op)
        values = [value for value in (*node.inputs, *node.outputs) if value is not None]
        if not all(isinstance(value.type, ir.TensorType) for value in values):
            return None
        inputs, outputs = _retyped(node.inputs, wider), _retyped(node.outputs, wider)
        helps = is_legal(evolve(node, inputs=inputs, outputs=outputs))
        return emit_retyped(b, node, wider) if helps else None

    return (*opsets.RULES, if_as_taken_branch, in_wider_type)


def _wider_types(op: ir.Op) -> dict[ir.DType, ir.DType]:
    """For each narrow element type, a wider one in which `op` gives the same result."""
    if isinstance(op, ops.Range) and op.stash_type == ir.FLOAT32:
        return dict(_HALVES)
    if (
        op.bodies
        or not op.is_pure
        or any(map(ir.is_dtype_field, ir.field_types(type(op)).values()))
    ):
        return {}
    wider = dict(_HALVES)
    if isinstance(op, ops.Add | ops.Sub | ops.Mul | ops.Div):
        wider |= {dtype: ir.INT32 for dtype in ir.INTEGERS if dtype.itemsize < 4}
    if isinstance(op, ops.ReduceMax | ops.ReduceMin):
        wider[ir.BOOL] = ir.UINT8
    return wider


def _retyped(
    values: Sequence[ir.Value | None], wider: dict[ir.DType, ir.DType]
) -> tuple[ir.Value | None, ...]:
    return tuple(
        v and evolve(v, type=ir.TensorType(wider.get(v.dtype, v.dtype), v.shape)) for v in values
    )


def emit_retyped(
    b: ir.Builder, node: ir.Node, others: Mapping[ir.DType, ir.DType], *, skip: int = 0
) -> list[ir.Value | None] | None:
    """`node` between casts, if an input but the first `skip` has an element type in `others`."""
    kept, operands = node.inputs[:skip], node.inputs[skip:]
    if not any(value and value.dtype in others for value in operands):
        return None
    cast = [v and ir.Term(b, v).cast(others.get(v.dtype, v.dtype)).value for v in operands]
    results = b.emit_many(node.op, *kept, *cast, outputs=len(node.outputs))
    pairs = zip(node.outputs, results, strict=True)
    return [old and ir.Term(b, new).cast(old.dtype).value for old, new in pairs]
