"""What an operator class says about itself, for passes, `verify` and drawings."""

from __future__ import annotations

from enum import Enum, Flag, auto
from typing import TYPE_CHECKING

from attrs import frozen

if TYPE_CHECKING:
    from irfront.ir.node import Node, Value


class Trait(Flag):
    """A property that passes and `verify` may rely on. Combine several with `|`."""

    NONE = 0
    """The default."""
    COMMUTATIVE = auto()
    """The order of its inputs does not matter."""
    ELEMENTWISE = auto()
    """An output element depends only on the input elements at its position, after broadcasting."""
    DISCONTINUOUS = auto()
    """It has steps, as Floor does. Near one, a rounding error can change the result greatly."""
    RESHAPE = auto()
    """Its output holds the elements of its first input in the same order."""
    MOVEMENT = auto()
    """It only moves, selects or creates elements, as Gather, Shape and the sequence ops do."""
    EXACT = auto()
    """It calculates without a rounding error, as Abs and MaxPool do."""
    CONVERSION = auto()
    """It puts numbers into another type, and may round on purpose: casts and quantizers."""
    ROUNDING = auto()
    """It rounds floats to whole numbers."""
    COMPARISON = auto()
    """Its behavior changes where one input equals another, as with Less, Clip and Mod."""
    CONTRACTION = auto()
    """It sums products over an axis: convolutions, matrix products, attention, recurrent layers."""
    ACCUMULATION = auto()
    """It totals many elements in their own type, which may exceed the range of float16."""
    NORMALIZATION = auto()
    """It scales its input by statistics of that input, as LayerNormalization and Softmax do."""
    BOUNDED = auto()
    """Its results lie in a small range whatever its input is, as those of Sin and Sigmoid do."""
    MAY_OVERFLOW = auto()
    """On integers, its true result may not fit the type. ONNX leaves the result undefined then."""
    MAY_CANCEL = auto()
    """It is usually computed by adding or subtracting 1, so small results are imprecise."""


class InputRole(Enum):
    """What an operator uses an input for. `verify` and the passes go by it."""

    DATA = auto()
    """The default."""
    AXES = auto()
    """The axes to work on."""
    COUNT = auto()
    """An exponent, offset or number of steps. As an integer it has to be small."""
    SCALE = auto()
    """A factor. As a float it has to be positive and moderate."""
    SIZE = auto()
    """It sets the size of the output, without an upper bound."""
    TABLE = auto()
    """The second input holds indices into it."""
    SHAPE = auto()
    """Its elements are not read: only its shape, its length or whether it is present."""
    POSITION = auto()
    """A coordinate, an index or an angle. As a float, its absolute error is what matters."""
    LOGITS = auto()
    """It goes into a softmax, so a very negative number acts as a mask."""


class Family(Enum):
    """The kind of work that an operator does. It only decides the color in drawings."""

    UNKNOWN = auto()
    """An operator that irfront does not know."""
    CONTROL = auto()
    """If, Loop and the others with subgraphs."""
    PRODUCT = auto()
    """Convolutions, matrix products, attention and recurrent layers."""
    REDUCTION = auto()
    """Reductions, pools and ranking."""
    NORMALIZATION = auto()
    """Normalizations and Softmax."""
    ACTIVATION = auto()
    """Relu and the like."""
    ELEMENTWISE = auto()
    """Other elementwise arithmetic and logic."""
    CONVERSION = auto()
    """Casts and quantizers."""
    OTHER = auto()
    """The default."""
    MOVEMENT = auto()
    """Operators that only move, select or create elements."""


@frozen
class Quantization:
    """A tensor of codes, which stand for the real numbers `(codes - zero_point) * scale`."""

    codes: Value
    """An input or an output of the node."""
    scale: Value
    """One number, or one for each index of `axis`, or one for each block."""
    zero_point: Value | None = None
    """Shaped like `scale`, or `None` for 0."""
    axis: int = 1
    """The axis of `codes` along which the scale varies, if it does. It may be negative."""
    block_size: int = 0
    """How many indices of `axis` share a scale, or 0 if there are no blocks."""

    @classmethod
    def of_input(cls, node: Node, position: int, axis: int = 1) -> Quantization:
        """Internal: for the input at `position`, which its scale and zero point follow."""
        return cls(node.inputs[position], node.inputs[position + 1], node.input(position + 2), axis)

    @classmethod
    def of_output(cls, node: Node, position: int) -> Quantization:
        """Internal: for the output, whose scale is the input at `position`, then its zero point."""
        return cls(node.outputs[0], node.inputs[position], node.input(position + 1))
