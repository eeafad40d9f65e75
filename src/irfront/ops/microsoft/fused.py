"""Activations, and products that are fused with the operators around them."""

from typing import Literal

from attrs import frozen

from irfront import ir, ops
from irfront.errors import Error
from irfront.ops.microsoft.base import Contrib, plus, require_shape
from irfront.ops.windows.geometry import AutoPad

__all__ = ["BiasGelu", "FastGelu", "FusedConv", "FusedGemm", "FusedMatMul", "Gelu", "QuickGelu"]

_PARAMETER_COUNTS = {"Clip": 2, "ParametricSoftplus": 2, "ScaledTanh": 2}
"""The number of parameters of each activation whose operator has no field for them."""


@frozen
class _Activation(Contrib):
    traits = ir.Trait.ELEMENTWISE | ir.Trait.MAY_CANCEL
    family = ir.Family.ACTIVATION


@frozen
class Gelu(_Activation):
    """The standard Gelu, at any opset."""

    def formula(self, x: ir.Term) -> ir.Term:
        return x.apply(ops.Gelu())


@frozen
class BiasGelu(_Activation):
    """Gelu of the input plus a bias."""

    def formula(self, x: ir.Term, bias: ir.Term) -> ir.Term:
        return plus(x, bias).apply(ops.Gelu())


@frozen
class FastGelu(_Activation):
    """Gelu in its approximation by tanh, of the input plus an optional bias."""

    def formula(self, x: ir.Term, bias: ir.Term | None = None) -> ir.Term:
        return plus(x, bias).apply(ops.Gelu(approximate="tanh"))


@frozen(kw_only=True)
class QuickGelu(_Activation):
    """`x * sigmoid(alpha * x)`."""

    alpha: float = 1.702

    def formula(self, x: ir.Term) -> ir.Term:
        return x.apply(self._as(ops.Swish))


def _activated(x: ir.Term, name: str | None, parameters: tuple[float | None, ...]) -> ir.Term:
    """The activation `name` of `x`. It takes as many of `parameters` as it needs."""
    if name is None:
        return x
    count = _PARAMETER_COUNTS.get(name) or len(ir.field_types(getattr(ops, name)))
    given = [number for number in parameters[:count] if number is not None]
    if len(given) < count:
        raise Error(f"the activation {name} needs {count} parameter(s), but has {len(given)}")
    match name:
        case "Clip":
            return x.apply(ops.Clip(), *given)
        case "ParametricSoftplus":
            return (x * given[1]).apply(ops.Softplus()) * given[0]
        case "ScaledTanh":
            return (x * given[1]).apply(ops.Tanh()) * given[0]
    cls = getattr(ops, name)
    return x.apply(cls(**dict(zip(ir.field_types(cls), given, strict=True))))


@frozen(kw_only=True)
class FusedConv(Contrib):
    """An activation of a convolution plus `z`."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    activation: (
        Literal["Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"] | None
    ) = None
    activation_params: tuple[float, ...] | None = None
    auto_pad: AutoPad = "NOTSET"
    dilations: tuple[int, ...] | None = None
    group: int = 1
    kernel_shape: tuple[int, ...] | None = None
    pads: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None

    def formula(
        self, x: ir.Term, w: ir.Term, bias: ir.Term | None = None, z: ir.Term | None = None
    ) -> ir.Term:
        y = x.apply(self._as(ops.Conv), w, bias)
        if z:
            require_shape(z, *y.shape)
        return _activated(plus(y, z), self.activation, self.activation_params or ())


_GemmActivation = Literal[
    "Celu", "Elu", "HardSigmoid", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh", "Selu",
    "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu",
]  # fmt: skip


@frozen(kw_only=True)
class FusedGemm(Contrib):
    """An activation of Gemm."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    activation: _GemmActivation | None = None
    activation_alpha: float | None = None
    activation_beta: float | None = None
    activation_gamma: float | None = None
    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False

    def formula(self, a: ir.Term, b: ir.Term, c: ir.Term | None = None) -> ir.Term:
        second = self.activation_gamma if self.activation == "Selu" else self.activation_beta
        y = a.apply(self._as(ops.Gemm), b, c)
        return _activated(y, self.activation, (self.activation_alpha, second))


@frozen(kw_only=True)
class FusedMatMul(Contrib):
    """`alpha` times a matrix product.

    `transBatchA` moves the first axis of `a` behind its batch axes, and then `transA` swaps the
    last two. The same goes for `b`.
    """

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    alpha: float = 1.0
    transA: bool = False
    transB: bool = False
    transBatchA: bool = False
    transBatchB: bool = False

    def formula(self, a: ir.Term, b: ir.Term) -> ir.Term:
        if (self.transBatchA or self.transBatchB) and not a.rank == b.rank >= 3:
            raise Error("transBatchA and transBatchB need operands of one rank, 3 or more")
        a = _transposed(a, self.transBatchA, self.transA)
        y = a @ _transposed(b, self.transBatchB, self.transB)
        return y if self.alpha == 1 else y * self.alpha


def _transposed(x: ir.Term, batch: bool, matrix: bool) -> ir.Term:
    if not (batch or matrix) or x.rank < 2:
        return x
    *outer, rows, columns = [*range(1, x.rank - 1), 0, x.rank - 1] if batch else range(x.rank)
    return x.transpose(*outer, *((columns, rows) if matrix else (rows, columns)))
