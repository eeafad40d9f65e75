"""Operators that draw random numbers.

All but the normal ones start from one float64 uniform number for each element of the result,
so that their formulas can draw the very same numbers.
"""

from collections.abc import Sequence

import numpy as np
from attrs import asdict, evolve, frozen
from numpy.random import Generator

from irfront import ir, ops
from irfront.errors import Error
from irfront.ops.kernels.arrays import require_room
from irfront.ops.kernels.conversion import FLOAT8S, convert
from irfront.ops.kernels.sums import max_over
from irfront.ops.type_rules.checks import require_dtype, require_rank, require_single

__all__ = [
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
]


def _result_dtype(dtype: ir.DType, allowed: frozenset[ir.DType] = ir.FLOATS) -> ir.DType:
    if dtype not in allowed:
        names = ", ".join(sorted(map(ir.dtype_name, allowed)))
        raise Error(f"it cannot draw {ir.dtype_name(dtype)} elements; dtype must be one of {names}")
    return dtype


@frozen(kw_only=True)
class Random(ir.Op):
    """Draws elements of the type `dtype`, which by default is that of the input."""

    dtype: ir.DType | None = None
    seed: float | None = None

    def canonical(self, *inputs: ir.Value) -> ir.Op:
        return evolve(self, dtype=self._dtype(inputs[0])) if self.dtype is None else self

    def _dtype(self, x: ir.Value | ir.Array) -> ir.DType:
        return x.dtype if self.dtype is None else self.dtype


@frozen(kw_only=True)
class Uniform(Random):
    """Draws evenly from `low` up to, but not including, `high`."""

    low: float = 0.0
    high: float = 1.0

    def _draw(self, rng: Generator, shape: tuple[int, ...], dtype: ir.DType) -> ir.Array:
        require_room(shape)
        y = np.asarray(self.low + (self.high - self.low) * rng.random(shape)).astype(dtype)
        low, high = np.array([self.low, self.high]).astype(dtype)
        y[y == high] = np.nextafter(high, low)  # reached only by rounding
        return y


@frozen(kw_only=True)
class Normal(Random):
    """Draws from the normal distribution whose standard deviation is `scale`."""

    mean: float = 0.0
    scale: float = 1.0

    def _draw(self, rng: Generator, shape: tuple[int, ...], dtype: ir.DType) -> ir.Array:
        require_room(shape)
        return np.asarray(self.mean + self.scale * rng.standard_normal(shape)).astype(dtype)


@frozen(kw_only=True)
class RandomUniform(Uniform):
    """A tensor of the given shape, drawn evenly from `low` up to, but not including, `high`."""

    shape: tuple[int, ...]
    dtype: ir.DType = ir.FLOAT32

    def infer(self) -> ir.TensorType:
        return ir.TensorType(_result_dtype(self.dtype), self.shape)

    def compute(self, *, rng: Generator) -> ir.Array:
        return self._draw(rng, self.shape, self.dtype)

    def formula(self, *, b: ir.Builder) -> ir.Term:
        return _drawn_like_zeros(self, RandomUniformLike, b)


@frozen(kw_only=True)
class RandomNormal(Normal):
    """A tensor of the given shape, drawn from a normal distribution."""

    shape: tuple[int, ...]
    dtype: ir.DType = ir.FLOAT32

    def infer(self) -> ir.TensorType:
        return ir.TensorType(_result_dtype(self.dtype), self.shape)

    def compute(self, *, rng: Generator) -> ir.Array:
        return self._draw(rng, self.shape, self.dtype)

    def formula(self, *, b: ir.Builder) -> ir.Term:
        return _drawn_like_zeros(self, RandomNormalLike, b)


@frozen(kw_only=True)
class RandomUniformLike(Uniform):
    """RandomUniform with the input's shape, and by default its element type."""

    def infer(self, x: ir.Value) -> ir.TensorType:
        return ir.TensorType(_result_dtype(self._dtype(x)), x.shape)

    def compute(self, x: ir.Array, *, rng: Generator) -> ir.Array:
        return self._draw(rng, x.shape, self._dtype(x))


@frozen(kw_only=True)
class RandomNormalLike(Normal):
    """RandomNormal with the input's shape, and by default its element type."""

    def infer(self, x: ir.Value) -> ir.TensorType:
        return ir.TensorType(_result_dtype(self._dtype(x)), x.shape)

    def compute(self, x: ir.Array, *, rng: Generator) -> ir.Array:
        return self._draw(rng, x.shape, self._dtype(x))


@frozen(kw_only=True)
class Bernoulli(Random):
    """1 with the probability that each element gives, and otherwise 0."""

    traits = ir.Trait.DISCONTINUOUS

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, ir.FLOATS)
        return ir.TensorType(_result_dtype(self._dtype(x), ir.NUMBERS | {ir.BOOL}), x.shape)

    def compute(self, x: ir.Array, *, rng: Generator) -> ir.Array:
        return np.asarray(rng.random(x.shape) < ir.widen(x)).astype(self._dtype(x))

    def formula(self, x: ir.Term) -> ir.Term:
        return (_uniform(x, self.seed) < x.cast(ir.FLOAT64)).cast(self._dtype(x.value))


@frozen(kw_only=True)
class Multinomial(Random):
    """`sample_size` class indices for each row of unnormalized log-probabilities."""

    traits = ir.Trait.DISCONTINUOUS

    dtype: ir.DType = ir.INT32
    sample_size: int = 1

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, ir.FLOATS)
        if self.sample_size < 0:
            raise Error(f"sample_size must not be negative, but is {self.sample_size}")
        batch, _ = require_rank(x, 2)
        return ir.TensorType(_result_dtype(self.dtype, ir.INDICES), (batch, self.sample_size))

    def compute(self, x: ir.Array, *, rng: Generator) -> ir.Array:
        scores = x.astype(ir.FLOAT64)
        peaks = max_over(scores, (1,))
        if not np.isfinite(peaks).all():
            raise Error("the greatest log-probability of each row must be finite")
        require_room((len(x), self.sample_size))
        draws = rng.random((len(x), self.sample_size))
        y = np.empty(draws.shape, self.dtype)
        for row, bounds in enumerate(np.exp(scores - peaks).cumsum(axis=1)):
            y[row] = np.searchsorted(bounds, draws[row] * bounds[-1], side="right")
        return y

    def formula(self, x: ir.Term) -> ir.Term:
        """Counts the classes whose cumulative weight a uniform number reaches."""
        scores = x.cast(ir.FLOAT64)
        weights = (scores - scores.reduce(ops.ReduceMax, [1], keepdims=True)).exp()
        limits = weights.apply(ops.CumSum(), x.size(1))
        draws = _uniform(scores.constant(0).expand([x.shape[0], self.sample_size]), self.seed)
        marks = draws * limits.reduce(ops.ReduceMax, [1], keepdims=True)
        return (limits.unsqueeze(1) <= marks.unsqueeze(2)).cast(ir.INT64).sum([2]).cast(self.dtype)


@frozen
class Dropout(ir.Op):
    """In training mode, zeroes a random share of the elements and scales up the others.

    Outside training mode, the mask is all true at every opset. Before opset 12 ONNX
    Runtime leaves the mask at 0.
    """

    seed: int | None = None

    def infer(
        self, x: ir.Value, ratio: ir.Value | None = None, training_mode: ir.Value | None = None
    ) -> tuple[ir.TensorType, ir.TensorType]:
        for operand, dtypes in (
            (ratio, ir.FLOATS | FLOAT8S),
            (training_mode, frozenset({ir.BOOL})),
        ):
            if operand is not None:
                require_dtype(operand, dtypes)
                require_single(operand)
        return ir.TensorType(require_dtype(x, ir.FLOATS | FLOAT8S), x.shape), ir.TensorType(
            ir.BOOL, x.shape
        )

    def compute(
        self,
        x: ir.Array,
        ratio: ir.Array | None = None,
        training_mode: ir.Array | None = None,
        *,
        rng: Generator,
    ) -> tuple[ir.Array, ir.Array]:
        if training_mode is None or not training_mode.item():
            return x, np.broadcast_to(True, x.shape)
        share = 0.5 if ratio is None else float(ratio.item())
        if not 0 <= share < 1:
            raise Error(f"the ratio must be at least 0 and below 1, not {share}")
        mask = np.asarray(rng.random(x.shape) >= share)
        return convert(np.asarray(ir.widen(x) * mask * (1 / (1 - share))), x.dtype), mask

    def formula(
        self,
        x: ir.Term,
        ratio: ir.Term | None = None,
        training_mode: ir.Term | None = None,
        *,
        outputs: int,
    ) -> list[ir.Term]:
        """If the mode is set at run time, turning it off makes the ratio 0."""
        if training_mode is None or (
            training_mode.known is not None and not training_mode.known.any()
        ):
            return [x, x.full(True, ir.BOOL)] if outputs > 1 else [x]
        share = x.constant(0.5, ir.FLOAT64) if ratio is None else ratio.cast(ir.FLOAT64).reshape(())
        if training_mode.known is None:
            share = training_mode.reshape(()).where(share, 0)
        wide = x.widen()
        mask = _uniform(wide, self.seed) >= share
        y = wide * mask.cast(wide.dtype) * (1 / (1 - share)).cast(wide.dtype)
        return [y.cast(x.dtype), mask][:outputs]

    def copied_inputs(self, node: ir.Node) -> Sequence[int]:
        training = node.input(2)
        is_off = training is None or (training.known is not None and not training.known.any())
        return (0,) if is_off else ()

    def permutable_inputs(self, node: ir.Node) -> Sequence[int]:
        return (0,) if len(node.inputs) < 3 else ()


def _uniform(like: ir.Term, seed: float | None) -> ir.Term:
    return like.apply(RandomUniformLike(dtype=ir.FLOAT64, seed=seed))


def _drawn_like_zeros(
    op: RandomUniform | RandomNormal, like: type[ir.Op], b: ir.Builder
) -> ir.Term:
    """The `Like` form of the operator, on zeros of the wanted shape."""
    fields = asdict(op, filter=lambda field, _: field.name != "shape")
    return ir.Term(b, b.constant(0, op.dtype)).expand(op.shape).apply(like(**fields))
