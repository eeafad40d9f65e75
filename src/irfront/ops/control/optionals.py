"""Operators on optionals. At run time an optional is its element, or `None`."""

from typing import Any

import numpy as np
from attrs import frozen

from irfront import ir
from irfront.errors import Error
from irfront.ops.type_rules.joins import present

__all__ = ["Optional", "OptionalGetElement", "OptionalHasElement"]


@frozen
class Optional(ir.Op):
    """An optional that holds its input, or an empty one whose element would be of `type`."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    type: ir.Type | None = None

    def infer(self, x: ir.Value | None = None) -> ir.OptionalType:
        element = self.type if x is None else x.type
        if element is None:
            raise Error("it needs an input or a type")
        if isinstance(element, ir.OptionalType):
            raise Error("an optional cannot hold an optional")
        return ir.OptionalType(element)

    def compute(self, x: Any = None) -> Any:
        return x


@frozen
class OptionalHasElement(ir.Op):
    """Whether its input is there, and is not an empty optional."""

    traits = ir.Trait.MOVEMENT
    input_roles = {"x": ir.InputRole.SHAPE}
    family = ir.Family.MOVEMENT

    def infer(self, x: ir.Value | None = None) -> ir.TensorType:
        return ir.TensorType(ir.BOOL, ())

    def track(self, x: ir.Value | None = None) -> ir.Array | None:
        if x is not None and isinstance(x.type, ir.OptionalType):
            return None
        return ir.as_contents([int(x is not None)]).reshape(())

    def compute(self, x: Any = None) -> ir.Array:
        return np.array(x is not None)


@frozen
class OptionalGetElement(ir.Op):
    """What an optional holds. A value that is no optional passes through."""

    traits = ir.Trait.MOVEMENT
    family = ir.Family.MOVEMENT

    def infer(self, x: ir.Value) -> ir.Type:
        return present(x.type)

    def compute(self, x: Any) -> Any:
        if x is None:
            raise Error("the optional is empty")
        return x
