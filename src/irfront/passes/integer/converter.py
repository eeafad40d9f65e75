"""Follows a float value back to the DequantizeLinear nodes, and computes it from their codes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

import numpy as np
from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable, quote
from irfront.ops.accelerator.integer import Lookup
from irfront.passes.integer import products, sums
from irfront.passes.integer.attention import attention, logits
from irfront.passes.integer.fixed_point import FixedPoint, aligned, product, total
from irfront.passes.integer.narrow_floats import (
    is_fine_enough,
    is_narrow,
    rounded_to,
    within_a_step,
)
from irfront.passes.integer.normalization import log_softmax, normalized, softmax
from irfront.passes.integer.piecewise import approximated
from irfront.passes.integer.quantizers import (
    constant_of,
    dequantized,
    parameters,
    quantize,
    required_constant,
)
from irfront.passes.integer.tables import (
    UnaryFunction,
    fine_lookup,
    has_few_codes,
    unary_function,
)
from irfront.passes.matching import producer, same_shape
from irfront.passes.rewriter.remarks import DeclinedAt
from irfront.passes.rewriter.replacement import derived_origin

_LONGEST_CHAIN = 64
_ARITHMETIC = (ops.Add, ops.Sub, ops.Mul, ops.Div)
_WIDEST = 2**24
"""An integer that is wider than int32 is clamped to this, if that changes no result."""


class Converter:
    """Emits integer nodes beside the float ones, which are dropped once nothing reads them.

    Make one instance for each QuantizeLinear. Methods raise `NotApplicable` for a node that has
    no integer form.
    """

    def __init__(self, b: ir.Builder, converted: dict[ir.Value, FixedPoint]) -> None:
        """All instances share `converted`, since a float value may have several users."""
        self._b, self._converted, self._depth = b, converted, 0
        self._quantized: dict[ir.Value, ir.Term] = {}
        self._refusals: dict[ir.Value, NotApplicable] = {}
        self._tolerance = math.inf
        """The error that an approximation aims for."""

    def quantized(self, value: ir.Value, scale: ir.Array, zero_point: ir.Array) -> ir.Term:
        """The codes of `value` for this scale and zero point, at most one step from the exact."""
        self._tolerance = float(scale.min()) / 32
        if value not in self._quantized:
            self._quantized[value] = self._quantize(value, scale, zero_point)
        return self._quantized[value]

    def _quantize(self, value: ir.Value, scale: ir.Array, zero_point: ir.Array) -> ir.Term:
        is_fine = is_fine_enough(value.dtype, scale, zero_point)
        if scale.ndim == zero_point.ndim == 0:
            if (constant := constant_of(value)) is not None:
                return ir.Term(self._b, self._b.constant(quantize(constant, scale, zero_point)))
            with self._at(value) as node:
                if is_fine and (codes := self._quantized_first(node, value, scale, zero_point)):
                    return codes
                for way in (self._quantized_function, self._quantized_quotient):
                    with suppress(NotApplicable):
                        if codes := way(value, scale, zero_point):
                            return codes
        x = self._unrounded(value) if is_fine else self.fixed_point(value)
        with self._at(value):
            return within_a_step(x, value, scale, zero_point)

    def fixed_point(self, value: ir.Value) -> FixedPoint:
        """`value` in whichever integer format keeps most of it."""
        x = self._unrounded(value)
        with self._at(value):
            return rounded_to(x, value.dtype)

    def _unrounded(self, value: ir.Value) -> FixedPoint:
        """`value` before it is rounded to its own type, which can wait until after any copies."""
        known = self._converted.get(value)
        if known is None or not self._b.is_operand(known.codes.value):
            if value in self._refusals:
                raise self._refusals[value]
            try:
                with self._at(value) as node:
                    self._converted[value] = self._convert(node, value)
            except NotApplicable as refusal:
                self._refusals[value] = refusal
                raise
        return self._converted[value]

    def sums_and_bias(self, node: ir.Node[Any]) -> tuple[FixedPoint, ir.Array | None]:
        """A convolution or a matrix product, and the constant that is to be added."""
        op, (x, w), bias = node.op, node.inputs[:2], node.input(2)
        offset = None if bias is None else required_constant(bias)
        left, right = self.fixed_point(x), self.fixed_point(w)
        weights = constant_of(w) if left.error or right.error else None
        if weights is not None and is_narrow(w.dtype):
            weights = weights.astype(w.dtype)
        if isinstance(op, ops.Conv | ops.ConvTranspose):
            offset = None if offset is None else _per_channel(offset, node.outputs[0])
            if isinstance(op, ops.ConvTranspose):
                return products.transposed_convolution(op, left, right, weights), offset
            return products.convolution(op, left, right, weights), offset
        if isinstance(op, ops.MatMul):
            return products.matrix_product(left, right, weights), None
        left = left.transposed((1, 0)) if op.transA else left
        if op.transB:
            right, weights = right.transposed((1, 0)), None if weights is None else weights.T
        offset = None if offset is None else offset * op.beta
        return products.matrix_product(left, right, weights).times(op.alpha), offset

    @contextmanager
    def _at(self, value: ir.Value) -> Iterator[ir.Node]:
        """Yields the node that computes `value`, and gives its origin to the nodes emitted."""
        node, outer = value.producer, self._b.origin
        if node is None or self._depth > _LONGEST_CHAIN:
            raise NotApplicable(f"{quote(value.name)} is not computed from quantized values")
        self._b.origin = derived_origin(node.origin, "to_integer")
        self._depth += 1
        try:
            yield node
        except DeclinedAt:
            raise
        except NotApplicable as refusal:
            raise DeclinedAt(node, str(refusal)) from None
        finally:
            self._b.origin = outer
            self._depth -= 1

    def _quantized_first(
        self, node: ir.Node, value: ir.Value, scale: ir.Array, zero_point: ir.Array
    ) -> ir.Term | None:
        """Quantizing keeps the order of numbers, so it can precede a node that only picks some."""
        if producer(value, ops.Cast) and node.inputs[0].dtype in ir.FLOATS:
            return self.quantized(node.inputs[0], scale, zero_point)
        if producer(value, ops.Relu, ops.Clip):
            x, whole = self.quantized(node.inputs[0], scale, zero_point), np.iinfo(zero_point.dtype)
            low, high = quantize(np.array(_limits(node)), scale, zero_point)
            return x if (low, high) == (whole.min, whole.max) else x.apply(ops.Clip(), low, high)
        if not (operands := self._selected(node, value)):
            return None
        codes = [self.quantized(operand, scale, zero_point) for operand in operands.values()]
        return self._on_codes(node, value, dict(zip(operands, codes, strict=True)))

    def _quantized_function(
        self, value: ir.Value, scale: ir.Array, zero_point: ir.Array
    ) -> ir.Term | None:
        """A function of one tensor. It need not be right where its result saturates."""
        function = unary_function(value)
        cast = _wide_integer_cast(function.source)
        if cast and cast.outputs[0] not in self._converted:
            far = np.outer([-1, 1], np.geomspace(_WIDEST, 2.0**64, 2**10))
            if np.ptp(quantize(function(far), scale, zero_point), axis=1).any():
                return None
            # Only this function may see the clamped numbers, so it gets a converter of its own.
            clamped = {cast.outputs[0]: _clamped(ir.Term(self._b, cast.inputs[0]))}
            return Converter(self._b, clamped).quantized(value, scale, zero_point)
        nodes = function.nodes
        if not nodes or (len(nodes) == 1 and ir.is_a(nodes[0].op, *_ARITHMETIC)):
            return None
        x = self._unrounded(function.source)
        if has_few_codes(x):
            return x.codes.apply(Lookup(quantize(function.table(x), scale, zero_point)))
        if all(map(_needs_no_table, nodes)):
            return None
        codes = np.iinfo(zero_point.dtype)
        low, high = (float((k - int(zero_point)) * scale) for k in (codes.min, codes.max))
        return within_a_step(self._approximated(x, function, (low, high)), value, scale, zero_point)

    def _quantized_quotient(
        self, value: ir.Value, scale: ir.Array, zero_point: ir.Array
    ) -> ir.Term | None:
        """A division by a function of codes that is 0 or NaN for some, as a square root is."""
        node = producer(value, ops.Div)
        if node is None or constant_of(node.inputs[1]) is not None:
            return None
        if not is_fine_enough(value.dtype, scale, zero_point):
            return None
        x, (source, inverses) = self.fixed_point(node.inputs[0]), self._inverses(node.inputs[1])
        if x.error or (is_finite := np.isfinite(inverses)).all():
            return None
        y = product(x, fine_lookup(source, np.where(is_finite, inverses, 0)))
        with np.errstate(invalid="ignore"):
            tables = [quantize(sign * inverses, scale, zero_point) for sign in (-1, 0, 1)]
        below, at, above = (source.codes.apply(Lookup(t)).cast(ir.INT32) for t in tables)
        if not x.is_per_tensor:
            return None
        extreme = (x.centred() < 0).where(below, (x.centred() > 0).where(above, at))
        is_usual = source.codes.apply(Lookup(is_finite.astype(ir.INT8))).cast(ir.BOOL)
        codes = within_a_step(y, value, scale, zero_point)
        return is_usual.where(codes.cast(ir.INT32), extreme).cast(codes.dtype)

    def _inverses(self, divisor: ir.Value) -> tuple[FixedPoint, ir.Array]:
        """The codes that `divisor` is a function of, and its reciprocal for each."""
        function = unary_function(divisor)
        x = self._unrounded(function.source)
        with np.errstate(divide="ignore"):
            return x, 1 / function.table(x).astype(ir.FLOAT64)

    def _approximated(
        self,
        x: FixedPoint,
        function: UnaryFunction,
        limits: tuple[float, float] = (-math.inf, math.inf),
    ) -> FixedPoint:
        if any(ir.is_a(node.op, ops.Equal) for node in function.nodes):
            # Samples would miss the one number that it picks.
            raise NotApplicable("it tests a wide number for equality")
        y = approximated(x, function, self._tolerance, limits)
        return evolve(y, error=y.error + function.rounding_error(x.magnitude + x.error, limits))

    def _convert(self, node: ir.Node[Any], value: ir.Value) -> FixedPoint:
        function = unary_function(value)
        if not all(map(_needs_no_table, function.nodes)):
            try:
                x = self._unrounded(function.source)
                if has_few_codes(x):
                    return fine_lookup(x, function.table(x))
                return self._approximated(x, function)
            except NotApplicable:
                if not _needs_no_table(node):
                    raise
        return self._computed(node, value)

    def _computed(self, node: ir.Node[Any], value: ir.Value) -> FixedPoint:
        op, x = node.op, node.input(0) or value
        match op if ir.is_standard(ir.built_in_class(op)) else None:
            case ops.DequantizeLinear():
                return dequantized(ir.Term(self._b, x), *parameters(node))
            case ops.Cast() if {x.dtype, op.to} <= ir.FLOATS:
                return self.fixed_point(x)
            case ops.Cast() if op.to == ir.FLOAT32:
                return dequantized(ir.Term(self._b, x), np.ones(()), np.zeros((), ir.INT64))
            case ops.Conv() | ops.ConvTranspose() | ops.MatMul() | ops.Gemm():
                result, bias = self.sums_and_bias(node)
                return result if bias is None else result.plus(bias)
            case ops.Add() | ops.Sum():
                return self._sum(node.inputs, [1] * len(node.inputs))
            case ops.Sub():
                return self._sum(node.inputs, [1, -1])
            case ops.Mul():
                return self._product(x, node.inputs[1], value)
            case ops.Pow() if _is_square(node):
                return product(self.fixed_point(x), self.fixed_point(x))
            case ops.Div() if constant_of(node.inputs[1]) is None:
                return self._times(fine_lookup(*self._inverses(node.inputs[1])), x, value)
            case ops.Div() if (divisor := required_constant(node.inputs[1])).all():
                if same_shape(x, value):
                    return self.fixed_point(x).times(1 / divisor)
            case ops.Softmax():
                return softmax(logits(x, self.fixed_point, op.axis), op.axis)
            case ops.LogSoftmax():
                return log_softmax(self.fixed_point(x), op.axis, self._tolerance)
            case ops.Attention():
                return attention(node, node.outputs.index(value), self.fixed_point, self._tolerance)
            case ops.LayerNormalization() | ops.RMSNormalization() if value is node.outputs[0]:
                return self._layer_normalized(node)
            case ops.Resize() if op.mode != "nearest":
                return sums.resized(node, self.fixed_point(x))
            case ops.BatchNormalization() if not op.training_mode:
                return self._batch_normalized(op, *node.inputs)
            case ops.Relu() | ops.Clip():
                return self._unrounded(x).clamped(*_limits(node))
            case ops.LeakyRelu() | ops.PRelu():
                slope = required_constant(node.inputs[1]) if node.input(1) else op.alpha
                whole = self.fixed_point(x)
                return total([whole.clamped(0, math.inf), whole.clamped(-math.inf, 0).times(slope)])
            case ops.AveragePool():
                return sums.average_pool(op, self.fixed_point(x))
            case ops.GlobalAveragePool():
                return sums.mean(self.fixed_point(x), range(2, len(x.dims)), keepdims=True)
            case ops.ReduceMean() | ops.ReduceSum() if axes := op.known_axes(*node.inputs):
                reduction = sums.mean if isinstance(op, ops.ReduceMean) else sums.summed
                return reduction(self.fixed_point(x), axes, keepdims=op.keepdims)
            case ops.ReduceMax() | ops.ReduceMin() if _may_reduce_nothing(node):
                raise NotApplicable("it is infinite for an empty axis")
            case ops.Transpose() if op.perm:
                return self._unrounded(x).transposed(op.perm)
            case _ if operands := self._selected(node, value):
                model, codes = aligned(_operands(list(operands.values()), self._unrounded))
                by_position = dict(zip(operands, codes, strict=True))
                return evolve(model, codes=self._on_codes(node, value, by_position))
        if op.is_composite:
            results = ir.expand(op, self._b, node.inputs, len(node.outputs))
            return self._unrounded(results[node.outputs.index(value)])
        if (function := unary_function(value)).nodes:
            source = self._unrounded(function.source)
            return fine_lookup(source, function.table(source))
        raise NotApplicable(f"{op.op_type} has no integer form")

    def _sum(self, values: Sequence[ir.Value], signs: Sequence[int]) -> FixedPoint:
        pairs = list(zip(_operands(values, self.fixed_point), signs, strict=True))
        terms = [x.times(sign) for x, sign in pairs if isinstance(x, FixedPoint)]
        offsets = [x * sign for x, sign in pairs if not isinstance(x, FixedPoint)]
        return reduce(FixedPoint.plus, offsets, total(terms))

    def _product(self, a: ir.Value, b: ir.Value, result: ir.Value) -> FixedPoint:
        x, factor = (b, a) if constant_of(a) is not None and constant_of(b) is None else (a, b)
        return self._times(self.fixed_point(x), factor, result)

    def _times(self, x: FixedPoint, factor: ir.Value, result: ir.Value) -> FixedPoint:
        if constant_of(factor) is not None and same_shape(x.codes.value, result):
            return x.times(required_constant(factor))
        return product(x, self.fixed_point(factor))

    def _layer_normalized(self, node: ir.Node[Any]) -> FixedPoint:
        x, bias = normalized(node.op, self.fixed_point(node.inputs[0])), node.input(2)
        y = self._times(x, node.inputs[1], node.outputs[0])
        if bias is not None and constant_of(bias) is None:
            return total([y, self.fixed_point(bias)])
        return y if bias is None else y.plus(required_constant(bias))

    def _batch_normalized(
        self, op: ops.BatchNormalization, x: ir.Value, *vectors: ir.Value
    ) -> FixedPoint:
        scale, shift, mean, variance = (_per_channel(required_constant(v), x) for v in vectors)
        if np.any(variance + op.epsilon <= 0):
            raise NotApplicable("its variance is not positive")
        factor = scale / np.sqrt(variance + op.epsilon)
        return self.fixed_point(x).times(factor).plus(shift - mean * factor)

    def _selected(self, node: ir.Node[Any], value: ir.Value) -> dict[int, ir.Value]:
        """If each element of `value` is an element of some inputs: those, by position."""
        positions = node.op.copied_inputs(node)
        return {k: node.input(k) or self._b.constant(0, value.dtype) for k in positions}

    def _on_codes(self, node: ir.Node, value: ir.Value, codes: dict[int, ir.Term]) -> ir.Term:
        """The output `value` of `node`, with `codes` for the inputs that it picks from."""
        if ir.is_a(node.op, ops.Dropout):
            return codes[0]
        if ir.is_a(node.op, ops.ReduceMax, ops.ReduceMin) and codes[0].dtype.itemsize == 2:
            # ONNX defines them for 8 and 32 bits only.
            return self._on_codes(node, value, {0: codes[0].cast(ir.INT32)}).cast(codes[0].dtype)
        count = max(len(node.inputs), max(codes) + 1)
        inputs = [codes[k].value if k in codes else node.input(k) for k in range(count)]
        if ir.is_a(node.op, ops.Pad) and 2 not in codes:
            inputs[2:3] = [None]  # Only the mode "constant" uses the value.
        outputs = len(node.outputs) if ir.is_a(node.op, ops.Split) else 1
        results = self._b.emit_many(node.op, *inputs, outputs=outputs)
        return ir.Term(self._b, results[node.outputs.index(value)])


def _operands(values: Sequence[ir.Value], convert: Callable[[ir.Value], FixedPoint]) -> list[Any]:
    """An array for each constant and a `FixedPoint` for the others, which must exist."""
    is_constant = [constant_of(value) is not None for value in values]
    is_constant[0] &= not all(is_constant)
    pairs = zip(values, is_constant, strict=True)
    return [required_constant(v) if constant else convert(v) for v, constant in pairs]


def _needs_no_table(node: ir.Node) -> bool:
    """Whether sums, products and comparisons can compute an elementwise node."""
    is_direct = ir.is_a(node.op, *_ARITHMETIC, ops.Sum, ops.Cast, ops.Relu, ops.Clip)
    has_slope = ir.is_a(node.op, ops.LeakyRelu, ops.PRelu)
    return is_direct or has_slope or _is_square(node) or bool(node.op.copied_inputs(node))


def _is_square(node: ir.Node) -> bool:
    exponent = constant_of(node.inputs[1]) if ir.is_a(node.op, ops.Pow) else None
    return exponent is not None and exponent.shape == () and bool(exponent == 2)


def _wide_integer_cast(value: ir.Value) -> ir.Node | None:
    """The Cast from int64 to float32 whose elements `value` holds, as a padding mask does."""
    while (node := value.producer) and tuple(node.op.copied_inputs(node)) == (0,):
        value = node.inputs[0]
    cast = producer(value, ops.Cast)
    return cast if cast and (cast.inputs[0].dtype, value.dtype) == (ir.INT64, ir.FLOAT32) else None


def _clamped(x: ir.Term) -> FixedPoint:
    # ONNX Runtime's Clip, Min and Max misjudge some int64 beyond the range of int32.
    codes = (x < -_WIDEST).where(-_WIDEST, (x > _WIDEST).where(_WIDEST, x))
    return FixedPoint(codes.cast(ir.INT32), 1.0, 0, _WIDEST)


def _limits(node: ir.Node) -> tuple[float, float]:
    """The bounds of a Relu or a Clip."""
    limits = [0.0 if ir.is_a(node.op, ops.Relu) else -math.inf, math.inf]
    for position, given in enumerate(node.inputs[1:]):
        if given is not None:
            if (limit := constant_of(given)) is None or np.isnan(limit):
                raise NotApplicable("its bounds are not constant")
            limits[position] = limit.item()
    return limits[0], limits[1]


def _may_reduce_nothing(node: ir.Node[Any]) -> bool:
    axes = node.op.known_axes(*node.inputs)
    return axes is None or not all(
        symbolic.is_at_most(1, node.inputs[0].dims[axis]) for axis in axes
    )


def _per_channel(vector: ir.Array, x: ir.Value) -> ir.Array:
    return vector.reshape(-1, *[1] * (len(x.dims) - 2))
