"""Sets of operators to keep: the standard ones, and the few that all others lower to."""

from irfront import ops
from irfront.ir.op import Op
from irfront.ops.domains import STANDARD_DOMAINS

_NAMES = """
    Add Sub Mul Div Mod Pow Max Min
    Abs Sqrt Exp Log Sin Cos Atan Tanh Erf Floor Round
    Equal Less Not And Or Where
    BitwiseAnd BitwiseXor BitShift BitCast Cast
    ReduceSum ReduceProd ReduceMax ReduceMin ArgMax CumSum TopK
    MatMul Conv ConvTranspose AveragePool MaxPool
    Identity Shape Reshape Squeeze Unsqueeze Transpose Concat Slice Expand Pad Range
    Gather GatherElements ScatterElements NonZero
    If Loop
    RandomUniformLike RandomNormalLike
"""

CORE: frozenset[type[Op]] = frozenset(getattr(ops, name) for name in _NAMES.split())
"""A backend that runs these runs every operator that has a tensor formula. The set never grows."""

STANDARD: frozenset[type[Op]] = frozenset(
    cls for domain in STANDARD_DOMAINS.values() for cls in domain.operators
)
"""ONNX's own operators. Lowering to them gives plain ONNX, and weights stay quantised."""
