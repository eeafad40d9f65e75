"""Attention and the masks of a Softmax, in fixed point."""

import math
from collections.abc import Callable

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.accelerator.integer import Lookup
from irfront.ops.accelerator.normalization import CUTOFF
from irfront.ops.heads import by_head, packed, repeat_heads
from irfront.ops.nn.attention import visible_keys
from irfront.passes.integer.fixed_point import FixedPoint, aligned, total
from irfront.passes.integer.narrow_floats import is_narrow
from irfront.passes.integer.normalization import softmax
from irfront.passes.integer.piecewise import approximated
from irfront.passes.integer.products import matrix_product
from irfront.passes.integer.quantizers import constant_of
from irfront.passes.integer.tables import unary_function
from irfront.passes.matching import producer

_MOST_KEYS = 2**13
"""The limit on a symbolic number of keys. The error grows with it."""
_ABSORBING = 2**25
"""In float32, the sum of two numbers that differ by this factor is the larger one."""
_HIDING = -(2.0**13)
"""A mask below this is meant to hide keys."""


def attention(
    node: ir.Node[ops.Attention],
    output: int,
    convert: Callable[[ir.Value], FixedPoint],
    tolerance: float,
) -> FixedPoint:
    """One output of `node`. `convert` gives its operands."""
    op, mask, past, lengths = node.op, node.input(3), node.input(4), node.input(6)
    if output == 3:
        raise NotApplicable("its scores are an output")
    k, v = (_with_past(node, position, convert) for position in (1, 2))
    if output:
        return (k, v)[output - 1]
    q = convert(node.inputs[0]).moved(lambda x: by_head(x, op.q_num_heads or 1))
    _, heads, _, size = q.codes.shape
    k, v = (each.moved(lambda x: repeat_heads(x, 1, heads)) for each in (k, v))
    if op.scale is None and not isinstance(size, int):
        raise NotApplicable("its scale depends on a symbolic size")
    scale = max(symbolic.evaluate(size, {}), 1) ** -0.5 if op.scale is None else op.scale
    scores = matrix_product(q, k.transposed((0, 1, 3, 2))).times(scale)
    if cap := op.softcap:
        scores = approximated(scores, lambda x: cap * np.tanh(x / cap), tolerance / v.magnitude)
    keys, b = k.codes.shape[2], q.codes.b
    visible = visible_keys(
        op, scores.codes, past.dims[2] if past else 0, ir.Term(b, lengths) if lengths else None
    )
    if mask is not None:
        if mask.dims and not symbolic.is_equal(mask.dims[-1], keys):
            raise NotApplicable("its mask may be shorter than its keys")
        while copy := producer(mask, ops.Expand):  # The scores have the full shape already.
            mask = copy.inputs[0]
        stepped = _with_stepped_mask(scores, mask, convert, visible)
        scores, allowed = stepped or masked(scores, mask, convert, 3 if visible is None else None)
        if allowed is not None:
            visible = allowed if visible is None else visible & allowed
    weights = softmax(hidden(scores, visible), 3, _MOST_KEYS)
    y = matrix_product(evolve(weights, error=0), evolve(v, error=0))
    if visible is not None and (mask or lengths or op.reach[0] is not None):
        # A query that sees no key gives zeros.
        sees = visible.cast(ir.INT32)
        y = evolve(y, codes=y.codes * (sees.max(-1, keepdims=True) if sees.rank else sees))
    # The errors of all weights together are about as large as that of one can be.
    spread = 2 * weights.error + symbolic.bounds(keys).high * float(weights.scale)
    error = y.error + spread * v.magnitude + v.error
    bound = np.minimum(y.bound, np.ceil((v.magnitude + error) / np.abs(y.scale)))
    y = evolve(y, bound=bound, error=error)
    return y.moved(packed) if len(node.inputs[0].dims) == 3 else y


def logits(
    value: ir.Value, convert: Callable[[ir.Value], FixedPoint], axis: int | None
) -> FixedPoint:
    """The input of a Softmax. No fixed-point format holds a mask such as -3e38."""

    def beneath(x: ir.Value, fill: float) -> FixedPoint:
        # What a finite mask hides still competes with what another one hides, by their true depths.
        return logits(x, convert, None) if fill == -math.inf else convert(x)

    if (node := producer(value, ops.Add)) and not is_narrow(value.dtype):
        for x, mask in (node.inputs, node.inputs[::-1]):
            if (fill := _least_constant(mask)) < _HIDING:
                return hidden(*masked(beneath(x, fill), mask, convert, axis))
    if choice := producer(value, ops.Where):
        condition, *branches = choice.inputs
        for x, other in (branches, branches[::-1]):
            is_scalar = other.known is not None and other.known.size == 1
            if is_scalar and (fill := _least_constant(other)) < _HIDING:
                scores = beneath(x, fill)
                if fill < -scores.magnitude - CUTOFF and len(other.dims) <= len(x.dims):
                    flags = ir.Term(scores.codes.b, condition)
                    return hidden(scores, flags if x is branches[0] else ~flags)
    return convert(value)


def _least_constant(value: ir.Value) -> float:
    """The least number, up to 0, of a constant or of the constants that a Where picks from."""
    choice = producer(value, ops.Where)
    arrays = [constant_of(each) for each in (choice.inputs[1:] if choice else [value])]
    return min((float(a.min(initial=0)) for a in arrays if a is not None), default=0)


def masked(
    scores: FixedPoint, mask: ir.Value, convert: Callable[[ir.Value], FixedPoint], axis: int | None
) -> tuple[FixedPoint, ir.Term | None]:
    """`scores + mask` as far as a Softmax can tell, and where `mask` is not minus infinity.

    `axis` is that of the Softmax, or `None` if another mask may hide more.
    """
    b, array, may_hide_a_row = scores.codes.b, constant_of(mask), True
    if mask.dtype == ir.BOOL:
        return scores, ir.Term(b, mask)
    if array is not None:
        if not np.all(array < math.inf):
            raise NotApplicable("its mask is not finite")
        if (fill := float(array.min(initial=0))) >= _HIDING:
            return scores.plus(array), None
        visible = scores.codes.constant(array > fill, ir.BOOL)
        if (bias := np.where(array > fill, array, 0)).any():
            scores = scores.plus(bias)
        if axis is not None:
            rank = len(scores.codes.shape)
            may_hide_a_row = not np.array(array > fill, ndmin=rank).any(axis).all()
    elif choice := _zero_or_fill(b, mask):
        visible, fill = choice
    else:
        return total([scores, convert(mask)]), None
    if fill == -math.inf:
        return scores, visible
    if fill < -scores.magnitude * _ABSORBING:
        return hidden(scores, visible), None
    scores = _blurred(scores, -fill) if may_hide_a_row else scores
    depth = min(-fill, 2 * scores.magnitude + CUTOFF)
    return total([scores, FixedPoint(visible.cast(ir.INT8), depth, 1, 1)]), None


def _blurred(scores: FixedPoint, depth: float) -> FixedPoint:
    """With the digits that float32 drops beside a mask of `-depth`. They count in a hidden row."""
    return evolve(scores, error=scores.error + float(np.spacing(np.float32(depth))) / 2)


def hidden(scores: FixedPoint, visible: ir.Term | None) -> FixedPoint:
    """`scores` where `visible`, and elsewhere one number that a Softmax gives no weight."""
    if visible is None:
        return scores
    x = scores.per_tensor()
    x = evolve(x, codes=x.centred(), zero_point=0)
    x, (codes, fill) = aligned([x, -np.ceil((x.magnitude + CUTOFF + 1) / x.scale) * x.scale])
    return evolve(x, codes=visible.where(codes, fill))


def _with_stepped_mask(
    scores: FixedPoint,
    mask: ir.Value,
    convert: Callable[[ir.Value], FixedPoint],
    visible: ir.Term | None,
) -> tuple[FixedPoint, ir.Term | None] | None:
    """Like `masked`, for a quantized mask whose steps are so large that only the top code counts.

    Calibration gives such a scale to a mask of 0 and -3e38.
    """
    function = unary_function(mask)
    if constant_of(mask) is not None or not mask.shape or function.source.dtype not in ir.FLOATS:
        return None
    try:
        x = convert(function.source)
        table = function.table(x).astype(ir.FLOAT64)
    except NotApplicable:
        return None
    is_allowed = table != -math.inf
    steps = np.diff(table[is_allowed])
    if not (np.isfinite(steps).all() and np.all(steps > 2 * scores.magnitude + CUTOFF)):
        return None
    allowed = x.codes.apply(Lookup(is_allowed.astype(ir.INT8))).cast(ir.BOOL)
    candidates = allowed if visible is None else allowed & visible
    codes = candidates.where(x.codes.cast(ir.INT32), -(2**16))
    is_kept = np.abs(table) < scores.magnitude * _ABSORBING
    kept = scores.centred() * x.codes.apply(Lookup(is_kept.astype(ir.INT8))).cast(ir.INT32)
    scores = _blurred(scores, np.abs(table[is_kept]).max(initial=0))
    is_top = codes.equals(codes.max(-1, keepdims=True))
    return hidden(evolve(scores, codes=kept, zero_point=0), is_top), allowed


def _zero_or_fill(b: ir.Builder, mask: ir.Value) -> tuple[ir.Term, float] | None:
    """For a Where between 0 and a negative number: where it is 0, and that number."""
    if choice := producer(mask, ops.Where):
        condition, *branches = choice.inputs
        match [v.known.item() for v in branches if v.known is not None and v.known.size == 1]:
            case [0, fill] if fill < 0 and condition.shape == mask.shape:
                return ir.Term(b, condition), fill
            case [fill, 0] if fill < 0 and condition.shape == mask.shape:
                return ~ir.Term(b, condition), fill
    return None


def _with_past(
    node: ir.Node[ops.Attention], position: int, convert: Callable[[ir.Value], FixedPoint]
) -> FixedPoint:
    """The keys or the values by head, after those of the past."""
    x = convert(node.inputs[position]).moved(lambda x: by_head(x, node.op.kv_num_heads or 1))
    if (past := node.input(position + 3)) is None:
        return x
    both, codes = aligned([convert(past), x])
    return evolve(both, codes=ir.concat(codes, 2))
