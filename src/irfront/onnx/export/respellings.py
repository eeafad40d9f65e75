"""Rules for nodes that an older opset lacks, where one node cannot say the same."""

from irfront import ops
from irfront.passes.terms import Term, formula


@formula(ops.Shape)
def shape_then_slice(op: ops.Shape, x: Term) -> Term | None:
    if op == ops.Shape() or (x.value.shape is not None and len(x.shape[op.start : op.end]) == x.rank):
        return None
    return x.shape_term().slice(0, op.start, op.end)


RESPELLINGS = (shape_then_slice,)
"""These cost so little that the default opset does not rise to avoid them."""
FALLBACKS = ()
