"""Changes of element type."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from irfront import ir
from irfront.errors import Error
from irfront.ops.bases import Elementwise
from irfront.ops.kernels.conversion import E8M0, FLOAT8S, RoundMode, bit_width, convert
from irfront.ops.type_rules.tracking import follow_cast

__all__ = ["BitCast", "Cast", "CastLike"]


@frozen
class Cast(Elementwise):
    """`x` with the element type `to`. Floats become integers by rounding toward zero.

    A float becomes the shortest text without an exponent that reads back as the same number,
    where ONNX Runtime keeps 8 digits. Text that is no number is an error. A float that
    is out of range for an integer type gives an arbitrary integer. The 4-bit and 2-bit integers
    are rounded toward zero too, where ONNX Runtime takes the nearest. As in ONNX Runtime, an
    infinity saturates at every opset, though before 24 the spec made it NaN for the FNUZ types.
    """

    traits = ir.Trait.ELEMENTWISE | ir.Trait.CONVERSION
    family = ir.Family.CONVERSION
    dtypes = ir.ALL - ir.COMPLEX

    to: ir.DType
    saturate: bool = True
    round_mode: RoundMode = "up"

    def canonical(self, x: ir.Value) -> ir.Op:
        if self.to == E8M0 or (self.saturate and self.round_mode == "up"):
            return self
        return Cast(self.to, saturate=self.saturate or self.to not in FLOAT8S)

    def infer(self, x: ir.Value) -> ir.Type:
        return _cast_type(self, x, self.to)

    def compute(self, x: ir.Array) -> ir.Array:
        return convert(x, self.to, saturate=self.saturate, round_mode=self.round_mode)

    def track(self, x: ir.Value) -> ir.Array | None:
        return follow_cast(x, self.to, self)


@frozen
class CastLike(Elementwise):
    """`x` with the element type of `like`, as `Cast` gives it."""

    traits = ir.Trait.ELEMENTWISE | ir.Trait.CONVERSION
    family = ir.Family.CONVERSION
    dtypes = Cast.dtypes

    saturate: bool = True
    round_mode: RoundMode = "up"

    def infer(self, x: ir.Value, like: ir.Value) -> ir.Type:
        return _cast_type(self, x, like.dtype)

    def compute(self, x: ir.Array, like: ir.Array) -> ir.Array:
        return convert(x, like.dtype, saturate=self.saturate, round_mode=self.round_mode)

    def formula(self, x: ir.Term, like: ir.Term) -> ir.Term:
        return x.apply(Cast(like.dtype, self.saturate, self.round_mode))

    def track(self, x: ir.Value, like: ir.Value) -> ir.Array | None:
        return follow_cast(x, like.dtype, Cast(like.dtype))

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,)


@frozen
class BitCast(Elementwise):
    """The bits of `x`, read as another element type of the same width.

    As a boolean, every byte but 0 is true.
    """

    traits = ir.Trait.ELEMENTWISE | ir.Trait.DISCONTINUOUS | ir.Trait.CONVERSION
    family = ir.Family.CONVERSION
    dtypes = ir.ALL - {ir.STRING}

    to: ir.DType

    def infer(self, x: ir.Value) -> ir.Type:
        type_ = _cast_type(self, x, self.to)
        if bit_width(x.dtype) != bit_width(self.to):
            raise Error(f"{ir.dtype_name(x.dtype)} and {ir.dtype_name(self.to)} differ in width")
        return type_

    def compute(self, x: ir.Array) -> ir.Array:
        if bit_width(self.to) < 8:
            return np.asarray(x.view(np.uint8) % 2 ** bit_width(self.to)).view(self.to)
        return np.not_equal(x.view(np.uint8), 0) if self.to == ir.BOOL else x.view(self.to)


def _cast_type(op: Elementwise, x: ir.Value, to: ir.DType) -> ir.Type:
    for dtype in (x.dtype, to):
        if dtype not in op.dtypes:
            raise Error(f"it cannot convert from or to {ir.dtype_name(dtype)}")
    return ir.TensorType(to, x.shape)
