"""Why StableHLO has no type for a value."""

from irfront import ir
from irfront.errors import quote
from irfront.mlir import syntax


def type_problem(value: ir.Value) -> str | None:
    """Why StableHLO has no type for `value`, ignoring its sizes."""
    if problem := kind_problem(value):
        return problem
    return f"the rank of {quote(value.name)} is unknown" if value.shape is None else None


def kind_problem(value: ir.Value) -> str | None:
    """Why StableHLO has no type for `value`, ignoring its shape."""
    if not isinstance(value.type, ir.TensorType):
        return f"StableHLO has no {type(value.type).__name__.removesuffix('Type').lower()}s"
    if value.dtype == ir.STRING:
        return "StableHLO has no strings"
    if value.dtype not in syntax.ELEMENT_TYPES:
        return f"compilers of StableHLO do not take {ir.dtype_name(value.dtype)}"
    return None
