"""Matrix products. Half precision is summed in float32."""

from irfront import ir, ops
from irfront.mlir.stablehlo.tensor import Tensor, struct
from irfront.mlir.stablehlo.translator import Call, translation

FULL_PRECISION = "[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]"
"""By default, float32 is multiplied as bfloat16 on TPUs and as TF32 on GPUs."""


@translation(ops.MatMul)
def matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    """Batch axes are paired only if `a` is no vector and `b` has batch axes of its own."""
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
