"""Operators on optionals. At run time an optional is its element, or `None`."""

from typing import Any

import numpy as np
from attrs import frozen

from irfront.errors import Error
from irfront.ir.dtypes import BOOL, Array
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ir.propagation.contents import as_contents
from irfront.ir.traits import Family, InputRole, Trait
from irfront.ir.types import OptionalType, TensorType, Type
from irfront.ops.type_rules.joins import present

__all__ = ["Optional", "OptionalGetElement", "OptionalHasElement"]


@frozen
class Optional(Op):
    """An optional that holds its input, or an empty one whose element would be of `type`."""

    traits = Trait.MOVEMENT
    family = Family.MOVEMENT

    type: Type | None = None

    def infer(self, x: Value | None = None) -> OptionalType:
        element = self.type if x is None else x.type
        if element is None:
            raise Error("it needs an input or a type")
        if isinstance(element, OptionalType):
            raise Error("an optional cannot hold an optional")
        return OptionalType(element)

    def compute(self, x: Any = None) -> Any:
        return x


@frozen
class OptionalHasElement(Op):
    """Whether its input is there, and is not an empty optional."""

    traits = Trait.MOVEMENT
    input_roles = {"x": InputRole.SHAPE}
    family = Family.MOVEMENT

    def infer(self, x: Value | None = None) -> TensorType:
        return TensorType(BOOL, ())

    def track(self, x: Value | None = None) -> Array | None:
        if x is not None and isinstance(x.type, OptionalType):
            return None
        return as_contents([int(x is not None)]).reshape(())

    def compute(self, x: Any = None) -> Array:
        return np.array(x is not None)


@frozen
class OptionalGetElement(Op):
    """What an optional holds. Any other value passes through."""

    traits = Trait.MOVEMENT
    family = Family.MOVEMENT

    def infer(self, x: Value) -> Type:
        return present(x.type)

    def compute(self, x: Any) -> Any:
        if x is None:
            raise Error("the optional is empty")
        return x
