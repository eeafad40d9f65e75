"""What an operator class says about itself, for passes, `verify` and drawings."""

from enum import Enum, Flag, auto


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
