"""Old versions and other spellings of the matrix products."""

from irfront.ir.builder import Builder
from irfront.onnx.importer.upgrades.table import Call, upgrade


@upgrade("Gemm", before=7)
def always_broadcasts(b: Builder, call: Call) -> Call:
    """Broadcasting `c` had to be asked for, but never meant anything else."""
    return call.without("broadcast")


@upgrade("Gemm", "GroupedMatMul")
def any_nonzero_transposes(b: Builder, call: Call) -> Call:
    """These flags are true for every number but 0."""
    flags = call.attributes.keys() & {"transA", "transB"}
    return call.with_attributes(**{name: call.attributes[name] != 0 for name in flags})
