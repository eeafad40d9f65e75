"""Old versions of the pools. The convolutions have only gained element types."""

import math

from irfront import ops
from irfront.errors import Error
from irfront.ir.builder import Builder
from irfront.ir.dtypes import FLOATS
from irfront.ir.node import Value
from irfront.onnx.importer.upgrades.table import Call, upgrade
from irfront.onnx.protos.attributes import make_op
from irfront.ops.terms.term import Term
from irfront.ops.type_rules.checks import require_dtype
from irfront.passes.lowering.windows.pools import norm


@upgrade("LpPool", "GlobalLpPool", before=2)
def fractional_norm(b: Builder, call: Call) -> Call | Value:
    """`p` was a float. One that is not whole is decomposed."""
    p = float(call.attributes["p"])
    if p.is_integer():
        return call.with_attributes(p=int(p))
    if not 0 < p < math.inf:
        raise Error(f"p must be positive and finite, not {p}")
    x = Term(b, call.inputs[0])
    require_dtype(x.value, FLOATS)
    if call.op_type == "GlobalLpPool":
        return norm(x, p, lambda powers: powers.apply(ops.GlobalLpPool(p=1))).value
    sums = make_op(ops.LpPool, call.with_attributes(p=1).attributes)
    return norm(x, p, lambda powers: powers.apply(sums)).value
