"""Decides which nodes stay wide, from where their values come from and go to."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import partial
from itertools import chain

import ml_dtypes
import numpy as np
from attrs import frozen

from irfront import ir, ops
from irfront.passes.conversion.angles import has_large_angles
from irfront.passes.conversion.constants import fits, numbers_of
from irfront.passes.conversion.dataflow import Dataflow, floats, is_bounded, is_float, truncates
from irfront.passes.conversion.masking import Penalties, masks_of_rankings, zeros_and_ones
from irfront.passes.conversion.operands import is_fixed

_EXACT = ir.Trait.MOVEMENT | ir.Trait.EXACT | ir.Trait.CONVERSION
_DECIDING = (ir.InputRole.POSITION, ir.InputRole.SIZE, ir.InputRole.SCALE)
_MOST_COORDINATES = 4
"""A matrix with no more rows or columns than this holds frequencies or coordinates, not weights."""
_LARGEST_WEIGHT = 64
"""A table with larger numbers holds angles or positions, not embeddings."""


@frozen
class Plan:
    """What stays in its old float type."""

    nodes: Mapping[ir.Node, str]
    """The nodes, each with the reason."""
    values: Set[ir.Value]
    """The values, among them the stand-ins for what enters and leaves a subgraph."""
    narrow_weights: Set[ir.Value]
    """Weights that are stored narrow, although a node that reads them is wide."""
    masks: Set[ir.Value]
    """The constants that shrink, to leave room for the scores."""
    absorbed: Mapping[ir.Node, int]
    """The sums that have to drop the scores at masked places, and where the scores are."""


class Precision:
    """The analysis of a graph whose floats are to become narrower, as `types` says."""

    def __init__(
        self, graph: ir.Graph, types: Mapping[ir.DType, ir.DType], convert_io: bool
    ) -> None:
        self.flow = flow = Dataflow(graph)
        self._types = {old: new for old, new in types.items() if new.itemsize == 2}
        ports = () if convert_io else (*graph.inputs, *graph.outputs)
        self.wide_ports = set(filter(is_float, ports))
        """The float inputs and outputs of the graph that keep their type."""
        self._wide_inputs = self.wide_ports.intersection(graph.inputs)
        fed = (value for value in graph.inputs if value.name not in graph.defaults)
        self._varying = flow.forward(fed, lambda *_: True)
        self._binary = zeros_and_ones(flow)
        self.layers = {node for node in flow.nodes if self._weights(node)}
        """The nodes with a weight matrix. Even a wide one may store it narrow."""
        self.penalties = Penalties(flow, self._types, self._binary, convert_io)
        self._wide_inputs.update(filter(self.penalties.sees_infinity, self.penalties.inputs))
        self.wide_ports |= self._wide_inputs
        # A sequence or an optional cannot be cast, so all of them are wide, or none.
        held = set(filter(_is_container, chain(flow.producers, flow.sources, graph.inputs)))
        self._holding = flow.reading(held) | flow.making(held)
        self._held = held.union(*(flow.sources[v] + flow.targets[v] for v in held))
        self._may_hold_wide = held.isdisjoint((*graph.inputs, *graph.outputs))
        self._reasons: dict[ir.Node, str] = {}
        self._values: set[ir.Value] = set()
        if self._types:
            exact = self._keep_integers()
            self._keep_sums()
            self._keep_rankings()
            self._keep_coordinates()
            self._keep_decisions(exact)

    def plan(self, further: Mapping[ir.Node, str], heavy: Iterable[ir.Node]) -> Plan:
        """What stays wide if the `further` nodes do too, and the weights of the `heavy` ones."""
        flow, penalties = self.flow, self.penalties
        reasons = {**self._reasons, **further}
        values = self._values | self._wide_inputs
        made = flow.making(penalties.values)
        shrinks = penalties.may_shrink and made.isdisjoint(reasons)
        if not shrinks:
            reasons = dict.fromkeys(penalties.nodes, "it holds a mask that cannot shrink") | reasons
            values |= penalties.values
        is_held_wide = self._may_hold_wide and not self._holding.isdisjoint(reasons)
        if is_held_wide:
            reasons = dict.fromkeys(self._holding, "a container cannot be cast") | reasons
        else:
            reasons = {node: why for node, why in reasons.items() if node not in self._holding}
        values |= {value for node in reasons for value in node.outputs if value}
        values = flow.forward(values, lambda *_: False)
        values |= {value for node in reasons for value in node.inputs if flow.sources.get(value)}
        values = values | self._held if is_held_wide else values - self._held
        nodes = {flow.owners.get(node, node): reason for node, reason in reasons.items()}
        owners = ((flow.owners.get(node, node), node) for node in self.layers)
        layers = (node for owner, node in owners if owner in nodes and not is_fixed(owner, {}))
        weights = {value for node in layers for value in self._weights(node)}
        return Plan(
            nodes,
            values,
            weights.difference(*(node.inputs for node in heavy)),
            penalties.constants if shrinks else set(),
            penalties.absorbed if shrinks else {},
        )

    def _keep(self, nodes: Iterable[ir.Node], reason: str) -> None:
        for node in nodes:
            self._reasons.setdefault(node, reason)

    def _keep_integers(self) -> set[ir.Node]:
        """Floats that carry integers stay wide until something bounds them or a layer reads them.

        Returns the nodes that compute from nothing but integers and constants.
        """
        flow = self.flow
        sources = [node for node in flow.nodes if self._makes_integers(node)]
        seeds = [value for node in sources for value in node.outputs if value]
        seeds += filter(self._holds_integers, flow.graph.constants)
        rounded = (node.outputs[0] for node in flow.nodes if ir.Trait.ROUNDING in node.op.traits)
        pure = flow.forward(seeds, self._passes_unmixed)
        mixed = flow.forward([*seeds, *filter(is_float, rounded)], self._passes)
        self._values |= mixed
        copies = flow.forward(pure, lambda n, found: _copies(n) and self._passes(n, found))
        self.wide_ports |= copies.intersection(flow.graph.outputs)
        readers = {n for n in flow.reading(mixed) if not mixed.isdisjoint(floats(n))}
        nodes = chain(sources, readers - self.layers, readers & flow.reading(pure))
        self._keep(nodes, "it computes with an integer, such as a position or a size")
        return flow.making(pure)

    def _keep_sums(self) -> None:
        """Totals stay wide, with their terms, until they meet an ordinary tensor again.

        So does what comes of a tiny epsilon. That covers a normalization that is written out.
        """
        flow = self.flow
        totals = [node for node in flow.nodes if _accumulates(node) and is_float(node.outputs[0])]
        terms = flow.making(value for node in totals for value in floats(node))
        self._keep(totals, "it accumulates")
        self._keep(filter(self._may_grow, terms), "it computes the terms of a sum")
        seeds = [value for node in totals if not is_bounded(node) for value in node.outputs]
        seeds += chain(*map(self._accumulators, flow.carried))
        self._keep_after(seeds, "it reads an accumulated total")
        tiny = [node for node in flow.nodes if self._needs_range(node)]
        self._keep(tiny, "it has a constant that is out of the new type's range")
        seeds = [node.outputs[0] for node in tiny if self._passes(node, set(node.inputs))]
        self._keep_after(seeds, "it follows a constant that is too small for the new type")

    def _keep_after(self, seeds: Iterable[ir.Value], reason: str) -> None:
        values = self.flow.forward(seeds, self._passes_unmixed)
        self._values |= values
        self._keep(filter(floats, self.flow.reading(values) - self.layers), reason)

    def _keep_rankings(self) -> None:
        """A mask before a ReduceMax or the like may come out of it, so it cannot shrink."""
        flow = self.flow
        values, large = masks_of_rankings(flow, self._types, self.penalties.scores, self._binary)
        self._values |= values
        self.wide_ports |= large.intersection(flow.graph.outputs)
        self._keep(flow.reading(values) | flow.making(values), "it holds a mask that cannot shrink")

    def _keep_coordinates(self) -> None:
        """The way from an input to an angle, a grid or an index stays wide, whoever else reads it.

        So does the input, if rounding it would show there. Dividing it by its extent only helps an
        angle: an index or a sampler counts in elements again, and boxes overlap alike at any scale.
        """
        flow = self.flow
        fed = set(filter(is_float, self._varying.intersection(flow.graph.inputs)))
        given = flow.forward(fed, self._passes)
        places, angles = (given & {v for n in flow.nodes for v in f(n)} for f in (_places, _angles))
        path = flow.backward(places | angles, partial(_floats_among, given)) & given
        self._values |= path
        self._keep(flow.making(path), "it computes with a coordinate that an input holds")
        for value in fed.intersection(path):
            if not _is_container(value) and self._needs_digits(value, places, angles):
                self._wide_inputs.add(value)
                self.wide_ports.add(value)

    def _needs_digits(self, source: ir.Value, places: Set[ir.Value], angles: Set[ir.Value]) -> bool:
        """Whether the own numbers of an input become `places` or large `angles`."""
        flow = self.flow
        own = flow.forward([source], lambda n, found: self._passes(n, found) and not _mixes(n))
        layers = (node for node in flow.reading(own) if node in self.layers or _mixes(node))
        # Once it joins what a layer has made of it, it is an activation, and no timestep.
        learned = flow.forward((node.outputs[0] for node in layers), lambda *_: True)
        return not own.isdisjoint(places) or has_large_angles(flow, source, own - learned, angles)

    def _keep_decisions(self, exact: Set[ir.Node]) -> None:
        """What only feeds a decision, a position or the `exact` nodes stays wide, up to a layer."""
        flow = self.flow
        needs = {node: _decisive(node) for node in flow.nodes}
        needs |= {node: floats(node) for node in exact}

        def before(node: ir.Node) -> list[ir.Value]:
            return [] if self._has_weights(node) else floats(node)

        def other_uses(node: ir.Node) -> list[ir.Value]:
            # What a decision looks up, such as the boxes that were picked, is part of it.
            picked = floats(node, ir.InputRole.TABLE) if node.input(1) in self._varying else []
            return [value for value in floats(node) if value not in (*needs[node], *picked)]

        inputs = (value for node in self.layers for value in other_uses(node))
        used = flow.backward([*flow.graph.outputs, *inputs], other_uses)
        wide = flow.backward(chain(*needs.values()), before) - used
        makers = {node for node in flow.making(wide) if before(node) or not floats(node)}
        self._keep(makers - self.layers, "it only feeds a decision or a position")
        self._values |= wide.difference(flow.producers, flow.graph.inputs)
        for node, operands in needs.items():
            positions = floats(node, ir.InputRole.POSITION)
            samples = positions and ir.Trait.ELEMENTWISE not in node.op.traits
            decided = (value for value in (*floats(node), *positions) if value in operands)
            if samples or any(map(self._is_wide, decided)):
                self._keep([node], "it makes a decision or reads a position")

    def _is_wide(self, value: ir.Value) -> bool:
        if value.data is not None:
            return value in self._values and value.data.size > 1
        is_made_wide = self.flow.producers.get(value) in self._reasons
        return is_made_wide or value in self._values or value in self._wide_inputs

    def _passes(self, node: ir.Node, found: Set[ir.Value]) -> bool:
        """Whether the result of `node` needs the range and the digits that `found` need."""
        ends = node in self.layers or is_bounded(node) or not is_float(node.outputs[0])
        return not ends and not found.isdisjoint(floats(node))

    def _passes_unmixed(self, node: ir.Node, found: Set[ir.Value]) -> bool:
        others = (value for value in floats(node) if value not in found)
        is_data = (value in self._varying and value not in self._binary for value in others)
        return self._passes(node, found) and not any(is_data)

    def _accumulators(self, loop: ir.Node) -> Iterator[ir.Value]:
        """The values on each path by which `loop` calculates a carried value from itself."""
        flow = self.flow
        inside = {node for body in loop.op.bodies.values() for node in body.walk()}

        def passes(node: ir.Node, found: Set[ir.Value]) -> bool:
            return (node in inside or flow.owners.get(node) in inside) and self._passes(node, found)

        for state in filter(is_float, flow.carried[loop].values()):
            after = flow.forward([state], passes)
            cycle = after & flow.backward([state], partial(_floats_among, after))
            if any(_accumulates(n) or not n.op.traits & _EXACT for n in flow.making(cycle)):
                yield from cycle

    def _makes_integers(self, node: ir.Node) -> bool:
        """Whether `node` puts integers that may have over 8 bits into floats, or counts in them."""
        y = node.outputs[0]
        if not is_float(y) or y.known is not None or y in self._binary:
            return False
        if floats(node, ir.InputRole.SIZE):
            return True
        if not ir.is_a(node.op, ops.Cast, ops.CastLike):
            return False
        x = node.inputs[0]
        return x.dtype in ir.INTEGERS and x.dtype.itemsize > 1 and x not in self._binary

    def _holds_integers(self, value: ir.Value) -> bool:
        """Whether a constant is a table of whole numbers, some of which the new type rounds."""
        data, dtype = value.data, self._types.get(value.dtype)
        if data is None or dtype is None or value in self.penalties.constants:
            return False
        if data.size < 2 or any(node in self.layers for node in self.flow.readers[value]):
            return False
        array = data.peek()
        if array.flat[-1] != np.rint(array.flat[-1]) or np.abs(array).max() > 2**24:
            return False
        with np.errstate(over="ignore"):
            return bool((array == np.rint(array)).all() and (array.astype(dtype) != array).any())

    def _needs_range(self, node: ir.Node) -> bool:
        """Whether a number such as an epsilon would vanish, or a variance would overflow."""
        found = map(numbers_of, floats(node))
        constants = [(d, self._types[d.dtype]) for d in found if d and d.dtype in self._types]
        if ir.Trait.NORMALIZATION in node.op.traits and not floats(node, ir.InputRole.LOGITS):
            return not all(fits(data, dtype) for data, dtype in constants)
        return ir.Trait.ELEMENTWISE in node.op.traits and any(
            0 < abs(data.peek().item()) < float(ml_dtypes.finfo(dtype).smallest_normal)
            for data, dtype in constants
            if data.size == 1
        )

    def _may_grow(self, node: ir.Node) -> bool:
        """Whether `node` is an unbounded function of one tensor, such as a square or an Exp."""
        is_function = ir.Trait.ELEMENTWISE in node.op.traits and not node.op.traits & _EXACT
        operands = {value for value in floats(node) if not numbers_of(value)}
        return is_function and not is_bounded(node) and len(operands) == 1

    def _weights(self, node: ir.Node) -> list[ir.Value]:
        """The weight matrices of a layer, such as a Conv. No rule makes them wide."""
        if ir.Trait.CONTRACTION not in node.op.traits:
            return []
        return [value for value in node.inputs if value and self._is_matrix(value)]

    def _has_weights(self, node: ir.Node) -> bool:
        """Whether `node` is a layer, or looks up embeddings."""
        tables = (v.data for v in floats(node, ir.InputRole.TABLE) if self._is_matrix(v))
        return node in self.layers or any(
            data is None or np.abs(data.peek()).max() < _LARGEST_WEIGHT for data in tables
        )

    def _is_matrix(self, value: ir.Value) -> bool:
        if value in self._varying or not isinstance(value.type, ir.TensorType):
            return False
        sizes = sorted(size for size in value.shape or () if isinstance(size, int))
        return math.prod(sizes[:-1]) > _MOST_COORDINATES


def _decisive(node: ir.Node) -> list[ir.Value]:
    """The float operands in which a rounding error may select something else."""
    decides = truncates(node) or ir.Trait.DISCONTINUOUS in node.op.traits
    return [*floats(node, *_DECIDING), *(floats(node) if decides else ())]


def _places(node: ir.Node) -> list[ir.Value]:
    """The float operands that `node` takes for indices, coordinates or sizes."""
    if truncates(node):
        return floats(node) if node.outputs[0].dtype in ir.INDICES else []
    return [] if ir.Trait.ELEMENTWISE in node.op.traits else floats(node, *_DECIDING)


def _angles(node: ir.Node) -> list[ir.Value]:
    return floats(node, ir.InputRole.POSITION) if ir.Trait.ELEMENTWISE in node.op.traits else []


def _mixes(node: ir.Node) -> bool:
    """Whether `node` multiplies more than coordinates by a matrix, as a head for boxes does."""
    if ir.is_a(node.op, ops.Conv):
        sizes = (node.inputs[1].shape or ())[1:]
        return math.prod(size for size in sizes if isinstance(size, int)) > _MOST_COORDINATES
    if not ir.is_a(node.op, ops.MatMul, ops.Gemm) or node.inputs[0].data is not None:
        return False
    width = (node.inputs[0].shape or [0])[0 if getattr(node.op, "transA", False) else -1]
    return isinstance(width, int) and width > _MOST_COORDINATES


def _copies(node: ir.Node) -> bool:
    return bool(node.op.traits & (ir.Trait.MOVEMENT | ir.Trait.RESHAPE))


def _accumulates(node: ir.Node) -> bool:
    """A scatter does if it has a reduction."""
    reduces = getattr(node.op, "reduction", "none") != "none"
    return ir.Trait.ACCUMULATION in node.op.traits or (
        reduces and ir.Trait.MOVEMENT in node.op.traits
    )


def _floats_among(values: Set[ir.Value], node: ir.Node) -> list[ir.Value]:
    """The operands that are among `values`, if a result is too."""
    return [] if values.isdisjoint(node.outputs) else [v for v in floats(node) if v in values]


def _is_container(value: ir.Value) -> bool:
    return is_float(value) and not isinstance(value.type, ir.TensorType)
