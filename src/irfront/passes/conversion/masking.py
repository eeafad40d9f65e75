"""Follows masks through a graph: those of 0 and 1, and the huge numbers that they become."""

from collections.abc import Mapping, Set
from itertools import chain

import numpy as np

from irfront import ir, ops
from irfront.passes.conversion.constants import numbers_of
from irfront.passes.conversion.dataflow import Dataflow, floats, is_bounded, is_float
from irfront.passes.masks import (
    CERTAIN_MASK,
    complemented,
    complemented_mask,
    is_named_as_mask,
    largest_mask,
)

_PASSES_ON = ir.Trait.ELEMENTWISE | ir.Trait.MOVEMENT | ir.Trait.EXACT


def zeros_and_ones(flow: Dataflow) -> set[ir.Value]:
    """The masks of 0 and 1: truth values, and what is named or used as a mask."""
    values = chain(flow.graph.inputs, flow.producers)
    seeds = [value for value in values if ir.element_type(value.type) == ir.BOOL]
    seeds += filter(is_named_as_mask, flow.graph.inputs)
    used = (complemented_mask(n, flow.readers[n.outputs[0]]) for n in flow.nodes)
    seeds += flow.backward(filter(None, used), _copied)

    def passes(node: ir.Node, found: Set[ir.Value]) -> bool:
        if complemented(node):
            return True
        operands = node.inputs if ir.is_a(node.op, ops.Mul) else _copied(node)
        return bool(operands) and all(v in found or _is_zero_or_one(v) for v in operands)

    return flow.forward(seeds, passes)


class Penalties:
    """The masks that are too large for their new type, however they are added or filled in.

    They either all shrink to `largest_mask`, or all stay wide up to the softmax. A Cast on the way
    would make them infinite, and a row that is wholly masked NaN.
    """

    def __init__(
        self,
        flow: Dataflow,
        types: Mapping[ir.DType, ir.DType],
        binary: Set[ir.Value],
        convert_io: bool,
    ) -> None:
        self._flow = flow
        logits = [v for node in flow.nodes for v in floats(node, ir.InputRole.LOGITS)]
        exponents = [node.inputs[0] for node in flow.nodes if ir.is_a(node.op, ops.Exp)]
        ports = set() if convert_io else {*flow.graph.inputs, *flow.graph.outputs}
        given = ports.intersection(flow.graph.inputs, flow.backward(logits, _operands))
        self._scores = scores = flow.backward([*logits, *exponents], _operands)
        huge = {value: found for value in scores if (found := _huge(value, types)).size}
        certain = {value for value, found in huge.items() if np.abs(found).min() >= CERTAIN_MASK}
        self.values = self._spread({*huge, *given})
        """The values that hold a mask, or scores with a mask in them."""
        readers = flow.reading(self.values)
        self.nodes = readers | flow.making(self.values)
        compared = (v for n in readers if ir.Trait.COMPARISON in n.op.traits for v in floats(n))
        self.constants = {*huge, *(value for value in compared if _huge(value, types).size)}
        """Those that shrink: the masks, and what they are compared with."""
        self.may_shrink = ports.isdisjoint(self.values) and self.nodes.isdisjoint(flow.owners)
        self.may_shrink &= all(self._is_mask(v, found, binary) for v, found in huge.items())
        absorbing = self._spread({v for v in certain if types[_dtype(v)] == ir.FLOAT16})
        self.absorbed = {
            node: [value in self.values for value in node.inputs].index(False)
            for node in flow.reading(absorbing)
            if ir.is_a(node.op, ops.Add, ops.Sub) and not self.values.issuperset(node.inputs)
        }
        """The sums in which a mask is so large that the scores vanish, and where the scores are."""

    def _spread(self, masks: Set[ir.Value]) -> set[ir.Value]:
        def passes(node: ir.Node, _: object) -> bool:
            ends = is_bounded(node) or ir.is_a(node.op, ops.Exp)
            return not ends and not self._scores.isdisjoint(node.outputs) and bool(_operands(node))

        return self._flow.forward(masks, passes)

    def _is_mask(self, value: ir.Value, numbers: ir.Array, binary: Set[ir.Value]) -> bool:
        """Whether the exact size of `value` cannot matter, as that of a temperature would."""
        is_certain = np.abs(numbers).min() >= CERTAIN_MASK
        if not is_certain and len(np.unique(numbers)) > 1:
            return False
        for node in self._flow.readers[value]:
            is_test = ir.Trait.COMPARISON in node.op.traits and not is_float(node.outputs[0])
            if not is_test and self._scores.isdisjoint(node.outputs) and not _takes_logits(node):
                return False
            scales = ir.is_a(node.op, ops.Mul, ops.Div) and binary.isdisjoint(node.inputs)
            if scales and not (is_certain and ir.is_a(node.op, ops.Mul)):
                return False
        return True


def _copied(node: ir.Node) -> list[ir.Value]:
    """The operands whose elements the result repeats, perhaps in another type."""
    is_copy = ir.Trait.RESHAPE in node.op.traits or ir.is_a(node.op, ops.Cast, ops.CastLike)
    return list(filter(None, map(node.input, [0] if is_copy else node.op.copied_inputs(node))))


def _is_zero_or_one(value: ir.Value) -> bool:
    return value.known is not None and bool(((value.known == 0) | (value.known == 1)).all())


def _operands(node: ir.Node) -> list[ir.Value]:
    return floats(node) if node.op.traits & _PASSES_ON else []


def _takes_logits(node: ir.Node) -> bool:
    return bool(floats(node, ir.InputRole.LOGITS))


def _dtype(value: ir.Value) -> ir.DType:
    return ir.element_type(value.type)


def _huge(value: ir.Value, types: Mapping[ir.DType, ir.DType]) -> ir.Array:
    """The finite numbers of a constant that leave no room for scores in the new type."""
    data = numbers_of(value) if _dtype(value) in types else None
    if data is None:
        return np.zeros(0)
    array = ir.widen(data.peek())
    is_huge = np.isfinite(array) & (np.abs(array) > largest_mask(types[data.dtype]))
    return np.asarray(array[is_huge], float)
