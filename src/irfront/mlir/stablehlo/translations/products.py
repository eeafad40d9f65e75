"""Matrix products. Half precision is summed in float32."""

from irfront import ir, ops
from irfront.errors import NotApplicable
from irfront.mlir.stablehlo.tensor import Tensor, same_shape, struct
from irfront.mlir.stablehlo.translator import Call, translation

FULL_PRECISION = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"
"""By default, float32 is multiplied as bfloat16 on TPUs and as TF32 on GPUs."""


@translation(ops.MatMul)
def matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    if min(a.rank, b.rank) < 2 or not same_shape(a.shape[:-2], b.shape[:-2]):
        raise NotApplicable("its operands cannot be given equal batch sizes")
    batch = range(a.rank - 2)
    numbers = struct(
        "dot",
        lhs_batching_dimensions=batch,
        rhs_batching_dimensions=batch,
        lhs_contracting_dimensions=[a.rank - 1],
        rhs_contracting_dimensions=[b.rank - 2],
    )
    wide = ir.working_dtype(a.dtype)
    y = a.apply(
        "dot_general",
        b,
        dtype=wide,
        shape=call.shape,
        dot_dimension_numbers=numbers,
        precision_config=FULL_PRECISION,
    )
    return y.cast(a.dtype)
