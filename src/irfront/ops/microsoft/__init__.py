"""The operators that ONNX Runtime adds to the standard, each a formula of standard ones."""

from irfront.ir import domain as _domain
from irfront.ops.microsoft import (
    attention,
    diffusion,
    experts,
    fused,
    group_query,
    integer_products,
    linear_attention,
    low_bit,
    normalization,
    qlinear,
)
from irfront.ops.microsoft.attention import *
from irfront.ops.microsoft.diffusion import *
from irfront.ops.microsoft.experts import *
from irfront.ops.microsoft.fused import *
from irfront.ops.microsoft.group_query import *
from irfront.ops.microsoft.integer_products import *
from irfront.ops.microsoft.linear_attention import *
from irfront.ops.microsoft.low_bit import *
from irfront.ops.microsoft.normalization import *
from irfront.ops.microsoft.qlinear import *

_FAMILIES = (
    attention, diffusion, experts, fused, group_query, integer_products, linear_attention, low_bit,
    normalization, qlinear,
)  # fmt: skip
_domain.Domain("com.microsoft", 1, _domain.operators_in(*_FAMILIES))
