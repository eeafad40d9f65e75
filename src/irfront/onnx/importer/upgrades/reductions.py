"""Old versions of the reductions and of TopK."""

from irfront.ir.builder import Builder
from irfront.onnx.importer.upgrades.table import Call, moved_to_input, upgrade

moved_to_input("ReduceSum", before=13, attribute="axes", position=1)
moved_to_input(
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceProd",
    "ReduceSumSquare",
    before=18,
    attribute="axes",
    position=1,
)


@upgrade("TopK", before=10)
def k_as_vector(b: Builder, call: Call) -> Call:
    """The attribute `k` became an input of one element."""
    return call.without("k").with_input(1, b.constant([call.attributes["k"]], "int64"))
