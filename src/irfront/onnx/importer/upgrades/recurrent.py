"""Old versions of the recurrent layers."""

from irfront.ir.builder import Builder
from irfront.onnx.importer.upgrades.table import Call, upgrade


@upgrade("GRU", before=3)
def typo_in_direction(b: Builder, call: Call) -> Call:
    """The schema's default lacks a letter."""
    is_default = call.attributes["direction"] == "foward"
    return call.with_attributes(direction="forward") if is_default else call


@upgrade("RNN", "GRU", "LSTM", before=7)
def without_output_sequence(b: Builder, call: Call) -> Call:
    """It only said whether the first output may be omitted."""
    return call.without("output_sequence")
