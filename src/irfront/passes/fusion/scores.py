"""Follows attention's scores from node to node, and keeps track of which axis is which."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from attrs import evolve, frozen

from irfront import ir, ops, symbolic
from irfront.passes.matching import has_shape, is_reshape, producer, reshape_to, same_shape
from irfront.passes.simplify.layout import reshaped

MOST_STEPS = 32
_ARITHMETIC = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Max, ops.Where, ops.Tanh)
_STEPS = (ops.Transpose, ops.Identity, ops.Cast, *_ARITHMETIC)


@frozen
class Scores:
    """A tensor of scores or of weights."""

    value: ir.Value
    order: ir.Perm
    """Its axes: those of batch and heads, then that of the queries, then that of the keys."""
    unsplit: ir.Shape | None = None
    """The shape that `order` refers to, if `value` has queries or keys spread over other axes."""

    @property
    def shape(self) -> ir.Shape:
        return self.unsplit or self.value.dims

    @property
    def outer(self) -> ir.Shape:
        """The sizes of batch and heads, which may be spread over any number of axes."""
        return tuple(self.shape[axis] for axis in self.order[:-2])

    @property
    def is_in_order(self) -> bool:
        return list(self.order) == sorted(self.order)

    def is_key_axis(self, axis: int) -> bool:
        """Whether this axis of `value` has all the keys, and nothing else."""
        if not self.unsplit:
            return axis == self.order[-1]
        return axis == len(self.value.dims) - 1 and self.value.dims[-1] == self.unsplit[-1]


@frozen
class Step:
    """A node that takes the scores as its input at `position`."""

    node: ir.Node[Any]
    position: int
    scores: Scores

    @property
    def is_arithmetic(self) -> bool:
        return ir.is_a(self.node.op, *_ARITHMETIC)

    @property
    def other(self) -> ir.Value:
        """The second operand of arithmetic, or the other choice of a Where."""
        value: ir.Value = self.node.inputs[(3 if len(self.node.inputs) == 3 else 1) - self.position]
        return value


def paths(end: Scores, *starts: type[ir.Op]) -> Iterator[tuple[ir.Node[Any], Scores, list[Step]]]:
    """The nodes of `starts` that lead to `end`, nearest first, with result and later steps."""
    found: list[tuple[Scores, list[Step]]] = [(end, [])]
    seen = {end.value}
    for scores, later in islice(found, MOST_STEPS):
        if node := producer(scores.value, *starts):
            yield node, scores, later
        for step in _steps_to(scores):
            if step.scores.value not in seen:
                seen.add(step.scores.value)
                found.append((step.scores, [step, *later]))


def source_of(scores: Scores) -> str:
    """What computes `scores`, before the steps that can be followed."""
    for _ in range(MOST_STEPS):
        scores = next((step.scores for step in _steps_to(scores)), scores)
    node = scores.value.producer
    return node.op.op_type if node else "an input or a constant"


def _steps_to(scores: Scores) -> Iterator[Step]:
    y = scores.value
    node: ir.Node[Any] | None = reshape_to(y) or producer(y, *_STEPS)
    if node is None or (x := node.inputs[0]).shape is None:
        return
    if ir.is_a(node.op, ops.Transpose):
        perm = node.op.perm or range(len(x.dims))[::-1]
        if not scores.unsplit:
            yield Step(node, 0, Scores(x, tuple(perm[axis] for axis in scores.order)))
    elif is_reshape(node) and not same_shape(x, y):
        if scores.is_in_order and has_shape(x, *x.dims[:-2], *scores.shape[-2:]):
            yield Step(node, 0, Scores(x, tuple(range(len(x.dims)))))
        elif scores.is_in_order:
            yield Step(node, 0, Scores(x, scores.order, scores.shape))
    else:
        for position, x in enumerate(node.inputs):
            if x and x.dtype in ir.FLOATS and same_shape(x, y):
                yield Step(node, position, evolve(scores, value=x))


@frozen
class Heads:
    """The first two axes of Attention's operands."""

    b: ir.Builder
    batch: symbolic.Size
    count: symbolic.Size

    @classmethod
    def of(cls, b: ir.Builder, chain: list[Scores]) -> "Heads":
        """As the model has them apart, if it does anywhere."""
        outer = next((each.outer for each in chain if len(each.outer) == 2), chain[0].outer)
        # Attention takes an empty batch, but needs at least one head.
        if len(outer) < 2 or not symbolic.is_at_most(1, outer[-1]):
            return cls(b, symbolic.product(outer), 1)
        return cls(b, symbolic.product(outer[:-1]), outer[-1])

    def operand(self, value: ir.Value, scores: Scores) -> ir.Term:
        """`value`, which broadcasts against `scores`, so that it does against Attention's."""
        x = ir.Term(self.b, value)
        if scores.unsplit:
            if all(size == 1 for size in x.shape):
                return reshaped(x, ())
            x = reshaped(x.expand(scores.value.dims), scores.unsplit)
        if scores.is_in_order and (x.rank <= 2 or scores.outer == (self.batch, self.count)):
            return x
        x = x.unsqueeze(*range(len(scores.order) - x.rank))
        return self.regrouped(x.transpose(*scores.order), scores.outer)

    def regrouped(self, x: ir.Term, outer: ir.Shape) -> ir.Term:
        """At rank 4, a stack of matrices whose leading axes broadcast against `outer`."""
        own, matrix = x.shape[:-2], x.shape[-2:]
        parts: list[tuple[ir.Shape, ir.Shape, ir.Shape]] = [(own, outer, (self.batch, self.count))]
        for cut in range(len(outer) + 1):
            halves = symbolic.product(outer[:cut]), symbolic.product(outer[cut:])
            if all(map(symbolic.is_equal, halves, (self.batch, self.count))):
                parts = [(own[:cut], outer[:cut], halves[:1]), (own[cut:], outer[cut:], halves[1:])]
        # Axes that are merged or split can broadcast only all together.
        full: list[symbolic.Size] = []
        target: list[symbolic.Size] = []
        for sizes, whole, merged in parts:
            if len(sizes) == len(merged) == 1:
                whole = merged = sizes
            elif all(size == 1 for size in sizes):
                whole, merged = sizes, (1,) * len(merged)
            full += whole
            target += merged
        if not has_shape(x.value, *full, *matrix):
            x = x.expand([*full, 1, 1])
        shape, folding = (*target, *matrix), reshape_to(x.value)
        if folding and x.shape != shape and has_shape(folding.inputs[0], *shape):
            return ir.Term(self.b, folding.inputs[0])
        return reshaped(x, shape)
