"""What ONNX Runtime's operators have in common."""

from typing import TypeVar

from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import UnsupportedError
from irfront.ops.type_rules import checks

OpT = TypeVar("OpT", bound=ir.Op)


@frozen
class Contrib(ir.Composite):
    """One of ONNX Runtime's "contrib" operators."""

    domain = "com.microsoft"

    def _as(self, cls: type[OpT]) -> OpT:
        """An op of another class, with those attributes of this one that it has too."""
        values = {name: getattr(self, name, None) for name in ir.field_types(cls)}
        return cls(**{name: value for name, value in values.items() if value is not None})


def refuse(**modes: object) -> None:
    """Raise if one of these attributes or inputs is set."""
    for name, value in modes.items():
        if value:
            raise UnsupportedError(f"irfront does not support its {name}")


def dims(x: ir.Term, rank: int) -> tuple[symbolic.Size, ...]:
    """The shape of `x`, which must have `rank` axes."""
    checks.require_rank(x.value, rank)
    return x.shape


def require_shape(x: ir.Term | None, *sizes: symbolic.Size) -> None:
    """If `x` is given, it must have these sizes."""
    checks.require_shape(x.value if x else None, sizes)


def scalar(x: ir.Term) -> ir.Term:
    """The one element of `x`, at rank 0."""
    checks.require_single(x.value)
    return x.reshape(())


def swish(x: ir.Term, alpha: float = 1.0) -> ir.Term:
    """Swish, written out. The operator would raise the opset of the file to 24."""
    return x * (x if alpha == 1 else x * alpha).apply(ops.Sigmoid())


def plus(x: ir.Term, addend: ir.Term | None) -> ir.Term:
    """The sum with an optional addend, which must not enlarge `x`."""
    if addend is None:
        return x
    checks.require_broadcast_to(addend.value, x.value.shape)
    return x + addend
