"""The operators that ONNX Runtime adds to the standard, each a formula of standard ones."""

from irfront.ir import domain as _domain
from irfront.ops.microsoft import (
    attention,
    fused,
    group_query,
    integer_products,
    low_bit,
    normalization,
    qlinear,
)
from irfront.ops.microsoft.attention import *
from irfront.ops.microsoft.fused import *
from irfront.ops.microsoft.group_query import *
from irfront.ops.microsoft.integer_products import *
from irfront.ops.microsoft.low_bit import *
from irfront.ops.microsoft.normalization import *
from irfront.ops.microsoft.qlinear import *

_FAMILIES = attention, fused, group_query, integer_products, low_bit, normalization, qlinear
_domain.Domain("com.microsoft", 1, _domain.operators_in(*_FAMILIES))
