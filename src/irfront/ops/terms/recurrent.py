"""The formula of the recurrent layers: one product for all inputs, then a step for each time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from irfront import ir, ops, symbolic
from irfront.ops.kernels.gates import Activation
from irfront.ops.terms.bodies import Captured, Outcome, Step, recur
from irfront.ops.terms.idioms import flipped

if TYPE_CHECKING:
    from irfront.ops.nn.recurrent import Recurrent


Functions: TypeAlias = Sequence[Activation]


Cell: TypeAlias = Callable[..., list[ir.Term]]
"""From the op, its functions, one projected input, the states and the parameters to new states."""


def layer(
    op: Recurrent,
    node: ir.Node,
    x: ir.Term,
    w: ir.Term,
    r: ir.Term,
    bias: ir.Term | None = None,
    lengths: ir.Term | None = None,
    initial_h: ir.Term | None = None,
    initial_c: ir.Term | None = None,
    peepholes: ir.Term | None = None,
    *,
    unroll: bool,
) -> list[ir.Term | None]:
    (length, batch, _), hidden = x.shape, r.shape[2]
    initial = [initial_h, initial_c] if isinstance(op, ops.LSTM) else [initial_h]
    wide = x.widen()
    ends = lengths and lengths.cast(ir.INT64).unsqueeze(1)
    running = ends and x.arange(length).unsqueeze(1, 2) < ends
    ys: list[ir.Term] = []
    last_states = []
    for k, (functions, backward) in enumerate(zip(op.functions(), op.backwards, strict=True)):
        own_bias, own_peepholes = (term and term.gather(k).widen() for term in (bias, peepholes))
        offset, parameters = _parameters(op, r.gather(k).widen(), own_bias, own_peepholes)
        projected = wide @ w.gather(k).widen().transpose(1, 0)
        states = [
            state.gather(k).widen() if state else wide.constant(0).expand([batch, hidden])
            for state in initial
        ]
        series = [projected + offset if offset else projected, running]
        series = [None if term is None else _in_order(term, backward) for term in series]
        step = _step(op, functions, emits=node.outputs[0] is not None)
        finals, stacks = recur(step, series, states, parameters, unroll=unroll)
        # Runtimes disagree on the output shape of a Loop that runs zero times.
        ys += [_in_order(y.reshape([length, 1, batch, hidden]), backward) for y in stacks]
        last_states.append([final.unsqueeze(0) for final in finals])

    def output(position: int) -> ir.Term:
        if position == 0:
            return (
                running.unsqueeze(1).where(ir.concat(ys, 1), 0)
                if running is not None
                else ir.concat(ys, 1)
            )
        joined = ir.concat([states[position - 1] for states in last_states])
        if initial[position - 1] is None or (ends is None and symbolic.is_at_most(1, length)):
            return joined
        return ((ends or x.size(length)) > 0).where(joined, 0)

    return [output(k).cast(x.dtype) if value else None for k, value in enumerate(node.outputs)]


def _in_order(series: ir.Term, backward: bool) -> ir.Term:
    return flipped(series, 0) if backward else series


def _blocks(x: ir.Term, count: int) -> list[ir.Term]:
    """`x` cut into equal parts along its last axis."""
    size = x.shape[-1] // count
    return [x.slice(-1, k * size, (k + 1) * size) for k in range(count)]


def _parameters(
    op: Recurrent, r: ir.Term, bias: ir.Term | None, peepholes: ir.Term | None
) -> tuple[ir.Term | None, list[ir.Term | None]]:
    """The bias that can be added to all inputs at once, and what the cell needs at each time."""
    r = r.transpose(1, 0)
    input_bias, state_bias = _blocks(bias, 2) if bias else (None, None)
    if isinstance(op, ops.GRU):
        if op.linear_before_reset:
            return input_bias, [r, state_bias]
        gates = 2 * r.shape[0]
        parameters: list[ir.Term | None] = [r.slice(1, 0, gates), r.slice(1, gates, None)]
    else:
        parameters = [r, *(_blocks(peepholes, 3) if peepholes else [])]
    return input_bias and state_bias and input_bias + state_bias, parameters


def _step(op: Recurrent, functions: Functions, *, emits: bool) -> Step:
    """A step that leaves alone the states of sequences that are not running."""
    cell: Cell = _lstm if isinstance(op, ops.LSTM) else _gru if isinstance(op, ops.GRU) else _rnn

    def step(now: Captured, states: list[ir.Term], parameters: Captured) -> Outcome:
        projected, running = now
        following = cell(op, functions, projected, states, *parameters)
        if running is not None:
            following = [running.where(*pair) for pair in zip(following, states, strict=True)]
        return following, following[:1] if emits else []

    return step


def _activate(function: Activation, x: ir.Term, clip: float | None = None) -> ir.Term:
    x = x if clip is None else x.apply(ops.Clip(), -clip, clip)
    match function.name, function.parameters:
        case "Affine", (alpha, beta):
            return alpha * x + beta
        case "ScaledTanh", (alpha, beta):
            return alpha * (beta * x).apply(ops.Tanh())
    return x.apply(function.op)


def _rnn(
    op: ops.RNN, functions: Functions, x: ir.Term, states: list[ir.Term], r: ir.Term
) -> list[ir.Term]:
    return [_activate(functions[0], x + states[0] @ r, op.clip)]


def _gru(
    op: ops.GRU, functions: Functions, x: ir.Term, states: list[ir.Term], r: ir.Term, extra: ir.Term
) -> list[ir.Term]:
    """`extra` is the bias of `r` with `linear_before_reset`, and else the candidate's weights."""
    f, g = (partial(_activate, function, clip=op.clip) for function in functions)
    (h,) = states
    x_update, x_reset, x_candidate = _blocks(x, 3)
    if op.linear_before_reset:
        h_update, h_reset, h_candidate = _blocks(h @ r + extra if extra else h @ r, 3)
        recalled = f(x_reset + h_reset) * h_candidate
    else:
        h_update, h_reset = _blocks(h @ r, 2)
        recalled = (f(x_reset + h_reset) * h) @ extra
    update = f(x_update + h_update)
    return [(1 - update) * g(x_candidate + recalled) + update * h]


def _lstm(
    op: ops.LSTM,
    functions: Functions,
    x: ir.Term,
    states: list[ir.Term],
    r: ir.Term,
    *peepholes: ir.Term,
) -> list[ir.Term]:
    h, c = states
    *gates, candidate = _blocks(x + h @ r, 4)

    def gate(k: int, cell: ir.Term) -> ir.Term:
        total = gates[k] + peepholes[k] * cell if peepholes else gates[k]
        return _activate(functions[0], total, op.clip)

    admit = gate(0, c)
    forget = 1 - admit if op.input_forget else gate(2, c)
    c = forget * c + admit * _activate(functions[1], candidate, op.clip)
    return [gate(1, c) * _activate(functions[2], c), c]
