"""Old versions of DFT and HammingWindow."""

from irfront.ir.builder import Builder
from irfront.onnx.importer.upgrades.table import Call, moved_to_input, upgrade

moved_to_input("DFT", before=20, attribute="axis", position=2)


@upgrade("HammingWindow", before=29)
def fixed_hamming_coefficients(b: Builder, call: Call) -> Call:
    return call.with_attributes(alpha=25 / 46, beta=21 / 46)
