"""Old versions of Gemm."""

from irfront.ir.builder import Builder
from irfront.onnx.importer.upgrades.table import Call, upgrade


@upgrade("Gemm", before=7)
def always_broadcasts(b: Builder, call: Call) -> Call:
    """Broadcasting `c` had to be asked for, but never meant anything else."""
    return call.without("broadcast")
