"""Rewrites valid nodes on which ONNX's own shape inference fails."""

from attrs import evolve

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.dtypes import FLOAT32, INT32, INT64
from irfront.ir.node import Node
from irfront.ops.nn.resize import resize_target
from irfront.ops.terms.term import Term
from irfront.passes.lowering.decompositions.normalization import mean_variance_normalization
from irfront.passes.rewriter.rules import Replacement, formula, rule
from irfront.symbolic.dims import is_static


@rule(ops.MeanVarianceNormalization)
def normalization_decomposed(b: Builder, node: Node) -> Replacement:
    """The body that ONNX gives for this operator has float32 constants."""
    return None if node.inputs[0].dtype == FLOAT32 else mean_variance_normalization(b, node)


@formula(ops.Pad)
def pad_on_int64_axes(
    op: ops.Pad, x: Term, pads: Term, fill: Term | None = None, axes: Term | None = None
) -> Term | None:
    """The schema allows int32 axes, but the inference reads int64."""
    if axes is None or axes.dtype != INT32:
        return None
    return x.apply(op, pads, fill, axes.cast(INT64))


@formula(ops.STFT)
def half_of_a_complex_spectrum(op: ops.STFT, signal: Term, *others: Term | None) -> Term | None:
    """The inference takes `onesided` for real signals only."""
    if not op.onesided or signal.shape[2:] != (2,):
        return None
    spectra = signal.apply(evolve(op, onesided=False), *others)
    return spectra.slice(2, 0, spectra.shape[2] // 2 + 1)


@formula(ops.GatherND)
def empty_addresses_as_expand(op: ops.GatherND, x: Term, indices: Term) -> Term | None:
    """The inference refuses addresses without entries, each of which selects everything."""
    *outer, depth = indices.shape
    if depth != 0:
        return None
    shared, rest = x.shape[: op.batch_dims], x.shape[op.batch_dims :]
    return x.reshape([*shared, *[1] * (len(outer) - len(shared)), *rest]).expand([*outer, *rest])


@formula(ops.Resize)
def sizes_of_stated_length(
    op: ops.Resize,
    x: Term,
    roi: Term | None = None,
    scales: Term | None = None,
    sizes: Term | None = None,
) -> Term | None:
    """The inference takes `sizes` of a symbolic length for empty."""
    if sizes is None or scales is not None or is_static(sizes.value.shape):
        return None
    return x.apply(op, roi, None, sizes.reshape([len(op.resized_axes(x.rank))]))


@formula(ops.TopK)
def top_0_as_slice(op: ops.TopK, x: Term, k: Term) -> list[Term] | None:
    """The inference refuses a `k` of 0."""
    if k.known is None or k.known.any():
        return None
    values = x.slice(op.axis, 0, 0)
    return [values, values.full(0, INT64)]


@rule(ops.Resize)
def scales_without_policy(b: Builder, node: Node[ops.Resize]) -> Replacement:
    """The policy has a say only on `sizes`, and the inference refuses it beside `scales`."""
    scales, sizes = node.input(2), node.input(3)
    if node.op.keep_aspect_ratio_policy == "stretch" or resize_target(scales, sizes) is sizes:
        return None
    return b.emit(evolve(node.op, keep_aspect_ratio_policy="stretch"), *node.inputs)


@formula(ops.StringNormalizer)
def one_row_of_strings(op: ops.StringNormalizer, x: Term) -> Term | None:
    """The inference must see that there is a single row."""
    return x.reshape([1, x.shape[1]]).apply(op) if x.rank == 2 and x.shape[0] != 1 else None


@formula(ops.Squeeze)
def squeeze_without_empty_axes(op: ops.Squeeze, x: Term, axes: Term | None = None) -> Term | None:
    """ONNX Runtime takes empty axes for omitted, while the inference squeezes nothing."""
    return x.apply(op) if axes is not None and axes.value.shape == (0,) else None


RULES = (
    scales_without_policy,
    one_row_of_strings,
    top_0_as_slice,
    normalization_decomposed,
    pad_on_int64_axes,
    half_of_a_complex_spectrum,
    squeeze_without_empty_axes,
    empty_addresses_as_expand,
    sizes_of_stated_length,
)
