"""Matrix products. Half precision is summed in float32."""

from irfront import ops
from irfront.ir.dtypes import working_dtype
from irfront.mlir.stablehlo.syntax import struct
from irfront.mlir.stablehlo.tensor import Tensor
from irfront.mlir.stablehlo.translator import Call, translation


@translation(ops.MatMul)
def matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    """Only where both sides are matrices, and the second has a batch, are the batches paired."""
    batch = call.shape[:-2] if a.rank > 1 and b.rank > 2 else ()
    if batch:
        a, b = (x.expand(batch + x.shape[-2:]) for x in (a, b))
    numbers = struct(
        "dot",
        lhs_batching_dimensions=range(len(batch)),
        rhs_batching_dimensions=range(len(batch)),
        lhs_contracting_dimensions=[a.rank - 1],
        rhs_contracting_dimensions=[max(b.rank - 2, 0)],
    )
    wide = working_dtype(a.dtype)
    y = a.apply("dot_general", b, dtype=wide, shape=call.shape, dot_dimension_numbers=numbers)
    return y.cast(a.dtype)
