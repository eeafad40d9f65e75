"""Layers whose weights are 8-bit integers."""

from typing import Literal

from attrs import evolve, frozen

from irfront import ir, ops
from irfront.errors import Error
from irfront.ops.kernels.conversion import BYTES
from irfront.ops.microsoft.base import Contrib, dims, plus, require_shape, scalar
from irfront.ops.terms.bodies import Captured, Outcome, recur
from irfront.ops.terms.idioms import flipped
from irfront.ops.type_rules.checks import require_broadcast_to, require_dtype

__all__ = ["DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QGemm"]


def _scaled(sums: ir.Term, scale: ir.Term) -> ir.Term:
    require_broadcast_to(scale.value, sums.value.shape)
    return sums.cast(ir.FLOAT32) * scale


def integer_product(
    a: ir.Term,
    b: ir.Term,
    a_scale: ir.Term,
    b_scale: ir.Term,
    a_zero_point: ir.Term | None,
    b_zero_point: ir.Term | None,
    bias: ir.Term | None,
) -> ir.Term:
    """The real product of quantized matrices plus a bias, in the element type of `a_scale`."""
    dtype = require_dtype(a_scale.value, ir.FLOATS)
    sums = a.apply(ops.MatMulInteger(), b, a_zero_point and scalar(a_zero_point), b_zero_point)
    return plus(_scaled(sums, a_scale.widen() * b_scale.widen()), bias and bias.widen()).cast(dtype)


@frozen
class MatMulIntegerToFloat(Contrib):
    """The real product of quantized matrices, plus a bias."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    def formula(
        self,
        a: ir.Term,
        b: ir.Term,
        a_scale: ir.Term,
        b_scale: ir.Term,
        a_zero_point: ir.Term | None = None,
        b_zero_point: ir.Term | None = None,
        bias: ir.Term | None = None,
    ) -> ir.Term:
        return integer_product(a, b, a_scale, b_scale, a_zero_point, b_zero_point, bias)

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        a, b, a_scale, b_scale = node.inputs[:4]
        return [
            ir.Quantization(a, a_scale, node.input(4), -2),
            ir.Quantization(b, b_scale, node.input(5), -1),
        ]


@frozen
class DynamicQuantizeMatMul(Contrib):
    """MatMulIntegerToFloat of a float `a`, which DynamicQuantizeLinear quantizes first."""

    family = ir.Family.PRODUCT
    traits = ir.Trait.DISCONTINUOUS | ir.Trait.CONTRACTION

    def formula(
        self,
        a: ir.Term,
        b: ir.Term,
        b_scale: ir.Term,
        b_zero_point: ir.Term | None = None,
        bias: ir.Term | None = None,
    ) -> ir.Term:
        codes, scale, zero_point = a.apply_many(ops.DynamicQuantizeLinear(), outputs=3)
        return integer_product(codes, b, scale, b_scale, zero_point, b_zero_point, bias)

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        return [ir.Quantization.of_input(node, 1, axis=-1)]


@frozen(kw_only=True)
class QGemm(Contrib):
    """Gemm of quantized matrices, with an int32 `c`. Without `y_scale`, the result is float32."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    alpha: float = 1.0
    transA: bool = False
    transB: bool = False

    def formula(
        self,
        a: ir.Term,
        a_scale: ir.Term,
        a_zero_point: ir.Term,
        b: ir.Term,
        b_scale: ir.Term,
        b_zero_point: ir.Term,
        c: ir.Term | None = None,
        y_scale: ir.Term | None = None,
        y_zero_point: ir.Term | None = None,
    ) -> ir.Term:
        dims(a, 2), dims(b, 2)
        a, b = a.transpose(1, 0) if self.transA else a, b.transpose(1, 0) if self.transB else b
        sums = plus(a.apply(ops.MatMulInteger(), b, scalar(a_zero_point), b_zero_point), c)
        scale = scalar(a_scale) * self.alpha * b_scale
        if y_scale is None and y_zero_point is None:
            return _scaled(sums, scale)
        if y_scale is None or y_zero_point is None:
            raise Error("y_scale and y_zero_point must be given together")
        # One combined scale rounds as ONNX Runtime does.
        steps = _scaled(sums, scale / scalar(y_scale))
        return steps.apply(ops.QuantizeLinear(), 1, scalar(y_zero_point))

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        a, b = ir.Quantization.of_input(node, 0), ir.Quantization.of_input(node, 3, 1 - self.transB)
        return [a, b, ir.Quantization.of_output(node, 7)] if node.input(7) else [a, b]


@frozen(kw_only=True)
class DynamicQuantizeLSTM(Contrib):
    """An LSTM with quantized, transposed weights.

    DynamicQuantizeLinear rounds the whole input once, and the batch's hidden state at each step.
    """

    family = ir.Family.PRODUCT
    traits = ir.Trait.DISCONTINUOUS | ir.Trait.CONTRACTION

    activation_alpha: tuple[float, ...] | None = None
    activation_beta: tuple[float, ...] | None = None
    activations: tuple[str, ...] | None = None
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    input_forget: bool = False

    def formula(
        self,
        x: ir.Term,
        w: ir.Term,
        r: ir.Term,
        bias: ir.Term | None,
        sequence_lens: ir.Term | None,
        initial_h: ir.Term | None,
        initial_c: ir.Term | None,
        peepholes: ir.Term | None,
        w_scale: ir.Term,
        w_zero_point: ir.Term,
        r_scale: ir.Term,
        r_zero_point: ir.Term,
    ) -> list[ir.Term]:
        layer = self._as(ops.LSTM)
        (length, batch, _), hidden, count = dims(x, 3), dims(r, 3)[1], len(layer.backwards)
        require_shape(sequence_lens, batch)
        require_shape(initial_h, count, batch, hidden)
        require_shape(initial_c, count, batch, hidden)
        lengths = sequence_lens and sequence_lens.cast(ir.INT64)
        times = x.arange(length).unsqueeze(1, 2, 3)
        running = lengths and times < lengths.unsqueeze(1)
        if lengths:  # Steps after the longest sequence must not affect the scale.
            x = (times.squeeze(3) < lengths.reduce(ops.ReduceMax, [0])).where(x, 0)
        x = _rounded(x)

        def direction(k: int) -> list[ir.Term]:
            def own(term: ir.Term) -> ir.Term:
                return term.slice(0, k, k + 1)

            def in_order(series: ir.Term) -> ir.Term:
                if not layer.backwards[k]:
                    return series
                return (
                    series.apply(ops.ReverseSequence(), lengths) if lengths else flipped(series, 0)
                )

            weights = [
                _real_weights(*map(own, parts))
                for parts in ((w, w_scale, w_zero_point), (r, r_scale, r_zero_point))
            ]
            others = [term and own(term) for term in (bias, peepholes)]
            states = [
                own(state) if state else x.constant(0).expand([1, batch, hidden])
                for state in (initial_h, initial_c)
            ]
            series = [in_order(x).unsqueeze(1), running]
            step = _Step(_one_direction(layer, k))
            (_, h, c), (y,) = recur(
                step, series, [states[0], *states], [*weights, *others], unroll=False
            )
            y = in_order(y.reshape([length, batch, hidden])).unsqueeze(1)
            if lengths:
                h, c = ((lengths > 0).unsqueeze(1).where(state, 0) for state in (h, c))
            return [y, h, c]

        ys, hs, cs = zip(*map(direction, range(count)), strict=True)
        return [ir.concat(ys, 1), ir.concat(hs), ir.concat(cs)]

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        weights = ((node.inputs[1], *node.inputs[8:10]), (node.inputs[2], *node.inputs[10:12]))
        return [
            ir.Quantization(codes, scale, zero_point, axis=0)
            for codes, scale, zero_point in weights
            if len(scale.shape or ()) == 1  # Otherwise it varies along two axes.
        ]


@frozen
class _Step:
    """One time step of `cell`. The states are the last output, and each sequence's h and c."""

    cell: ops.LSTM

    def __call__(self, now: Captured, states: list[ir.Term], parameters: Captured) -> Outcome:
        (x, running), (w, r, bias, peepholes), (y, h, c) = now, parameters, states
        operands = w, r, bias, None, _rounded(y), c, peepholes
        _, new_h, new_c = x.apply_many(self.cell, *operands, outputs=3)
        if not running:
            return [new_h, new_h, new_c], [new_h]
        y = running.where(new_h, 0)
        return [y, running.where(new_h, h), running.where(new_c, c)], [y]


def _one_direction(layer: ops.LSTM, k: int) -> ops.LSTM:
    functions = layer.functions()[k]
    return evolve(
        layer,
        direction="forward",
        activations=tuple(one.name for one in functions),
        activation_alpha=tuple(a for one in functions for a in one.parameters[:1]),
        activation_beta=tuple(b for one in functions for b in one.parameters[1:]),
    )


def _rounded(x: ir.Term) -> ir.Term:
    codes, scale, zero_point = x.apply_many(ops.DynamicQuantizeLinear(), outputs=3)
    return codes.apply(ops.DequantizeLinear(), scale, zero_point)


def _real_weights(codes: ir.Term, scale: ir.Term, zero_point: ir.Term) -> ir.Term:
    """The weights of one direction, as the standard LSTM takes them."""
    require_dtype(codes.value, BYTES)
    scale, zero_point = (term.squeeze(0) for term in (scale, zero_point))
    return codes.transpose(0, 2, 1).apply(ops.DequantizeLinear(axis=1), scale, zero_point)
