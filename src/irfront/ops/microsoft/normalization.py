"""Layer normalizations, fused with the sums before them."""

from attrs import frozen

from irfront import ir, ops
from irfront.errors import Error
from irfront.ops.microsoft.base import Contrib, dims, plus, require_shape
from irfront.ops.type_rules.checks import normal_axis, require_broadcast_to

__all__ = [
    "EmbedLayerNormalization",
    "QEmbedLayerNormalization",
    "SimplifiedLayerNormalization",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
]


@frozen(kw_only=True)
class _Normalization(Contrib):
    traits = ir.Trait.NORMALIZATION
    family = ir.Family.NORMALIZATION

    epsilon: float = 1e-12

    def _inverse_deviation(self, centered: ir.Term, axis: int = -1) -> ir.Term:
        axes = range(normal_axis(axis, centered.rank), centered.rank)
        variance = (centered * centered).reduce(ops.ReduceMean, axes, keepdims=True)
        return 1 / (variance + self.epsilon).sqrt()


@frozen(kw_only=True)
class SimplifiedLayerNormalization(_Normalization):
    """RMSNormalization, and the reciprocal of the root. Files put it in the default domain."""

    domain = ""

    axis: int = -1
    epsilon: float = 1e-5
    stash_type: ir.DType = ir.FLOAT32

    def formula(self, x: ir.Term, scale: ir.Term, *, outputs: int = 2) -> list[ir.Term]:
        precision = ir.FLOAT64 if x.dtype == ir.FLOAT64 else self.stash_type
        norm = ops.RMSNormalization(axis=self.axis, epsilon=self.epsilon, stash_type=precision)
        results = [x.apply(norm, scale)]
        if outputs > 1:
            results.append(self._inverse_deviation(x.widen(), self.axis).cast(self.stash_type))
        return results


@frozen(kw_only=True)
class SkipLayerNormalization(_Normalization):
    """LayerNormalization of `x + skip + bias`; then the mean, 1 over the deviation, and the sum."""

    def formula(
        self,
        x: ir.Term,
        skip: ir.Term,
        gamma: ir.Term,
        beta: ir.Term | None = None,
        bias: ir.Term | None = None,
        *,
        outputs: int = 4,
    ) -> list[ir.Term]:
        total = plus(plus(x, skip), bias)
        y = total.apply(self._as(ops.LayerNormalization), gamma, beta)
        if outputs == 1:
            return [y]
        # Apart from the normalization, so that lowering drops them where they are omitted.
        wide = total.cast(ir.FLOAT32)
        mean = wide.reduce(ops.ReduceMean, [-1], keepdims=True)
        return [y, mean, self._inverse_deviation(wide - mean), total]


@frozen(kw_only=True)
class SkipSimplifiedLayerNormalization(_Normalization):
    """SkipLayerNormalization with RMSNormalization, and so with a mean of 0."""

    def formula(
        self,
        x: ir.Term,
        skip: ir.Term,
        gamma: ir.Term,
        bias: ir.Term | None = None,
        *,
        outputs: int = 4,
    ) -> list[ir.Term]:
        total = plus(plus(x, skip), bias)
        y = total.apply(self._as(ops.RMSNormalization), gamma)
        if outputs == 1:
            return [y]
        inverse = self._inverse_deviation(total.cast(ir.FLOAT32))
        return [y, inverse.full(0), inverse, total]


@frozen(kw_only=True)
class EmbedLayerNormalization(_Normalization):
    """LayerNormalization of the sum of embeddings; the ones in each row of `mask`; and the sum."""

    mask_index_type: int | None = None

    def formula(
        self,
        input_ids: ir.Term,
        segment_ids: ir.Term | None,
        word_embedding: ir.Term,
        position_embedding: ir.Term,
        segment_embedding: ir.Term | None,
        gamma: ir.Term,
        beta: ir.Term,
        mask: ir.Term | None = None,
        position_ids: ir.Term | None = None,
    ) -> list[ir.Term]:
        (batch, length), hidden = dims(input_ids, 2), dims(word_embedding, 2)[1]
        require_shape(segment_ids, batch, length)
        require_shape(mask, batch, length)
        if (segment_ids is None) != (segment_embedding is None):
            raise Error("segment_ids and segment_embedding must be given together")
        positions = position_ids or input_ids.arange(length)
        require_broadcast_to(positions.value, input_ids.shape)
        total = word_embedding.gather(input_ids)
        for table, ids in ((position_embedding, positions), (segment_embedding, segment_ids)):
            if table and ids:
                require_shape(table, dims(table, 2)[0], hidden)
                total += table.gather(ids)
        if mask:
            counts = mask.equals(1).cast(ir.INT32).sum([1])
        else:
            counts = input_ids.constant(0, ir.INT32).expand([batch])
        return [total.apply(self._as(ops.LayerNormalization), gamma, beta), counts, total]


@frozen(kw_only=True)
class QEmbedLayerNormalization(_Normalization):
    """EmbedLayerNormalization with 8-bit tables, gamma and beta, and without the sum."""

    def formula(
        self,
        input_ids: ir.Term,
        segment_ids: ir.Term | None,
        word_embedding: ir.Term,
        position_embedding: ir.Term,
        segment_embedding: ir.Term | None,
        gamma: ir.Term,
        beta: ir.Term,
        mask: ir.Term | None,
        word_scale: ir.Term,
        position_scale: ir.Term,
        segment_scale: ir.Term | None,
        gamma_scale: ir.Term,
        beta_scale: ir.Term,
        word_zero_point: ir.Term,
        position_zero_point: ir.Term,
        segment_zero_point: ir.Term | None,
        gamma_zero_point: ir.Term,
        beta_zero_point: ir.Term,
    ) -> list[ir.Term]:
        def real(codes: ir.Term, scale: ir.Term | None, zero_point: ir.Term | None) -> ir.Term:
            if scale is None or zero_point is None:
                raise Error("segment_embedding needs a scale and a zero point")
            return codes.apply(ops.DequantizeLinear(), scale.reshape([]), zero_point.reshape([]))

        return EmbedLayerNormalization(epsilon=self.epsilon).formula(
            input_ids,
            segment_ids,
            real(word_embedding, word_scale, word_zero_point),
            real(position_embedding, position_scale, position_zero_point),
            segment_embedding and real(segment_embedding, segment_scale, segment_zero_point),
            real(gamma, gamma_scale, gamma_zero_point),
            real(beta, beta_scale, beta_zero_point),
            mask,
        )[:2]

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        operands = zip(node.inputs[2:7], node.inputs[8:13], node.inputs[13:], strict=True)
        return [ir.Quantization(codes, scale, zero) for codes, scale, zero in operands if codes]
