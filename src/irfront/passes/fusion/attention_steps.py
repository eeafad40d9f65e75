"""Turns the arithmetic on attention's scores and weights into Attention's scale and mask."""

import math
from collections.abc import Iterator
from itertools import pairwise

import ml_dtypes
import numpy as np
from attrs import define, field

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.passes.fusion.scores import Heads, Step
from irfront.passes.masks import largest_mask, least_mask, without_blind_queries
from irfront.passes.matching import has_shape, is_filled_with, producer, same_shape
from irfront.passes.patterns import Pattern

_ABSORBING = -1e30
"""Adding any score to this number leaves it as it is."""
_MASKING = (ops.Add, ops.Sub, ops.Where)

op, x = Pattern.op, Pattern.value("x")
_NUMBER = Pattern.constant().named("number")
_WITHOUT_NAN = op(ops.Where, op(ops.IsNaN, x), 0, x)
_ONES = op(ops.Expand, 1, Pattern.value("shape"))
_LATER_KEYS = op(ops.Equal, op(ops.Trilu, _ONES, Pattern.constant(0).optional(), upper=False), 0)
_CAUSAL = op(ops.Where, _LATER_KEYS, _NUMBER, 0)
_IS_MASKED = op(ops.Greater, op(ops.Abs, x), _NUMBER)


@define
class AttentionSteps:
    """Reads the steps between the two products in order, and then emits what they amount to."""

    heads: Heads
    dtype: ir.DType
    scale: float = 1.0
    softcap: float = 0.0
    is_causal: bool = False
    clears_nan: bool = False
    mask: ir.Term | None = None
    _maskings: list[Step] = field(factory=list)
    _fill: float = -math.inf
    """The largest number that replaces a score."""
    _is_shrunk: bool = False
    """Whether scores are dropped under a mask of float16, which is too small to absorb them."""
    _row_masks: list[ir.Term] = field(factory=list)
    """For each query, a factor of its result, or a condition without which that is 0."""

    def unscaled(self, operand: ir.Value) -> ir.Value:
        """The queries or the keys before their constant factors, which go into the scale."""
        while step := _factor(operand):
            operand, self.scale = step[0], self.scale * step[1]
        return operand

    def read_scores(self, q: ir.Term, steps: list[Step]) -> ir.Term:
        """Read the steps before the Softmax. A scale for each head goes into the queries."""
        dropping = [step for step, after in pairwise(steps) if _drops_masked(step, after)]
        self._maskings = [s for s in steps if ir.is_a(s.node.op, *_MASKING) and s not in dropping]
        for step in (step for step in steps if step.is_arithmetic):
            kind, is_plain = step.node.op, not (self.mask or self.is_causal or self.softcap)
            if factor := _factor(step.node.outputs[0]):
                self._multiply(factor[1])
            elif step in dropping:
                self._is_shrunk = True
            elif ir.is_a(kind, ops.Where):
                self._replace(step)
            elif ir.is_a(kind, ops.Add) or (ir.is_a(kind, ops.Sub) and step.position == 0):
                self._add(step)
            elif ir.is_a(kind, ops.Tanh) and is_plain:
                self.softcap = 1.0
            elif (
                ir.is_a(kind, ops.Max)
                and len(step.node.inputs) == 2
                and _number(step.other) <= _ABSORBING
            ):
                self.mask = self.mask and self.mask.maximum(self._operand(step))
                self._fill = max(self._fill, _number(step.other))
            elif (
                ir.is_a(kind, ops.Mul) or (ir.is_a(kind, ops.Div) and step.position == 0)
            ) and is_plain:
                scales = self._operand(step)
                if scales.shape[-1:] not in ((), (1,)) or _NUMBER.match(step.other):
                    raise NotApplicable("the scale varies with the key, or is no positive number")
                q = q.apply(kind, scales)
            else:
                raise NotApplicable(f"Attention has no place for this {kind.op_type} of the scores")
        if self._fill > -least_mask(self.dtype):
            raise NotApplicable(f"masked scores become {self._fill}, which no added mask can give")
        if not self._is_shrunk:
            return q
        if self.dtype != ir.FLOAT16 or not self.mask or not self.mask.rank:
            raise NotApplicable("the scores are dropped under a mask that Attention cannot take")
        return without_blind_queries(q, self.mask)

    def read_weights(self, v: ir.Term, steps: list[Step]) -> ir.Term:
        """Read the steps after the Softmax. A mask of the keys alone goes into the values."""
        for step in (step for step in steps if step.is_arithmetic):
            if clears_nan(step) and not self._row_masks:
                self.clears_nan = True
                continue
            if ir.is_a(step.node.op, ops.Mul):
                mask = self._operand(step)
            elif ir.is_a(step.node.op, ops.Where) and is_filled_with(step.other, 0):
                mask = self.heads.operand(step.node.inputs[0], step.scores)
                mask = mask if step.position == 1 else ~mask
            else:
                kind = step.node.op.op_type
                raise NotApplicable(f"Attention has no place for this {kind} of the weights")
            if mask.shape[-1:] in ((), (1,)):
                self._row_masks.append(mask)
            elif mask.shape[-2:-1] in ((), (1,)):
                v = self._masked_values(v, mask)
            elif self._is_hidden_already(step):
                self._row_masks.append(self._any_key(mask))
            else:
                raise NotApplicable("the mask after the Softmax drops weights that need not be 0")
        return v

    def emit(self, q: ir.Term, k: ir.Term, v: ir.Term) -> ir.Term:
        """Attention, with what it takes to give the same for a query that sees no key."""
        numbers = [self.scale, self.softcap]
        with np.errstate(over="ignore"):
            rounded = np.array(numbers, ir.FLOAT32)
        if not np.allclose(rounded, numbers, rtol=1e-15 if q.dtype == ir.FLOAT64 else 1e-6, atol=0):
            raise NotApplicable("a float32 attribute cannot hold the scale")
        if not symbolic.is_equal(k.shape[1], v.shape[1]):
            raise NotApplicable("the mask after the Softmax differs between heads that share keys")
        attention = ops.Attention(is_causal=self.is_causal, scale=self.scale, softcap=self.softcap)
        mask = full = self.mask
        if mask and _may_hold(mask.value, lowest := float(ml_dtypes.finfo(q.dtype).min)):
            # ONNX Runtime takes the lowest number for minus infinity, which changes a row of it.
            full = mask.equals(lowest).where(lowest * (1 - ir.epsilon(q.dtype)), mask)
        if full and not (full.rank and symbolic.is_equal(full.shape[-1], k.shape[-2])):
            full = full.expand([k.shape[-2]])  # Attention would pad it.
        y = q.apply(attention, k, v, full)
        if mask and self._may_be_nan():
            # Softmax gives NaN for a query that sees no key, where Attention gives 0.
            is_blind = (mask.max([-1], keepdims=True) if mask.rank else mask).equals(-math.inf)
            if not symbolic.is_at_most(1, k.shape[-2]):  # With no keys at all, both give 0.
                is_blind &= k.apply(ops.Shape(start=-2, end=-1)) > 0
            if is_blind.known is None or is_blind.known.any():
                y = is_blind.where(math.nan, y)
        for rows in self._row_masks:
            y = _masked(y, rows)
        return y

    def _operand(self, step: Step) -> ir.Term:
        return self.heads.operand(step.other, step.scores).cast(self.dtype)

    def _multiply(self, factor: float) -> None:
        self.scale *= factor
        self.softcap *= factor
        self._fill *= factor
        if self._is_shrunk:
            raise NotApplicable("a mask of float16 is scaled")
        self.mask = self.mask and self.mask * factor

    def _add(self, step: Step) -> None:
        is_added = ir.is_a(step.node.op, ops.Add)
        if is_added and len(self._maskings) == 1 and _is_causal(step):
            self.is_causal = True
        elif self.mask:
            self.mask = self.mask.apply(step.node.op, self._operand(step))
        else:
            self.mask = self._operand(step) if is_added else -self._operand(step)

    def _replace(self, step: Step) -> None:
        """Replacing scores equals adding to them only if the number absorbs them."""
        number = _number(step.other)
        if math.isnan(number):
            raise NotApplicable("masked scores do not become one known number")
        others = [other for other in self._maskings if other is not step]
        is_shrunk = self.dtype == ir.FLOAT16 and number > -math.inf
        is_alone = not (any(map(_may_hide, others)) if is_shrunk else others)
        if number > (-least_mask(self.dtype) if is_alone else _ABSORBING):
            raise NotApplicable(f"masked scores become {number}, which no added mask can give")
        self._fill = max(self._fill, number)
        condition = self.heads.operand(step.node.inputs[0], step.scores)
        self._is_shrunk |= is_shrunk
        fill = condition.constant(number if is_shrunk else min(number, _ABSORBING), self.dtype)
        choices = self.mask or 0, fill
        self.mask = condition.where(*(choices if step.position == 1 else choices[::-1]))

    def _masked_values(self, v: ir.Term, mask: ir.Term) -> ir.Term:
        if mask.dtype == ir.BOOL and self._may_be_nan():  # Where hides even a weight of NaN.
            self._row_masks.append(self._any_key(mask))
        return _masked(v, mask.move_axis(-1, -2) if mask.rank > 1 else mask.unsqueeze(1))

    def _any_key(self, mask: ir.Term) -> ir.Term:
        return (mask.cast(self.dtype).max([-1], keepdims=True) > 0).cast(mask.dtype)

    def _may_be_nan(self) -> bool:
        return bool(self.mask and not self.clears_nan and _may_be_infinite(self.mask.value))

    def _is_hidden_already(self, step: Step) -> bool:
        """Whether the weights that `step` drops are 0 anyway, for a query that sees some key."""
        for fill in self._maskings:
            is_alike = fill.scores.order == step.scores.order and same_shape(
                fill.scores.value, step.scores.value
            )
            if ir.is_a(fill.node.op, ops.Where) and is_alike and _kept(fill) == _kept(step):
                # If another mask hides the rest as deeply, hidden keys share in the weight.
                others = [other for other in self._maskings if other is not fill]
                is_last = fill is self._maskings[-1]
                return (is_last and self._fill == -math.inf) or not any(map(_may_hide, others))
        return False


def clears_nan(step: Step) -> bool:
    """Whether `step` sets weights of NaN to 0."""
    return bool(_WITHOUT_NAN.match(step.node.outputs[0]))


def _drops_masked(step: Step, after: Step) -> bool:
    """Whether `step` sets the scores to 0 where `after` adds a mask, as a conversion writes it."""
    if not (ir.is_a(step.node.op, ops.Where) and ir.is_a(after.node.op, ops.Add, ops.Sub)):
        return False
    match = _IS_MASKED.match(step.node.inputs[0])
    if not match or match["x"] is not after.other or step.position != 2:
        return False
    limit = largest_mask(after.other.dtype) / 2
    return _number(match["number"]) == limit and _number(step.other) == 0


def _masked(x: ir.Term, mask: ir.Term) -> ir.Term:
    return mask.where(x, 0) if mask.dtype == ir.BOOL else x * mask


def _number(value: ir.Value) -> float:
    """The one number that `value` is known to hold, or else NaN."""
    return float(np.asarray(value.known).item()) if _NUMBER.match(value) else math.nan


def _factor(value: ir.Value) -> tuple[ir.Value, float] | None:
    """What `value` is a positive multiple of, and the factor."""
    for pattern, power in ((x * _NUMBER, 1), (x / _NUMBER, -1)):
        match = pattern.match(value)
        if match and same_shape(match["x"], value) and 0 < _number(match["number"]) < math.inf:
            return match["x"], _number(match["number"]) ** power
    return None


def _kept(step: Step) -> tuple[ir.Value, bool]:
    """A tensor, and its truth at the scores that a Where or a Mul leaves as they are."""
    is_choice = ir.is_a(step.node.op, ops.Where)
    value, truth = (step.node.inputs[0], step.position == 1) if is_choice else (step.other, True)
    while (node := producer(value, ops.Not, ops.Cast)) and node.inputs[0].dtype == ir.BOOL:
        value, truth = node.inputs[0], truth != ir.is_a(node.op, ops.Not)
    return value, truth


def _is_causal(step: Step) -> bool:
    match = _CAUSAL.match(step.other)
    if not match or _number(match["number"]) > _ABSORBING:
        return False
    is_matrix = step.scores.is_in_order and not step.scores.unsplit
    return is_matrix and has_shape(step.other, *step.scores.shape[-2:])


def _may_hide(step: Step) -> bool:
    """Whether `step` may be a mask, and not just a bias."""
    for value, array in _float_sources(step.other):
        is_input = value.producer is None and value.data is None
        least = least_mask(value.dtype)
        if is_input or (array is not None and (np.abs(array.astype(float)) >= least).any()):
            return True
    return False


def _may_be_infinite(mask: ir.Value) -> bool:
    """Whether a constant, a feed, a function with a pole or a sum of masks may make `mask` so."""
    lowest = float(ml_dtypes.finfo(mask.dtype).min)
    for value, array in _float_sources(mask):
        node = value.producer
        if array is not None:
            found = bool(np.isinf(array).any())
        elif node is None or ir.is_a(node.op, ops.Log, ops.Reciprocal):
            found = True
        elif ir.is_a(node.op, ops.Div):
            found = node.inputs[1].known is None
        else:
            is_sum = ir.is_a(node.op, ops.Add, ops.Sub, ops.Sum)
            found = is_sum and sum(_may_hold(each, lowest) for each in node.inputs) > 1
        if found:
            return True
    return False


def _may_hold(mask: ir.Value, number: float) -> bool:
    """Whether `number`, with either sign, is among the constants that `mask` is computed from."""
    arrays = (array for _, array in _float_sources(mask) if array is not None)
    return any((np.abs(array) == np.float64(-number)).any() for array in arrays)


def _float_sources(mask: ir.Value) -> Iterator[tuple[ir.Value, ir.Array | None]]:
    """The floats that `mask` is computed from since the last product, with any known elements."""
    pending, seen = [mask], {mask}
    while pending:
        value = pending.pop()
        yield value, value.known if value.data is None else value.data.peek()
        node = value.producer
        # An Einsum of one operand only transposes or sums.
        if node and (ir.Trait.CONTRACTION not in node.op.traits or len(node.inputs) == 1):
            tensors = (v for v in node.inputs if v and isinstance(v.type, ir.TensorType))
            new = {tensor for tensor in tensors if tensor.dtype in ir.FLOATS} - seen
            pending += new
            seen |= new
