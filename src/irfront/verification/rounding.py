"""Two ways to run a graph with other rounding errors, which show how much those matter."""

import weakref
from typing import Any

import ml_dtypes
import numpy as np

from irfront.errors import Error
from irfront.interpreter.hooks import Kernel
from irfront.ir.domain import is_standard, standard_name
from irfront.ir.dtypes import FLOAT64, FLOATS, Array, DType, widen
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Value
from irfront.ir.traits import Family, Trait
from irfront.verification.comparison import coarsest
from irfront.verification.runs import weights_of

_EXACT_FAMILIES = (Family.MOVEMENT, Family.CONTROL, Family.CONVERSION)
_EXACT = frozenset(
    "Abs Clip GlobalMaxPool Max MaxPool Min Neg ReduceMax ReduceMin Relu Where".split()
)
_OFFSET_FORMULAS = frozenset(
    """
    Acos Asin Asinh Atanh Celu Cos Elu Erf Expm1 GeGLU Gelu GRU HardSigmoid HardSwish Log1p
    LogSoftmax LSTM Mish RNN Selu Sigmoid Sin Sinh Softplus SwiGLU Swish Tanh
    """.split()
)
"""Their usual formulas add or subtract 1, so their error does not shrink with their result."""
_MOST_WIDENED = 2**24


class Jitter:
    """Moves the operands of each calculation by about a rounding error of `precision`.

    Draws 0 and 1, 2 and 3 and so on move in opposite directions, so that a value near the edge of
    a step crosses it in one of the two.
    """

    def __init__(self, graph: Graph, draw: int, seed: int, precision: DType) -> None:
        self._weights = weights_of(graph)
        self._rng = np.random.default_rng([abs(seed), draw // 2])
        self._direction = -1 if draw % 2 else 1
        self._ulps = 2 if draw < 4 else 4
        self._precision = precision
        self._rounded: set[Value] = set()
        self._salt = self._rng.uniform(1e3, 1e4)

    def __call__(self, node: Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        # A coarser type rounds the operands of a discontinuous operator too.
        if not (
            _rounds(node)
            or (
                self._precision != FLOAT64
                and node.is_pure
                and Trait.DISCONTINUOUS in node.op.traits
            )
        ):
            return kernel(arguments)
        rounded = list(map(self._is_rounded, node.inputs, arguments))
        results = kernel(
            [self._move(a) if r else a for r, a in zip(rounded, arguments, strict=True)]
        )
        if any(rounded):
            self._rounded.update(node.outputs)
        if node.op.op_type in _OFFSET_FORMULAS or Family.ACTIVATION is _foreign_family(node):
            return [self._shift(item) if _is_float(item) else item for item in results]
        return results

    def _is_rounded(self, value: Value | None, item: Any) -> bool:
        """Masks, counts and positions are exact, and `(1 - mask) * -3.4e38` relies on it."""
        if value is None or not _is_float(item) or not item.size:
            return False
        if value.data is not None or value in self._weights:
            return False
        if value.known is not None or value.contents is not None:
            return False
        x = widen(item)
        if value.producer is None:
            return not np.all((x == 0) | (x == 1))
        if value in self._rounded or x.flat[-1] != np.rint(x.flat[-1]):
            return True
        return not np.all((x == np.rint(x)) & (np.abs(x) * float(self._info(item).eps) < 1))

    def _move(self, item: Array) -> Array:
        x, info = widen(item), self._info(item)
        draws = np.asarray(self._rng.random(x.shape, np.float32) * 2 - 1)
        # Numbers that a mask has swamped are equal, and stay so under any rounding.
        if (swamped := np.abs(x) * float(info.eps) >= 1).any():
            draws[swamped] = np.sin(np.frexp(x[swamped].astype(float))[0] * self._salt**2)
        unit = np.abs(x) * float(info.eps) + float(info.smallest_subnormal) * (x != 0).astype(
            x.dtype
        )
        moved = np.asarray(x + unit * draws * self._direction * self._amount(info), item.dtype)
        return np.where(np.isfinite(moved), moved, item)

    def _shift(self, item: Array) -> Array:
        """Away from 0 and from 1, so that a logarithm of the result stays defined."""
        x, info = widen(item), self._info(item)
        size = 2 * self._amount(info) * float(info.eps)
        step = size * self._rng.uniform(0.5, 1, x.shape) * np.where(np.abs(x) < 0.5, 1, -1)
        return np.asarray(x + step * np.copysign(1, x), item.dtype)

    def _info(self, item: Array) -> Any:
        return ml_dtypes.finfo(coarsest(item.dtype, self._precision))

    def _amount(self, info: Any) -> int:
        """Half precision has too few digits to spare more than one."""
        return self._ulps if info.bits > 16 else 1


class DoublePrecision:
    """Calculates in float64. Each result keeps its type, and carries its exact form beside it."""

    def __init__(self) -> None:
        self._exact: dict[int, Array] = {}

    def __call__(self, node: Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        if not _can_widen(node, arguments):
            return kernel(arguments)
        overflows = []
        try:
            with np.errstate(over="call", call=lambda *_: overflows.append(True)):
                results = kernel([self._widened(a) if _is_float(a) else a for a in arguments])
        except Error:  # The operator does not take float64.
            return kernel(arguments)
        if overflows:  # Unlike the infinity of `1 / 0`, this one stands for an unknown number.
            results = [np.where(np.isinf(x), np.nan, x) if _is_float(x) else x for x in results]
        pairs = zip(node.outputs, results, strict=False)
        return [
            self._narrowed(item, v.dtype) if v and _is_float(item) else item for v, item in pairs
        ]

    def _widened(self, item: Array) -> Array:
        return self._exact[id(item)] if id(item) in self._exact else item.astype(FLOAT64)

    def _narrowed(self, exact: Array, dtype: DType) -> Array:
        item = exact.astype(dtype)
        self._exact[id(item)] = exact
        weakref.finalize(item, self._exact.pop, id(item))
        return item


def _rounds(node: Node) -> bool:
    return not (
        node.op.family in _EXACT_FAMILIES
        or Trait.DISCONTINUOUS in node.op.traits
        or standard_name(node.op) in _EXACT
        or node.op.runs_as_formula  # The nodes of its formula are moved.
    )


def _foreign_family(node: Node) -> Family | None:
    return None if is_standard(type(node.op)) else node.op.family


def _can_widen(node: Node, arguments: list[Any]) -> bool:
    """A conversion rounds on purpose, and another domain's kernel may count on its types."""
    return (
        is_standard(type(node.op))
        and node.is_pure
        and node.op.family not in (Family.CONTROL, Family.CONVERSION)
        and not node.op.op_type.startswith(("Sequence", "Optional", "SplitToSequence", "QLinear"))
        and all(each.size <= _MOST_WIDENED for each in arguments if _is_float(each))
    )


def _is_float(item: object) -> bool:
    return isinstance(item, np.ndarray) and item.dtype in FLOATS
