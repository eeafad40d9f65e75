"""Rules for the activation functions."""

import math

from irfront import ops
from irfront.ir.dtypes import FLOAT64
from irfront.ops.terms.idioms import as_floats
from irfront.ops.terms.term import Term
from irfront.passes.lowering.decompositions.decorators import wide_formula
from irfront.passes.rewriter.rules import formula


@formula(ops.Relu)
def relu_as_max(op: ops.Relu, x: Term) -> Term:
    return x.maximum(0)


@wide_formula(ops.LeakyRelu)
def leaky_relu_as_where(op: ops.LeakyRelu, x: Term) -> Term:
    return (x < 0).where(x * op.alpha, x)


@wide_formula(ops.LeakyRelu)
def leaky_relu_as_relu(op: ops.LeakyRelu, x: Term) -> Term:
    return x.apply(ops.Relu()) + (-x).apply(ops.Relu()) * -op.alpha


@formula(ops.PRelu)
def prelu(op: ops.PRelu, x: Term, slope: Term) -> Term:
    return (x < 0).where(x * slope, x)


@wide_formula(ops.ThresholdedRelu)
def thresholded_relu(op: ops.ThresholdedRelu, x: Term) -> Term:
    return (x > op.alpha).where(x, 0)


@formula(ops.Shrink)
def shrink(op: ops.Shrink, x: Term) -> Term:
    wide = as_floats(x)
    above = (wide > op.lambd).where(wide - op.bias, 0)
    return (wide < -op.lambd).where(wide + op.bias, above).cast(x.dtype)


@wide_formula(ops.Elu)
def elu(op: ops.Elu, x: Term) -> Term:
    return (x < 0).where(op.alpha * x.apply(ops.Expm1()), x)


@wide_formula(ops.Selu)
def selu(op: ops.Selu, x: Term) -> Term:
    return op.gamma * x.apply(ops.Elu(op.alpha))


@wide_formula(ops.Celu)
def celu(op: ops.Celu, x: Term) -> Term:
    return (x < 0).where(op.alpha * (x / op.alpha).apply(ops.Expm1()), x)


@wide_formula(ops.Sigmoid)
def sigmoid_as_exp(op: ops.Sigmoid, x: Term) -> Term:
    return 1 / (1 + (-x).exp())


@wide_formula(ops.Sigmoid)
def sigmoid_as_tanh(op: ops.Sigmoid, x: Term) -> Term:
    """For very negative inputs, the absolute error is small but the relative one is not."""
    return 0.5 * (0.5 * x).apply(ops.Tanh()) + 0.5


@wide_formula(ops.Swish)
def swish(op: ops.Swish, x: Term) -> Term:
    return x * (x if op.alpha == 1 else op.alpha * x).apply(ops.Sigmoid())


@wide_formula(ops.Gelu)
def gelu(op: ops.Gelu, x: Term) -> Term:
    """With Erf, very negative inputs have a small absolute error but not a small relative one."""
    if op.approximate == "none":
        return x * (0.5 * (x * math.sqrt(0.5)).apply(ops.Erf()) + 0.5)
    factor = 2 * math.sqrt(2 / math.pi)
    return x * (x * (x * x * (factor * 0.044715) + factor)).apply(ops.Sigmoid())


@wide_formula(ops.HardSigmoid)
def hard_sigmoid(op: ops.HardSigmoid, x: Term) -> Term:
    return (x * op.alpha + op.beta).apply(ops.Clip(), 0, 1)


@wide_formula(ops.HardSwish)
def hard_swish(op: ops.HardSwish, x: Term) -> Term:
    if x.dtype == FLOAT64:  # An attribute would hold 1/6 only as a float32.
        return x * (x * (1 / 6) + 0.5).apply(ops.Clip(), 0, 1)
    return x * x.apply(ops.HardSigmoid(alpha=1 / 6))


@wide_formula(ops.Softplus)
def softplus(op: ops.Softplus, x: Term) -> Term:
    return x.maximum(0) + (-abs(x)).exp().apply(ops.Log1p())


@wide_formula(ops.Mish)
def mish(op: ops.Mish, x: Term) -> Term:
    return x * x.apply(ops.Softplus()).apply(ops.Tanh())


@wide_formula(ops.Softsign)
def softsign(op: ops.Softsign, x: Term) -> Term:
    return x / (1 + abs(x))


@wide_formula(ops.GeGLU, ops.SwiGLU)
def gated_unit(op: ops.GeGLU | ops.SwiGLU, a: Term, b: Term) -> Term:
    return a.apply(op.gate) * b
