"""Recurrent layers.

The kernels hold states and gates as columns, one for each sequence of the batch. Then every gate
is a contiguous block, which NumPy updates in place at the least cost.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from attrs import evolve, frozen

from irfront import ir, symbolic
from irfront.errors import Error
from irfront.ops.kernels.arrays import first_outside
from irfront.ops.kernels.gates import Activation, read_activations
from irfront.ops.kernels.products import matmul
from irfront.ops.terms.recurrent import layer
from irfront.ops.type_rules.checks import require_dtype, require_rank, require_shape, same_dtype

__all__ = ["GRU", "LSTM", "RNN"]

Step: TypeAlias = Callable[..., tuple[ir.Array, ...]]
"""From one time step's projected input and the states, which it leaves alone, to new states."""


@frozen(kw_only=True)
class Recurrent(ir.Op):
    """A layer that carries states along sequences. Subclasses define one step."""

    traits = ir.Trait.CONTRACTION | ir.Trait.MAY_CANCEL
    family = ir.Family.PRODUCT

    gates: ClassVar[int]
    """How many blocks of `hidden_size` rows the weights have."""
    usual_activations: ClassVar[tuple[str, ...]]

    activation_alpha: tuple[float, ...] | None = None
    activation_beta: tuple[float, ...] | None = None
    activations: tuple[str, ...] | None = None
    clip: float | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    hidden_size: int | None = None
    layout: Literal[0, 1] = 0

    @property
    def backwards(self) -> tuple[bool, ...]:
        """For each direction, whether it starts from the end."""
        if self.direction == "bidirectional":
            return False, True
        return (self.direction == "reverse",)

    def functions(self) -> list[list[Activation]]:
        """The activation functions of each direction."""
        count, directions = len(self.usual_activations), len(self.backwards)
        names = self.activations or self.usual_activations * directions
        # RNN's default lists two directions, even for a layer that has one.
        if len(names) not in (count * directions, count * 2):
            raise Error(f"activations must name {count * directions} functions, not {len(names)}")
        flat = read_activations(names, self.activation_alpha or (), self.activation_beta or ())
        return [flat[k * count : (k + 1) * count] for k in range(directions)]

    def canonical(self, x: ir.Value, w: ir.Value, r: ir.Value, *others: ir.Value | None) -> ir.Op:
        functions = [function for direction in self.functions() for function in direction]
        hidden = self._hidden(r)
        return evolve(
            self,
            activations=tuple(function.name for function in functions),
            activation_alpha=tuple(a for one in functions for a in one.parameters[:1]) or None,
            activation_beta=tuple(b for one in functions for b in one.parameters[1:]) or None,
            hidden_size=hidden if isinstance(hidden, int) else None,
        )

    def infer(
        self,
        x: ir.Value,
        w: ir.Value,
        r: ir.Value,
        bias: ir.Value | None = None,
        sequence_lens: ir.Value | None = None,
        initial_h: ir.Value | None = None,
    ) -> tuple[ir.TensorType, ...]:
        require_dtype(x, ir.FLOATS)
        dtype = same_dtype(x, w, r, bias, initial_h)
        if self.clip is not None and not self.clip > 0:
            raise Error(f"clip must be positive, not {self.clip}")
        directions, hidden = len(self.functions()), self._hidden(r)
        length, batch, features = require_rank(x, 3)
        if self.layout:
            length, batch = batch, length
        require_shape(w, (directions, self.gates * hidden, features))
        require_shape(r, (directions, self.gates * hidden, hidden))
        require_shape(bias, (directions, 2 * self.gates * hidden))
        if sequence_lens is not None:
            require_dtype(sequence_lens, [ir.INT32])
            require_shape(sequence_lens, (batch,))
        state = (batch, directions, hidden) if self.layout else (directions, batch, hidden)
        require_shape(initial_h, state)
        y = (batch, length, directions, hidden) if self.layout else (length, *state)
        return ir.TensorType(dtype, y), ir.TensorType(dtype, state)

    def _hidden(self, r: ir.Value) -> symbolic.Size:
        hidden, stated = require_rank(r, 3)[2], self.hidden_size
        if stated is None:
            return hidden
        return symbolic.require_equal(
            stated, hidden, f"hidden_size is {stated}, but R has {hidden} columns"
        )

    def compute(
        self,
        x: ir.Array,
        w: ir.Array,
        r: ir.Array,
        bias: ir.Array | None = None,
        sequence_lens: ir.Array | None = None,
        initial_h: ir.Array | None = None,
    ) -> tuple[ir.Array, ...]:
        return self._run(x, w, r, bias, sequence_lens, [initial_h])

    def formula(self, *operands: ir.Term, node: ir.Node) -> list[ir.Term | None] | None:
        """A Loop for each direction. `lower` first transposes around a batch-first layer."""
        return None if self.layout else layer(self, node, *operands, unroll=False)

    def _step(self, functions: Sequence[Activation], r: ir.Array, extra: ir.Array | None) -> Step:
        """The step of one direction. `extra` is what only this kind of layer has."""
        raise NotImplementedError

    def _run(
        self,
        x: ir.Array,
        w: ir.Array,
        r: ir.Array,
        bias: ir.Array | None,
        lengths: ir.Array | None,
        initial: Sequence[ir.Array | None],
        extra: ir.Array | None = None,
    ) -> tuple[ir.Array, ...]:
        wide = ir.widen(x).swapaxes(0, self.layout)
        length, batch, _ = wide.shape
        directions, _, hidden = r.shape
        if lengths is not None:
            _check_lengths(lengths, length)
        y = np.zeros((length, directions, batch, hidden), wide.dtype)
        states = np.zeros((len(initial), directions, batch, hidden), wide.dtype)
        for index, given in enumerate(initial):
            if given is not None:
                states[index] = given.swapaxes(0, self.layout)
        for k, functions in enumerate(_functions_of(self)):
            projected = matmul(wide, ir.widen(w[k]).T)
            if bias is not None:
                halves = ir.widen(bias[k]).reshape(2, -1)
                projected += halves[0] + halves[1]
            step = self._step(
                functions, ir.widen(r[k]), None if extra is None else ir.widen(extra[k])
            )
            _recur(step, projected.mT, lengths, self.backwards[k], states[:, k].mT, y[:, k].mT)
        if lengths is not None or not length:
            states[:, :, slice(None) if lengths is None else lengths == 0] = 0
        results = (
            y.transpose(2, 0, 1, 3) if self.layout else y,
            *states.swapaxes(1, 1 + self.layout),
        )
        return tuple([result.astype(x.dtype, copy=False) for result in results])

    def macs(self, node: ir.Node) -> symbolic.Size:
        x, w, r = (value.dims for value in node.inputs[:3])
        return x[0] * x[1] * (symbolic.product(w) + symbolic.product(r))


_functions_of = lru_cache(maxsize=64)(Recurrent.functions)


def _check_lengths(lengths: ir.Array, longest: int) -> None:
    if (invalid := first_outside(lengths, longest + 1)) is not None:
        raise Error(f"sequence_lens must lie between 0 and {longest}, but holds {invalid}")


def _recur(
    step: Step,
    inputs: ir.Array,
    lengths: ir.Array | None,
    backward: bool,
    states: ir.Array,
    y: ir.Array,
) -> None:
    """Advance `states` through `inputs`, and write the first of them to `y` at each time."""
    times = range(len(inputs) if lengths is None else lengths.max(initial=0))
    shortest = 0 if lengths is None else int(lengths.min(initial=len(times)))
    current = tuple([states[index].copy() for index in range(len(states))])
    for time in reversed(times) if backward else times:
        following = step(inputs[time], *current)
        if lengths is None or time < shortest:
            y[time], current = following[0], following
        else:
            running = time < lengths
            np.copyto(y[time], following[0], where=running)
            current = tuple(np.where(running, following, current))
    for index, state in enumerate(current):
        states[index] = state


@frozen(kw_only=True)
class RNN(Recurrent):
    """A recurrent layer whose state is one function of the input and the state before.

    As in ONNX Runtime, outputs past the end of a sequence are 0, and so is the last state of an
    empty one. Where alphas or betas run out, functions take their operator's defaults, and Affine
    and ScaledTanh neither scale nor shift; ONNX Runtime gives 0 to those two and ThresholdedRelu.
    """

    gates = 1
    usual_activations = ("Tanh",)

    activations: tuple[str, ...] = ("Tanh", "Tanh")

    def _step(self, functions: Sequence[Activation], r: ir.Array, extra: ir.Array | None) -> Step:
        f = functions[0].gate(self.clip)

        def step(projected: ir.Array, h: ir.Array) -> tuple[ir.Array]:
            total = r.dot(h)
            total += projected
            return (f(total),)

        return step


@frozen(kw_only=True)
class GRU(Recurrent):
    """A recurrent layer with an update gate and a reset gate. Sequences end as in RNN."""

    gates = 3
    usual_activations = ("Sigmoid", "Tanh")

    linear_before_reset: bool = False

    def compute(
        self,
        x: ir.Array,
        w: ir.Array,
        r: ir.Array,
        bias: ir.Array | None = None,
        sequence_lens: ir.Array | None = None,
        initial_h: ir.Array | None = None,
    ) -> tuple[ir.Array, ...]:
        reset_bias = None
        if bias is not None and self.linear_before_reset:
            # The last block passes through the reset gate, so it cannot join the input.
            start = 5 * r.shape[2]
            bias, reset_bias = bias.copy(), bias[:, start:, None]
            bias[:, start:] = 0
        return self._run(x, w, r, bias, sequence_lens, [initial_h], reset_bias)

    def _step(self, functions: Sequence[Activation], r: ir.Array, extra: ir.Array | None) -> Step:
        f, g = (function.gate(self.clip) for function in functions)
        n = r.shape[1]
        before_reset, after_reset = r if self.linear_before_reset else r[: 2 * n], r[2 * n :]

        def step(projected: ir.Array, h: ir.Array) -> tuple[ir.Array]:
            total = before_reset.dot(h)
            gates, candidate = total[: 2 * n], total[2 * n :]
            gates += projected[: 2 * n]
            gates = f(gates)
            update, reset = gates[:n], gates[n:]
            if self.linear_before_reset:
                if extra is not None:
                    candidate += extra
                candidate *= reset
            else:
                candidate = after_reset.dot(reset * h)
            candidate += projected[2 * n :]
            candidate = g(candidate)
            candidate *= 1 - update
            candidate += update * h
            return (candidate,)

        return step


@frozen(kw_only=True)
class LSTM(Recurrent):
    """A recurrent layer with a cell state, guarded by input, output and forget gates.

    As in ONNX Runtime, `clip` limits what enters the gates but not the cell state, and
    `input_forget` makes the forget gate 1 minus the input gate. Sequences end as in RNN.
    """

    gates = 4
    usual_activations = ("Sigmoid", "Tanh", "Tanh")

    input_forget: bool = False

    def infer(
        self,
        x: ir.Value,
        w: ir.Value,
        r: ir.Value,
        bias: ir.Value | None = None,
        sequence_lens: ir.Value | None = None,
        initial_h: ir.Value | None = None,
        initial_c: ir.Value | None = None,
        peepholes: ir.Value | None = None,
    ) -> tuple[ir.TensorType, ...]:
        y, state = super().infer(x, w, r, bias, sequence_lens, initial_h)
        same_dtype(x, initial_c, peepholes)
        require_shape(initial_c, state.shape or ())
        require_shape(peepholes, (len(self.backwards), 3 * self._hidden(r)))
        return y, state, state

    def compute(
        self,
        x: ir.Array,
        w: ir.Array,
        r: ir.Array,
        bias: ir.Array | None = None,
        sequence_lens: ir.Array | None = None,
        initial_h: ir.Array | None = None,
        initial_c: ir.Array | None = None,
        peepholes: ir.Array | None = None,
    ) -> tuple[ir.Array, ...]:
        return self._run(x, w, r, bias, sequence_lens, [initial_h, initial_c], peepholes)

    def _step(self, functions: Sequence[Activation], r: ir.Array, extra: ir.Array | None) -> Step:
        f, g, squash = (
            functions[0].gate(self.clip),
            functions[1].gate(self.clip),
            functions[2].gate(),
        )
        n = r.shape[1]
        peepholes = None if extra is None else extra.reshape(3, n, 1)

        def step(projected: ir.Array, h: ir.Array, c: ir.Array) -> tuple[ir.Array, ir.Array]:
            total = r.dot(h)
            total += projected
            blocks = total.reshape(4, *c.shape)
            if peepholes is None:
                gates = f(blocks[:3])
                admit, forget = gates[0], gates[2]
            else:
                admit, forget = f(blocks[0:3:2] + peepholes[::2] * c)
            news = g(blocks[3])
            news *= admit
            c = c * (1 - admit if self.input_forget else forget)
            c += news
            h = squash(c.copy())
            h *= gates[1] if peepholes is None else f(blocks[1] + peepholes[1] * c)
            return h, c

        return step
