"""Rules that only an export to an older opset needs, which come before the decompositions."""

from collections.abc import Callable, Sequence

from attrs import evolve

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, INTEGERS, UINT8, DType
from irfront.ir.fields import field_types, is_dtype_field
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.types import TensorType
from irfront.onnx.exporter.respellings import RESPELLINGS
from irfront.onnx.exporter.runtime_workarounds.element_types import emit_retyped
from irfront.onnx.exporter.runtime_workarounds.windows import without_ceil_mode, without_dilations
from irfront.ops.dsl.terms import Term, concat
from irfront.passes.driver.rules import Replacement, Rule, formula, rule
from irfront.passes.lowering.decompositions.control import if_as_taken_branch

_HALVES = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32}


@formula(ops.Reshape)
def reshape_copying_zeros(op: ops.Reshape, x: Term, shape: Term) -> Term | None:
    """Before opset 14 a 0 copies a size, so the input first gets an empty axis for it to copy."""
    (rank,) = shape.shape
    if not op.allowzero or not isinstance(rank, int):
        return None
    row = x.apply(ops.Reshape(), x.sizes([1] * rank + [-1]))
    extents = concat([shape.cast(BOOL).cast(shape.dtype), x.sizes([1])])
    return row.expand(extents).apply(ops.Reshape(), shape)


@formula(ops.Mod)
def floored_from_truncated(op: ops.Mod, a: Term, b: Term) -> Term | None:
    """Before opset 28, a remainder of floats always has the sign of the dividend."""
    if op.fmod or a.dtype in INTEGERS:
        return None
    rest, is_negative = a.apply(ops.Mod(fmod=True), b), b < 0
    is_opposed = (rest < 0).equals(~is_negative) & ~rest.equals(0)
    return abs(is_opposed.where(rest + b, rest)) * is_negative.where(b.like(-1), 1)


def fallbacks(fits: Callable[[Node], bool]) -> tuple[Rule, ...]:
    """The rules to try before the decompositions, for a target whose nodes satisfy `fits`."""

    @rule(Op)
    def in_wider_type(b: Builder, node: Node) -> Replacement:
        wider = _wider_types(node.op)
        values = [value for value in (*node.inputs, *node.outputs) if value is not None]
        if not all(isinstance(value.type, TensorType) for value in values):
            return None
        inputs, outputs = _stand_ins(node.inputs, wider), _stand_ins(node.outputs, wider)
        is_cure = fits(evolve(node, inputs=inputs, outputs=outputs))
        return emit_retyped(b, node, wider) if is_cure else None

    return (
        *RESPELLINGS,
        reshape_copying_zeros,
        floored_from_truncated,
        if_as_taken_branch,
        without_dilations,
        without_ceil_mode,
        in_wider_type,
    )


def _wider_types(op: Op) -> dict[DType, DType]:
    """The element types in which `op` can calculate for narrower ones, with the same result."""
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


def _stand_ins(
    values: Sequence[Value | None], wider: dict[DType, DType]
) -> tuple[Value | None, ...]:
    return tuple(
        v and evolve(v, type=TensorType(wider.get(v.dtype, v.dtype), v.shape)) for v in values
    )
