"""Operators that are defined by a formula of other operators."""

import inspect
from collections.abc import Sequence
from typing import Any

from attrs import frozen

from irfront.errors import Error, NotApplicable
from irfront.ir.builder import Builder
from irfront.ir.data import ArrayData
from irfront.ir.dtypes import Array
from irfront.ir.graph import Graph
from irfront.ir.inference import Rejection, with_plain_sizes
from irfront.ir.node import Node, Slot, Value
from irfront.ir.op import Op, signature
from irfront.ir.propagation.contents import contents_of
from irfront.ir.types import Type, symbols_in
from irfront.symbolic.facts import current, using


@frozen
class Composite(Op):
    """An operator that is defined by `expand` alone.

    Its types, kernel, cost, lowering and ONNX function all follow from that formula.
    """

    _is_generic = True

    def expand(self, b: Builder, *inputs: Any, **keywords: Any) -> Any:
        """Emit the formula with `b`, and return the output or a tuple of outputs.

        The parameters after `b` are the input `Value`s, as for `Op.infer`.
        """
        raise Error(f"{self.op_type} has no `expand`")

    def infer(self, *inputs: Slot, outputs: int | None = None) -> tuple[Type, ...]:
        """The types of the formula's results. What it requires of sizes binds the graph."""
        return tuple(value.type for value in self._sketch(inputs, outputs)[0])

    def track(self, *inputs: Slot, outputs: int | None = None) -> tuple[Array | None, ...]:
        """What is known of the formula's small results."""
        return tuple(map(contents_of, self._sketch(inputs, outputs)[0]))

    def compute(self, *inputs: Any, outputs: int | None = None) -> Any:
        """Run the formula on arrays. Define it only where a kernel of its own is much faster."""
        from irfront.interpreter import run

        b = Builder(self.op_type)
        constants = [None if array is None else b.constant(ArrayData(array)) for array in inputs]
        results = run(b.finish(expand(self, b, constants, outputs)), {})
        return results[0] if len(results) == 1 else tuple(results)

    @property
    def is_compound(self) -> bool:
        """Internal: the nodes of its formula compute its outputs."""
        return True

    def infer_node(self, inputs: Sequence[Slot], outputs: int) -> tuple[Any, bool]:
        if type(self).infer is Composite.infer:
            results, is_pure = self._sketch(inputs, outputs)
            return tuple(value.type for value in results), is_pure
        types, _ = super().infer_node(inputs, outputs)
        try:
            return types, self._sketch(inputs, outputs)[1]
        except NotApplicable:  # Its own type rule takes more than its formula does.
            return types, False

    def _sketch(self, inputs: Sequence[Slot], outputs: int | None) -> tuple[list[Value], bool]:
        """The formula's results in a scratch graph with the current facts, and if it is pure."""
        b = Builder(self.op_type)
        b.facts = current.get() or b.facts
        b.subject = subject = b.facts.subject
        for value in dict.fromkeys(inputs):
            if value is not None and value.data is None:
                b.adopt_input(value)
        start = b.checkpoint()
        try:
            results = expand(self, b, inputs, outputs)
        except Rejection as error:
            raise Error(error.cause) from None
        finally:
            b.facts.subject = subject
        return results, all(node.is_pure for node in b.nodes_since(start))

    @classmethod
    def _parameters(cls) -> list[inspect.Parameter]:
        return list(inspect.signature(cls.expand).parameters.values())[2:]


def expand(op: Composite, b: Builder, inputs: Sequence[Slot], outputs: int | None) -> list[Value]:
    """Emit the formula of `op`, and return its first `outputs` results."""
    start, subject = b.checkpoint(), b.subject or b.facts.subject
    try:
        return _emit_formula(op, b, inputs, outputs)
    except NotApplicable:
        b.rollback(start)
    # From an operand of `n + 1` rows, no `2 * n + 2` can be computed, since nothing has `n`.
    # So write the formula for sizes that are lone symbols, and apply that to the operands.
    plain = Builder(op.op_type)
    plain.subject = plain.facts.subject = subject
    plain.facts.reserve(name for value in inputs if value for name in symbols_in(value.type))
    with using(plain.facts):
        stand_ins = _formal_inputs(op, plain, with_plain_sizes(inputs))
    formula = plain.finish(_emit_formula(op, plain, stand_ins, outputs))
    return list(b.inline(formula, *(value for value in inputs if value and value.data is None)))


def _emit_formula(
    op: Composite, b: Builder, inputs: Sequence[Slot], outputs: int | None
) -> list[Value]:
    takes_count = outputs is not None and "outputs" in signature(type(op)).infer_keywords
    with using(b.facts):
        result = op.expand(b, *inputs, **({"outputs": outputs} if takes_count else {}))
    results = list(result if isinstance(result, tuple | list) else [result])[:outputs]
    if not all(isinstance(value, Value) for value in results):
        raise Error(f"its `expand` must return values, not {result!r}")
    return results


def expansion(node: Node[Any]) -> Graph:
    """The formula of a composite node, under the current facts.

    The graph has an input for each operand that is neither omitted nor constant. It reads the
    node's constants directly, as any subgraph does.
    """
    b = Builder(node.op.op_type)
    b.facts = facts.child() if (facts := current.get()) else b.facts
    b.origin = node.origin
    inputs = _formal_inputs(node.op, b, node.inputs)
    return b.finish(expand(node.op, b, inputs, len(node.outputs)))


def _formal_inputs(op: Composite, b: Builder, operands: Sequence[Slot]) -> list[Slot]:
    """`operands`, with a new input of `b` for each that is neither omitted nor constant."""
    b.names.taken.update(value.name for value in operands if value and value.data is not None)
    names = map(signature(type(op)).input_name, range(len(operands)))
    return [
        b.input_like(value, b.names.fresh(name)) if value and value.data is None else value
        for name, value in zip(names, operands, strict=True)
    ]
