"""Rules for nodes that an older opset lacks. They are tried before the decompositions."""

from collections.abc import Callable, Sequence

from attrs import evolve

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, INTEGERS, UINT8, DType
from irfront.ir.fields import field_types, is_dtype_field
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ir.types import TensorType
from irfront.onnx.exporter.runtime_workarounds.element_types import emit_retyped
from irfront.ops.terms.term import Term, concat
from irfront.passes.lowering.decompositions.control import if_as_taken_branch
from irfront.passes.lowering.windows.pools import pool_by_slices, pool_rounding_down
from irfront.passes.rewriter.rules import Replacement, Rule, formula, rule
from irfront.symbolic.dims import ceil_div, maximum, minimum

_HALVES = {FLOAT16: FLOAT32, BFLOAT16: FLOAT32}


@formula(ops.Shape)
def shape_then_slice(op: ops.Shape, x: Term) -> Term | None:
    """Shape has no `start` and `end` before opset 15."""
    return None if op == ops.Shape() else x.shape_term().slice(0, op.start, op.end)


@formula(ops.Split)
def split_by_sizes(op: ops.Split, x: Term, *_: Term, outputs: int) -> list[Term] | None:
    """Split has no `num_outputs`, which allows a shorter last part, before opset 18."""
    if op.num_outputs is None:
        return None
    size = x.shape[op.axis]
    part = ceil_div(size, op.num_outputs)
    sizes = [minimum(part, maximum(size - part * k, 0)) for k in range(op.num_outputs)]
    return x.apply_many(ops.Split(axis=op.axis), x.sizes(sizes), outputs=outputs)


@formula(ops.Pad)
def pad_on_all_axes(
    op: ops.Pad, x: Term, pads: Term, fill: Term | None = None, axes: Term | None = None
) -> Term | None:
    """Pad has no `axes` before opset 18."""
    if axes is None:
        return None
    return x.apply(op, _spread(pads, axes, x.sizes([0] * 2 * x.rank), x.rank), fill)


@formula(ops.Resize)
def resize_on_all_axes(
    op: ops.Resize,
    x: Term,
    roi: Term | None = None,
    scales: Term | None = None,
    sizes: Term | None = None,
) -> Term | None:
    """Resize has no `axes` before opset 18."""
    if op.axes is None or op.keep_aspect_ratio_policy != "stretch":
        return None
    axes, rank = x.sizes([axis % x.rank for axis in op.axes]), x.rank
    return x.apply(
        evolve(op, axes=None),
        roi and _spread(roi, axes, roi.constant([0] * rank + [1] * rank), rank),
        scales and _spread(scales, axes, scales.constant([1] * rank), rank),
        sizes and _spread(sizes, axes, x.sizes(x.shape), rank),
    )


def _spread(entries: Term, axes: Term, whole: Term, rank: int) -> Term:
    """`whole`, which has one or two entries for each axis, with `entries` for those of `axes`."""
    is_paired = whole.shape != (rank,)
    if entries.known is not None and axes.known is not None and whole.known is not None:
        table = whole.known.reshape(-1, rank).copy()
        table[:, axes.known] = entries.known.reshape(len(table), -1)
        return whole.constant(table.ravel())
    positions = axes % rank
    positions = concat([positions, positions + rank]) if is_paired else positions
    return whole.apply(ops.ScatterElements(), positions, entries)


CHEAP_RULES = (shape_then_slice, split_by_sizes, pad_on_all_axes, resize_on_all_axes)
"""These cost so little that the default opset does not rise to avoid them."""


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


@formula(ops.AveragePool, ops.LpPool)
def without_dilations(op: ops.AveragePool | ops.LpPool, x: Term) -> list[Term] | None:
    """AveragePool has no dilations before opset 19, and LpPool none before 18."""
    return pool_by_slices(op, x, 1) if max(op.dilations or [1]) > 1 else None


@formula(ops.LpPool)
def without_ceil_mode(op: ops.LpPool, x: Term) -> list[Term] | None:
    """LpPool has no ceil_mode before opset 18."""
    return pool_rounding_down(op, x, 1) if op.ceil_mode else None


def legalization_rules(is_legal: Callable[[Node], bool]) -> tuple[Rule, ...]:
    """All these rules, for a target whose nodes satisfy `is_legal`."""

    @rule(Op)
    def in_wider_type(b: Builder, node: Node) -> Replacement:
        wider = _wider_types(node.op)
        values = [value for value in (*node.inputs, *node.outputs) if value is not None]
        if not all(isinstance(value.type, TensorType) for value in values):
            return None
        inputs, outputs = _retyped(node.inputs, wider), _retyped(node.outputs, wider)
        helps = is_legal(evolve(node, inputs=inputs, outputs=outputs))
        return emit_retyped(b, node, wider) if helps else None

    return (
        *CHEAP_RULES,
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


def _retyped(values: Sequence[Value | None], wider: dict[DType, DType]) -> tuple[Value | None, ...]:
    return tuple(
        v and evolve(v, type=TensorType(wider.get(v.dtype, v.dtype), v.shape)) for v in values
    )
