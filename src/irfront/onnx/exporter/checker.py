"""Rules for nodes that irfront accepts, but that ONNX's checker or shape inference refuses."""

import string
from collections.abc import Mapping, Sequence

from attrs import evolve

from irfront import ir, ops, symbolic
from irfront.ops.math.einsum import read_equation
from irfront.ops.nn.pooling import Pool
from irfront.ops.type_rules.resize_sizes import resize_target
from irfront.passes.lowering.decompositions.control import if_as_taken_branch
from irfront.passes.lowering.windows.padding import axes_of, with_pads
from irfront.passes.lowering.windows.pools import (
    pool_rounding_down,
)
from irfront.passes.rewriter.rules import Replacement, formula, formula_rule, rule

_SCALARS: Mapping[type[ir.Op], tuple[int, ...]] = {
    ops.Range: (0, 1, 2),
    ops.Dropout: (1, 2),
    ops.Clip: (1, 2),
    ops.Unpack: (1,),
    ops.Loop: (0,),
    ops.DFT: (1, 2),
    ops.STFT: (1, 3),
    ops.HannWindow: (0,),
    ops.HammingWindow: (0,),
    ops.BlackmanWindow: (0,),
    ops.MelWeightMatrix: (0, 1, 2, 3, 4),
}
_VECTORS: Mapping[type[ir.Op], tuple[int, ...]] = {
    ops.TopK: (1,),
    ops.Squeeze: (1,),
    ops.Unsqueeze: (1,),
}


@rule(*_SCALARS, *_VECTORS)
def operands_at_stated_rank(b: ir.Builder, node: ir.Node) -> Replacement:
    """The checker wants a scalar, or a vector of one element, where irfront takes either."""
    shapes: dict[int, tuple[int, ...]] = dict.fromkeys(_SCALARS.get(type(node.op), ()), ())
    shapes |= dict.fromkeys(_VECTORS.get(type(node.op), ()), (1,))
    if isinstance(node.op, ops.Loop):  # The condition must have the rank that the body takes.
        shapes[1] = (1,) * len(node.op.body.inputs[1].shape or ())
    inputs = tuple(_with_shape(b, value, shapes.get(k)) for k, value in enumerate(node.inputs))
    if inputs == node.inputs:
        return None
    return b.emit_many(node.op, *inputs, outputs=len(node.outputs))


def _with_shape(b: ir.Builder, value: ir.Slot, shape: tuple[int, ...] | None) -> ir.Slot:
    if value is None or shape is None or value.shape is None or len(value.shape) == len(shape):
        return value
    return ir.Term(b, value).reshape(shape).value


@formula(ops.TreeEnsemble)
def lone_sample_as_row(op: ops.TreeEnsemble, x: ir.Term) -> ir.Term | None:
    """The checker refuses a vector."""
    return x.unsqueeze(0).apply(op) if x.rank == 1 else None


@formula(ops.TfIdfVectorizer, ops.Compress)
def lone_item_as_row(op: ir.Op, x: ir.Term, *others: ir.Term) -> ir.Term | None:
    """The checker refuses a scalar."""
    return x.reshape([1]).apply(op, *others) if x.rank == 0 else None


@rule(ops.HannWindow, ops.HammingWindow, ops.BlackmanWindow)
def empty_window_as_constant(b: ir.Builder, node: ir.Node) -> Replacement:
    """The checker refuses a size of 0."""
    (window,) = node.outputs
    return b.constant([], window.dtype) if window.shape == (0,) else None


@formula(ops.OneHot)
def lone_index_as_vector(op: ops.OneHot, indices: ir.Term, *others: ir.Term) -> ir.Term | None:
    """The checker refuses a scalar."""
    return (
        indices.reshape([1]).apply(ops.OneHot(), *others).squeeze(0) if not indices.rank else None
    )


@formula(ops.STFT)
def real_signal_at_rank_3(op: ops.STFT, signal: ir.Term, *others: ir.Term | None) -> ir.Term | None:
    """The checker refuses the rank 2 that PyTorch exports."""
    return signal.unsqueeze(2).apply(op, *others) if signal.rank == 2 else None


@rule(ops.MeanVarianceNormalization)
def normalization_decomposed(b: ir.Builder, node: ir.Node) -> Replacement:
    """The body that ONNX gives for this operator has float32 constants."""
    return (
        None
        if node.inputs[0].dtype == ir.FLOAT32
        else formula_rule(ops.MeanVarianceNormalization)(b, node)
    )


@formula(ops.Pad)
def pad_on_int64_axes(
    op: ops.Pad, x: ir.Term, pads: ir.Term, fill: ir.Term | None = None, axes: ir.Term | None = None
) -> ir.Term | None:
    """The schema allows int32 axes, but the inference reads int64."""
    if axes is None or axes.dtype != ir.INT32:
        return None
    return x.apply(op, pads, fill, axes.cast(ir.INT64))


@formula(ops.STFT)
def half_of_a_complex_spectrum(
    op: ops.STFT, signal: ir.Term, *others: ir.Term | None
) -> ir.Term | None:
    """The inference accepts `onesided` only for real signals."""
    if not op.onesided or signal.shape[2:] != (2,):
        return None
    spectra = signal.apply(evolve(op, onesided=False), *others)
    return spectra.slice(2, 0, spectra.shape[2] // 2 + 1)


@formula(ops.GatherND)
def empty_addresses_as_expand(op: ops.GatherND, x: ir.Term, indices: ir.Term) -> ir.Term | None:
    """The inference refuses index tuples of length 0, each of which selects all of `x`."""
    *outer, depth = indices.shape
    if depth != 0:
        return None
    shared, rest = x.shape[: op.batch_dims], x.shape[op.batch_dims :]
    return x.reshape([*shared, *[1] * (len(outer) - len(shared)), *rest]).expand([*outer, *rest])


@formula(ops.Resize)
def sizes_of_stated_length(
    op: ops.Resize,
    x: ir.Term,
    roi: ir.Term | None = None,
    scales: ir.Term | None = None,
    sizes: ir.Term | None = None,
) -> ir.Term | None:
    """The inference treats `sizes` of a symbolic length as empty."""
    if sizes is None or scales is not None or symbolic.is_static(sizes.value.shape):
        return None
    return x.apply(op, roi, None, sizes.reshape([len(op.resized_axes(x.rank))]))


@formula(ops.TopK)
def top_0_as_slice(op: ops.TopK, x: ir.Term, k: ir.Term) -> list[ir.Term] | None:
    """The inference refuses a `k` of 0."""
    if k.known is None or k.known.any():
        return None
    values = x.slice(op.axis, 0, 0)
    return [values, values.full(0, ir.INT64)]


@rule(ops.Resize)
def scales_without_policy(b: ir.Builder, node: ir.Node[ops.Resize]) -> Replacement:
    """The policy applies only to `sizes`, and the inference refuses it beside `scales`."""
    scales, sizes = node.input(2), node.input(3)
    if node.op.keep_aspect_ratio_policy == "stretch" or resize_target(scales, sizes) is sizes:
        return None
    return b.emit(evolve(node.op, keep_aspect_ratio_policy="stretch"), *node.inputs)


@formula(ops.StringNormalizer)
def one_row_of_strings(op: ops.StringNormalizer, x: ir.Term) -> ir.Term | None:
    """The inference must see that there is a single row."""
    return x.reshape([1, x.shape[1]]).apply(op) if x.rank == 2 and x.shape[0] != 1 else None


@formula(ops.Squeeze)
def squeeze_without_empty_axes(
    op: ops.Squeeze, x: ir.Term, axes: ir.Term | None = None
) -> ir.Term | None:
    """ONNX Runtime treats empty axes as omitted, while the inference squeezes nothing."""
    return x.apply(op) if axes is not None and axes.value.shape == (0,) else None


@rule(ops.Attention)
def both_presents(b: ir.Builder, node: ir.Node) -> Replacement:
    """Shape inference wants the present keys and values together, or neither."""
    is_given = [value is not None for value in (*node.outputs, None, None)[1:3]]
    if is_given[0] == is_given[1]:
        return None
    return b.emit_many(node.op, *node.inputs, outputs=max(len(node.outputs), 3))


@rule(ops.If)
def drop_branch_of_other_type(b: ir.Builder, node: ir.Node[ops.If]) -> Replacement:
    """The checker wants equal types from both branches, even if one is never taken."""
    one, other = ([_kind(v.type) for v in branch.outputs] for branch in node.op.bodies.values())
    return None if one == other else if_as_taken_branch(b, node)


def _kind(type_: ir.Type) -> object:
    return type_.dtype if isinstance(type_, ir.TensorType) else (type(type_), _kind(type_.element))


@formula(ops.Einsum)
def explicit_einsum(op: ops.Einsum, *inputs: ir.Term) -> ir.Term | None:
    """The inference knows neither broadcasting nor unusual ellipses, so spell the equation out."""
    equation = read_equation(op.equation, [x.rank for x in inputs])
    operands = list(zip(inputs, equation.inputs, strict=True))
    wide = {name for x, names in operands for k, name in enumerate(names) if x.shape[k] != 1}
    broadcasts = any(
        x.shape[k] == 1 and name in wide for x, names in operands for k, name in enumerate(names)
    )
    if not broadcasts and not _is_refused(op.equation, inputs):
        return None
    letters = dict(zip(dict.fromkeys(sum(equation.inputs, ())), string.ascii_letters, strict=False))
    terms, squeezed = [], []
    for x, names in operands:
        axes = [k for k, name in enumerate(names) if x.shape[k] == 1 and name in wide]
        terms.append("".join(letters[name] for k, name in enumerate(names) if k not in axes))
        squeezed.append(x.squeeze(*axes) if axes else x)
    output = "".join(letters[name] for name in equation.output)
    return squeezed[0].apply(ops.Einsum(f"{','.join(terms)}->{output}"), *squeezed[1:])


def _is_refused(equation: str, inputs: Sequence[ir.Term]) -> bool:
    """Whether ellipses differ in length or are summed over, or an implicit output has capitals."""
    left, arrow, output = equation.partition("->")
    pairs = zip(left.split(","), inputs, strict=True)
    ellipses = {x.rank - sum(map(str.isalpha, term)) for term, x in pairs if "." in term}
    if len(ellipses) > 1:
        return True
    return bool(ellipses) and "." not in output if arrow else left != left.lower()


@formula(ops.AveragePool, ops.MaxPool, ops.LpPool)
def pool_with_dropped_window(op: Pool, x: ir.Term, *, outputs: int) -> list[ir.Term] | None:
    """Before opset 22, shape inference keeps a last window that starts past the input."""
    if not op.ceil_mode or all(
        symbolic.is_equal(
            a.count, symbolic.ceil_div(a.begin + a.size + a.end - a.extent, a.stride) + 1
        )
        for a in axes_of(op, x)
    ):
        return None
    return pool_rounding_down(op, x, outputs)


@formula(ops.ConvTranspose)
def conv_transpose_with_small_output(
    op: ops.ConvTranspose, x: ir.Term, w: ir.Term, bias: ir.Term | None = None
) -> ir.Term | None:
    """Shape inference gives up on an `output_shape` that is smaller than the input."""
    if op.output_shape is None or all(map(symbolic.is_at_most, x.shape[2:], op.output_shape)):
        return None
    return conv_transpose_by_slices(op, x, w, bias)


def conv_transpose_by_slices(
    op: ops.ConvTranspose, x: ir.Term, w: ir.Term, bias: ir.Term | None
) -> ir.Term:
    """A ConvTranspose without pads, `output_padding` or `output_shape`, cut to the right size."""
    axes = axes_of(op, x, w)
    # Further input positions that hold 0 lengthen the output without changing it.
    further = [symbolic.ceil_div(max(axis.stride, axis.dilation) - 1, axis.stride) for axis in axes]
    whole = evolve(with_pads(op, None), output_padding=None, output_shape=None)
    y = x.pad([0] * x.rank, (0, 0, *further)).apply(whole, w, bias)
    for index, axis in enumerate(axes, start=2):
        y = y.slice(index, axis.begin, axis.begin + axis.size)
    return y


RULES = (
    operands_at_stated_rank,
    lone_sample_as_row,
    lone_item_as_row,
    empty_window_as_constant,
    lone_index_as_vector,
    real_signal_at_rank_3,
    normalization_decomposed,
    pad_on_int64_axes,
    half_of_a_complex_spectrum,
    empty_addresses_as_expand,
    scales_without_policy,
    sizes_of_stated_length,
    top_0_as_slice,
    one_row_of_strings,
    squeeze_without_empty_axes,
    both_presents,
    drop_branch_of_other_type,
    explicit_einsum,
    pool_with_dropped_window,
    conv_transpose_with_small_output,
)
