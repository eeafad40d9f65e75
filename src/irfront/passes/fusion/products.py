"""Brings MatMul and Einsum to one form: a product of two stacks of matrices."""

from collections.abc import Sequence
from typing import Any

from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.math.einsum import Labels, read_equation
from irfront.passes.matching import has_shape
from irfront.passes.patterns import Pattern
from irfront.passes.simplify.layout import transposed

op = Pattern.op
_FLAT_TRANSPOSE = op(ops.Transpose, op(ops.Reshape, Pattern.value("x"), ...), perm=(0, 2, 1))
_SWAPPED = op(ops.Reshape, _FLAT_TRANSPOSE.named("flat"), ...)


@frozen
class Product:
    """A product of two tensors that sums over one axis. Each axis has a label, as in Einsum."""

    operands: tuple[Labels, ...]
    result: Labels
    summed: str

    @classmethod
    def of(cls, node: ir.Node[Any]) -> "Product":
        """Raises `NotApplicable` for a MatMul or an Einsum that is no such product."""
        ranks = [len(value.dims) for value in node.inputs]
        if len(ranks) == 2 and min(ranks) >= 2:
            text = node.op.equation if ir.is_a(node.op, ops.Einsum) else "...ij,...jk->...ik"
            equation = read_equation(text, ranks)
            left, right = map(set, equation.inputs)
            summed = (left | right) - set(equation.output)
            if [len(left), len(right)] == ranks and len(summed) == 1 and summed <= left & right:
                return cls(equation.inputs, equation.output, summed.pop())
        raise NotApplicable(f"the {node.op.op_type} is no product of two stacks of matrices")

    def own_labels(self, position: int) -> list[str]:
        """The labels that only the operand at `position` has."""
        return [k for k in self.operands[position] if k not in self.operands[1 - position]]


def arranged(x: ir.Term, labels: Labels, order: Sequence[str]) -> ir.Term:
    """`x`, whose axes have `labels`, in `order`. A label that it lacks gets an axis of size 1."""
    perm = tuple(labels.index(label) for label in order if label in labels)
    if list(perm) != sorted(perm):
        x = ir.Term(x.b, transposed(x.b, _with_plain_transpose(x).value, perm))
    return x.unsqueeze(*(axis for axis, label in enumerate(order) if label not in labels))


def _with_plain_transpose(x: ir.Term) -> ir.Term:
    """`x` as a Transpose, if it swaps the last two axes of a tensor by way of rank 3."""
    *outer, rows, columns = x.shape
    match = _SWAPPED.match(x.value)
    if (
        match
        and has_shape(match["x"], *outer, columns, rows)
        and has_shape(match["flat"], symbolic.product(outer), rows, columns)
    ):
        return ir.Term(x.b, match["x"]).move_axis(-1, -2)
    return x
