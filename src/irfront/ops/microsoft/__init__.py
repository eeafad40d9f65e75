"""The operators that ONNX Runtime adds to the standard, each a formula of standard ones."""

from irfront.ir import domain as _domain
from irfront.ops.microsoft import attention as _attention
from irfront.ops.microsoft import fused as _fused
from irfront.ops.microsoft import group_query as _group_query
from irfront.ops.microsoft import integer_products as _integer_products
from irfront.ops.microsoft import low_bit as _low_bit
from irfront.ops.microsoft import normalization as _normalization
from irfront.ops.microsoft import qlinear as _qlinear
from irfront.ops.microsoft.attention import *
from irfront.ops.microsoft.fused import *
from irfront.ops.microsoft.group_query import *
from irfront.ops.microsoft.integer_products import *
from irfront.ops.microsoft.low_bit import *
from irfront.ops.microsoft.normalization import *
from irfront.ops.microsoft.qlinear import *

_domain.Domain(
    "com.microsoft",
    1,
    _domain.operators_in(
        _attention, _fused, _group_query, _integer_products, _low_bit, _normalization, _qlinear
    ),
)
