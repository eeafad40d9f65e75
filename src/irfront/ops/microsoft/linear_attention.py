"""The layers of hybrid models, which keep the past in a state of fixed size, and their gates."""

from typing import Literal

from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error, UnsupportedError
from irfront.ops.heads import repeat_heads, unpacked
from irfront.ops.microsoft.base import Contrib, dims, refuse, require_shape, swish
from irfront.ops.type_rules.checks import same_dtype

__all__ = [
    "CausalConvWithState",
    "GatedAdd",
    "GatedDeltaNet",
    "GatedRMSNorm",
    "LinearAttention",
    "LinearAttentionGate",
]

_UpdateRule = Literal["linear", "gated", "delta", "gated_delta"]


@frozen(kw_only=True)
class _Stateful(Contrib):
    """With a `state_window`, a state has a first axis for that many of the latest tokens."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    state_window: Literal[0, 1, 2, 3, 4, 5, 6, 7, 8] = 0

    def _latest(self, past: ir.Term | None, rank: int) -> ir.Term | None:
        if past is None or not self.state_window:
            return past
        require_shape(past, self.state_window, *dims(past, rank + 1)[1:])
        return past.gather(self.state_window - 1)

    def _times(self, x: ir.Term, length: symbolic.Size) -> ir.Term:
        """For each slot of the window, its token. A slot without one gets a negative number."""
        return x.arange(self.state_window) + (length - self.state_window)


@frozen(kw_only=True)
class CausalConvWithState(_Stateful):
    """The standard CausalConvWithState, at any opset and with a window of states."""

    activation: Literal["none", "silu", "swish"] = "none"
    channels_last: bool = False
    dilation: int = 1
    input_channel_offset: int = 0
    input_channels: int = 0
    ndim: int = 1
    state_channels_last: int = -1
    state_length: int = 0
    state_update_capacity: int = 0

    def formula(
        self, x: ir.Term, w: ir.Term, bias: ir.Term | None = None, past_state: ir.Term | None = None
    ) -> list[ir.Term]:
        refuse(
            channels_last=self.channels_last,
            input_channel_offset=self.input_channel_offset,
            input_channels=self.input_channels,
            ndim=self.ndim != 1,
            state_channels_last=self.state_channels_last > 0,
            state_length=self.state_length,
            state_update_capacity=self.state_update_capacity,
        )
        past = self._latest(past_state, 3)
        y, state = x.apply_many(self._as(ops.CausalConvWithState), w, bias, past, outputs=2)
        if not self.state_window:
            return [y, state]
        times = self._times(x, x.shape[2])
        spans = (times + 1).maximum(0).unsqueeze(1) + x.arange(state.shape[2])
        states = (past or state.full(0)).concat(x, axis=2).gather(spans, 2).move_axis(2, 0)
        return [y, (times >= 0).unsqueeze(1, 2, 3).where(states, 0)]


@frozen(kw_only=True)
class LinearAttention(_Stateful):
    """The standard LinearAttention, where several values may share a head of queries or keys."""

    chunk_size: int = 64
    kv_num_heads: int
    q_num_heads: int
    scale: float = 0.0
    update_rule: _UpdateRule = "gated_delta"

    def formula(
        self,
        query: ir.Term,
        key: ir.Term,
        value: ir.Term,
        past_state: ir.Term | None = None,
        decay: ir.Term | None = None,
        beta: ir.Term | None = None,
    ) -> list[ir.Term]:
        dims(query, 3)
        q, heads = unpacked(query, self.q_num_heads), max(self.q_num_heads, self.kv_num_heads)
        symbolic.require_at_most(1, q.shape[3], "the heads of the queries must not be empty")
        k = unpacked(key, dims(key, 3)[2] // q.shape[3])
        op = ops.LinearAttention(
            q_num_heads=heads,
            kv_num_heads=self.kv_num_heads,
            scale=self.scale,
            update_rule=self.update_rule,
        )
        operands = _spread(k, self.kv_num_heads), value, self._latest(past_state, 4), decay, beta
        y, *states = _spread(q, heads).apply_many(
            op, *operands, outputs=2 + bool(self.state_window)
        )
        if not self.state_window:
            return [y, *states]
        # A slot without a token reads the zeros that are put in front.
        history = states[1].move_axis(1, 0).pad([1, 0, 0, 0, 0], [0] * 5)
        return [y, history.gather((self._times(q, q.shape[1]) + 1).maximum(0))]


def _spread(x: ir.Term, heads: symbolic.Size) -> ir.Term:
    """The heads of `x`, repeated so that there are `heads`, and packed into the last axis."""
    batch, length, own, size = x.shape
    symbolic.require_at_most(1, own, "the number of heads must be positive")
    symbolic.require_divisible(heads, own, f"{heads} heads cannot share {own}")
    return repeat_heads(x, 2, heads).reshape([batch, length, heads * size])


@frozen(kw_only=True)
class GatedDeltaNet(Contrib):
    """LinearAttention with its gates, on heads that have an axis and on a transposed state."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    beta_activation: Literal["none", "sigmoid"] = "none"
    chunk_size: int = 64
    gate_activation: Literal["none", "softplus", "qwen", "sigmoid", "kda"] = "none"
    gate_lower_bound: float = -5.0
    qk_l2_norm: bool = False
    scale: float = 0.0
    state_update_capacity: int = 0
    update_rule: _UpdateRule = "gated_delta"

    def formula(
        self,
        query: ir.Term,
        key: ir.Term | None = None,
        value: ir.Term | None = None,
        cu_seqlens: ir.Term | None = None,
        decay: ir.Term | None = None,
        beta: ir.Term | None = None,
        initial_state: ir.Term | None = None,
        a_log: ir.Term | None = None,
        dt_bias: ir.Term | None = None,
        capture_count: ir.Term | None = None,
        state_update_active: ir.Term | None = None,
    ) -> list[ir.Term]:
        refuse(
            cu_seqlens=cu_seqlens,
            state_update_capacity=self.state_update_capacity,
            capture_count=capture_count,
        )
        if key is None or value is None or query.rank != 4:
            raise UnsupportedError("irfront supports only queries, keys and values of rank 4")
        same_dtype(query.value, key.value, value.value)
        batch, length, heads, _ = dims(value, 4)
        require_shape(key, *query.shape)
        if not isinstance(heads, int):
            raise UnsupportedError(f"the number of heads must be constant, but is {heads}")
        q, k = (_spread(self._normalized(x.widen()), heads) for x in (query, key))
        if decay:
            require_shape(decay, batch, length, heads, *query.shape[3:] * (decay.rank > 3))
            decay = self._decay(decay.widen(), a_log, dt_bias)
            decay = _spread(decay, heads) if decay.rank > 3 else decay
        if beta:
            require_shape(beta, batch, length, heads)
            beta = beta.widen()
            beta = beta.apply(ops.Sigmoid()) if self.beta_activation == "sigmoid" else beta
        past = initial_state and initial_state.transpose(0, 1, 3, 2)
        op = ops.LinearAttention(
            q_num_heads=heads, kv_num_heads=heads, scale=self.scale, update_rule=self.update_rule
        )
        y, state = q.apply_many(op, k, _spread(value.widen(), heads), past, decay, beta, outputs=2)
        return [y.reshape(value.shape).cast(value.dtype), state.transpose(0, 1, 3, 2)]

    def _normalized(self, x: ir.Term) -> ir.Term:
        # The schema gives no epsilon. These are the CPU kernel's.
        epsilon = 1e-6 if self.gate_activation in ("sigmoid", "kda") else 1e-12
        return x / ((x * x).sum(3, keepdims=True) + epsilon).sqrt() if self.qk_l2_norm else x

    def _decay(self, x: ir.Term, a_log: ir.Term | None, dt_bias: ir.Term | None) -> ir.Term:
        if self.gate_activation == "none":
            return x
        if a_log is None or dt_bias is None:
            raise Error("gate_activation needs a_log and dt_bias")
        heads, *features = x.shape[2:]
        require_shape(a_log, heads)
        for_each_head = [heads, *[1] * len(features)]
        x += dt_bias.reshape(for_each_head if dt_bias.shape == (heads,) else x.shape[2:])
        rate = a_log.exp().reshape(for_each_head)
        if self.gate_activation in ("softplus", "qwen"):
            return -rate * x.apply(ops.Softplus())
        return (rate * x).apply(ops.Sigmoid()) * self.gate_lower_bound


@frozen
class LinearAttentionGate(Contrib):
    """`decay_scale * softplus(a + dt_bias)` in float32, and `sigmoid(b)`."""

    family = ir.Family.ACTIVATION

    def formula(
        self, a: ir.Term, dt_bias: ir.Term, decay_scale: ir.Term, b: ir.Term | None = None
    ) -> list[ir.Term]:
        for vector in (dt_bias, decay_scale):
            require_shape(vector, *a.shape[-1:])
        require_shape(b, *a.shape)
        decay = ((a.widen() + dt_bias).apply(ops.Softplus()) * decay_scale).cast(a.dtype)
        return [decay, b.apply(ops.Sigmoid())] if b else [decay]


@frozen(kw_only=True)
class GatedRMSNorm(Contrib):
    """RMSNormalization of each group of `len(scale)` elements, times an activation of `gate`."""

    traits = ir.Trait.NORMALIZATION
    family = ir.Family.NORMALIZATION

    activation: Literal["silu", "swish", "sigmoid"] = "silu"
    epsilon: float = 1e-5

    def formula(self, x: ir.Term, scale: ir.Term, gate: ir.Term) -> ir.Term:
        (*outer, width), (size,) = dims(x, max(x.rank, 1)), dims(scale, 1)
        require_shape(gate, *x.shape)
        symbolic.require_at_most(1, size, "the scale is empty")
        symbolic.require_divisible(width, size, f"{width} does not divide into groups of {size}")
        groups = x.widen().reshape([*outer, width // size, size])
        y = groups.apply(self._as(ops.RMSNormalization), scale.widen()).reshape(x.shape)
        gate = gate.widen()
        y *= gate.apply(ops.Sigmoid()) if self.activation == "sigmoid" else swish(gate)
        return y.cast(x.dtype)


@frozen
class GatedAdd(Contrib):
    """`x + y * gate`, with one gate for each row."""

    family = ir.Family.ELEMENTWISE

    def formula(
        self, x: ir.Term, y: ir.Term, gate: ir.Term, gate_weight: ir.Term | None = None
    ) -> ir.Term:
        refuse(gate_weight=gate_weight)
        require_shape(y, *x.shape)
        require_shape(gate, *x.shape[:-1], 1)
        return x + y * gate
