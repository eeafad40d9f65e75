"""Some nodes of a graph as a graph of their own, which reads the true values of the rest."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import evolve

from irfront.interpreter import Execution
from irfront.interpreter.feeds import arguments_for
from irfront.ir.builder import Builder
from irfront.ir.graph import Graph, Metadata
from irfront.ir.inlining import Inliner
from irfront.ir.node import Node, Slot, Value
from irfront.ir.types import TensorType
from irfront.passes.editing.extraction import Cutter
from irfront.verification.discontinuities import is_discontinuous
from irfront.verification.trial import Trial


def true_values(graph: Graph, trial: Trial, wanted: Sequence[Value]) -> dict[Value, Any]:
    """What these values hold in the interpreter's run."""
    execution = Execution(graph, arguments_for(graph, trial.feeds), list(wanted), seed=trial.seed)
    return dict(zip(wanted, execution.finish(), strict=True))


def holds_sizes(value: Value) -> bool:
    """Whether the elements of `value` follow from the input sizes."""
    return value.known is not None or value.contents is not None


def jump_results(nodes: Sequence[Node]) -> set[Value]:
    """The results of the discontinuous nodes, after which one rounding error can grow large."""
    results = (value for node in nodes if is_discontinuous(node) for value in node.outputs)
    return {value for value in results if value is not None and not holds_sizes(value)}


class Piece:
    """`nodes` of `whole`. Their results that other nodes read are outputs, and no others.

    So a backend can fuse in the piece what it fuses in the whole. Each of `cuts` is an output too,
    and the nodes after it read its true value from a further input.
    """

    def __init__(
        self,
        whole: Graph,
        nodes: Sequence[Node],
        cuts: Collection[Value],
        trial: Trial,
        *,
        is_static: bool,
    ) -> None:
        """Sizes from outside become constants. With `is_static`, so do the shapes of the inputs."""
        self._whole = whole
        inside = set(nodes)
        read = dict.fromkeys(v for node in nodes for v in node.inputs if v and v.data is None)
        outside = [v for v in read if v.producer not in inside or v in cuts]
        b, cutter = Builder("reproducer"), Cutter(whole)
        b.names.taken.update(value.name for node in nodes for value in node.outputs if value)
        inliner = _PieceInliner(b)
        self._sources: dict[str, Value] = {}
        self.feeds: dict[str, Any] = {}
        for value, item in true_values(whole, trial, outside).items():
            is_weight = value.name in whole.defaults and value.name not in trial.feeds
            if holds_sizes(value) or is_weight:
                inliner.values[value] = b.constant(item, name=value.name)
                continue
            is_fixed = is_static and isinstance(value.type, TensorType)
            type_ = (
                TensorType(item.dtype, item.shape) if is_fixed else cutter.plain_type(value.type)
            )
            name = b.names.fresh(f"true_{value.name}") if value.producer in inside else value.name
            inliner.values[value] = b.input(name, type_)
            self._sources[name], self.feeds[name] = value, item
        inliner.nodes(nodes)
        results = set(whole.outputs)
        outputs = [
            new
            for old, new in inliner.results.items()
            if old in cuts or old in results or not inside.issuperset(whole.users(old))
        ]
        metadata = Metadata(opsets=whole.metadata.opsets, ir_version=whole.metadata.ir_version)
        self.graph = b.finish(outputs, metadata=metadata)

    def feeds_in(self, trial: Trial) -> Mapping[str, Any]:
        """The piece's feeds in another trial of the whole graph."""
        items = true_values(self._whole, trial, list(self._sources.values()))
        return {name: items[value] for name, value in self._sources.items()}


class _PieceInliner(Inliner):
    """Leaves out the nodes' metadata, which may hold the stack traces of a private model."""

    def __init__(self, b: Builder) -> None:
        super().__init__(b)
        self.results: dict[Value, Value] = {}
        self._top = b

    def node(self, node: Node, operands: Sequence[Slot]) -> Sequence[Slot]:
        self.b.origin = evolve(node.origin, doc="", properties=())
        names = [None if value is None else value.name for value in node.outputs]
        results = self.b.emit_many(
            self.op(node.op, operands), *operands, outputs=names, name=node.name
        )
        if self.b is self._top:
            self.results |= {
                old: new for old, new in zip(node.outputs, results, strict=True) if old
            }
        return results


def resized(
    graph: Graph, feeds: Mapping[str, Any], axes: Collection[tuple[str, int]], size: int
) -> tuple[Graph, dict[str, Any]]:
    """`graph` and its feeds with these axes of its inputs cut down to `size`."""
    b, smaller = Builder(graph.name), dict(feeds)
    old = {feeds[name].shape[axis] for name, axis in axes}
    for name, axis in axes:
        smaller[name] = smaller[name].take(range(size), axis)
    inputs = []
    for value in graph.inputs:
        type_ = value.type
        if isinstance(type_, TensorType) and type_.shape is not None:
            pairs = zip(type_.shape, smaller[value.name].shape, strict=True)
            type_ = TensorType(type_.dtype, [n if isinstance(s, int) else s for s, n in pairs])
        inputs.append(b.input(value.name, type_))
    inliner = Inliner(b)
    # A shape that a Reshape or an Expand is given has to shrink along.
    for value in graph.constants:
        if value.known is not None and value.dtype == np.int64 and value.known.ndim == 1:
            shrunk = np.where(np.isin(value.known, list(old)), size, value.known)
            inliner.values[value] = b.constant(shrunk, name=value.name)
    return b.finish(inliner.graph(graph, inputs), metadata=graph.metadata), smaller
