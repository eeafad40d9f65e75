"""Follows masks through a graph: those of 0 and 1, and the huge numbers that they become."""

import math
from collections.abc import Collection, Iterator, Mapping, Set
from itertools import chain

import numpy as np

from irfront import ir, ops
from irfront.passes.conversion.constants import MINUS_INFINITY, numbers_of, refused
from irfront.passes.conversion.dataflow import Dataflow, floats, is_bounded, is_float
from irfront.passes.masks import (
    ABSORBING_MASK,
    CERTAIN_MASK,
    LEAST_OFFSET,
    complemented,
    complemented_mask,
    is_named_as_mask,
    largest_mask,
    number,
)

_PASSES_ON = ir.Trait.ELEMENTWISE | ir.Trait.MOVEMENT | ir.Trait.EXACT
_LEAST_GAIN, _MOST_GAIN = 1 / 16, 2
"""A shrunk mask that is scaled by less hides too little, and one scaled by more overflows."""
_SUMS = (ops.Add, ops.Sub, ops.Sum)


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
    """The large numbers that mask a softmax, however they are added or filled in.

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
        self.scores = scores = flow.backward([*logits, *exponents], _operands)
        """What a softmax or an Exp reads, back to the last product."""
        huge = {value: found for value in scores if (found := _huge(value, types)).size}
        sums = [node for node in flow.making(scores) if ir.is_a(node.op, *_SUMS)]
        sums += filter(_is_attention, flow.nodes)
        terms = flow.backward(chain(*map(_terms, sums)), _operands)
        offsets = {value for value in terms if _dtype(value) in types and _is_offset(value)}
        tests = [node for node in flow.nodes if _tests_for_mask(node, types)]
        self.inputs = {v for v in self._mask_inputs(sums, tests) if _dtype(v) in types}
        """The masks that the caller gives ready to add. Their numbers may be of any size."""
        self.values = self._spread({*huge, *offsets, *given, *self.inputs})
        """The values that hold a mask, or scores with a mask in them."""
        readers = flow.reading(self.values)
        self.nodes = readers | flow.making(self.values)
        compared = (v for n in readers if ir.Trait.COMPARISON in n.op.traits for v in floats(n))
        self.constants = {*huge, *(value for value in compared if _huge(value, types).size)}
        """Those that shrink: the masks, and what they are compared with."""
        equals = [v for node in tests if ir.is_a(node.op, ops.Equal) for v in floats(node)]
        sizes = (np.abs(_huge(value, types)).max(initial=0) for value in equals or huge)
        self.fill = float(max((x for x in sizes if x >= CERTAIN_MASK), default=-MINUS_INFINITY))
        """What an infinity in the `inputs` stands for: the graph's own mask, if it has one."""
        absorbing = self._spread({v for v in huge if types[_dtype(v)] == ir.FLOAT16})
        sums = [node for node in sums if not absorbing.isdisjoint(_terms(node))]
        self.absorbed = {
            node: [value in self.values for value in node.inputs].index(False)
            for node in sums
            if not self.values.issuperset(node.inputs)
        }
        """The nodes in which a mask is so large that the scores vanish, and where those are."""
        self.may_shrink = (
            not (offsets or self.inputs)
            and ports.isdisjoint(self.values)
            and self.nodes.isdisjoint(flow.owners)
            and all(self._is_mask(value, found) for value, found in huge.items())
            and self._keep_their_size(huge.keys(), binary)
            and self._can_drop_scores(sums, binary)
        )

    def sees_infinity(self, mask: ir.Value) -> bool:
        """Whether the graph tells an infinite `mask` from a huge one, which a cast does not."""
        flow = self._flow
        reached = flow.forward([mask], lambda node, _: ir.Trait.CONTRACTION not in node.op.traits)
        return any(map(_tests_for_infinity, flow.reading(reached)))

    def _mask_inputs(self, sums: list[ir.Node], tests: list[ir.Node]) -> Iterator[ir.Value]:
        """The inputs that `tests` read, and those added to scores if their use or name tells."""
        flow = self._flow
        added = flow.backward(chain(*map(_terms, sums)), _selected)
        tested = flow.backward(chain(*map(floats, tests)), _copied)
        products = flow.forward(
            (node.outputs[0] for node in flow.nodes if ir.Trait.CONTRACTION in node.op.traits),
            lambda node, _: bool(_operands(node)),
        )
        terms = (v for n in sums if n.outputs[0] in products for v in _terms(n))
        biases = flow.backward(terms, _selected)
        for value in (added | tested).intersection(flow.graph.inputs):
            if isinstance(value.type, ir.TensorType) and value.name not in flow.graph.defaults:
                uses = flow.reading([value]).difference(sums)
                is_data = any(ir.Trait.CONTRACTION in node.op.traits for node in uses)
                if value in tested or (value in biases and not is_data) or is_named_as_mask(value):
                    yield value

    def _can_drop_scores(self, sums: Collection[ir.Node], binary: Set[ir.Value]) -> bool:
        """Whether the scores can be set to 0 under each mask, without undoing another mask."""
        with_scores = self._spread(
            {
                node.outputs[0]
                for node in self._flow.making(self.values)
                if not all(v in self.values or v in binary or numbers_of(v) for v in floats(node))
            }
        )
        return all(
            _sees_whole_rows(node)
            if _is_attention(node)
            else node in self.absorbed or with_scores.isdisjoint(node.inputs)
            for node in sums
        )

    def _spread(self, masks: Set[ir.Value]) -> set[ir.Value]:
        def passes(node: ir.Node, _: object) -> bool:
            ends = is_bounded(node) or ir.is_a(node.op, ops.Exp)
            return not ends and not self.scores.isdisjoint(node.outputs) and bool(_operands(node))

        return self._flow.forward(masks, passes)

    def _keep_their_size(self, masks: Set[ir.Value], binary: Set[ir.Value]) -> bool:
        """Whether no sum of masks and no factor, such as a temperature, changes them by much."""
        gains = dict.fromkeys(masks, 1.0)

        def gain_of(value: ir.Value) -> float:
            return max(gains.get(each, 0) for each in self._flow.origins([value]))

        for node in self._flow.nodes:
            if self.values.isdisjoint(node.outputs) or not masks.isdisjoint(node.outputs):
                continue
            found = [gain_of(value) for value in floats(node)]
            gain = max(found, default=0)
            if ir.is_a(node.op, *_SUMS):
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
            if not is_test and self.scores.isdisjoint(node.outputs) and not _takes_logits(node):
                return False
        return True


def masks_of_rankings(
    flow: Dataflow, types: Mapping[ir.DType, ir.DType], scores: Set[ir.Value], binary: Set[ir.Value]
) -> tuple[set[ir.Value], set[ir.Value]]:
    """The values after a number that does not fit and hides elements from a ReduceMax or the like.

    Where all are hidden it comes out again, so it is followed until a layer or a bound. The largest
    of a softmax's `scores` does not count. The second result has the values that may still hold it.
    """
    rankings = (node for node in flow.nodes if _ranks(node) and scores.isdisjoint(node.outputs))
    ranked = chain(*map(floats, rankings))
    # What a Clip's bound stands for is infinity.
    found = flow.backward(
        ranked, lambda node: _operands(node)[: 1 if ir.is_a(node.op, ops.Clip) else None]
    )
    constants = ((v, data) for v in found if _dtype(v) in types and (data := numbers_of(v)))
    numbers = {value: refused(data.peek(), types[data.dtype]) for value, data in constants}
    signs = {value: set(np.sign(each).tolist()) for value, each in numbers.items() if each.size}
    values = flow.forward(
        signs,
        lambda node, _: (
            is_float(node.outputs[0])
            and not is_bounded(node)
            and bool(_operands(node) or _ranks(node))
        ),
    )

    def signs_of(value: ir.Slot) -> set[float]:
        linked = flow.origins([value] if value else [])
        return {sign for each in linked for sign in signs.get(each, ())}

    nodes = [node for node in flow.nodes if node.outputs[0] in values.difference(signs)]
    for node in nodes * (2 if flow.carried else 1):  # A loop feeds its results back.
        signs[node.outputs[0]] = _signs(flow, node, list(map(signs_of, node.inputs)), binary)
    return values, set(filter(signs_of, values))


def _signs(
    flow: Dataflow, node: ir.Node, given: list[set[float]], binary: Set[ir.Value]
) -> set[float]:
    """The signs of the huge numbers in the result of `node`, from those in each operand."""
    op, found = node.op, set[float]().union(*given)
    if ir.is_a(op, ops.Relu, ops.Exp, ops.Softplus, ops.Elu):
        return found - {-1}
    if ir.is_a(op, ops.Max, ops.Min):
        losing = -1 if ir.is_a(op, ops.Max) else 1
        return found if all(losing in each for each in given) else found - {losing}
    if ir.is_a(op, ops.Clip):
        cut = {sign for k, sign in ((1, -1), (2, 1)) if node.input(k) and sign not in given[k]}
        return given[0] - cut
    if ir.is_a(op, ops.Neg, ops.Sub):
        return set[float]().union(*given[:-1], (-sign for sign in given[-1]))
    if ir.is_a(op, ops.Div) and not given[0]:
        return set()
    if ir.is_a(op, ops.Mul, ops.Div):
        factor = node.inputs[1 if given[0] else 0]
        steps = flow.making(flow.backward([factor], _copied))
        may_flip = any(complemented(step) is step.input(0) for step in steps)
        if number(factor) > 0 or (factor in binary and not may_flip):
            return found
    elif ir.is_a(op, ops.Add, ops.Sum) or _copied(node) or _ranks(node):
        return found
    return {-1, 1} if found else set()


def _ranks(node: ir.Node) -> bool:
    """Whether `node` picks the largest or smallest of many elements, or nearly does."""
    picks = node.op.traits & (ir.Trait.EXACT | ir.Trait.DISCONTINUOUS)
    is_local = node.op.traits & (ir.Trait.ELEMENTWISE | ir.Trait.MOVEMENT)
    return bool(picks and not is_local) or ir.is_a(node.op, ops.ReduceLogSumExp, ops.Sigmoid)


def _is_attention(node: ir.Node) -> bool:
    """Whether `node` adds a mask to scores that it computes itself."""
    return ir.Trait.CONTRACTION in node.op.traits and _takes_logits(node)


def _sees_whole_rows(node: ir.Node) -> bool:
    """Whether an attention's mask alone tells which queries see no key."""
    if not ir.is_a(node.op, ops.Attention) or node.op.reach != (None, None):
        return False
    has_heads = len(node.inputs[0].shape or ()) == 4 and bool(node.inputs[3].shape)
    return has_heads and not any((*node.inputs[6:], *node.outputs[3:]))


def _terms(node: ir.Node) -> list[ir.Value]:
    return floats(node, ir.InputRole.LOGITS) or floats(node)


def _is_offset(value: ir.Value) -> bool:
    data = numbers_of(value)
    sizes = np.abs(ir.widen(data.peek())) if data else np.zeros(0)
    return bool(((sizes >= LEAST_OFFSET) & (sizes < ABSORBING_MASK)).any())


def _copied(node: ir.Node) -> list[ir.Value]:
    """The operands whose elements the result repeats, perhaps in another type."""
    is_copy = ir.Trait.RESHAPE in node.op.traits or ir.is_a(node.op, ops.Cast, ops.CastLike)
    return list(filter(None, map(node.input, [0] if is_copy else node.op.copied_inputs(node))))


def _selected(node: ir.Node) -> list[ir.Value]:
    """As `_copied`, also through the steps that join masks or scale one a little."""
    is_scaled = ir.is_a(node.op, ops.Mul, ops.Div) and any(
        abs(number(value)) < LEAST_OFFSET for value in node.inputs
    )
    is_joined = ir.is_a(node.op, ops.Min, ops.Max, ops.Neg, *_SUMS)
    return floats(node) if is_scaled or is_joined else _copied(node)


def _is_comparison(node: ir.Node) -> bool:
    """Unlike Max or Clip, which also compare, it gives no floats."""
    return ir.Trait.COMPARISON in node.op.traits and not is_float(node.outputs[0])


def _tests_for_mask(node: ir.Node, types: Mapping[ir.DType, ir.DType]) -> bool:
    """Whether `node` compares with a huge negative number."""
    return _is_comparison(node) and any((_huge(value, types) < 0).any() for value in floats(node))


def _tests_for_infinity(node: ir.Node) -> bool:
    """Attention does too: it gives 0 for a query whose mask is infinite throughout."""
    if _is_comparison(node) and any(np.isinf(number(value)) for value in floats(node)):
        return True
    return ir.is_a(node.op, ops.IsInf, ops.IsNaN) or _is_attention(node)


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
