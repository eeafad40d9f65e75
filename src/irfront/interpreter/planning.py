"""Prepares a graph for running. The plan is made once, and all runs share it."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from attrs import define, evolve

from irfront import ir, symbolic
from irfront.interpreter.bindings import Bindings, own_symbols
from irfront.interpreter.buffers import MIN_REUSED_BYTES
from irfront.interpreter.limits import StatedTensor, limit_tensors, stated_tensors

T = TypeVar("T")

_NOTHING: frozenset[str] = frozenset()


@define(eq=False)
class Step:
    """A node, ready to run."""

    node: ir.Node
    constants: tuple[ir.Array | None, ...] = ()
    """For each input, its array if that is in memory and the same in every run."""
    weights: tuple[int, ...] = ()
    """The positions of the constants that have to be read or computed first."""
    asks_for: frozenset[str] = _NOTHING
    """The keywords that the kernel has to be given."""
    only_output: ir.Value | None = None
    dead: tuple[ir.Value, ...] = ()
    """The values that no later step reads."""
    reusable: tuple[ir.Value, ...] = ()
    """The dead inputs that the kernel could write its result to."""
    needs_inference: bool = False
    """Whether data decide a rank or a size, so that the type rule must see the real operands."""
    symbols: frozenset[str] = _NOTHING
    """The symbols to bind from the shapes of the results, unless they are bound already."""
    known: ir.Array | None = None
    """What the kernel returns, if it was computed when the node was made."""
    formula: ir.Graph | None = None
    """What runs in place of the kernel, for a composite that has none of its own."""


class Pending(NamedTuple):
    """The checks that wait for sizes which depend on data."""

    requirements: Sequence[symbolic.Requirement] = ()
    tensors: Sequence[StatedTensor] = ()

    def check(self, bindings: Bindings) -> "Pending":
        """Make the checks for which `bindings` has the sizes, and return the others."""
        requirements = bindings.check(self.requirements)
        return Pending(requirements, limit_tensors(self.tensors, bindings.sizes))


class Plan:
    """The steps that compute `wanted`, and what their sizes must satisfy."""

    def __init__(self, graph: ir.Graph, wanted: Sequence[ir.Value]) -> None:
        with ir.collector_paused():
            self.steps = [_step(node, dead) for node, dead in schedule(graph, wanted)]
            _note_folded_results(self.steps)
            _note_new_symbols(self.steps, graph)
        _expand_composites(self.steps, graph)
        used = (value for step in self.steps for value in (*step.node.inputs, *step.node.outputs))
        self._checks = Pending(graph.constraints, stated_tensors([*graph.inputs, *used, *wanted]))
        given = {v.type.shape for v in graph.inputs if isinstance(v.type, ir.TensorType)}
        self.needs_sizes = (
            bool(graph.constraints)
            or any(tensor.shape not in given for tensor in self._checks.tensors)
            or any(step.node.op.bodies for step in self.steps)
        )
        """Whether it has to bind symbols as a body: for a check, or for the bodies within it."""
        self._inputs, self._own_symbols = graph.inputs, own_symbols(graph)
        self._last: tuple[object, Bindings, Pending] | None = None

    def bind(self, arguments: Sequence[Any], outer: Bindings | None) -> tuple[Bindings, Pending]:
        """The sizes that `arguments` give the symbols, checked as far as they can be.

        Streams and loops pass the same shapes again and again, so the last answer is remembered.
        """
        types = [(a.dtype, a.shape) for a in arguments if type(a) is np.ndarray]
        key, last = (types, outer and dict(outer.sizes)), self._last
        if last is None or last[0] != key or len(types) < len(arguments):
            bindings = Bindings(outer)
            if outer:
                bindings.forget(self._own_symbols)
            for value, argument in zip(self._inputs, arguments, strict=True):
                bindings.match(value.name, value.type, argument)
            last = key, bindings, self._checks.check(bindings)
            self._last = last if len(types) == len(arguments) else None
        return Bindings(last[1]), last[2]


def schedule(
    graph: ir.Graph, wanted: Sequence[ir.Value]
) -> list[tuple[ir.Node, tuple[ir.Value, ...]]]:
    """The nodes that `wanted` depends on, each with the values that are dead once it has run."""
    nodes = ir.nodes_needed_for(wanted, graph.nodes)
    needed, steps = set(wanted), []
    for node in reversed(nodes):
        dead = []
        for value in node.inputs + node.outputs:
            if value is not None and value.data is None and value not in needed:
                needed.add(value)
                dead.append(value)
        steps.append((node, tuple(dead)))
    return steps[::-1]


def per_graph(make: Callable[[ir.Graph], T]) -> Callable[[ir.Graph], T]:
    """`make`, with each result kept as long as its graph lives. Racing threads may each call it."""
    made: WeakKeyDictionary[ir.Graph, T] = WeakKeyDictionary()

    def get(graph: ir.Graph) -> T:
        if (result := made.get(graph)) is None:
            result = made[graph] = make(graph)
        return result

    return get


_plan_for_outputs = per_graph(lambda graph: Plan(graph, graph.outputs))


def plan_for(graph: ir.Graph, wanted: Sequence[ir.Value]) -> Plan:
    """A plan, which is kept for later runs if it is for the graph's own outputs."""
    return _plan_for_outputs(graph) if wanted is graph.outputs else Plan(graph, wanted)


def _step(node: ir.Node, dead: tuple[ir.Value, ...]) -> Step:
    constants: list[ir.Array | None] = [None] * len(node.inputs)
    weights = []
    for position, value in enumerate(node.inputs):
        if value is None or value.data is None:
            continue
        if isinstance(value.data, ir.LazyData):
            weights.append(position)
        else:
            constants[position] = value.constant
    return Step(
        node,
        tuple(constants),
        tuple(weights),
        _keywords_to_offer(type(node.op)),
        node.outputs[0] if len(node.outputs) == 1 else None,
        dead,
        _reusable(node, dead),
        needs_inference=any(map(_lacks_rank, node.inputs + node.outputs)) and not node.op.bodies,
    )


@ir.per_class
def _keywords_to_offer(cls: type[ir.Op]) -> frozenset[str]:
    return ir.signature(cls).compute_keywords - {"out"}


def _lacks_rank(value: ir.Value | None) -> bool:
    return value is not None and isinstance(value.type, ir.TensorType) and value.type.shape is None


def _reusable(node: ir.Node, dead: tuple[ir.Value, ...]) -> tuple[ir.Value, ...]:
    if "out" not in ir.signature(type(node.op)).compute_keywords:
        return ()
    type_ = node.outputs[0] and node.outputs[0].type
    if not isinstance(type_, ir.TensorType) or type_.shape is None:
        return ()
    if (
        symbolic.is_static(type_.shape)
        and math.prod(type_.shape) * type_.dtype.itemsize < MIN_REUSED_BYTES
    ):
        return ()
    inputs = node.inputs
    if ir.Trait.ELEMENTWISE not in node.op.traits or not ir.is_standard(type(node.op)):
        inputs = tuple(first for first in inputs[:1] if first not in inputs[1:])
    return tuple([v for v in dead if v in inputs and (v.type is type_ or v.type == type_)])


def _note_folded_results(steps: Sequence[Step]) -> None:
    """Reuse the results that kernels computed from constants when the nodes were made."""
    settled: set[ir.Value] = set()
    for step in steps:
        output = step.only_output
        if output is None or output.known is None:
            continue
        if all(value.data is not None or value in settled for value in step.node.inputs if value):
            settled.add(output)
            step.known = output.known


def _expand_composites(steps: Sequence[Step], graph: ir.Graph) -> None:
    composites = [step for step in steps if step.node.op.runs_as_formula]
    if composites:
        with symbolic.using(ir.facts_of(graph)):
            for step in composites:
                step.formula = _without_omitted_outputs(ir.expansion(step.node), step.node)


def _without_omitted_outputs(formula: ir.Graph, node: ir.Node) -> ir.Graph:
    """Put a needed output in the place of each omitted one, which is then not computed."""
    pairs = list(zip(formula.outputs, node.outputs, strict=False))
    used = next(result for result, output in pairs if output)
    return evolve(formula, outputs=tuple(result if output else used for result, output in pairs))


def _note_new_symbols(steps: Sequence[Step], graph: ir.Graph) -> None:
    """Mark the steps whose results have sizes that depend on data."""
    met = _axis_symbols(graph.inputs)
    if ir.all_symbols(graph) <= met:
        return
    for step in steps:
        node = step.node
        if symbols := _symbols(node.outputs) - met:
            step.symbols = symbols
            step.needs_inference |= not (symbols <= _symbols(node.inputs) or node.op.bodies)
            met |= _axis_symbols(node.outputs)


def _symbols(values: Iterable[ir.Value | None]) -> frozenset[str]:
    return _NOTHING.union(*(ir.symbols_in(value.type) for value in values if value))


def _axis_symbols(values: Iterable[ir.Value | None]) -> set[str]:
    """The symbols that are the size of an axis of these tensors, and so can be read off them."""
    shapes = (v.type.shape for v in values if v and isinstance(v.type, ir.TensorType))
    return {
        n.name for shape in shapes for n in shape or () if isinstance(n, symbolic.Dim) and n.name
    }
