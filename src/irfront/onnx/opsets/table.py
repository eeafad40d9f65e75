"""The steps that convert a node between an older version of its operator and the newest.

An upgrade may emit nodes. A downgrade changes only the node itself, or refuses. An attribute that
the older version lacks needs no downgrade if its default, and only that, gives the old behaviour.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

from attrs import evolve, frozen
from numpy.typing import DTypeLike

from irfront import ir
from irfront.errors import NotApplicable


@frozen
class Call:
    """An ONNX node whose inputs are resolved, and whose attributes include its defaults."""

    op_type: str
    attributes: Mapping[str, Any]
    inputs: tuple[ir.Slot, ...]
    outputs: int

    def input(self, position: int) -> ir.Value | None:
        """The optional input at `position`."""
        return self.inputs[position] if position < len(self.inputs) else None

    def with_input(self, position: int, value: ir.Value | None) -> "Call":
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


Upgrade: TypeAlias = Callable[[ir.Builder, Call], Call | ir.Value | Sequence[ir.Value | None]]
"""Returns the call as the next version writes it, or emits nodes and returns their values."""


Downgrade: TypeAlias = Callable[[Call, ir.Node[Any]], Call]
"""Returns the call in the form of the version before, or raises `NotApplicable` with the reason."""


_upgrades: defaultdict[str, list[tuple[float, Upgrade]]] = defaultdict(list)

_downgrades: defaultdict[str, list[tuple[float, Downgrade]]] = defaultdict(list)


def upgrades_for(op_type: str, opset: int) -> list[Upgrade]:
    """The steps from `opset` to the newest version, in order."""
    steps = sorted(_upgrades.get(op_type, ()), key=lambda entry: entry[0])
    return [step for before, step in steps if opset < before]


@cache
def downgrades_for(op_type: str, opset: int) -> list[Downgrade]:
    """The steps from the newest version down to `opset`, in order."""
    steps = sorted(_downgrades.get(op_type, ()), key=lambda entry: -entry[0])
    return [step for before, step in steps if opset < before]


def upgrade(*op_types: str, before: float = float("inf")) -> Callable[[Upgrade], Upgrade]:
    """Apply the decorated step to these operators in models whose opset is below `before`."""

    def add(step: Upgrade) -> Upgrade:
        for op_type in op_types:
            _upgrades[op_type].append((before, step))
        return step

    return add


def downgrade(*op_types: str, before: float = float("inf")) -> Callable[[Downgrade], Downgrade]:
    """Apply the decorated step to these operators when writing an opset below `before`."""

    def add(step: Downgrade) -> Downgrade:
        for op_type in op_types:
            _downgrades[op_type].append((before, step))
        return step

    return add


def moved_to_input(
    *op_types: str, before: int, attribute: str, position: int, dtype: DTypeLike | None = "int64"
) -> None:
    """Declare that an attribute became an input. Without `dtype`, it takes the first input's."""

    @upgrade(*op_types, before=before)
    def move(b: ir.Builder, call: Call) -> Call:
        if attribute not in call.attributes:
            return call
        value = b.constant(call.attributes[attribute], dtype or call.inputs[0].dtype)
        return call.without(attribute).with_input(position, value)


def new_values(*op_types: str, since: int, attribute: str, values: set[str]) -> None:
    """Declare that an attribute has these values only from opset `since` on."""

    @downgrade(*op_types, before=since)
    def refuse(call: Call, node: ir.Node[Any]) -> Call:
        if call.attributes.get(attribute) in values:
            raise NotApplicable(f"{attribute}={call.attributes[attribute]!r} needs opset {since}")
        return call


def new_for_new_types(*op_types: str, since: int, attribute: str) -> None:
    """Declare an attribute that older opsets can drop, as it only affects newer element types."""
    downgrade(*op_types, before=since)(lambda call, node: call.without(attribute))


def old_behaviour(op_type: str, *, before: int, **fixed: Any) -> None:
    """Declare the values of new attributes at which an operator behaves as it did before them."""

    @downgrade(op_type, before=before)
    def drop(call: Call, node: ir.Node[Any]) -> Call:
        for name, value in fixed.items():
            if call.attributes[name] != value:
                raise NotApplicable(f"{name}={call.attributes[name]!r} needs opset {before}")
        return call.without(*fixed)


def new_operand(node: ir.Node[Any], role: str, array: ir.Array) -> ir.Value:
    """A constant that a downgrade adds to the inputs of `node`."""
    return ir.Value(
        f"{node.name}/{role}", ir.TensorType(array.dtype, array.shape), data=ir.ArrayData(array)
    )
