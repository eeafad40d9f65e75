"""What ONNX Runtime's operators have in common."""

import inspect
from typing import Any, TypeVar

from attrs import frozen

from irfront.errors import UnsupportedError
from irfront.ir.builder import Builder
from irfront.ir.composite import Composite
from irfront.ir.fields import field_types
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ops.terms.term import Term
from irfront.ops.type_rules import checks
from irfront.symbolic.dims import Size

OpT = TypeVar("OpT", bound=Op)


@frozen
class Contrib(Composite):
    """One of ONNX Runtime's "contrib" operators. It defines `formula` in place of `expand`."""

    domain = "com.microsoft"

    def formula(self, *args: Any, **kwargs: Any) -> Any:
        """From a term for each input to the output's term, or a sequence of terms."""
        raise NotImplementedError

    def expand(self, b: Builder, *inputs: Value | None, **keywords: Any) -> Any:
        result = self.formula(*(value and Term(b, value) for value in inputs), **keywords)
        return result.value if isinstance(result, Term) else [term.value for term in result]

    @classmethod
    def _parameters(cls) -> list[inspect.Parameter]:
        return list(inspect.signature(cls.formula).parameters.values())[1:]

    def _as(self, cls: type[OpT]) -> OpT:
        """An op of another class, with those attributes of this one that it has too."""
        values = {name: getattr(self, name, None) for name in field_types(cls)}
        return cls(**{name: value for name, value in values.items() if value is not None})


def refuse(**modes: object) -> None:
    """Raise if one of these attributes or inputs is set."""
    for name, value in modes.items():
        if value:
            raise UnsupportedError(f"irfront does not support its {name}")


def dims(x: Term, rank: int) -> tuple[Size, ...]:
    """The shape of `x`, which must have `rank` axes."""
    checks.require_rank(x.value, rank)
    return x.shape


def require_shape(x: Term | None, *sizes: Size) -> None:
    """If `x` is given, it must have these sizes."""
    checks.require_shape(x.value if x else None, sizes)


def scalar(x: Term) -> Term:
    """The one element of `x`, at rank 0."""
    checks.require_single(x.value)
    return x.reshape(())


def plus(x: Term, addend: Term | None) -> Term:
    """The sum with an optional addend, which must not enlarge `x`."""
    if addend is None:
        return x
    checks.require_broadcast_to(addend.value, x.value.shape)
    return x + addend
