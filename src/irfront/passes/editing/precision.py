"""What fits a narrower type: the nodes that have to stay wide, and the range of constants."""

import ml_dtypes
import numpy as np

from irfront import ir, ops
from irfront.errors import Error, quote

_SURE_MASK = -1e30
_LIKELY_MASK = 1e9


def needing_precision(graph: ir.Graph, narrowed: dict[ir.DType, ir.DType]) -> set[ir.Node]:
    """The sums and normalizations of `graph`, with the arithmetic around them.

    Exporters write a normalization as squares, a mean, an epsilon, a root and a division. Each step
    may leave the range of float16, so all stay wide until the result meets a narrow tensor again.
    """
    nodes: set[ir.Node] = set()
    wide: set[ir.Value] = set()
    for node in graph.nodes:
        floats = [value for value in node.inputs if _dtype(value) in narrowed]
        if (ir.Trait.NORMALIZATION | ir.Trait.ACCUMULATION) in node.op.traits:
            nodes.add(node)
        elif floats and ir.Trait.ACCUMULATION in node.op.traits:
            nodes.update([node, *filter(_grows_fast, filter(None, [floats[0].producer]))])
            wide.update(node.outputs)
        elif _passes_on(node.op):
            is_tiny = any(_vanishes(value, narrowed[value.dtype]) for value in floats)
            if is_tiny or not wide.isdisjoint(floats):
                nodes.add(node)
                if is_tiny or all(v in wide or _is_constant(v) for v in floats):
                    wide.update(filter(None, node.outputs))
    return nodes


def leading_to_softmax(graph: ir.Graph) -> set[ir.Value]:
    """The values that reach a softmax through nothing but elementwise operators and moves."""
    found: set[ir.Value] = set()
    for node in reversed(graph.nodes):
        op = node.op
        passes_on = op.traits & (ir.Trait.ELEMENTWISE | ir.Trait.MOVEMENT)
        if passes_on and not found.isdisjoint(node.outputs):
            found.update(filter(None, node.inputs))
        found.update(
            v for k, v in enumerate(node.inputs) if op.input_role(k) is ir.InputRole.LOGITS
        )
    return found


def _passes_on(op: ir.Op) -> bool:
    return bool(op.traits & (ir.Trait.RESHAPE | ir.Trait.ELEMENTWISE)) or ir.is_a(op, ops.Expand)


def _grows_fast(node: ir.Node) -> bool:
    is_square = ir.is_a(node.op, ops.Mul) and node.inputs[0] is node.inputs[1]
    return is_square or ir.is_a(node.op, ops.Pow, ops.Exp)


def _vanishes(value: ir.Value, dtype: ir.DType) -> bool:
    """Whether `value` is a number, such as an epsilon, that is too small to hold in `dtype`."""
    if value.known is None or value.known.size != 1:
        return False
    return bool(0 < abs(value.known.item()) < float(ml_dtypes.finfo(dtype).smallest_normal))


def _is_constant(value: ir.Value) -> bool:
    return value.data is not None or value.known is not None or value.contents is not None


def _dtype(value: ir.Value | None) -> ir.DType | None:
    return value.dtype if value and isinstance(value.type, ir.TensorType) else None


class DoesNotFit(Error):
    """A constant holds a number beyond the range of its new type."""


class _CastData(ir.LazyData):
    def __init__(self, source: ir.TensorData, dtype: ir.DType) -> None:
        super().__init__(dtype, source.shape)
        self._source = source

    def produce(self) -> ir.Array:
        return _saturated(self._source.peek(), self.dtype)


def converted(
    data: ir.TensorData, dtype: ir.DType, name: str, *, is_bound: bool = False, masks: bool = False
) -> ir.TensorData:
    """`data` in the type `dtype`. External weights are checked, but do not stay in memory.

    Numbers saturate if they stand for infinity: in a bound such as that of a Clip or Slice, near
    the limits of their own type, or as a large penalty in a constant that `masks` a softmax.
    """
    array = data.peek()
    beyond = array[_overflows(array, dtype)]
    if not is_bound and (refused := beyond[~_means_infinity(beyond, masks)]).size:
        raise DoesNotFit(
            f"the constant {quote(name)} holds {refused[0]}, which does not fit in "
            f"{ir.dtype_name(dtype)}"
        )
    result = _CastData(data, dtype)
    return result if isinstance(data, ir.LazyData) else ir.ArrayData(result.produce())


def _overflows(array: ir.Array, dtype: ir.DType) -> ir.Array:
    if dtype in ir.FLOATS:
        with np.errstate(over="ignore"):
            return np.asarray(np.isinf(array.astype(dtype)) & np.isfinite(array))
    low, high = ir.value_range(dtype)
    return np.asarray((array < low) | (array > high))


def _means_infinity(numbers: ir.Array, masks: bool) -> ir.Array:
    if numbers.dtype not in ir.FLOATS:
        return np.zeros(numbers.shape, bool)
    largest, numbers = float(ml_dtypes.finfo(numbers.dtype).max), numbers.astype(np.float64)
    if masks and len(np.unique(numbers)) == 1:
        return (numbers < 0) | (numbers >= _LIKELY_MASK)
    return (numbers <= _SURE_MASK) | (numbers >= 0.99 * largest)


def _saturated(array: ir.Array, dtype: ir.DType) -> ir.Array:
    limits = ml_dtypes.finfo(dtype) if dtype in ir.FLOATS else ml_dtypes.iinfo(dtype)
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    beyond = _overflows(array, dtype)
    result[beyond] = np.where(array[beyond] < 0, limits.min, limits.max)
    return result
