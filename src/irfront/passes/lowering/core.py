"""The operators that all others lower to."""

from irfront import ops
from irfront.ir.op import Op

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
