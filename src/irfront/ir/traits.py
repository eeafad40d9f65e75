"""What an operator class says about itself, for passes, `verify` and drawings."""

from enum import Enum, Flag, auto


class Trait(Flag):
    """A property that passes and `verify` may rely on. Combine several with `|`."""

    NONE = 0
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
    CONTROL = auto()
    PRODUCT = auto()
    REDUCTION = auto()
    NORMALIZATION = auto()
    ACTIVATION = auto()
    ELEMENTWISE = auto()
    CONVERSION = auto()
    OTHER = auto()
    MOVEMENT = auto()
