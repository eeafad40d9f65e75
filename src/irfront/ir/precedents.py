"""Spares the type rule where an op meets just what it met last time, as along a chain of nodes."""

from typing import NamedTuple

from irfront.ir.dtypes import is_float
from irfront.ir.node import Slot
from irfront.ir.op import Op
from irfront.ir.propagation.contents import is_small
from irfront.ir.types import TensorType, Type
from irfront.symbolic.solver.ledger import Ledger


class Precedent(NamedTuple):
    """A case in which `op` gave the type of its first input, and required nothing of `facts`."""

    op: Op
    inputs: tuple[Slot, ...]
    facts: Ledger
    canonical: Op
    type: Type

    def is_typical(self) -> bool:
        """Whether types alone decided it. Rules look further into small tensors of integers."""
        first = self.inputs[0] if self.inputs else None
        if first is None or not isinstance(self.type, TensorType) or first.type != self.type:
            return False
        return is_float(self.type.dtype) or not is_small(self.type)

    def covers(self, inputs: tuple[Slot, ...], facts: Ledger) -> bool:
        """Whether `inputs` say the same: each is the old value, or has the type and no more."""
        if facts is not self.facts or len(inputs) != len(self.inputs):
            return False
        for new, old in zip(inputs, self.inputs, strict=True):
            if new is not old and not (self._is_bare(new) and self._is_bare(old)):
                return False
        # A rule may notice that two inputs are one value.
        return len(inputs) == 1 or _repeats(inputs) == _repeats(self.inputs)

    def _is_bare(self, value: Slot) -> bool:
        return (
            value is not None
            and (value.type is self.type or value.type == self.type)
            and value.known is None
            and value.contents is None
            and value.data is None
        )


def _repeats(inputs: tuple[Slot, ...]) -> list[int]:
    return list(map(inputs.index, inputs))
