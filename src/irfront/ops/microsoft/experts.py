"""Mixtures of experts: each token goes through a few of many feed-forward networks."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, UnsupportedError, quote
from irfront.ops.microsoft.base import Contrib, dims, refuse, require_shape, swish
from irfront.ops.microsoft.low_bit import byte_codes, decoded
from irfront.ops.terms.bodies import Captured, Outcome, loop
from irfront.ops.terms.idioms import clamp, flipped
from irfront.ops.type_rules.checks import require_dtype, same_dtype

__all__ = ["MoE", "QMoE"]

Layer: TypeAlias = Sequence[Any]
"""The weights of one layer, its bias and what else dequantizes it. Each has an axis of experts."""

_Bits = Literal[2, 3, 4, 8]
_FP4_BLOCKS = {"fp4": 32, "nvfp4": 16}
_FP4_PAIRS = byte_codes(4).view(ml_dtypes.float4_e2m1fn).astype(ir.FLOAT32)


@frozen(kw_only=True)
class _Mixture(Contrib):
    """Its formula takes the keyword `dense`, for a form in which no size depends on data."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    activation_type: Literal["relu", "relu2", "gelu", "silu", "identity", "swiglu", "geglu"] = (
        "relu"
    )
    k: int = 1
    normalize_routing_weights: bool = False
    swiglu_fusion: Literal[0, 1, 2] = 0
    swiglu_limit: float | None = None
    swiglu_limit_after_activation: bool = False
    use_sparse_mixer: bool = False

    def _mixed(
        self,
        x: ir.Term,
        logits: ir.Term,
        layers: Sequence[Layer],
        shares: ir.Term | None,
        dense: bool,
    ) -> ir.Term:
        refuse(use_sparse_mixer=self.use_sparse_mixer)
        require_dtype(x.value, ir.FLOATS)
        same_dtype(x.value, logits.value, shares.value if shares else None)
        *outer, hidden = dims(x, 2 if x.rank < 3 else 3)
        tokens, experts = symbolic.product(outer), dims(layers[0][0], 3)[0]
        require_shape(logits, tokens, experts)
        require_shape(shares, tokens, experts)
        self._check_attributes(experts, has_third=any(layers[2]))
        self._check_layers(layers, experts, hidden)
        chosen, shares = self._routes(logits, shares)
        mix = self._by_all_experts if dense else self._by_chosen_experts
        return (
            mix(x.reshape([tokens, hidden]), chosen, shares, layers).cast(x.dtype).reshape(x.shape)
        )

    def _check_attributes(self, experts: symbolic.Size, *, has_third: bool) -> None:
        if self.k < 1:
            raise Error(f"k must be positive, not {self.k}")
        symbolic.require_at_most(self.k, experts, f"k is {self.k}, but it has {experts} experts")
        kind = self.activation_type
        if has_third and (kind != "swiglu" or self.swiglu_fusion):
            raise UnsupportedError("irfront supports fc3 only for swiglu that is not fused")
        if kind in ("swiglu", "geglu") and not (self.swiglu_fusion or has_third):
            raise Error(f"{kind} needs a swiglu_fusion of 1 or 2, or swiglu the weights of fc3")
        if self.swiglu_limit_after_activation and kind != "swiglu":
            raise Error("swiglu_limit_after_activation needs swiglu")

    def _check_layers(
        self, layers: Sequence[Layer], experts: symbolic.Size, hidden: symbolic.Size
    ) -> None:
        rows = self._rows(layers[0])
        is_fused = self.activation_type in ("swiglu", "geglu") and self.swiglu_fusion
        if is_fused:
            symbolic.require_divisible(rows, 2, f"the {rows} rows of fc1 cannot be halved")
        matrices = (rows, hidden), (hidden, rows // 2 if is_fused else rows), (rows, hidden)
        for index, (layer, sizes) in enumerate(zip(layers, matrices, strict=True)):
            if layer[0]:
                self._check_weights(index, layer, (experts, *sizes))
                require_shape(layer[1], experts, sizes[0])
            elif any(layer):
                raise Error(f"fc{index + 1} has no weights")

    def _rows(self, layer: Layer) -> symbolic.Size:
        return dims(layer[0], 3)[1]

    def _check_weights(self, index: int, layer: Layer, shape: ir.Shape) -> None:
        """The layer at `index` must stand for real weights of this shape."""
        require_shape(layer[0], *shape)

    def _routes(self, logits: ir.Term, shares: ir.Term | None) -> tuple[ir.Term, ir.Term]:
        """For each token, its experts and their shares of the result."""
        logits, last = logits.widen(), logits.shape[1] - 1
        top = ops.TopK(axis=1)
        best, from_end = flipped(logits, 1).apply_many(top, logits.sizes([self.k]), outputs=2)
        chosen = last - from_end
        if not shares and self.normalize_routing_weights:
            return chosen, best.apply(ops.Softmax(axis=1))
        shares = shares.widen() if shares else logits.apply(ops.Softmax(axis=1))
        shares = shares.apply(ops.GatherElements(axis=1), chosen)
        if self.normalize_routing_weights:
            total = shares.sum(1, keepdims=True)
            shares /= total.equals(0).where(np.inf, total)
        return chosen, shares

    def _by_chosen_experts(
        self, x: ir.Term, chosen: ir.Term, shares: ir.Term, layers: Sequence[Layer]
    ) -> ir.Term:
        """A Loop over the experts that have tokens. It dequantizes one expert at a time."""
        width = len(layers[0])

        def step(index: ir.Term, carried: list[ir.Term], captured: Captured) -> Outcome:
            (total,), (x, chosen, shares, busy, *operands) = carried, captured
            expert = busy.gather(index).unsqueeze(0)
            own = [term and term.gather(expert) for term in operands]
            slots = _nonzero(chosen.equals(expert))
            tokens = slots / self.k
            y = self._experts(x.gather(tokens), [own[k * width :][:width] for k in range(3)])
            rows = total.gather(tokens) + y.squeeze(0).widen() * shares.gather(slots).unsqueeze(1)
            return [total.apply(ops.ScatterND(), tokens.unsqueeze(1), rows)], []

        chosen, shares = (each.reshape([x.shape[0] * self.k]) for each in (chosen, shares))
        is_chosen = chosen.unsqueeze(1).equals(layers[0][0].arange(layers[0][0].shape[0]))
        busy = _nonzero(is_chosen.cast(ir.INT64).sum(0))
        captures = [x, chosen, shares, busy, *(term for layer in layers for term in layer)]
        zeros = x.full(0, shares.dtype)
        return loop(busy.size(busy.shape[0]), [zeros], step, captures=captures)[0][0]

    def _by_all_experts(
        self, x: ir.Term, chosen: ir.Term, shares: ir.Term, layers: Sequence[Layer]
    ) -> ir.Term:
        """Every expert computes every token, so that no size depends on data."""
        y = self._experts(x, layers)
        experts, tokens, hidden = y.shape
        rows = chosen * tokens + x.arange(tokens).unsqueeze(1)
        y = y.reshape([experts * tokens, hidden]).gather(rows)
        return (y.widen() * shares.unsqueeze(2)).sum(1)

    def _experts(self, x: ir.Term, layers: Sequence[Layer]) -> ir.Term:
        """What each expert makes of each row of `x`."""

        def project(index: int, columns: ir.Term) -> ir.Term:
            matrices, bias = self._matrices(index, layers[index]).cast(x.dtype), layers[index][1]
            return matrices @ columns + bias.unsqueeze(2) if bias else matrices @ columns

        columns = x.transpose(1, 0)  # Cheaper than transposing the weights.
        inner = self._activated(project(0, columns), layers[2][0] and project(2, columns))
        return project(1, inner).transpose(0, 2, 1)

    def _matrices(self, index: int, layer: Layer) -> ir.Term:
        """The real weights of the layer at `index`."""
        weights: ir.Term = layer[0]
        return weights

    def _activated(self, x: ir.Term, linear: ir.Term | None) -> ir.Term:
        match self.activation_type:
            case "identity":
                return x
            case "relu":
                return x.apply(ops.Relu())
            case "relu2":
                return x * x.apply(ops.Relu())
            case "gelu":
                return x.apply(ops.Gelu(approximate="tanh"))
            case "silu":
                return swish(x)
        gate, linear = (x, linear) if linear else self._halves(x)
        if self.activation_type == "geglu":
            return gate.apply(ops.Gelu(approximate="tanh")) * linear
        alpha, limit = self.activation_alpha, self.swiglu_limit
        if limit is None:
            gate = swish(gate, alpha)
        elif self.swiglu_limit_after_activation:
            gate, linear = swish(gate, alpha).minimum(limit), clamp(linear, -limit, limit)
        else:
            gate, linear = swish(gate.minimum(limit), alpha), clamp(linear, -limit, limit)
        return gate * (linear + self.activation_beta if self.activation_beta else linear)

    def _halves(self, x: ir.Term) -> tuple[ir.Term, ir.Term]:
        if self.swiglu_fusion == 1:
            return x.slice(1, 0, None, 2), x.slice(1, 1, None, 2)
        return x.slice(1, 0, x.shape[1] // 2), x.slice(1, x.shape[1] // 2, None)

    def macs(self, node: ir.Node) -> symbolic.Size:
        """Only the chosen experts count."""
        layers = 3 if self.activation_type in ("swiglu", "geglu") else 2
        return symbolic.product(node.inputs[0].dims) * self._inner_size(node) * layers * self.k

    def _inner_size(self, node: ir.Node) -> symbolic.Size:
        size: symbolic.Size = node.inputs[4].dims[2]
        return size


def _nonzero(vector: ir.Term) -> ir.Term:
    return vector.apply(ops.NonZero()).squeeze(0)


@frozen(kw_only=True)
class MoE(_Mixture):
    """A mixture of experts: each token goes through the `k` with the highest router logits.

    Their shares of the result are the softmax of all logits, or with `normalize_routing_weights` of
    their own. As in ONNX Runtime, of equal logits the last wins, and `gelu` is the one with tanh.
    """

    def formula(
        self,
        x: ir.Term,
        router_logits: ir.Term,
        fc1_weights: ir.Term,
        fc1_bias: ir.Term | None,
        fc2_weights: ir.Term,
        fc2_bias: ir.Term | None = None,
        fc3_weights: ir.Term | None = None,
        fc3_bias: ir.Term | None = None,
        *,
        dense: bool = False,
    ) -> ir.Term:
        same_dtype(x.value, *(w.value for w in (fc1_weights, fc2_weights, fc3_weights) if w))
        layers = (fc1_weights, fc1_bias), (fc2_weights, fc2_bias), (fc3_weights, fc3_bias)
        return self._mixed(x, router_logits, layers, None, dense)


@frozen(kw_only=True)
class QMoE(_Mixture):
    """MoE with weights of 2, 4 or 8 bits, or in MXFP4 or NVFP4. It computes in floats.

    If `router_weights` is given, it holds the experts' shares, and the logits only choose them.
    Without it, ONNX Runtime's CPU kernel always normalizes the shares; this follows the schema.
    """

    accuracy_level: int = 0
    block_size: int | None = None
    expert_weight_bits: _Bits = 4
    fc1_expert_weight_bits: _Bits | None = None
    fc2_expert_weight_bits: _Bits | None = None
    fc3_expert_weight_bits: _Bits | None = None
    quant_type: Literal["int", "fp4", "nvfp4", "fp8", "wfp4afp8"] = "int"
    weights_prepacked: Literal[-1, 0, 1] = -1

    def formula(
        self,
        x: ir.Term,
        router_logits: ir.Term,
        fc1_weights: ir.Term,
        fc1_scales: ir.Term | None,
        fc1_bias: ir.Term | None,
        fc2_weights: ir.Term,
        fc2_scales: ir.Term | None = None,
        fc2_bias: ir.Term | None = None,
        fc3_weights: ir.Term | None = None,
        fc3_scales: ir.Term | None = None,
        fc3_bias: ir.Term | None = None,
        fc1_zero_points: ir.Term | None = None,
        fc2_zero_points: ir.Term | None = None,
        fc3_zero_points: ir.Term | None = None,
        router_weights: ir.Term | None = None,
        fc1_global_scale: ir.Term | None = None,
        fc2_global_scale: ir.Term | None = None,
        fc1_act_scale: ir.Term | None = None,
        fc2_act_scale: ir.Term | None = None,
        fc1_act_block_scale: ir.Term | None = None,
        fc2_act_block_scale: ir.Term | None = None,
        *,
        dense: bool = False,
    ) -> ir.Term:
        refuse(
            use_sparse_mixer=self.use_sparse_mixer,
            quant_type=self.quant_type not in ("int", *_FP4_BLOCKS),
            expert_weight_bits=3 in map(self._bits, range(3)),
            weights_prepacked=self.weights_prepacked == 1,
            fc1_act_scale=fc1_act_scale,
            fc2_act_scale=fc2_act_scale,
            fc1_act_block_scale=fc1_act_block_scale,
            fc2_act_block_scale=fc2_act_block_scale,
        )
        layers = [
            (fc1_weights, fc1_bias, _gatherable(fc1_scales), fc1_zero_points, fc1_global_scale),
            (fc2_weights, fc2_bias, _gatherable(fc2_scales), fc2_zero_points, fc2_global_scale),
            (fc3_weights, fc3_bias, _gatherable(fc3_scales), fc3_zero_points, None),
        ]
        return self._mixed(x, router_logits, layers, router_weights, dense)

    def _bits(self, index: int) -> int:
        own = self.fc1_expert_weight_bits, self.fc2_expert_weight_bits, self.fc3_expert_weight_bits
        return 4 if self.quant_type in _FP4_BLOCKS else own[index] or self.expert_weight_bits

    def _block(self, scales: ir.Term) -> int | None:
        return _FP4_BLOCKS.get(self.quant_type, self.block_size if scales.rank == 3 else None)

    def _rows(self, layer: Layer) -> symbolic.Size:
        if not (scales := layer[2]):
            raise Error("fc1 needs scales")
        return dims(scales, 2 if scales.rank < 3 else 3)[1]

    def _check_weights(self, index: int, layer: Layer, shape: ir.Shape) -> None:
        (packed, _, scales, zero_points, global_scale), (experts, rows, depth) = layer, shape
        name, bits, is_fp4 = f"fc{index + 1}", self._bits(index), self.quant_type != "int"
        if not scales or is_fp4 != bool(global_scale) or (is_fp4 and zero_points):
            others = "a global scale and no zero points" if is_fp4 else "no global scale"
            raise Error(f"for {quote(self.quant_type)}, {name} takes scales, and {others}")
        if block := self._block(scales):
            problem = f"the {depth} columns of {name} do not divide into blocks of {block}"
            symbolic.require_divisible(depth, block, problem)
        *outer, count = (experts, rows, depth // block) if block else (experts, rows)
        require_shape(scales, *outer, count)
        require_shape(zero_points, *outer, symbolic.ceil_div(count * bits, 8))
        require_shape(global_scale, experts)
        # FP4 packs along the rows, and so do integers that are reordered for CUDA.
        across, along = (experts, depth, rows * bits // 8), (experts, rows, depth * bits // 8)
        if not is_fp4 and packed.shape == across != along:
            raise UnsupportedError("irfront does not support weights that are prepacked for CUDA")
        require_shape(packed, *across if is_fp4 else along)
        symbolic.require_divisible(
            (rows if is_fp4 else depth) * bits, 8, f"{name} ends inside a byte"
        )

    def _matrices(self, index: int, layer: Layer) -> ir.Term:
        (packed, _, scales, zero_points, global_scale), bits = layer, self._bits(index)
        if global_scale:
            codes = decoded(packed, _FP4_PAIRS).transpose(0, 2, 1)
            scales = scales.widen() * global_scale.unsqueeze(1, 2)
        else:
            codes = decoded(packed, byte_codes(bits, centered=zero_points is None))
        if zero_points:
            zero_points = decoded(zero_points, byte_codes(bits)).slice(-1, 0, scales.shape[-1])
        return _dequantized(codes, scales, zero_points, self._block(scales))

    def _inner_size(self, node: ir.Node) -> symbolic.Size:
        _, depth, size = node.inputs[5].dims
        inner: symbolic.Size = size * 8 // self._bits(1) if self.quant_type == "int" else depth
        return inner


def _dequantized(
    codes: ir.Term, scales: ir.Term, zero_points: ir.Term | None, block: int | None
) -> ir.Term:
    """The last axis of `codes` has a scale for each block, or else one for all."""
    if block and codes.dtype in ir.INTEGERS:
        return codes.apply(ops.DequantizeLinear(axis=2, block_size=block), scales, zero_points)
    numbers = codes.cast(scales.dtype).reshape([*scales.shape, block or codes.shape[2]])
    if zero_points:
        numbers -= zero_points.cast(scales.dtype).unsqueeze(-1)
    return (numbers * scales.unsqueeze(-1)).reshape(codes.shape)


def _gatherable(scales: ir.Term | None) -> ir.Term | None:
    """ONNX's Gather takes no 8-bit floats."""
    return scales.cast(ir.FLOAT32) if scales and scales.dtype.itemsize == 1 else scales
