"""Recognizes attention: a product of queries and keys, Softmax, and a product with values."""

import math
from itertools import islice

import ml_dtypes
import numpy as np
from attrs import define

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.passes.matching import producer, same_shape
from irfront.passes.patterns import Pattern
from irfront.passes.rewriter.rules import rule

_ABSORBING = -1e30
"""Adding any score to this number leaves it as it is."""
_NEGLIGIBLE = -1e9
"""A key with this score gets no weight beside a real one."""
_MOST_STEPS = 32

op, x = Pattern.op, Pattern.value("x")
_NUMBER = Pattern.constant().named("number")
_WITHOUT_NAN = op(ops.Where, op(ops.IsNaN, x), 0, x)
_ONES = op(ops.Expand, 1, Pattern.value("shape"))
_LATER_KEYS = op(ops.Equal, op(ops.Trilu, _ONES, Pattern.constant(0).optional(), upper=False), 0)
_CAUSAL = op(ops.Where, _LATER_KEYS, _NUMBER, 0)
_REPEATED = op(ops.Reshape, op(ops.Expand, op(ops.Unsqueeze, x, 2), ...).named("copies"), ...)
_FLAT_TRANSPOSE = op(ops.Transpose, op(ops.Reshape, x, ...), perm=(0, 2, 1)).named("flat")


@rule(ops.MatMul)
def fuse_attention(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    weights, values = node.inputs
    if values.dtype not in ir.FLOATS or not _follows_softmax(weights):
        return None
    if len(values.dims) not in (3, 4):
        raise NotApplicable(f"the values have rank {len(values.dims)}, not 3 or 4")
    reader = _Reader(b, values.dtype)
    softmax = reader.softmax(weights)
    product = reader.product(softmax.inputs[0])
    q, keys = map(reader.unscaled, product.inputs)
    if not len(q.dims) == len(keys.dims) == len(values.dims) or q.dtype != values.dtype:
        raise NotApplicable("queries, keys and values differ in rank or element type")
    if not same_shape(product.outputs[0], weights):
        raise NotApplicable("the mask enlarges the scores")
    k, v = _untransposed(ir.Term(b, keys)), ir.Term(b, values)
    if not (
        all(map(symbolic.is_equal, k.shape[:-1], v.shape[:-1]))
        and symbolic.is_equal(q.dims[0], k.shape[0])
        and (k.rank == 3 or k.shape[1] == 1 or symbolic.is_equal(q.dims[1], k.shape[1]))
    ):
        raise NotApplicable("queries, keys and values broadcast against each other")
    return _attention(reader, ir.Term(b, q), *_without_repeats(k, v)).value


@define
class _Reader:
    """Reads the steps from the weights back to the queries and keys, and notes what they do."""

    b: ir.Builder
    dtype: ir.DType
    clears_nan: bool = False
    is_causal: bool = False
    mask: ir.Term | None = None
    softcap: float = 0.0
    scale: float = 1.0

    def softmax(self, weights: ir.Value) -> ir.Node:
        weights = self._inner(weights)
        match = _WITHOUT_NAN.match(weights, alone_in=self.b)
        if match and not self.b.is_shared(match["x"], beyond=2):
            self.clears_nan, weights = True, match["x"]
        node = producer(weights, ops.Softmax)
        if node is None:
            raise NotApplicable(f"the weights come from {_source(weights)}, not from Softmax")
        if node.op.axis != len(weights.dims) - 1:
            raise NotApplicable(f"the Softmax is over axis {node.op.axis}, not over the keys")
        return node

    def product(self, masked: ir.Value) -> ir.Node:
        scores, factor = self._factored(self._unmasked(masked))
        if tanh := producer(scores, ops.Tanh):
            self.softcap = factor
            scores, inside = self._factored(self._inner(tanh.inputs[0]))
            factor *= inside
        self.scale = factor
        if (node := producer(scores, ops.MatMul)) is None:
            raise NotApplicable(f"the scores come from {_source(scores)}, not from MatMul")
        return node

    def unscaled(self, operand: ir.Value) -> ir.Value:
        while step := _factor(operand):
            operand, self.scale = step[0], self.scale * step[1]
        return operand

    def _inner(self, value: ir.Value) -> ir.Value:
        """`value` before any copies, and casts to and from the precision of Attention."""
        while not self.b.is_shared(value):
            node = producer(value, ops.Identity, ops.Cast, ops.Reshape)
            if node is None or not same_shape(node.inputs[0], value):
                return value
            if node.inputs[0].dtype not in (self.dtype, ir.working_dtype(self.dtype)):
                return value
            value = node.inputs[0]
        raise NotApplicable("something else reads the scores or the weights")

    def _factored(self, value: ir.Value) -> tuple[ir.Value, float]:
        factor = 1.0
        while step := _factor(value):
            value, factor = self._inner(step[0]), factor * step[1]
        return value, factor

    def _unmasked(self, masked: ir.Value) -> ir.Value:
        """The scores before the masks, which become one mask to add."""
        steps = []
        while step := _masking(masked := self._inner(masked)):
            steps.append(step)
            masked = step[0].inputs[step[1]]
        for node, position in reversed(steps):
            other = node.inputs[(3 if len(node.inputs) == 3 else 1) - position]
            if other.dtype != self.dtype:
                raise NotApplicable("the mask has another element type")
            if isinstance(node.op, ops.Where):
                self._fill(node.inputs[0], position, other, is_alone=len(steps) == 1)
            elif len(steps) == 1 and _is_causal(other, masked):
                self.is_causal = True
            else:
                self.mask = (
                    self.mask + ir.Term(self.b, other) if self.mask else ir.Term(self.b, other)
                )
        return masked

    def _fill(self, condition: ir.Value, position: int, fill: ir.Value, *, is_alone: bool) -> None:
        """Replacing scores equals adding to them only if the number absorbs them."""
        number = _number(fill)
        if not number <= (_NEGLIGIBLE if is_alone else _ABSORBING):
            raise NotApplicable(f"masked scores become {number}, which no added mask can give")
        hidden = ir.Term(self.b, self.b.constant(min(number, _ABSORBING), self.dtype))
        choices = self.mask or 0, hidden
        self.mask = ir.Term(self.b, condition).where(*(choices if position == 1 else choices[::-1]))


def _follows_softmax(weights: ir.Value) -> bool:
    """Whether a Softmax is among the nearest nodes before `weights`, on this side of a product."""
    found = [weights]
    for value in islice(found, _MOST_STEPS):
        if producer(value, ops.Softmax):
            return True
        if value.producer and ir.Trait.CONTRACTION not in value.producer.op.traits:
            found += [v for v in value.producer.inputs if v and v.producer and v not in found]
    return False


def _source(value: ir.Value) -> str:
    return value.producer.op.op_type if value.producer else "an input or a constant"


def _number(constant: ir.Value) -> float:
    return float(np.asarray(constant.known).item())


def _factor(value: ir.Value) -> tuple[ir.Value, float] | None:
    """What `value` is a positive multiple of, and the factor."""
    for pattern, power in ((x * _NUMBER, 1), (x / _NUMBER, -1)):
        match = pattern.match(value)
        if match and same_shape(match["x"], value) and 0 < _number(match["number"]) < math.inf:
            return match["x"], _number(match["number"]) ** power
    return None


def _masking(value: ir.Value) -> tuple[ir.Node, int] | None:
    """The node that masks scores to give `value`, and the position of the scores in its inputs."""
    if (node := producer(value, ops.Add, ops.Where)) is None:
        return None
    if isinstance(node.op, ops.Where):
        fills = [k for k in (1, 2) if _NUMBER.match(node.inputs[k])]
        return (node, 3 - fills[0]) if fills else None
    return next(((node, k) for k in (0, 1) if _are_scores(node.inputs[k])), None)


def _are_scores(value: ir.Value, depth: int = 8) -> bool:
    """Whether a matrix product leads to `value`, through the steps that scores go through."""
    steps = ops.Add, ops.Where, ops.Mul, ops.Div, ops.Tanh, ops.Cast, ops.Identity, ops.Reshape
    node: ir.Node[ir.Op] | None = producer(value, *steps)
    if node is None or not depth:
        return producer(value, ops.MatMul) is not None
    return any(same_shape(each, value) and _are_scores(each, depth - 1) for each in node.inputs)


def _is_causal(mask: ir.Value, scores: ir.Value) -> bool:
    match = _CAUSAL.match(mask)
    if not match or _number(match["number"]) > _ABSORBING:
        return False
    return len(mask.dims) == 2 and all(map(symbolic.is_equal, mask.dims, scores.dims[-2:]))


def _untransposed(keys: ir.Term) -> ir.Term:
    """`keys` with their last two axes swapped back."""
    *outer, size, length = keys.shape
    flat = op(ops.Reshape, _FLAT_TRANSPOSE, ...).match(keys.value)
    if (
        flat
        and _has_shape(flat["x"], *outer, length, size)
        and _has_shape(flat["flat"], math.prod(outer), size, length)
    ):
        return ir.Term(keys.b, flat["x"])
    node = producer(keys.value, ops.Transpose)
    *others, rows, columns = (node and node.op.perm) or range(keys.rank)
    source = ir.Term(keys.b, node.inputs[0]) if node and node.op.perm else keys
    return source.transpose(*others, columns, rows)


def _has_shape(value: ir.Value, *sizes: symbolic.Size) -> bool:
    return len(value.dims) == len(sizes) and all(map(symbolic.is_equal, value.dims, sizes))


def _without_repeats(k: ir.Term, v: ir.Term) -> tuple[ir.Term, ir.Term]:
    """Keys and values before each head was repeated for its group of queries."""
    sources = []
    for term in (k, v):
        match = _REPEATED.match(term.value)
        if not match or term.rank != 4 or len(match["x"].dims) != 4:
            return k, v
        (batch, heads, *rest), groups = term.shape, match["x"].dims[1]
        if not _has_shape(match["x"], batch, groups, *rest):
            return k, v
        if not _has_shape(match["copies"], batch, groups, heads // groups, *rest):
            return k, v
        sources.append(ir.Term(term.b, match["x"]))
    return (sources[0], sources[1]) if symbolic.is_equal(*(s.shape[1] for s in sources)) else (k, v)


def _attention(read: _Reader, q: ir.Term, k: ir.Term, v: ir.Term) -> ir.Term:
    numbers = [read.scale, read.softcap]
    with np.errstate(over="ignore"):
        rounded = np.array(numbers, ir.FLOAT32)
    if not np.allclose(rounded, numbers, rtol=1e-15 if q.dtype == ir.FLOAT64 else 1e-6, atol=0):
        raise NotApplicable("a float32 attribute cannot hold the scale")
    attention = ops.Attention(is_causal=read.is_causal, scale=read.scale, softcap=read.softcap)
    mask = full = read.mask
    if mask and _may_hold(mask.value, lowest := float(ml_dtypes.finfo(q.dtype).min)):
        # ONNX Runtime takes the lowest number for minus infinity, which changes a row full of it.
        full = mask.equals(lowest).where(lowest * (1 - ir.epsilon(q.dtype)), mask)
    if full and not (full.rank and symbolic.is_equal(full.shape[-1], k.shape[-2])):
        full = full.expand([k.shape[-2]])  # Attention would pad it.
    if q.rank == 4:
        y = q.apply(attention, k, v, full)
    else:
        full = full.unsqueeze(1) if full and full.rank == 3 else full
        y = q.unsqueeze(1).apply(attention, k.unsqueeze(1), v.unsqueeze(1), full).squeeze(1)
    if mask and not read.clears_nan and _may_hold(mask.value, -math.inf):
        # Softmax gives NaN for a query that sees no key, where Attention gives 0.
        peak = mask.reduce(ops.ReduceMax, [-1], keepdims=True) if mask.rank else mask
        is_blind = peak.equals(-math.inf)
        if not symbolic.is_at_most(1, k.shape[-2]):  # With no keys at all, both give 0.
            is_blind &= k.apply(ops.Shape(start=-2, end=-1)) > 0
        if is_blind.known is None or is_blind.known.any():
            return is_blind.where(math.nan, y)
    return y


def _may_hold(mask: ir.Value, number: float) -> bool:
    """Whether `number` is among the float constants that `mask` is computed from."""
    pending, seen = [mask], {mask}
    while pending:
        value = pending.pop()
        array = value.known if value.data is None else value.data.peek()
        if array is not None and (array == number).any():
            return True
        if value.producer and ir.Trait.CONTRACTION not in value.producer.op.traits:
            tensors = (v for v in value.producer.inputs if v and isinstance(v.type, ir.TensorType))
            new = {tensor for tensor in tensors if tensor.dtype in ir.FLOATS} - seen
            pending += new
            seen |= new
    return False
