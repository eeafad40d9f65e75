"""The names under which the functions of composites are written, and found again.

Formulas of one composite that differ get the names `Op`, `Op__2` and so on. They are no overloads,
since ONNX Runtime ignores the overload of a call within a function, and runs the wrong one.
"""

import re
from collections.abc import Iterator
from itertools import count

from irfront.ir.domain import registry
from irfront.ir.op import Op, signature
from irfront.ops.domains import STANDARD_DOMAINS

_LOCAL = "irfront.local"


def function_domain(domain: str) -> str:
    """The domain for the functions of a composite in `domain`. ONNX's own cannot have any."""
    return _LOCAL if domain in STANDARD_DOMAINS else domain


def function_names(op_type: str) -> Iterator[str]:
    """The names for the functions of a composite."""
    yield op_type
    yield from (f"{op_type}__{number}" for number in count(2))


def composite_for(domain: str, function: str) -> type[Op] | None:
    """The registered composite that a function of this name was written for."""
    cls = registry.get(("" if domain == _LOCAL else domain, re.sub(r"__\d+$", "", function)))
    return cls if cls and signature(cls).is_composite else None
