"""Leaves all broadcasting to Expand."""

from collections.abc import Sequence

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.passes.explicit.sizes import attempt, reshaped, sizes_in
from irfront.passes.rewriter.rules import formula_rule, rule

cast_like_as_cast = formula_rule(ops.CastLike)


@rule(ir.Op)
def expand_operands(b: ir.Builder, node: ir.Node) -> tuple[ir.Slot, ...] | None:
    """x[2, 3] + y[3] -> x + Expand(y, [2, 3]). An operand of one element gets rank 0."""
    if ir.Trait.ELEMENTWISE not in node.op.traits or len(node.inputs) < 2:
        return None
    if ir.is_a(node.op, ops.CastLike):  # Its second operand only names a type.
        return None
    shape = _simplified(next(filter(None, node.outputs)).dims)

    def fitted(x: ir.Value) -> ir.Value:
        if _simplified(x.dims) != shape and _is_single(x):
            return reshaped(b, x, ())
        return _expanded(b, x, shape, node.inputs)

    operands = tuple(x and fitted(x) for x in node.inputs)
    if operands == node.inputs:
        return None
    names = ["" if y else None for y in node.outputs]
    try:
        return b.emit_many(node.op, *operands, outputs=names)
    except ir.Rejection as refusal:
        raise NotApplicable(f"it does not take expanded operands: {refusal.cause}") from None


@rule(ops.MatMul, ops.MatMulInteger, ops.QLinearMatMul)
def multiply_equal_batches(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """x[n, m, k] @ w[k, j] -> x[n * m, k] @ w, which copies no weight. Other batches expand."""
    second, own = (3, (1, 2)) if ir.is_a(node.op, ops.QLinearMatMul) else (1, (2,))
    operands, shape = list(node.inputs), node.outputs[0].dims
    left, right = operands[0], operands[second]
    quantization = {k: parameter for k in own if (parameter := node.input(k))}  # That of `left`.
    if len(right.dims) == 1:
        right = reshaped(b, right, (*right.dims, 1))
    if len(left.dims) == 1:
        left = reshaped(b, left, (1, *left.dims))
    elif len(left.dims) > len(right.dims) == 2 and all(map(_is_single, quantization.values())):
        with attempt(b):
            left = reshaped(b, left, (symbolic.product(left.dims[:-1]), left.dims[-1]))
            for position, parameter in quantization.items():
                operands[position] = reshaped(b, parameter, ())
    batch = shape[: max(len(left.dims), len(right.dims)) - 2]
    operands[0], operands[second] = (
        _expanded(b, x, batch + x.dims[-2:], node.inputs) for x in (left, right)
    )
    if tuple(operands) == node.inputs:
        return None
    return reshaped(b, b.emit(node.op, *operands), shape)


@rule(ops.Expand)
def state_expanded_shape(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Expand(x[2, 1], [3]) -> Expand(x, [2, 3])."""
    (x, stated), shape = node.inputs, node.outputs[0].dims
    if _simplified(sizes_in(stated)) == _simplified(shape):
        return None
    return _expanded(b, x, shape, [x])


def _expanded(b: ir.Builder, x: ir.Value, shape: ir.Shape, near: Sequence[ir.Slot]) -> ir.Value:
    own, shape = _simplified(x.dims), _simplified(shape)
    if own == shape:
        return x
    if (1,) * (len(shape) - len(own)) + own == shape:
        return reshaped(b, x, shape)
    return b.emit(ops.Expand(), x, ir.emit_sizes(b, shape, near=list(filter(None, near))))


def _simplified(shape: ir.Shape) -> ir.Shape:
    return tuple(map(symbolic.simplified, shape))


def _is_single(x: ir.Value) -> bool:
    return all(size == 1 for size in _simplified(x.dims))
