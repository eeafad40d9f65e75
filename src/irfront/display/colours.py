"""The colours of pages and pictures. They suit both light and dark backgrounds."""

from typing import NamedTuple

from irfront import ir

GREEN, RED, AMBER, BLUE, GREY = "#2da44e", "#e5534b", "#c69026", "#5b8fd9", "#8b949e"


class Colours(NamedTuple):
    """A fill that is light enough for dark text, and its border."""

    fill: str
    border: str


COLOURS = {
    ir.Family.UNKNOWN: Colours("#ffd9d6", "#d9635a"),
    ir.Family.CONTROL: Colours("#fbd9ee", "#c96aa3"),
    ir.Family.PRODUCT: Colours("#cfe3ff", "#5b8fd9"),
    ir.Family.REDUCTION: Colours("#c8f0ee", "#3fa39e"),
    ir.Family.NORMALIZATION: Colours("#e5dbff", "#9379d6"),
    ir.Family.ACTIVATION: Colours("#ffe0c2", "#d98c41"),
    ir.Family.ELEMENTWISE: Colours("#d7f2cd", "#68a851"),
    ir.Family.CONVERSION: Colours("#fbf0b8", "#bfa22e"),
    ir.Family.OTHER: Colours("#ece0d5", "#a68a70"),
    ir.Family.MOVEMENT: Colours("#e6e9ed", "#939ca8"),
}
