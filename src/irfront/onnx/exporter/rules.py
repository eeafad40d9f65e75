"""Applies the export's rules cheaply, and widens the element types that an opset lacks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from attrs import evolve

from irfront import ops
from irfront.errors import NotApplicable
from irfront.ir.builder import Builder
from irfront.ir.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    INT32,
    INTEGERS,
    UINT8,
    DType,
)
from irfront.ir.fields import field_types, is_dtype_field
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.term import Term
from irfront.ir.types import TensorType
from irfront.onnx import opsets
from irfront.passes.lowering.decompositions.control import if_as_taken_branch
from irfront.passes.rewriter.rewriting import Extension, Rewriter
from irfront.passes.rewriter.rules import Replacement, Rule, RuleIndex, rule
from irfront.symbolic.dims import SizeOverflow
from irfront.symbolic.facts import using


def apply_rules(graph: Graph, rules: RuleIndex, *extensions: type[Extension]) -> Graph:
    """`graph` rewritten by `rules`, or `graph` itself if none of them applies."""
    dry_run = _DryRun(graph)
    if any(dry_run.applies(rule, node) for node in graph.walk() for rule in rules.for_op(node.op)):
        return Rewriter(graph, rules, *extensions).run()
    return graph


class _Emitted(Exception):
    """A rule emitted a node."""


class _DryRun(Builder):
    """Finds out whether a rule applies by stopping it at its first node, with no rebuild."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.facts.assume(graph.constraints)

    def applies(self, rule: Rule, node: Node) -> bool:
        with using(self.facts):
            try:
                return rule(self, node) is not None
            except (NotApplicable, SizeOverflow):
                return False
            except _Emitted:
                return True

    def emit_many(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _Emitted

    tensor_with_size = inline = emit_many


_HALVES = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32}


def legalization_rules(is_legal: Callable[[Node], bool]) -> tuple[Rule, ...]:
    """The rules to try on nodes that fail `is_legal`, before the decompositions."""

    @rule(Op)
    def in_wider_type(b: Builder, node: Node) -> Replacement:
        wider = _wider_types(node.op)
        values = [value for value in (*node.inputs, *node.outputs) if value is not None]
        if not all(isinstance(value.type, TensorType) for value in values):
            return None
        inputs, outputs = _retyped(node.inputs, wider), _retyped(node.outputs, wider)
        helps = is_legal(evolve(node, inputs=inputs, outputs=outputs))
        return emit_retyped(b, node, wider) if helps else None

    return (*opsets.RULES, if_as_taken_branch, in_wider_type)


def _wider_types(op: Op) -> dict[DType, DType]:
    """For each narrow element type, a wider one in which `op` gives the same result."""
    if isinstance(op, ops.Range) and op.stash_type == FLOAT32:
        return dict(_HALVES)
    if op.bodies or not op.is_pure or any(map(is_dtype_field, field_types(type(op)).values())):
        return {}
    wider = dict(_HALVES)
    if isinstance(op, ops.Add | ops.Sub | ops.Mul | ops.Div):
        wider |= {dtype: INT32 for dtype in INTEGERS if dtype.itemsize < 4}
    if isinstance(op, ops.ReduceMax | ops.ReduceMin):
        wider[BOOL] = UINT8
    return wider


def _retyped(values: Sequence[Value | None], wider: dict[DType, DType]) -> tuple[Value | None, ...]:
    return tuple(
        v and evolve(v, type=TensorType(wider.get(v.dtype, v.dtype), v.shape)) for v in values
    )


def emit_retyped(
    b: Builder, node: Node, others: Mapping[DType, DType], *, skip: int = 0
) -> list[Value | None] | None:
    """`node` between casts, if an input but the first `skip` has an element type in `others`."""
    kept, operands = node.inputs[:skip], node.inputs[skip:]
    if not any(value and value.dtype in others for value in operands):
        return None
    cast = [v and Term(b, v).cast(others.get(v.dtype, v.dtype)).value for v in operands]
    results = b.emit_many(node.op, *kept, *cast, outputs=len(node.outputs))
    pairs = zip(node.outputs, results, strict=True)
    return [old and Term(b, new).cast(old.dtype).value for old, new in pairs]
