"""What all runs of one graph share. It is worked out once, and never changes afterwards."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar
from weakref import WeakKeyDictionary

from attrs import define, evolve

from irfront.interpreter.buffers import SMALLEST_SPARE
from irfront.interpreter.size_arithmetic import SizeTensor, axis_symbols, stated_results
from irfront.ir.collector import collector_paused
from irfront.ir.composite import Composite, expansion
from irfront.ir.data import LazyData
from irfront.ir.domain import is_standard
from irfront.ir.dtypes import Array
from irfront.ir.fields import per_class
from irfront.ir.graph import Graph, facts_of, nodes_needed_for
from irfront.ir.node import Node, Slot, Value
from irfront.ir.op import Op, signature
from irfront.ir.traits import Trait
from irfront.ir.types import TensorType, sizes_in, symbols_in
from irfront.symbolic.dims import Dim, is_static
from irfront.symbolic.facts import using

T = TypeVar("T")

_NOTHING: frozenset[str] = frozenset()


@define(eq=False)
class Step:
    """A node, ready to run."""

    node: Node
    inputs: tuple[Slot, ...]
    """The values to read: those of the node, or earlier ones that hold the same sizes."""
    constants: tuple[Array | None, ...] = ()
    """For each input, its array if that is in memory and the same in every run."""
    weights: tuple[int, ...] = ()
    """The positions of the constants that have to be read or computed first."""
    asks_for: frozenset[str] = _NOTHING
    """The keywords that the kernel has to be given."""
    only_output: Value | None = None
    dead: tuple[Value, ...] = ()
    """The values that no later step reads."""
    spares: tuple[Value, ...] = ()
    """The dead inputs that the kernel could write its result to."""
    is_unchecked: bool = False
    """Whether a rank is unknown, so that the type rule could not check all of the node."""
    symbols: frozenset[str] = _NOTHING
    """The symbols to read off the results, unless the run has met them."""
    known: Array | None = None
    """What the kernel returns, if that need not be computed again."""
    sizes: SizeTensor | None = None
    """What is evaluated in place of the kernel."""
    formula: Graph | None = None
    """What runs in place of the kernel, for a composite that has none of its own."""


class Plan:
    """The steps that compute `wanted`.

    With `every_node`, nothing that only a type rule knows is used, so that a run is a check on
    those rules. Otherwise arithmetic on sizes is left out, and its results come from the types.
    """

    def __init__(self, graph: Graph, wanted: Sequence[Value], *, every_node: bool) -> None:
        with collector_paused():
            nodes = nodes_needed_for(wanted, graph.nodes)
            if every_node:
                self.steps = [_step(node, node.inputs, {}) for node in nodes]
                _note_folded_results(self.steps)
            else:
                self.steps = _without_size_arithmetic(graph, nodes, wanted)
            deaths = _deaths([(*step.inputs, *step.node.outputs) for step in self.steps], wanted)
            for step, dead in zip(self.steps, deaths, strict=True):
                step.dead, step.spares = dead, _spares(step, dead)
        _expand_composites(self.steps, graph)
        follows_sizes = _follows_sizes(graph) or any(step.sizes for step in self.steps)
        if follows_sizes:
            _note_new_symbols(self.steps, graph)
        self.needs_sizes = follows_sizes or bool(graph.requirements)


def schedule(graph: Graph, wanted: Sequence[Value]) -> list[tuple[Node, tuple[Value, ...]]]:
    """The nodes that `wanted` depends on, each with the values that are dead once it has run."""
    nodes = nodes_needed_for(wanted, graph.nodes)
    deaths = _deaths([node.inputs + node.outputs for node in nodes], wanted)
    return list(zip(nodes, deaths, strict=True))


def per_graph(make: Callable[[Graph], T]) -> Callable[[Graph], T]:
    """`make`, with each result kept as long as its graph lives. Racing threads may each call it."""
    made: WeakKeyDictionary[Graph, T] = WeakKeyDictionary()

    def get(graph: Graph) -> T:
        if (result := made.get(graph)) is None:
            result = made[graph] = make(graph)
        return result

    return get


_plans_for_outputs = per_graph(lambda _: dict[bool, Plan]())


def plan_for(graph: Graph, wanted: Sequence[Value], *, every_node: bool) -> Plan:
    """A plan, which is kept for later runs if it is for the graph's own outputs."""
    if wanted is not graph.outputs:  # The types may rest on a check that only the rest makes.
        return Plan(graph, wanted, every_node=True)
    plans = _plans_for_outputs(graph)
    if every_node not in plans:
        plans[every_node] = Plan(graph, wanted, every_node=every_node)
    return plans[every_node]


def _step(node: Node, inputs: Sequence[Value | None], known: Mapping[Slot, Array]) -> Step:
    """`known` has the results of the nodes that the plan leaves out."""
    constants: list[Array | None] = [None] * len(inputs)
    weights = []
    for position, value in enumerate(inputs):
        if value is None or value.data is None:
            constants[position] = known.get(value)
        elif isinstance(value.data, LazyData):
            weights.append(position)
        else:
            constants[position] = value.constant
    return Step(
        node,
        tuple([None if value in known else value for value in inputs] if known else inputs),
        tuple(constants),
        tuple(weights),
        _keywords_to_offer(type(node.op)),
        node.outputs[0] if len(node.outputs) == 1 else None,
        is_unchecked=any(map(_lacks_rank, node.inputs + node.outputs)) and not node.op.bodies,
    )


@per_class
def _keywords_to_offer(cls: type[Op]) -> frozenset[str]:
    return signature(cls).compute_keywords - {"out"}


def _without_size_arithmetic(
    graph: Graph, nodes: list[Node], wanted: Sequence[Value]
) -> list[Step]:
    """A step for each node, except those whose result is stated and needs no step to be read."""
    stated = stated_results(graph.inputs, nodes)
    if not stated:
        return [_step(node, node.inputs, {}) for node in nodes]
    known = {v: result for v, result in stated.items() if not isinstance(result, SizeTensor)}
    first: dict[SizeTensor, Value] = {}
    twins = {v: first.setdefault(r, v) for v, r in stated.items() if isinstance(r, SizeTensor)}
    steps, read = [], set[Value | None](wanted)
    for node in reversed(nodes):
        value = node.outputs[0]
        if (result := stated.get(value)) is None:
            steps.append(_step(node, [twins.get(v, v) for v in node.inputs], known))
            read.update(steps[-1].inputs)
        elif value in read and isinstance(result, SizeTensor):
            steps.append(Step(node, (), only_output=value, sizes=result))
        elif value in read:
            steps.append(Step(node, (), only_output=value, known=known[value]))
    return steps[::-1]


def _deaths(
    uses: list[tuple[Value | None, ...]], wanted: Sequence[Value]
) -> list[tuple[Value, ...]]:
    """For each group of values, those that are computed, not wanted, and in no later group."""
    needed = set(wanted)
    deaths = []
    for values in reversed(uses):
        dead = []
        for value in values:
            if value is not None and value.data is None and value not in needed:
                needed.add(value)
                dead.append(value)
        deaths.append(tuple(dead))
    return deaths[::-1]


def _lacks_rank(value: Value | None) -> bool:
    return value is not None and isinstance(value.type, TensorType) and value.type.shape is None


def _spares(step: Step, dead: tuple[Value, ...]) -> tuple[Value, ...]:
    node = step.node
    if "out" not in signature(type(node.op)).compute_keywords:
        return ()
    type_ = node.outputs[0] and node.outputs[0].type
    if not isinstance(type_, TensorType) or type_.shape is None:
        return ()
    if is_static(type_.shape) and math.prod(type_.shape) * type_.dtype.itemsize < SMALLEST_SPARE:
        return ()
    inputs = step.inputs
    if Trait.ELEMENTWISE not in node.op.traits or not is_standard(type(node.op)):
        inputs = tuple(first for first in inputs[:1] if first not in inputs[1:])
    return tuple([v for v in dead if v in inputs and (v.type is type_ or v.type == type_)])


def _note_folded_results(steps: Sequence[Step]) -> None:
    """Those that a kernel computed from constants when the node was made."""
    settled: set[Value] = set()
    for step in steps:
        output = step.only_output
        if output is None or output.known is None:
            continue
        if all(value.data is not None or value in settled for value in step.node.inputs if value):
            settled.add(output)
            step.known = output.known


def _expand_composites(steps: Sequence[Step], graph: Graph) -> None:
    composites = [step for step in steps if type(step.node.op).compute is Composite.compute]
    if composites:
        with using(facts_of(graph)):
            for step in composites:
                step.formula = _without_omitted_outputs(expansion(step.node), step.node)


def _without_omitted_outputs(formula: Graph, node: Node) -> Graph:
    """An output that the node omits repeats one that it has, so that it costs nothing."""
    pairs = list(zip(formula.outputs, node.outputs, strict=False))
    used = next(result for result, output in pairs if output)
    return evolve(formula, outputs=tuple(result if output else used for result, output in pairs))


def _note_new_symbols(steps: Sequence[Step], graph: Graph) -> None:
    met = axis_symbols(graph.inputs)
    for step in steps:
        types = (value.type for value in step.node.outputs if value)
        step.symbols = _NOTHING.union(*map(symbols_in, types)) - met
        if step.symbols:
            met |= axis_symbols(step.node.outputs)


def _follows_sizes(graph: Graph) -> bool:
    """Whether a condition waits for sizes, or a loop does: one that never runs needs them."""
    sizes = (size for value in graph.inputs for size in sizes_in(value.type))
    given = {size.name for size in sizes if isinstance(size, Dim)}
    return (
        bool(graph.assumptions)
        or any(not requirement.symbols <= given for requirement in graph.requirements)
        or any(node.op.bodies for node in graph.nodes)
    )
