"""`to_integer`: replaces each QuantizeLinear, and the float nodes before it, by integer ones."""

from collections.abc import Iterator
from typing import Any, get_args

import numpy as np

from irfront import ir, ops
from irfront.errors import Error, NotApplicable
from irfront.ops.accelerator import ChannelsLast
from irfront.ops.accelerator.integer import Rounding
from irfront.ops.terms.convolutions import as_conv
from irfront.passes.channels_last import channels_first, channels_last
from irfront.passes.composites import expanding, is_static_quantizer
from irfront.passes.integer import fixed_point
from irfront.passes.integer.converter import Converter
from irfront.passes.integer.fixed_point import FixedPoint
from irfront.passes.integer.interface import with_codes_in, with_codes_out
from irfront.passes.integer.narrow_floats import divides_finely
from irfront.passes.integer.quantizers import parameters
from irfront.passes.matching import producer
from irfront.passes.rewriter.folding import Folding, folding_rule
from irfront.passes.rewriter.remarks import Remark, draft, is_recording
from irfront.passes.rewriter.rewriting import Rewriter
from irfront.passes.rewriter.rules import Rule, RuleIndex, formula, rule
from irfront.passes.simplify.cse import CommonSubexpressions

_FOLD = folding_rule(Folding.SIMPLIFY)


def to_integer(
    graph: ir.Graph, *, rounding: Rounding = "half_even", convert_io: bool = False
) -> ir.Graph:
    """A quantized graph, in QDQ or QOperator form, in integer arithmetic.

    Constant scales become the multipliers and shifts of `ops.accelerator.Requantize`. Quantized
    values keep their names, and each is within one step of the original, given the same operands.
    For a long sum in 16-bit floats, that assumes that the original's rounding errors are random.
    What has no integer form stays in float, between DequantizeLinear and QuantizeLinear.

    `rounding` says where ties go: to even, or with `"half_up"` up, as in TOSA. With `convert_io`,
    quantized inputs and outputs are codes, as `metadata.scale_and_zero_point(name)` describes them.
    """
    ir.require_graphs(graph)
    if rounding not in get_args(Rounding):
        raise Error(f'rounding must be "half_even" or "half_up", not {rounding!r}')
    if any(ir.is_a(node.op, ChannelsLast) for node in graph.walk()):
        plain = channels_first(graph)
        return channels_last(to_integer(plain, rounding=rounding, convert_io=convert_io))
    token = fixed_point.rounding.set(rounding)
    try:
        return _converted(graph, convert_io=convert_io)
    finally:
        fixed_point.rounding.reset(token)


def _converted(graph: ir.Graph, *, convert_io: bool) -> ir.Graph:
    converted: dict[ir.Value, FixedPoint] = {}

    @rule(ops.QuantizeLinear)
    def to_integer_codes(b: ir.Builder, node: ir.Node[ops.QuantizeLinear]) -> ir.Value:
        (scale, zero_point), dtype = parameters(node), node.outputs[0].dtype
        if dtype not in ir.INTEGERS:
            raise NotApplicable(f"it quantizes to {ir.dtype_name(dtype)}")
        if np.any(scale <= 0):
            raise NotApplicable("its scale is not positive")
        zero_point, precision = (
            zero_point.astype(dtype),
            node.op.quotient_dtype(node.inputs[1].dtype),
        )
        if not divides_finely(precision, scale, zero_point):
            raise NotApplicable(f"it divides in {ir.dtype_name(precision)}, which is too coarse")
        return Converter(b, converted).quantized(node.inputs[0], scale, zero_point).value

    as_qdq = (qlinear_conv_as_qdq, qlinear_matmul_as_qdq, expanding(is_static_quantizer))
    with draft() as remarks:
        graph = _rewritten(graph, fold_constants, *as_qdq)
        graph = with_codes_in(graph) if convert_io else graph
        graph = _rewritten(graph, to_integer_codes, measure_codes)
        graph = _rewritten(graph, dequantize_after_product, _FOLD)
        graph = with_codes_out(graph) if convert_io else graph
        if is_recording():
            remarks[:] = [*(r for r in remarks if r.applied), *_why_in_float(graph, remarks)]
    return graph


def _rewritten(graph: ir.Graph, *rules: Rule) -> ir.Graph:
    return Rewriter(graph, RuleIndex(rules), CommonSubexpressions).run()


def _why_in_float(result: ir.Graph, remarks: list[Remark]) -> Iterator[Remark]:
    """One remark for each node that still computes in float: the first refusal, if it got one."""
    refusals = {r.node.name: r for r in reversed(remarks) if not r.applied}
    for node in result.walk():
        if node.op.bodies or node.computes_sizes or ir.is_a(node.op, ops.DequantizeLinear):
            continue
        if any(map(_is_float, (*node.inputs, *node.outputs))):
            computed = (v for v in node.inputs if _is_float(v) and v.data is None)
            is_fed_codes = all(producer(v, ops.DequantizeLinear) for v in computed)
            reason = "its result is needed in float" if is_fed_codes else "its input is in float"
            yield refusals.get(node.name) or Remark(node, "to_integer_codes", False, reason)


def _is_float(value: ir.Slot) -> bool:
    return value is not None and isinstance(value.type, ir.TensorType) and value.dtype in ir.FLOATS


@rule(ir.Op)
def fold_constants(b: Rewriter, node: ir.Node) -> Any:
    """Leaves what is computed from quantized weights, even if they are few enough to be known."""
    is_computed = any(_is_float(value) and value.data is None for value in node.inputs)
    return None if is_computed else _FOLD.function(b, node)


@formula(ops.QLinearConv)
def qlinear_conv_as_qdq(op: ops.QLinearConv, *inputs: ir.Term) -> ir.Term | None:
    x, x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, *bias = inputs
    if not _are_constant(x_scale, w_scale, y_scale):
        raise NotApplicable("its scales are not constant")
    singles = (x_scale, x_zero_point, y_scale, y_zero_point)
    x_scale, x_zero_point, y_scale, y_zero_point = (term.reshape(()) for term in singles)
    operands = [_real(x, x_scale, x_zero_point, 0), _real(w, w_scale, w_zero_point, 0)]
    operands += [_real(sums, x_scale * w_scale, None, 0) for sums in bias]
    y = operands[0].apply(as_conv(op), *operands[1:])
    return y.apply(ops.QuantizeLinear(), y_scale, y_zero_point)


@formula(ops.QLinearMatMul)
def qlinear_matmul_as_qdq(op: ops.QLinearMatMul, *inputs: ir.Term) -> ir.Term | None:
    a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, y_zero_point = inputs
    vectors = (a_scale, a_zero_point, b_scale, b_zero_point)
    if not _are_constant(a_scale, b_scale, y_scale):
        raise NotApplicable("its scales are not constant")
    if any(term.rank > 1 for term in vectors):
        raise NotApplicable("a scale or zero point has more than one axis")
    a_scale, b_scale, y_scale = (scale.widen() for scale in (a_scale, b_scale, y_scale))
    y = _real(a, a_scale, a_zero_point, -2) @ _real(b, b_scale, b_zero_point, -1)
    return y.apply(ops.QuantizeLinear(), y_scale.reshape(()), y_zero_point.reshape(()))


@rule(ops.Shape, ops.Size)
def measure_codes(b: ir.Builder, node: ir.Node) -> ir.Value | None:
    """Read the shape from the codes, so that no float tensor is computed just for that."""
    if (x := node.inputs[0]).dtype not in ir.FLOATS:
        return None
    # Equal types mean equal shapes only if the rank is known.
    while x.shape is not None and x.producer and not producer(x, ops.DequantizeLinear):
        if not ((first := x.producer.input(0)) and first.type == x.type):
            break
        x = first
    return b.emit(node.op, Converter(b, {}).fixed_point(x).codes.value)


@rule(ops.Conv, ops.ConvTranspose, ops.MatMul, ops.Gemm)
def dequantize_after_product(b: ir.Builder, node: ir.Node[Any]) -> ir.Value | None:
    """A product whose result is not quantized can still sum integers."""
    if node.outputs[0].dtype != ir.FLOAT32:
        raise NotApplicable("its result is neither quantized nor float32")
    sums, bias = Converter(b, {}).sums_and_bias(node)
    if sums.error:
        raise NotApplicable("its result is needed in float, and integers would not be exact")
    if bias is not None and not (biased := sums.plus(bias)).error:
        sums, bias = biased, None
    varying = [axis for axis in range(-sums.scale.ndim, 0) if sums.scale.shape[axis] > 1]
    if len(varying) > 1:
        raise NotApplicable("the scale of its sums varies along two axes")
    scale = sums.codes.constant(sums.scale.squeeze(), ir.FLOAT32)
    y = sums.codes.apply(ops.DequantizeLinear(axis=(*varying, 1)[0]), scale)
    return (y if bias is None else y + bias).value


def _real(codes: ir.Term, scale: ir.Term, zero_point: ir.Term | None, axis: int) -> ir.Term:
    return codes.apply(ops.DequantizeLinear(axis=axis), scale, zero_point)


def _are_constant(*terms: ir.Term) -> bool:
    return all(term.value.data is not None for term in terms)
