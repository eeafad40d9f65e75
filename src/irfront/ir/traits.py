"""What an operator class says about itself, for passes, `verify` and drawings."""

from __future__ import annotations

from enum import Enum, Flag, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from irfront.ir.node import Node
    from irfront.ir.op import Op
    from irfront.symbolic.dims import Size


class Trait(Flag):
    """A property that passes and `verify` may rely on. Combine several with `|`."""

    NONE = 0
    """The default."""
    COMMUTATIVE = auto()
    """The order of its inputs does not matter."""
    ELEMENTWISE = auto()
    """An output element depends only on the input elements at its position, after broadcasting."""
    DISCONTINUOUS = auto()
    """It jumps at some float inputs, so a rounding error there can change the result greatly."""
    RESHAPE = auto()
    """Its output holds the elements of its first input in the same order."""


class Family(Enum):
    """The kind of work that an operator does. Drawings give each family a colour."""

    UNKNOWN = auto()
    """An operator that irfront does not know."""
    CONTROL = auto()
    """If, Loop and the others with subgraphs."""
    PRODUCT = auto()
    """Convolutions, matrix products, attention and recurrent layers."""
    REDUCTION = auto()
    """Reductions, pools and ranking."""
    NORMALIZATION = auto()
    """Normalisations and Softmax."""
    ACTIVATION = auto()
    """Relu and the like."""
    ELEMENTWISE = auto()
    """Other elementwise arithmetic and logic."""
    CONVERSION = auto()
    """Casts and quantisers."""
    OTHER = auto()
    """The default."""
    MOVEMENT = auto()
    """Operators that only move, select or create elements."""


# A user's operator may have an ONNX attribute called `traits`, `family` or `macs`, whose field
# then hides the member of `Op`. So irfront reads those through these functions.


def traits_of(op: Op) -> Trait:
    """The traits that an operator's class states."""
    return op.traits if isinstance(op.traits, Trait) else Trait.NONE


def family_of(op: Op) -> Family:
    """The family that an operator's class states."""
    return op.family if isinstance(op.family, Family) else Family.OTHER


def macs_of(node: Node) -> Size | None:
    """The multiply-accumulates of a node, if its operator states them."""
    return node.op.macs(node) if callable(node.op.macs) else None
