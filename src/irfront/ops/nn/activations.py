"""Activation functions. Half precision is computed in float32 and rounded once."""

import math
from functools import partial
from typing import Literal

import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.ops.bases import Elementwise, Unary
from irfront.ops.kernels.gaussian import normal_cdf
from irfront.ops.terms.idioms import floating, widened
from irfront.ops.type_rules.checks import (
    broadcast_shapes,
    require_dtype,
    require_shape,
    same_dtype,
)
from irfront.ops.type_rules.tracking import follow

__all__ = [
    "Celu",
    "Elu",
    "GeGLU",
    "Gelu",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "Mish",
    "PRelu",
    "Relu",
    "Selu",
    "Shrink",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "SwiGLU",
    "Swish",
    "ThresholdedRelu",
]

_NATIVE = (ir.FLOAT32, ir.FLOAT64)


def _positive_part(x: ir.Array, out: ir.Array | None = None) -> ir.Array:
    """NumPy clips to two numbers much faster than it takes the maximum with one."""
    return x.clip(0, np.inf, out=out)


@frozen
class Relu(Unary):
    """`max(x, 0)`."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.EXACT
    family = ir.Family.ACTIVATION
    dtypes = ir.FLOATS | ir.SIGNED

    def compute(self, x: ir.Array, *, out: ir.Array | None = None) -> ir.Array:
        return _positive_part(x, out) if x.dtype in _NATIVE else np.maximum(x, x.dtype.type(0))

    def formula(self, x: ir.Term) -> ir.Term:
        return x.maximum(0)

    def track(self, x: ir.Value) -> ir.Array | None:
        return follow(self, [x], partial(symbolic.maximum, 0))


@frozen
class _Activation(Unary):
    family = ir.Family.ACTIVATION


@frozen
class _Stepwise(_Activation):
    """An activation with a kernel, which takes its steps in one array."""

    def compute(self, x: ir.Array, *, out: ir.Array | None = None) -> ir.Array:
        if x.ndim and x.dtype in _NATIVE:
            return self._evaluate(x)
        # NumPy turns results of rank 0 into scalars, which cannot be updated in place.
        result = self._evaluate(np.atleast_1d(ir.widen(x)))
        return result.astype(x.dtype, copy=False).reshape(x.shape)

    def _evaluate(self, x: ir.Array) -> ir.Array:
        """A new array with the function's values, for a widened `x` of rank 1 or more."""
        raise NotImplementedError


@frozen
class LeakyRelu(_Stepwise):
    """`x`, times `alpha` where it is negative."""

    alpha: float = 0.01

    def _evaluate(self, x: ir.Array) -> ir.Array:
        scaled = x * self.alpha
        if 0 < self.alpha <= 1:  # A maximum is several times faster than a selection.
            return np.maximum(x, scaled, out=scaled)
        return np.where(x < 0, scaled, x)

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return (x < 0).where(x * self.alpha, x)


@frozen
class PRelu(Elementwise):
    """`x`, times `slope` where it is negative. The slope broadcasts to the shape of `x`."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_OVERFLOW
    family = ir.Family.ACTIVATION
    dtypes = ir.WIDE_NUMBERS

    def infer(self, x: ir.Value, slope: ir.Value) -> ir.Type:
        require_dtype(x, self.dtypes)
        same_dtype(x, slope)
        shape = broadcast_shapes(x.shape, slope.shape)
        if shape is not None:
            problem = "the slope must broadcast to the shape of x"
            symbolic.require_equal(len(shape), len(x.dims), problem)
            for size, expected in zip(shape, x.dims, strict=True):
                symbolic.require_equal(size, expected, problem)
        return x.type

    def compute(self, x: ir.Array, slope: ir.Array) -> ir.Array:
        if np.broadcast_shapes(x.shape, slope.shape) != x.shape:
            raise Error("the slope must broadcast to the shape of x")
        if x.dtype in _NATIVE and np.isfinite(slope).all():  # Selecting is several times slower.
            y: ir.Array = x.clip(-np.inf, 0) * slope
            y += _positive_part(x)
            return y
        return np.where(x < 0, x * slope, x)

    def formula(self, x: ir.Term, slope: ir.Term) -> ir.Term:
        return (x < 0).where(x * slope, x)


@frozen
class ThresholdedRelu(_Activation):
    """`x` where it exceeds `alpha`, and 0 elsewhere."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.DISCONTINUOUS

    alpha: float = 1.0

    def discontinuities(self) -> tuple[float, ...]:
        return (self.alpha,)

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return (x > self.alpha).where(x, 0)


@frozen
class Shrink(_Activation):
    """`x + bias` below `-lambd`, `x - bias` above `lambd`, and 0 between.

    Integers are computed in float64 and rounded toward zero; ONNX Runtime uses float32.
    """

    traits = ir.Trait.ELEMENTWISE | ir.Trait.DISCONTINUOUS
    dtypes = ir.NUMBERS

    bias: float = 0.0
    lambd: float = 0.5

    def discontinuities(self) -> tuple[float, ...]:
        return (-self.lambd, self.lambd)

    def formula(self, x: ir.Term) -> ir.Term:
        wide = floating(x)
        above = (wide > self.lambd).where(wide - self.bias, 0)
        return (wide < -self.lambd).where(wide + self.bias, above).cast(x.dtype)


@frozen
class Elu(_Stepwise):
    """`alpha * (exp(x) - 1)` where `x` is negative, and `x` elsewhere."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL

    alpha: float = 1.0

    def _evaluate(self, x: ir.Array) -> ir.Array:
        return _exponential_unit(x, self.alpha)

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return (x < 0).where(self.alpha * x.apply(ops.Expm1()), x)


@frozen
class Selu(_Activation):
    """`Elu` with this `alpha`, times `gamma`."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL

    alpha: float = 1.67326319217681884765625
    gamma: float = 1.05070102214813232421875

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return self.gamma * x.apply(Elu(self.alpha))


@frozen
class Celu(_Stepwise):
    """`alpha * (exp(x / alpha) - 1)` where `x` is negative, and `x` elsewhere."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL

    alpha: float = 1.0

    def infer(self, x: ir.Value) -> ir.Type:
        if self.alpha == 0:
            raise Error("alpha must not be 0")
        return super().infer(x)

    def _evaluate(self, x: ir.Array) -> ir.Array:
        return _exponential_unit(x, self.alpha, width=self.alpha)

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return (x < 0).where(self.alpha * (x / self.alpha).apply(ops.Expm1()), x)


def _exponential_unit(x: ir.Array, alpha: float, width: float = 1) -> ir.Array:
    y = x.clip(-np.inf, 0)
    if width != 1:
        y /= width
    np.expm1(y, out=y)
    y *= alpha
    if not math.isfinite(alpha):  # Then 0 * alpha is not 0.
        np.copyto(y, x, where=x >= 0)
        return y
    y += _positive_part(x)
    return y


@frozen
class Sigmoid(_Stepwise):
    """`1 / (1 + exp(-x))`."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL | ir.Trait.BOUNDED

    def _evaluate(self, x: ir.Array) -> ir.Array:
        return _logistic_of_negated(-x, 1)

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return 1 / (1 + (-x).exp())


@frozen
class Swish(_Stepwise):
    """`x * sigmoid(alpha * x)`."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL

    alpha: float = 1.0

    def _evaluate(self, x: ir.Array) -> ir.Array:
        return _logistic_of_negated(x * -self.alpha, x)

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return x * (x if self.alpha == 1 else self.alpha * x).apply(Sigmoid())


@frozen
class Gelu(_Stepwise):
    """`x` times the standard normal distribution function at `x`, or its tanh approximation."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL

    approximate: Literal["none", "tanh"] = "none"

    def _evaluate(self, x: ir.Array) -> ir.Array:
        if self.approximate == "tanh":
            # (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel for negative x.
            factor = -2 * math.sqrt(2 / math.pi)
            y = x * x
            y *= factor * 0.044715
            y += factor
            y *= x
            return _logistic_of_negated(y, x)
        y = normal_cdf(x)
        y *= x
        return y

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        """With Erf, the relative error is large for very negative inputs."""
        if self.approximate == "none":
            return x * (0.5 * (x * math.sqrt(0.5)).apply(ops.Erf()) + 0.5)
        factor = 2 * math.sqrt(2 / math.pi)
        return x * (x * (x * x * (factor * 0.044715) + factor)).apply(Sigmoid())


def _logistic_of_negated(scratch: ir.Array, scale: ir.Array | float) -> ir.Array:
    """`scale * sigmoid(-scratch)`, written over `scratch`."""
    np.exp(scratch, out=scratch)
    scratch += 1
    return np.divide(scale, scratch, out=scratch)


@frozen
class HardSigmoid(_Stepwise):
    """`alpha * x + beta`, kept between 0 and 1."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL | ir.Trait.BOUNDED

    alpha: float = 0.2
    beta: float = 0.5

    def _evaluate(self, x: ir.Array) -> ir.Array:
        return _ramp(x, self.alpha, self.beta)

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return (x * self.alpha + self.beta).apply(ops.Clip(), 0, 1)


@frozen
class HardSwish(_Stepwise):
    """`x` times `x / 6 + 1 / 2`, the latter kept between 0 and 1."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL

    def _evaluate(self, x: ir.Array) -> ir.Array:
        y = _ramp(x, 1 / 6, 0.5)
        y *= x
        return y

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        if x.dtype == ir.FLOAT64:  # An attribute would hold 1/6 only as a float32.
            return x * (x * (1 / 6) + 0.5).apply(ops.Clip(), 0, 1)
        return x * x.apply(HardSigmoid(alpha=1 / 6))


def _ramp(x: ir.Array, slope: float, offset: float) -> ir.Array:
    y = x * slope
    y += offset
    return y.clip(0, 1, out=y)


@frozen
class Softplus(_Stepwise):
    """`log(1 + exp(x))`."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL

    def _evaluate(self, x: ir.Array) -> ir.Array:
        y: ir.Array = np.copysign(x, -1)
        np.log1p(np.exp(y, out=y), out=y)
        y += _positive_part(x)
        return y

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return x.maximum(0) + (-abs(x)).exp().apply(ops.Log1p())


@frozen
class Mish(_Activation):
    """`x * tanh(softplus(x))`."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return x * x.apply(Softplus()).apply(ops.Tanh())


@frozen
class Softsign(_Stepwise):
    """`x / (1 + abs(x))`."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.BOUNDED

    def _evaluate(self, x: ir.Array) -> ir.Array:
        y = np.abs(x)
        y += 1
        return np.divide(x, y, out=y)

    @widened
    def formula(self, x: ir.Term) -> ir.Term:
        return x / (1 + abs(x))


@frozen
class _Gated(Elementwise):
    """An activation of `a`, times `b`, which has the same shape."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL
    family = ir.Family.ACTIVATION

    @property
    def gate(self) -> Unary:
        """The activation."""
        raise NotImplementedError

    def infer(self, a: ir.Value, b: ir.Value) -> ir.Type:
        require_dtype(a, self.dtypes)
        same_dtype(a, b)
        if a.shape is None:
            return b.type
        if b.shape is not None:
            require_shape(b, a.shape)
        return a.type

    def compute(self, a: ir.Array, b: ir.Array) -> ir.Array:
        if a.shape != b.shape:
            raise Error(f"the shapes {list(a.shape)} and {list(b.shape)} differ")
        y = self.gate.compute(ir.widen(a))
        y *= ir.widen(b)
        return y.astype(a.dtype, copy=False)

    @widened
    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        return a.apply(self.gate) * b


@frozen
class GeGLU(_Gated):
    """`Gelu(a) * b`."""

    approximate: Literal["none", "tanh"] = "none"

    @property
    def gate(self) -> Unary:
        return Gelu(self.approximate)


@frozen
class SwiGLU(_Gated):
    """`Swish(a) * b`."""

    alpha: float = 1.0

    @property
    def gate(self) -> Unary:
        return Swish(self.alpha)
