"""The table of steps that bring an old version of an operator to its newest meaning."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from attrs import evolve, frozen
from numpy.typing import DTypeLike

from irfront.ir.builder import Builder
from irfront.ir.domain import Domain
from irfront.ir.node import Slot, Value
from irfront.ops.domains import ONNX


@frozen
class Call:
    """An ONNX node whose inputs are resolved, and whose attributes include its defaults."""

    op_type: str
    attributes: Mapping[str, Any]
    inputs: tuple[Slot, ...]
    outputs: int

    def input(self, position: int) -> Value | None:
        """The optional input at `position`."""
        return self.inputs[position] if position < len(self.inputs) else None

    def with_input(self, position: int, value: Value | None) -> "Call":
        """This call with `value` at `position`."""
        inputs = [*self.inputs, *[None] * (position + 1 - len(self.inputs))]
        inputs[position] = value
        return evolve(self, inputs=tuple(inputs))

    def with_attributes(self, **attributes: Any) -> "Call":
        """This call with these attributes set."""
        return evolve(self, attributes={**self.attributes, **attributes})

    def without(self, *names: str) -> "Call":
        """This call without these attributes."""
        return evolve(self, attributes={k: v for k, v in self.attributes.items() if k not in names})


Upgrade: TypeAlias = Callable[[Builder, Call], Call | Value | Sequence[Value | None]]
"""Returns the call as the next version writes it, or emits nodes and returns their values."""


def upgrade(
    *op_types: str, before: float = float("inf"), domain: Domain = ONNX
) -> Callable[[Upgrade], Upgrade]:
    """Apply the decorated step to these operators in models whose opset is below `before`."""

    def add(step: Upgrade) -> Upgrade:
        for op_type in op_types:
            domain.upgrades[op_type].append((before, step))
        return step

    return add


def moved_to_input(
    *op_types: str, before: int, attribute: str, position: int, dtype: DTypeLike | None = "int64"
) -> None:
    """Note that an attribute became an input. Without `dtype`, it takes the first input's."""

    @upgrade(*op_types, before=before)
    def move(b: Builder, call: Call) -> Call:
        if attribute not in call.attributes:
            return call
        value = b.constant(call.attributes[attribute], dtype or call.inputs[0].dtype)
        return call.without(attribute).with_input(position, value)


def upgrades_for(op_type: str, opset: int, domain: Domain = ONNX) -> list[Upgrade]:
    """The steps from `opset` to the newest version, in order."""
    steps = sorted(domain.upgrades.get(op_type, ()), key=lambda entry: entry[0])
    return [step for before, step in steps if opset < before]
