"""Where a graph rounds, and two evaluators that round otherwise to measure the effect."""

import weakref
from typing import Any

import ml_dtypes
import numpy as np

from irfront import ir
from irfront.errors import Error
from irfront.interpreter import Kernel
from irfront.interpreter.planning import per_graph
from irfront.verification.run import weights_of
from irfront.verification.tolerance import coarsest, is_float_tensor

_NOT_JITTERED = ir.Trait.MOVEMENT | ir.Trait.EXACT | ir.Trait.CONVERSION | ir.Trait.DISCONTINUOUS
_MAX_WIDENED = 2**24
_TILE = 32_749
"""A prime, so that no two rows or channels of a tensor are likely to get the same draws."""


@per_graph
def precisions(graph: ir.Graph) -> dict[ir.Value, ir.DType]:
    """For each computed float, the coarsest type in which anything on the way to it is calculated.

    A Cast to a wider type does not bring back the digits that were lost before it.
    """
    found: dict[ir.Value, ir.DType] = {}
    weights = weights_of(graph)
    for node in graph.nodes:
        earlier = [found[value] for value in node.inputs if value in found]
        for value in filter(is_float_tensor, node.outputs):
            if value.dtype in ir.FLOATS and value not in weights:
                own = value.dtype if _rounds(node) else ir.FLOAT64
                found[value] = coarsest(own, *earlier)
    return found


class Jitter:
    """Perturbs the operands of each calculation by a few rounding errors of `precision`.

    Draws come in pairs (0 and 1, 2 and 3, ...) that perturb in opposite directions, so that a value
    next to a discontinuity crosses it in one of the two.
    """

    def __init__(self, graph: ir.Graph, draw: int, seed: int, precision: ir.DType) -> None:
        self._weights = weights_of(graph)
        self._rng = np.random.default_rng([abs(seed), draw // 2])
        self._direction = -1 if draw % 2 else 1
        self._ulps = 2 if draw < 4 else 4
        self._precision = precision
        self._rounded: set[ir.Value] = set()
        self._salt = self._rng.uniform(1e3, 1e4)

    def __call__(self, node: ir.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        # After a conversion to a coarser type, discontinuous operators get rounded operands too.
        is_step = node.is_pure and ir.Trait.DISCONTINUOUS in node.op.traits
        if not (_rounds(node) or (is_step and self._precision != ir.FLOAT64)):
            return kernel(arguments)
        rounded = list(map(self._is_rounded, node.inputs, arguments))
        results = kernel(
            [self._perturb(a) if r else a for r, a in zip(rounded, arguments, strict=True)]
        )
        if any(rounded):
            self._rounded.update(node.outputs)
        if ir.Trait.MAY_CANCEL in node.op.traits:
            return [self._add_absolute_error(item) if _is_float(item) else item for item in results]
        return results

    def _is_rounded(self, value: ir.Value | None, item: Any) -> bool:
        """Whether an operand may carry a rounding error.

        Weights, masks, counts and positions are exact, and `(1 - mask) * -3.4e38` relies on that.
        """
        if value is None or not _is_float(item) or not item.size:
            return False
        if value.data is not None or value in self._weights:
            return False
        if value.known is not None or value.contents is not None:
            return False
        x = ir.widen(item)
        if value.producer is None:
            return not np.all((x == 0) | (x == 1))
        if value in self._rounded or x.flat[-1] != np.rint(x.flat[-1]):
            return True
        return not np.all((x == np.rint(x)) & (np.abs(x) * float(self._info(item).eps) < 1))

    def _perturb(self, item: ir.Array) -> ir.Array:
        """Works a tile at a time, in the cache. The tiles share their draws, which are slow."""
        flat, moved, info = item.ravel(), np.empty(item.size, item.dtype), self._info(item)
        draws = self._rng.random(min(item.size, _TILE), np.float32) * 2 - 1
        for start in range(0, item.size, _TILE):
            tile = flat[start : start + _TILE]
            moved[start : start + _TILE] = self._moved(tile, draws[: tile.size].copy(), info)
        return moved.reshape(item.shape)

    def _moved(self, item: ir.Array, draws: ir.Array, info: Any) -> ir.Array:
        x = ir.widen(item)
        unit = np.abs(x) * float(info.eps)
        # Masked scores are equal under any rounding, so perturb equal huge numbers equally.
        if (huge := unit >= 1).any():
            draws[huge] = np.sin(np.frexp(x[huge].astype(float))[0] * self._salt**2)
        unit += float(info.smallest_subnormal) * (x != 0).astype(x.dtype)
        moved = np.asarray(x + unit * draws * (self._direction * self._ulps_for(info)), item.dtype)
        is_finite = np.isfinite(moved)
        return moved if is_finite.all() else np.where(is_finite, moved, item)

    def _add_absolute_error(self, item: ir.Array) -> ir.Array:
        """Move each element away from 0 and from 1, so that its logarithm stays defined."""
        x, info = ir.widen(item), self._info(item)
        size = 2 * self._ulps_for(info) * float(info.eps)
        step = size * self._rng.uniform(0.5, 1, x.shape) * np.where(np.abs(x) < 0.5, 1, -1)
        return np.asarray(x + step * np.copysign(1, x), item.dtype)

    def _info(self, item: ir.Array) -> Any:
        return ml_dtypes.finfo(coarsest(item.dtype, self._precision))

    def _ulps_for(self, info: Any) -> int:
        """16-bit floats are perturbed by only one rounding error, as they have so few digits."""
        return self._ulps if info.bits > 16 else 1


class DoublePrecision:
    """Computes in float64.

    Each result is cast back to its own type, and its float64 form is kept for the next node.
    """

    def __init__(self) -> None:
        self._exact: dict[int, ir.Array] = {}

    def __call__(self, node: ir.Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        if not _can_widen(node, arguments):
            return kernel(arguments)
        overflows = []
        try:
            with np.errstate(over="call", call=lambda *_: overflows.append(True)):
                results = kernel([self._widened(a) if _is_float(a) else a for a in arguments])
        except Error:  # The operator does not take float64.
            return kernel(arguments)
        if overflows:  # The true value is unknown, so use NaN, which matches anything.
            results = [np.where(np.isinf(x), np.nan, x) if _is_float(x) else x for x in results]
        pairs = zip(node.outputs, results, strict=False)
        return [
            self._narrowed(item, v.dtype) if v and _is_float(item) else item for v, item in pairs
        ]

    def _widened(self, item: ir.Array) -> ir.Array:
        return self._exact[id(item)] if id(item) in self._exact else item.astype(ir.FLOAT64)

    def _narrowed(self, exact: ir.Array, dtype: ir.DType) -> ir.Array:
        item = exact.astype(dtype)
        self._exact[id(item)] = exact
        weakref.finalize(item, self._exact.pop, id(item))
        return item


def _rounds(node: ir.Node) -> bool:
    """Whether `node` itself calculates. Nodes in its subgraphs or formula are jittered singly."""
    if getattr(node.op, "reduction", None) in ("add", "mul", "mean"):  # Such a scatter calculates.
        return not node.op.runs_as_formula
    return not (node.op.traits & _NOT_JITTERED or node.op.bodies or node.op.runs_as_formula)


def _can_widen(node: ir.Node, arguments: list[Any]) -> bool:
    """Conversions round on purpose, and kernels of other domains may rely on their types."""
    return (
        ir.is_standard(ir.built_in_class(node.op))
        and node.is_pure
        and not (node.op.bodies or ir.Trait.CONVERSION in node.op.traits)
        and not node.op.quantized_operands(node)
        and all(isinstance(v.type, ir.TensorType) for v in (*node.inputs, *node.outputs) if v)
        and all(each.size <= _MAX_WIDENED for each in arguments if _is_float(each))
    )


def _is_float(item: object) -> bool:
    return isinstance(item, np.ndarray) and item.dtype in ir.FLOATS
