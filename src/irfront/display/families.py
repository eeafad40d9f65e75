"""The families of operators, and the colour of each."""

from enum import Enum

from irfront.ir.op import Op


class Family(Enum):
    """A fill and a border, light enough for dark text. The most telling families come first."""

    UNKNOWN = ("#ffd9d6", "#d9635a")
    CONTROL = ("#fbd9ee", "#c96aa3")
    PRODUCT = ("#cfe3ff", "#5b8fd9")
    REDUCTION = ("#c8f0ee", "#3fa39e")
    NORMALIZATION = ("#e5dbff", "#9379d6")
    ACTIVATION = ("#ffe0c2", "#d98c41")
    ELEMENTWISE = ("#d7f2cd", "#68a851")
    CONVERSION = ("#fbf0b8", "#bfa22e")
    OTHER = ("#ece0d5", "#a68a70")
    MOVEMENT = ("#e6e9ed", "#939ca8")

    def __init__(self, fill: str, border: str) -> None:
        self.fill = fill
        self.border = border


def family_of(op: Op) -> Family:
    """The colours of the family that an operator states."""
    return Family[type(op).family.name]
