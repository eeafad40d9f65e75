"""Linear attention, which keeps the past in a state matrix of fixed size."""

from typing import Literal

import numpy as np
from attrs import frozen

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.heads import (
    head_shape,
    pack_heads,
    repeat_heads,
    require_heads,
    scaled_queries,
    split_heads,
    unpacked,
)
from irfront.ops.terms.bodies import Captured, Outcome, recur
from irfront.ops.type_rules.checks import require_dtype, require_rank, require_shape, same_dtype

__all__ = ["LinearAttention"]

_DTYPES = (ir.FLOAT16, ir.BFLOAT16, ir.FLOAT32)


@frozen(kw_only=True)
class LinearAttention(ir.Op):
    """Writes each key and value into a state matrix, which the query of that step then reads."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    chunk_size: int = 64
    kv_num_heads: int
    q_num_heads: int
    scale: float = 0.0
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta"
    v_num_heads: int = 0

    @property
    def state_heads(self) -> int:
        """How many heads the values and the state have."""
        return self.v_num_heads or self.kv_num_heads

    @property
    def output_heads(self) -> int:
        """How many heads the output has."""
        return self.v_num_heads or self.q_num_heads

    def infer(
        self,
        q: ir.Value,
        k: ir.Value,
        v: ir.Value,
        past_state: ir.Value | None = None,
        decay: ir.Value | None = None,
        beta: ir.Value | None = None,
    ) -> tuple[ir.TensorType, ...]:
        require_dtype(q, _DTYPES)
        same_dtype(q, k, v, decay, beta)
        heads = self.state_heads
        batch, _, length, size = head_shape(q, 3, self.q_num_heads, "q_num_heads")
        key_shape = head_shape(k, 3, self.kv_num_heads, "kv_num_heads")
        value_shape = head_shape(v, 3, heads, "v_num_heads")
        value_size = value_shape[3]
        self._check_head_counts()
        symbolic.require_at_most(1, size, "the heads of queries and keys must not be empty")
        require_heads(k, key_shape, (batch, self.kv_num_heads, length, size))
        require_heads(v, value_shape, (batch, heads, length, value_size))
        state = (batch, heads, size, value_size)
        state_dtype = require_dtype(past_state or q, _DTYPES)
        require_shape(past_state, state)
        for name, given, word in (("decay", decay, "gated"), ("beta", beta, "delta")):
            if (given is None) == (word in self.update_rule):
                verb = "needs" if given is None else "takes no"
                raise Error(f"the update rule {quote(self.update_rule)} {verb} {name}")
        _check_rates(decay, (batch, length), heads, heads * size)
        _check_rates(beta, (batch, length), 1, heads)
        return (
            ir.TensorType(q.dtype, (batch, length, self.output_heads * value_size)),
            ir.TensorType(state_dtype, state),
            ir.TensorType(state_dtype, (batch, length, *state[1:])),
        )

    def _check_head_counts(self) -> None:
        if self.v_num_heads and self.q_num_heads != self.kv_num_heads:
            raise Error("with v_num_heads, q_num_heads must equal kv_num_heads")
        if self.output_heads % self.kv_num_heads:
            raise Error(f"{self.output_heads} heads cannot share {self.kv_num_heads} key heads")

    def compute(
        self,
        q: ir.Array,
        k: ir.Array,
        v: ir.Array,
        past_state: ir.Array | None = None,
        decay: ir.Array | None = None,
        beta: ir.Array | None = None,
        *,
        outputs: int = 3,
    ) -> tuple[ir.Array, ...]:
        heads = self.state_heads
        keys = _repeated(k, self.kv_num_heads, heads)
        values = split_heads(ir.widen(v), heads)
        batch, _, length, size = keys.shape
        # The queries that read one state are the rows of a matrix.
        queries = _repeated(q, self.q_num_heads, self.output_heads) * (self.scale or size**-0.5)
        queries = queries.reshape(batch, heads, self.output_heads // heads, length, size)
        retained = None if decay is None else split_heads(np.exp(ir.widen(decay)), heads)
        rates = None if beta is None else split_heads(ir.widen(beta), beta.shape[2])

        state = np.zeros((batch, heads, size, values.shape[3]), ir.FLOAT32)
        if past_state is not None:
            state[...] = past_state
        state_dtype = (q if past_state is None else past_state).dtype
        history = np.empty((batch, length if outputs > 2 else 0, *state.shape[1:]), state_dtype)
        y = np.empty((*queries.shape[:4], values.shape[3]), q.dtype)
        for time in range(length):
            key, value = keys[:, :, time, None], values[:, :, time, None]
            if retained is not None:
                state *= retained[:, :, time, :, None]
            if rates is not None:
                value = rates[:, :, time, None] * (value - key @ state)
            state += key.mT * value
            y[:, :, :, time] = queries[:, :, :, time] @ state
            if outputs > 2:
                history[:, time] = state
        y = pack_heads(y.reshape(batch, self.output_heads, *y.shape[3:]))
        return (y, state.astype(state_dtype, copy=False), history)[:outputs]

    def formula(self, *operands: ir.Term, outputs: int) -> list[ir.Term]:
        """A Loop that carries the state."""
        return linear_attention(self, *operands, outputs=outputs, unroll=False)

    def macs(self, node: ir.Node) -> symbolic.Size:
        """Each step writes an outer product to the state and reads it with the queries."""
        queries, keys, values = (value.dims for value in node.inputs[:3])
        reads = 2 if "delta" in self.update_rule else 1
        width: symbolic.Size = values[-1] // self.kv_num_heads
        return (symbolic.product(queries) + symbolic.product(keys) * reads) * width


def _check_rates(
    rates: ir.Value | None, steps: ir.Shape, narrow: symbolic.Size, wide: symbolic.Size
) -> None:
    """If `rates` is given, it must hold either `narrow` or `wide` numbers for each step."""
    if rates is None:
        return
    width = require_rank(rates, 3)[2]
    require_shape(rates, (*steps, width))
    problem = f"the last size of {quote(rates.name)} must be {narrow} or {wide}, not {width}"
    if not symbolic.is_equal(width, narrow) and not symbolic.is_equal(width, wide):
        symbolic.require_equal((width - narrow) * (width - wide), 0, problem)


def _repeated(x: ir.Array, own_heads: int, heads: int) -> ir.Array:
    """The heads of `x` in float32, each repeated so that there are `heads` of them."""
    return split_heads(ir.widen(x), own_heads).repeat(heads // own_heads, axis=1)


def linear_attention(
    op: LinearAttention,
    q: ir.Term,
    k: ir.Term,
    v: ir.Term,
    past: ir.Term | None = None,
    decay: ir.Term | None = None,
    beta: ir.Term | None = None,
    *,
    outputs: int,
    unroll: bool,
) -> list[ir.Term]:
    heads = op.state_heads
    keys = repeat_heads(unpacked(k.widen(), op.kv_num_heads), 2, heads)
    values = unpacked(v.widen(), heads)
    (batch, length, _, size), value_size = keys.shape, values.shape[3]
    queries = scaled_queries(unpacked(q.widen(), op.q_num_heads), op.scale or None)
    # The queries that read one state are the rows of a matrix.
    readers = (batch, length, heads, op.output_heads // heads)
    series = [
        repeat_heads(queries, 2, op.output_heads).reshape([*readers, size]),
        keys.unsqueeze(3),
        values.unsqueeze(3),
        decay and unpacked(decay.widen().exp(), heads).unsqueeze(4),
        beta and beta.widen().unsqueeze(3, 4),
    ]

    def step(now: Captured, states: list[ir.Term], _: Captured) -> Outcome:
        query, key, value, retained, rate = now
        state = states[0] * retained if retained else states[0]
        update = rate * (value - key @ state) if rate else value
        state += key.transpose(0, 1, 3, 2) * update
        return [state], [query @ state, state][: 1 + (outputs > 2)]

    def batch_first(stack: ir.Term, *sizes: symbolic.Size) -> ir.Term:
        return stack.reshape([length, batch, *sizes]).move_axis(0, 1)

    matrices = (heads, size, value_size)
    initial = past.widen() if past else q.constant(0, ir.FLOAT32).expand([batch, *matrices])
    series = [term and term.move_axis(1, 0) for term in series]
    (state,), (y, *history) = recur(step, series, [initial], unroll=unroll)
    states = [state, *(batch_first(stack, *matrices) for stack in history)]
    y = batch_first(y, op.output_heads * value_size).cast(q.dtype)
    return [y, *(one.cast((past or q).dtype) for one in states)][:outputs]
