"""Einsum as matrix products, from left to right."""

from collections.abc import Collection, Mapping, Sequence

from attrs import frozen

from irfront import ops
from irfront.ir.dtypes import INT32, INTEGERS
from irfront.ops.terms.term import Term
from irfront.ops.type_rules.equations import Labels, read_equation
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import Size, broadcast, product
from irfront.symbolic.facts import is_equal, simplified


@frozen(eq=False)
class _Factor:
    """A term with a label for each axis."""

    term: Term
    labels: Labels

    def sizes(self, labels: Sequence[str]) -> list[Size]:
        """The size for each label; 1 for those that it lacks."""
        own = dict(zip(self.labels, self.term.shape, strict=True))
        return [own.get(label, 1) for label in labels]

    def arranged(self, labels: Sequence[str]) -> Term:
        """The term, with its axes in this order."""
        return self.term.transpose(*[self.labels.index(k) for k in labels if k in self.labels])

    def diagonal(self) -> "_Factor":
        """With one axis for each label."""
        repeated = next((label for label in self.labels if self.labels.count(label) > 1), None)
        if repeated is None:
            return self
        pair = [axis for axis, label in enumerate(self.labels) if label == repeated][:2]
        rest = [axis for axis in range(len(self.labels)) if axis not in pair]
        moved = self.term.transpose(*rest, *pair)
        *outer, _, n = moved.shape
        diagonal = moved.reshape([*outer, n * n]).gather(moved.arange(n) * (n + 1), axis=-1)
        return _Factor(diagonal, (*(self.labels[axis] for axis in rest), repeated)).diagonal()

    def summed_but(self, needed: Collection[str]) -> "_Factor":
        """Summed over the labels that are not `needed`."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        kept = tuple(label for label in self.labels if label in needed)
        return _Factor(self.term.sum(axes), kept) if axes else self

    def stretched(self, sizes: Mapping[str, Size]) -> "_Factor":
        """Broadcast to these sizes."""
        own = self.term.shape
        shape = [sizes.get(label, size) for label, size in zip(self.labels, own, strict=True)]
        if all(map(is_equal, own, shape)):
            return self
        return _Factor(self.term.expand(shape), self.labels)


def _contract(left: _Factor, right: _Factor, needed: Collection[str]) -> _Factor:
    """The product of two factors, summed over the labels that are not `needed`."""
    left = left.summed_but({*needed, *right.labels})
    right = right.summed_but({*needed, *left.labels})
    batch = [label for label in left.labels if label in right.labels and label in needed]
    inner = [label for label in left.labels if label not in needed]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    labels = (*batch, *rows, *columns)
    if not inner:
        first, second = (one.arranged(labels).reshape(one.sizes(labels)) for one in (left, right))
        return _Factor(first * second, labels)
    # MatMul broadcasts the batch, but not the axes that it sums over.
    depths = [simplified(size) for size in map(broadcast, left.sizes(inner), right.sizes(inner))]
    left, right = (one.stretched(dict(zip(inner, depths, strict=True))) for one in (left, right))

    def matrices(one: _Factor, down: list[str], across: list[str]) -> Term:
        shape = [*one.sizes(batch), product(one.sizes(down)), product(one.sizes(across))]
        return one.arranged(batch + down + across).reshape(shape)

    y = matrices(left, rows, inner) @ matrices(right, inner, columns)
    return _Factor(y.reshape([*y.shape[:-2], *left.sizes(rows), *right.sizes(columns)]), labels)


@formula(ops.Einsum)
def einsum_as_products(op: ops.Einsum, *inputs: Term) -> Term:
    """Diagonals first; then a MatMul for each pair that shares a summed label, or else a Mul."""
    equation = read_equation(op.equation, [x.rank for x in inputs])
    dtype = inputs[0].dtype
    is_narrow = dtype in INTEGERS and dtype.itemsize < 4
    result, *pending = [
        _Factor(x.cast(INT32) if is_narrow else x.widen(), labels).diagonal()
        for x, labels in zip(inputs, equation.inputs, strict=True)
    ]
    while pending:
        factor = pending.pop(0)
        needed = set(equation.output).union(*(later.labels for later in pending))
        result = _contract(result, factor, needed)
    return result.summed_but(equation.output).arranged(equation.output).cast(dtype)
