"""What ONNX Runtime's optimizer for Stable Diffusion writes. Only its GPU kernels run these."""

from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.ops.microsoft.base import Contrib, dims, plus, refuse, require_shape, swish
from irfront.ops.windows.geometry import AutoPad

__all__ = ["BiasAdd", "BiasSplitGelu", "GroupNorm", "NhwcConv", "SkipGroupNorm"]


@frozen(kw_only=True)
class _GroupNorm(Contrib):
    traits = ir.Trait.NORMALIZATION
    family = ir.Family.NORMALIZATION

    activation: bool
    channels_last: bool = True
    epsilon: float = 1e-5
    groups: int

    def _normalized(self, x: ir.Term, gamma: ir.Term, beta: ir.Term) -> ir.Term:
        dims(x, 4)
        axis = 3 if self.channels_last else 1
        norm = ops.GroupNormalization(num_groups=self.groups, epsilon=self.epsilon)
        y = x.move_axis(axis, 1).apply(norm, gamma.cast(x.dtype), beta.cast(x.dtype))
        return (swish(y) if self.activation else y).move_axis(1, axis)


@frozen(kw_only=True)
class GroupNorm(_GroupNorm):
    """GroupNormalization of images, and then SiLU if `activation` is set."""

    def formula(self, x: ir.Term, gamma: ir.Term, beta: ir.Term) -> ir.Term:
        return self._normalized(x, gamma, beta)


@frozen(kw_only=True)
class SkipGroupNorm(_GroupNorm):
    """GroupNorm of `x + skip + bias`, and that sum. A `skip` of rank 2 holds for all pixels."""

    def formula(
        self, x: ir.Term, gamma: ir.Term, beta: ir.Term, skip: ir.Term, bias: ir.Term | None = None
    ) -> list[ir.Term]:
        refuse(channels_last=not self.channels_last)
        require_shape(bias, dims(x, 4)[3])
        total = plus(plus(x, skip.unsqueeze(1, 2) if skip.rank == 2 else skip), bias)
        return [self._normalized(total, gamma, beta), total]


@frozen
class BiasSplitGelu(Contrib):
    """The first half of the last axis of `x + bias`, times Gelu of the second half."""

    family = ir.Family.ACTIVATION

    def formula(self, x: ir.Term, bias: ir.Term) -> ir.Term:
        width = dims(x, 3)[2]
        require_shape(bias, width)
        symbolic.require_divisible(width, 2, f"{width} elements cannot be halved")
        x += bias
        return x.slice(2, 0, width // 2) * x.slice(2, width // 2, None).apply(ops.Gelu())


@frozen
class BiasAdd(Contrib):
    """`x + bias + skip`."""

    family = ir.Family.ELEMENTWISE

    def formula(self, x: ir.Term, bias: ir.Term, skip: ir.Term) -> ir.Term:
        require_shape(bias, dims(x, 3)[2])
        return plus(x + bias, skip)


@frozen(kw_only=True)
class NhwcConv(Contrib):
    """Conv with the channels last in the input, the weights and the output."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    auto_pad: AutoPad = "NOTSET"
    dilations: tuple[int, ...] | None = None
    group: int = 1
    kernel_shape: tuple[int, ...] | None = None
    pads: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None

    def formula(self, x: ir.Term, w: ir.Term, bias: ir.Term | None = None) -> ir.Term:
        y = x.move_axis(-1, 1).apply(self._as(ops.Conv), w.move_axis(-1, 1), bias)
        return y.move_axis(1, -1)
