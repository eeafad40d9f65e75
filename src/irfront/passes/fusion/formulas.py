"""Recognizes activations and normalizations, each a formula of one tensor."""

import math
from collections.abc import Callable

import numpy as np

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.passes.matching import is_filled_with, producer, same_shape
from irfront.passes.patterns import Match, Pattern
from irfront.passes.rewriter.rules import Rule, rule

_LARGEST_SCALE = 2**24
_ARITHMETIC = (ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Pow)
op, x = Pattern.op, Pattern.value("x")


def _fusion(pattern: Pattern) -> Callable[[Callable[[ir.Term, Match], ir.Term]], Rule]:
    """A rule that replaces `pattern`, a formula of one float tensor `x` that keeps its shape."""

    def decorate(function: Callable[[ir.Term, Match], ir.Term]) -> Rule:
        def replace(b: ir.Builder, node: ir.Node) -> ir.Value | None:
            result = node.outputs[0]
            if result.dtype not in ir.FLOATS:
                return None
            if not (match := pattern.match(result, alone_in=b)):
                if all(ir.is_a(each.op, *_ARITHMETIC) for each in match.nodes):
                    return None  # Too little of it is there to call it a near miss.
                raise NotApplicable(match.why_not)
            if not same_shape(match["x"], result):
                raise NotApplicable("an operand broadcasts the input to a larger shape")
            return function(ir.Term(b, match["x"]), match).value

        return Rule(function.__name__, (ops.Mul, ops.Div, ops.Add), replace)

    return decorate


def _times(factor: Pattern, number: float) -> Pattern:
    return factor * number | factor / (1 / number)


def _product(a: Pattern, b: Pattern, number: float) -> Pattern:
    return _times(a * b, number) | _times(a, number) * b | a * _times(b, number)


def _square(base: Pattern) -> Pattern:
    return base**2 | base * base


def _mean(of: Pattern, name: str) -> Pattern:
    return op(ops.ReduceMean, of, Pattern.value(name), keepdims=True)


def _root_mean_square(of: Pattern) -> tuple[Pattern, Pattern]:
    """With an epsilon; and its reciprocal."""
    mean_square = _mean(_square(of), "axes") + Pattern.constant().named("epsilon")
    root = op(ops.Sqrt, mean_square) | mean_square**0.5
    return root, op(ops.Reciprocal, root) | 1 / root | mean_square**-0.5


def _normalized(of: Pattern) -> Pattern:
    root, reciprocal = _root_mean_square(of)
    return of / root | of * reciprocal


_MEAN = _mean(x, "mean_axes")
_CUBE = x**3 | _square(x) * x
_QUADRATIC = 1 + _product(x, x, 0.044715)
_GELU_SLOPE = math.sqrt(2 / math.pi)
_GELU_ARGUMENT = _times(x + _CUBE * 0.044715, _GELU_SLOPE) | _product(x, _QUADRATIC, _GELU_SLOPE)
_SCALE = _root_mean_square(x - _MEAN)[1] * Pattern.value("scale")


@_fusion(_product(x, 1 + op(ops.Erf, _times(x, math.sqrt(0.5))), 0.5))
def fuse_gelu(x: ir.Term, match: Match) -> ir.Term:
    return x.apply(ops.Gelu())


@_fusion(_product(x, 1 + op(ops.Tanh, _GELU_ARGUMENT), 0.5))
def fuse_tanh_gelu(x: ir.Term, match: Match) -> ir.Term:
    return x.apply(ops.Gelu(approximate="tanh"))


@_fusion(
    x * op(ops.Sigmoid, x | x * Pattern.constant().named("alpha"))
    | x / (1 + op(ops.Exp, op(ops.Neg, x)))
)
def fuse_swish(x: ir.Term, match: Match) -> ir.Term:
    return x.apply(ops.Swish(alpha=_attribute(match["alpha"]) if "alpha" in match.values else 1))


@_fusion(
    x * op(ops.HardSigmoid, x, alpha=1 / 6, beta=0.5)
    | _product(x, op(ops.Clip, x + 3, 0, 6), 1 / 6)
)
def fuse_hard_swish(x: ir.Term, match: Match) -> ir.Term:
    return x.apply(ops.HardSwish())


@_fusion(_normalized(x - _MEAN))
def fuse_layer_normalization(x: ir.Term, match: Match) -> ir.Term:
    return _normalization(ops.LayerNormalization, x, match)


@_fusion(x * _SCALE + (Pattern.value("shift") - _MEAN * _SCALE))
def fuse_tensorflow_layer_normalization(x: ir.Term, match: Match) -> ir.Term:
    scale, shift = ir.Term(x.b, match["scale"]), ir.Term(x.b, match["shift"])
    return _normalization(ops.LayerNormalization, x, match) * scale + shift


@_fusion(_normalized(x))
def fuse_rms_normalization(x: ir.Term, match: Match) -> ir.Term:
    return _normalization(ops.RMSNormalization, x, match)


@rule(ops.Mul, ops.Add)
def fuse_scale_and_shift(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    for normalized, operand in (node.inputs, node.inputs[::-1]):
        norm = producer(normalized, ops.LayerNormalization, ops.RMSNormalization)
        if not norm or len(norm.inputs) > 2 or len(norm.outputs) > 1 or b.is_shared(normalized):
            continue
        x, scale = norm.inputs
        if not same_shape(operand, scale) or operand.dtype != scale.dtype:
            continue
        if isinstance(node.op, ops.Mul) and is_filled_with(scale, 1):
            return b.emit(norm.op, x, operand)
        if isinstance(node.op, ops.Add) and isinstance(norm.op, ops.LayerNormalization):
            return b.emit(norm.op, x, scale, operand)
    return None


def _normalization(
    cls: type[ops.LayerNormalization | ops.RMSNormalization], x: ir.Term, match: Match
) -> ir.Term:
    """With a scale of ones, which `fuse_scale_and_shift` goes on to replace."""
    first = _first_of_last_axes(match["axes"], x.rank)
    if "mean_axes" in match.values and _first_of_last_axes(match["mean_axes"], x.rank) != first:
        raise NotApplicable("the mean and the variance are over different axes")
    sizes = x.shape[first:]
    if not symbolic.is_static(sizes):
        raise NotApplicable("the normalized axes must have constant sizes")
    if math.prod(sizes) > _LARGEST_SCALE:
        raise NotApplicable("its scale of ones would be too large")
    ones = x.constant(np.broadcast_to(x.dtype.type(1), sizes))
    epsilon = _attribute(match["epsilon"])
    return x.apply(cls(axis=first, epsilon=epsilon, stash_type=ir.working_dtype(x.dtype)), ones)


def _first_of_last_axes(axes: ir.Value, rank: int) -> int:
    listed = [] if axes.known is None else sorted(axes.known.ravel() % rank)
    if not listed or listed != list(range(rank - len(listed), rank)):
        raise NotApplicable("the mean is not known to be over the last axes")
    return rank - len(listed)


def _attribute(constant: ir.Value) -> float:
    """The number in `constant`. Attributes are float32, which would round a float64 one."""
    number = float(np.asarray(constant.known).item())
    with np.errstate(over="ignore"):
        if float(ir.FLOAT32.type(number)) != number:
            raise NotApplicable(f"a float32 attribute cannot hold {number}")
    return number
