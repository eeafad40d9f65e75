"""Random operators through RandomUniformLike and RandomNormalLike, with the same draws."""

from attrs import asdict

from irfront import ops
from irfront.errors import NotApplicable
from irfront.ir.builder import Builder
from irfront.ir.dtypes import BOOL, FLOAT64, INT64
from irfront.ir.node import Node
from irfront.ops.terms.term import Term
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import is_static


def _uniform(like: Term, seed: float | None) -> Term:
    return like.apply(ops.RandomUniformLike(dtype=FLOAT64, seed=seed))


@formula(ops.RandomUniform, ops.RandomNormal)
def random_like_zeros(op: ops.RandomUniform | ops.RandomNormal, *, b: Builder) -> Term:
    """The `Like` form of the operator, on zeros of the wanted shape."""
    cls = ops.RandomUniformLike if isinstance(op, ops.RandomUniform) else ops.RandomNormalLike
    fields = asdict(op, filter=lambda field, _: field.name != "shape")
    return Term(b, b.constant(0, op.dtype)).expand(op.shape).apply(cls(**fields))


@formula(ops.RandomUniformLike, ops.RandomNormalLike)
def random_of_fixed_shape(op: ops.RandomUniformLike | ops.RandomNormalLike, x: Term) -> Term:
    """The shape becomes an attribute."""
    if not is_static(x.shape):
        raise NotApplicable("its shape is not constant: pin the sizes")
    cls = ops.RandomUniform if isinstance(op, ops.RandomUniformLike) else ops.RandomNormal
    return Term(x.b, x.b.emit(cls(shape=x.shape, **asdict(op))))


@formula(ops.Bernoulli)
def bernoulli_by_threshold(op: ops.Bernoulli, x: Term, *, node: Node) -> Term:
    """Whether a uniform number is below the probability."""
    return (_uniform(x, op.seed) < x.cast(FLOAT64)).cast(node.outputs[0].dtype)


@formula(ops.Multinomial)
def multinomial_by_running_sum(op: ops.Multinomial, x: Term) -> Term:
    """Counts the classes whose cumulative weight a uniform number reaches."""
    scores = x.cast(FLOAT64)
    weights = (scores - scores.reduce(ops.ReduceMax, [1], keepdims=True)).exp()
    limits = weights.apply(ops.CumSum(), x.size(1))
    draws = _uniform(scores.constant(0).expand([x.shape[0], op.sample_size]), op.seed)
    marks = draws * limits.reduce(ops.ReduceMax, [1], keepdims=True)
    return (limits.unsqueeze(1) <= marks.unsqueeze(2)).cast(INT64).sum([2]).cast(op.dtype)


@formula(ops.Dropout)
def dropout_by_threshold(
    op: ops.Dropout,
    x: Term,
    ratio: Term | None = None,
    training_mode: Term | None = None,
    *,
    outputs: int,
) -> list[Term]:
    """Outside training it is its input. A mode that is set at run time switches the ratio to 0."""
    if training_mode is None or (training_mode.known is not None and not training_mode.known.any()):
        return [x, x.full(True, BOOL)] if outputs > 1 else [x]
    share = x.constant(0.5, FLOAT64) if ratio is None else ratio.cast(FLOAT64).reshape(())
    if training_mode.known is None:
        share = training_mode.reshape(()).where(share, 0)
    wide = x.widen()
    mask = _uniform(wide, op.seed) >= share
    y = wide * mask.cast(wide.dtype) * (1 / (1 - share)).cast(wide.dtype)
    return [y.cast(x.dtype), mask][:outputs]
