"""What all runs of one graph share. It is worked out once, and never changes afterwards."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from attrs import define

from irfront.interpreter.bindings import own_symbols
from irfront.ir.collector import collector_paused
from irfront.ir.composite import Composite, expansion
from irfront.ir.data import LazyData
from irfront.ir.domain import is_standard
from irfront.ir.dtypes import Array
from irfront.ir.graph import Graph, facts_of, nodes_needed_for
from irfront.ir.node import Node, Value
from irfront.ir.op import signature
from irfront.ir.traits import Trait
from irfront.ir.types import TensorType, sizes_in, symbols_in
from irfront.symbolic.dims import Dim
from irfront.symbolic.facts import using

T = TypeVar("T")

_NOTHING: frozenset[str] = frozenset()


@define(eq=False)
class Step:
    """A node, ready to run."""

    node: Node
    constants: tuple[Array | None, ...]
    """For each input, its array if it is a constant in memory."""
    reads_weights: bool
    """Whether some other constant has to be read or computed first."""
    asks_for: frozenset[str]
    """The keywords that the kernel has to be given."""
    only_output: Value | None
    dead: tuple[Value, ...]
    """The values that no later step reads."""
    spares: tuple[Value, ...]
    """The dead inputs that the kernel could write its result to."""
    is_unchecked: bool
    """Whether a rank is unknown, so that the type rule could not check all of the node."""
    symbols: frozenset[str] = _NOTHING
    """The symbols to read off the results, unless the run has met them."""
    known: Any = None
    """What the kernel returns, if it was applied to constants when the node was made."""
    formula: Graph | None = None
    """What runs in place of the kernel, for a composite that has none of its own."""


class Plan:
    """The steps that compute `wanted`."""

    def __init__(self, graph: Graph, wanted: Sequence[Value]) -> None:
        with collector_paused():
            self.steps = [_step(node, dead) for node, dead in schedule(graph, wanted)]
        _note_known_results(self.steps)
        _expand_composites(self.steps, graph)
        follows_sizes = _follows_sizes(graph)
        if follows_sizes:
            for step in self.steps:
                types = (value.type for value in step.node.outputs if value)
                step.symbols = _NOTHING.union(*map(symbols_in, types))
        self.needs_sizes = follows_sizes or bool(graph.requirements)


def schedule(graph: Graph, wanted: Sequence[Value]) -> list[tuple[Node, tuple[Value, ...]]]:
    """The nodes that `wanted` depends on, each with the values that are dead once it has run."""
    needed = set(wanted)
    plan = []
    for node in reversed(nodes_needed_for(wanted, graph.nodes)):
        dead = []
        for value in node.inputs + node.outputs:
            if value is not None and value.data is None and value not in needed:
                needed.add(value)
                dead.append(value)
        plan.append((node, tuple(dead)))
    return plan[::-1]


def per_graph(make: Callable[[Graph], T]) -> Callable[[Graph], T]:
    """`make`, with each result kept as long as its graph lives. Racing threads may each call it."""
    made: WeakKeyDictionary[Graph, T] = WeakKeyDictionary()

    def get(graph: Graph) -> T:
        if (result := made.get(graph)) is None:
            result = made[graph] = make(graph)
        return result

    return get


plan_for_outputs = per_graph(lambda graph: Plan(graph, graph.outputs))
symbols_of_body = per_graph(own_symbols)


def _step(node: Node, dead: tuple[Value, ...]) -> Step:
    keywords = signature(type(node.op)).compute_keywords
    return Step(
        node,
        tuple(
            [v.constant if v and not isinstance(v.data, LazyData) else None for v in node.inputs]
        ),
        any(value and isinstance(value.data, LazyData) for value in node.inputs),
        keywords - {"out"} or _NOTHING,
        node.outputs[0] if len(node.outputs) == 1 else None,
        dead,
        _spares(node, dead) if "out" in keywords else (),
        any(map(_lacks_rank, node.inputs + node.outputs)) and not node.op.bodies,
    )


def _lacks_rank(value: Value | None) -> bool:
    return value is not None and isinstance(value.type, TensorType) and value.type.shape is None


def _spares(node: Node, dead: tuple[Value, ...]) -> tuple[Value, ...]:
    type_ = node.outputs[0] and node.outputs[0].type
    if not isinstance(type_, TensorType) or type_.shape is None:
        return ()
    inputs = node.inputs
    if Trait.ELEMENTWISE not in type(node.op).traits or not is_standard(type(node.op)):
        inputs = tuple(first for first in inputs[:1] if first not in inputs[1:])
    return tuple([v for v in dead if v in inputs and (v.type is type_ or v.type == type_)])


def _note_known_results(steps: Sequence[Step]) -> None:
    """What only a type rule knows is left unused, so that a run stays a check on those rules."""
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
                step.formula = expansion(step.node)


def _follows_sizes(graph: Graph) -> bool:
    """Whether a condition waits for sizes, or a loop does: one that never runs needs them."""
    sizes = (size for value in graph.inputs for size in sizes_in(value.type))
    given = {size.name for size in sizes if isinstance(size, Dim)}
    return (
        bool(graph.assumptions)
        or any(not requirement.symbols <= given for requirement in graph.requirements)
        or any(node.op.bodies for node in graph.nodes)
    )
