"""Replaces a node whose inputs are all constant by its results."""

import math
from collections.abc import Container, Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from irfront import ir, ops, symbolic
from irfront.errors import Error, NotApplicable, RunError
from irfront.interpreter.planning import per_graph
from irfront.ops.bases import Movement
from irfront.ops.kernels.conversion import bit_width
from irfront.passes.matching import is_dequantize
from irfront.passes.rewriter.remarks import is_recording
from irfront.passes.rewriter.rules import Rule

if TYPE_CHECKING:
    from irfront.passes.rewriter.rewriting import Rewriter

_GROWTH_IN_SIMPLIFY = 2**10
_GROWTH_IN_RULE = 2**14
_EAGER_BYTES = 2**24
"""A result that is larger than this, and than its inputs, is computed only when it is read."""
_MOST_GROWTH = 2**30
"""No fold makes a result that is larger than this and many times its inputs."""
_MOST_STEPS = 100
"""How many kernel calls reading one lazily folded tensor may take."""


class FoldedData(ir.LazyData):
    """One result of an op on constants, computed when it is read."""

    def __init__(self, node: ir.Node, index: int, sources: Sequence[ir.TensorData | None]) -> None:
        output: Any = node.outputs[index]
        super().__init__(output.dtype, output.shape)
        self._op = node.op
        self._label = node.label
        self._outputs = len(node.outputs)
        self._index = index
        self._sources = sources
        self.steps: int = _steps(sources)

    def produce(self) -> ir.Array:
        try:
            return _compute(self._op, self._sources, self._outputs)[self._index]
        except Error as error:
            raise RunError(f"folding {self._label} failed: {error}") from None


class Folding(Enum):
    """Why a node would be folded. That decides how much larger the weights may become."""

    SIMPLIFY = auto()
    """To save a node. The file must not grow, and quantized weights stay quantized."""
    IN_RULE = auto()
    """A rule has just emitted it. Weights may be widened to float32, but stay quantized."""
    LOWER = auto()
    """The backend lacks it. A composite with quantized weights is better decomposed."""
    LAST_RESORT = auto()
    """The backend lacks it, and no decomposition applies."""


def may_fold(b: "Rewriter", node: ir.Node, purpose: Folding) -> bool:
    """Whether `node` is to be replaced by its results."""
    if not _is_constant(node):
        return False
    if purpose is Folding.LAST_RESORT:
        return True
    if purpose is Folding.LOWER:
        is_blocked = ir.is_a(node.op, ops.DequantizeLinear) and node.op.block_size
        return not ((is_blocked and b.in_rule) or _holds_dequantizer(node))
    if _dequantizes(node):  # However small they are, backends match such nodes as patterns.
        return False
    if purpose is Folding.IN_RULE:
        return _growth(node) <= _bytes(node.inputs) + _GROWTH_IN_RULE
    # A weight that another node reads too stays in the file, beside the result.
    shared = [v for v in set(node.inputs) if v and v.data is not None and b.is_shared(v)]
    if _is_known(node) or _growth(node) + _bytes(shared) <= _GROWTH_IN_SIMPLIFY:
        return True
    return bool(shared) and all(v.name in _folded_together(b.graph) for v in node.outputs if v)


@per_graph
def _folded_together(graph: ir.Graph) -> set[str]:
    """The results of each group of constant nodes that shares weights, and shrinks as a whole.

    In `w / norm(w)`, neither node frees `w` by itself.
    """
    foldable: set[ir.Node] = set()
    for node in graph.nodes:
        if _is_constant(node, foldable) and not _dequantizes(node):
            is_static = all(symbolic.is_static(v.shape) for v in node.outputs if v)
            if is_static and _growth(node) <= _GROWTH_IN_SIMPLIFY:
                foldable.add(node)
    names: set[str] = set()
    ungrouped, outputs = set(foldable), set(graph.outputs)
    while ungrouped:
        group, values = [ungrouped.pop()], set[ir.Value]()
        for node in group:
            for value in filter(None, (*node.inputs, *node.outputs)):
                if value.known is None and value not in values:
                    values.add(value)
                    neighbors = ungrouped.intersection((value.producer, *graph.users(value)))
                    ungrouped -= neighbors
                    group += neighbors
        left = [v for v in values if v in outputs or not foldable.issuperset(graph.users(v))]
        weights = [value for value in values if value.data is not None]
        if _bytes(left) - _bytes(weights) <= _GROWTH_IN_SIMPLIFY:
            names.update(value.name for node in group for value in node.outputs if value)
    return names


def folding_rule(purpose: Folding) -> Rule:
    """The rule `fold_constants`, which folds what `may_fold` allows for this purpose."""

    def fold_constants(b: "Rewriter", node: ir.Node) -> list[ir.Value | None] | None:
        if may_fold(b, node, purpose):
            return _fold(b, node)
        if is_recording():
            raise NotApplicable(
                "quantized weights stay quantized" if _dequantizes(node) else "the file would grow"
            )
        return None

    return Rule("fold_constants", (ir.Op,), fold_constants, may_apply=_is_constant)


def _is_constant(node: ir.Node, folded: Container[ir.Node | None] = ()) -> bool:
    """Whether the results of `node` are the same in every run, and can be computed now."""
    unknown = (v for v in node.inputs if v is not None and v.data is None and v.known is None)
    return _is_known(node) or (
        all(value.producer in folded for value in unknown)
        and all(v is None or isinstance(v.type, ir.TensorType) for v in node.outputs)
        and not node.op.bodies
        and node.is_pure
    )


FOLD = folding_rule(Folding.LAST_RESORT)


def _growth(node: ir.Node) -> int:
    """How many more bytes the results of a constant node take than its inputs."""
    return _bytes(node.outputs) - _bytes(list(dict.fromkeys(node.inputs)))


def _dequantizes(node: ir.Node) -> bool:
    """Whether folding `node` would replace quantized weights by wider numbers."""
    while ir.is_a(node.op, Movement) and node.inputs[0].producer:
        node = node.inputs[0].producer
    if ir.is_a(node.op, ops.Cast) and (codes := node.inputs[0]).known is None:
        return codes.dtype != ir.BOOL and bit_width(codes.dtype) < min(bit_width(node.op.to), 9)
    return is_dequantize(node)


def _holds_dequantizer(node: ir.Node) -> bool:
    """Whether `node` is a composite that dequantizes, alone or to multiply by packed weights."""
    if not node.op.is_composite:
        return False
    has_bytes = any(value and value.dtype == ir.UINT8 for value in node.inputs)
    return is_dequantize(node) or (has_bytes and ir.Trait.CONTRACTION in node.op.traits)


def _fold(b: ir.Builder, node: ir.Node) -> list[ir.Value | None]:
    """The outputs of a constant node, as constants. External weights stay unread."""
    if _is_known(node):
        return [None if data is None else b.constant(data) for data in map(_data, node.outputs)]
    sources = [_data(value) for value in node.inputs]
    if _growth(node) > max(_MOST_GROWTH, 64 * _bytes(node.inputs)):
        raise NotApplicable("its constant result is too large to fold")
    arrays = (source.peek() for source in sources if source is not None)
    if ir.is_a(node.op, ops.StringConcat) and any(map(ir.has_long_text, arrays)):
        raise NotApplicable("its strings are too long to fold")
    if any(isinstance(source, ir.LazyData) for source in sources) or _growth(node) > _EAGER_BYTES:
        if _steps(sources) > _MOST_STEPS or not all(
            not v or symbolic.is_static(v.shape) for v in node.outputs
        ):
            raise NotApplicable("it cannot be folded without reading external weights")
        return [v and b.constant(FoldedData(node, k, sources)) for k, v in enumerate(node.outputs)]
    try:
        if not all(not v or symbolic.is_static(v.shape) for v in node.outputs):
            # The node kept its old types if its inputs became constants that it cannot take.
            ir.infer_types(node.op, node.inputs, len(node.outputs))
        results = _compute(node.op, sources, len(node.outputs))
    except Error as error:
        raise NotApplicable(f"it fails on its constant inputs: {error}") from None
    return [v and b.constant(ir.ArrayData(r)) for v, r in zip(node.outputs, results, strict=False)]


def _compute(op: ir.Op, sources: Sequence[ir.TensorData | None], outputs: int) -> list[ir.Array]:
    try:
        with np.errstate(all="ignore"):
            arguments = [None if source is None else source.peek() for source in sources]
            results = ir.call_kernel(op, arguments, outputs=outputs)[:outputs]
            return [np.asarray(result, order="C") for result in results]
    except MemoryError as error:
        raise Error(f"out of memory: {error}") from None


def _data(value: ir.Value | None) -> ir.TensorData | None:
    if value is None or value.known is None:
        return None if value is None else value.data
    return ir.ArrayData(value.known)


def _is_known(node: ir.Node) -> bool:
    return all(value is None or value.known is not None for value in node.outputs)


def _steps(sources: Sequence[ir.TensorData | None]) -> int:
    return 1 + sum(source.steps for source in sources if isinstance(source, FoldedData))


def _bytes(values: Sequence[ir.Value | None]) -> int:
    tensors = [v for v in values if v is not None and isinstance(v.type, ir.TensorType)]
    return sum(
        math.prod(v.shape) * v.dtype.itemsize for v in tensors if symbolic.is_static(v.shape)
    )
