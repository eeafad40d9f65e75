"""Follows masks through a graph: those of 0 and 1, and the huge numbers that they become."""

import math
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
    number,
)

_PASSES_ON = ir.Trait.ELEMENTWISE | ir.Trait.MOVEMENT | ir.Trait.EXACT
_LEAST_GAIN, _MOST_GAIN = 1 / 16, 2
"""A shrunk mask that is scaled by less hides too little, and one scaled by more overflows."""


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
        added = {v for n in flow.making(scores) if ir.is_a(n.op, ops.Add) for v in n.inputs}
        tensors = (v for v in flow.graph.inputs if isinstance(v.type, ir.TensorType))
        named = {v for v in tensors if is_named_as_mask(v) and v.dtype in types}
        named -= {*ports, *flow.graph.outputs}
        self.inputs = named & flow.backward(added, _copied)
        """The masks that the caller gives ready to add. A cast may have made them infinite."""
        self.values = self._spread({*huge, *given, *self.inputs})
        """The values that hold a mask, or scores with a mask in them."""
        readers = flow.reading(self.values)
        self.nodes = readers | flow.making(self.values)
        compared = (v for n in readers if ir.Trait.COMPARISON in n.op.traits for v in floats(n))
        self.constants = {*huge, *(value for value in compared if _huge(value, types).size)}
        """Those that shrink: the masks, and what they are compared with."""
        self.may_shrink = ports.isdisjoint(self.values) and self.nodes.isdisjoint(flow.owners)
        self.may_shrink &= all(self._is_mask(v, found) for v, found in huge.items())
        self.may_shrink &= self._keep_their_size({*huge, *self.inputs}, binary)
        certain |= self.inputs
        absorbing = self._spread({v for v in certain if types[_dtype(v)] == ir.FLOAT16})
        self.absorbed = {
            node: [value in self.values for value in node.inputs].index(False)
            for node in flow.reading(absorbing)
            if ir.is_a(node.op, ops.Add, ops.Sub, ops.Sum)
            and not self.values.issuperset(node.inputs)
        }
        """The sums in which a mask is so large that the scores vanish, and where the scores are."""

    def _spread(self, masks: Set[ir.Value]) -> set[ir.Value]:
        def passes(node: ir.Node, _: object) -> bool:
            ends = is_bounded(node) or ir.is_a(node.op, ops.Exp)
            return not ends and not self._scores.isdisjoint(node.outputs) and bool(_operands(node))

        return self._flow.forward(masks, passes)

    def _keep_their_size(self, masks: Set[ir.Value], binary: Set[ir.Value]) -> bool:
        """Whether no sum of masks and no factor, such as a temperature, changes them by much."""
        gains = dict.fromkeys(masks, 1.0)

        def gain_of(value: ir.Value) -> float:
            return max(gains.get(each, 0) for each in self._flow.backward([value], lambda _: ()))

        for node in self._flow.nodes:
            if self.values.isdisjoint(node.outputs) or not masks.isdisjoint(node.outputs):
                continue
            found = [gain_of(value) for value in floats(node)]
            gain = max(found, default=0)
            if ir.is_a(node.op, ops.Add, ops.Sub, ops.Sum):
                if len(found) > 2:
                    return False
                gain = sum(found)
            elif ir.is_a(node.op, ops.Mul, ops.Div):
                other = node.inputs[found.index(min(found))]
                factor = 1 if other in binary and not min(found) else abs(number(other))
                gain *= factor if ir.is_a(node.op, ops.Mul) else 1 / (factor or math.nan)
            if not _LEAST_GAIN <= gain <= _MOST_GAIN:
                return False
            gains.update(dict.fromkeys(filter(None, node.outputs), gain))
        return True

    def _is_mask(self, value: ir.Value, numbers: ir.Array) -> bool:
        """Whether `value` is one mask, and is read for nothing but the scores."""
        if np.abs(numbers).min() < CERTAIN_MASK and len(np.unique(numbers)) > 1:
            return False
        for node in self._flow.readers[value]:
            is_test = ir.Trait.COMPARISON in node.op.traits and not is_float(node.outputs[0])
            if not is_test and self._scores.isdisjoint(node.outputs) and not _takes_logits(node):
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
