"""Guesses what else feeds must meet for a graph to run, and to take each branch of each If."""

from collections.abc import Iterator, Mapping, Sequence, Set
from itertools import combinations, islice
from typing import Any, TypeAlias

import numpy as np
from attrs import field, frozen

from irfront import ops
from irfront.ir.domain import is_a, standard_name
from irfront.ir.dtypes import BOOL, INTEGERS, NUMBERS
from irfront.ir.graph import Graph
from irfront.ir.node import Value
from irfront.symbolic.dims import Dim, Size, symbols_of
from irfront.symbolic.facts import Requirement
from irfront.verification.comparison import fits
from irfront.verification.feeds.roles import Role
from irfront.verification.feeds.styles import ORDINARY, Style
from irfront.verification.feeds.thresholds import COMPARISONS

Requirements: TypeAlias = tuple[Requirement, ...]

_MOST_RELATIONS = 4
_MOST_VALUES = 8


@frozen
class Scenario:
    """What stays the same while the sizes and the numbers of the feeds vary."""

    requirements: Requirements = ()
    """What the sizes must meet, besides what the graph itself states."""
    controls: Mapping[str, Any] = field(factory=dict)
    """The feeds of the flags and numbers that choose branches."""
    style: Style = ORDINARY[0]
    """Ordinary numbers that the graph accepts."""

    def joined(self, other: "Scenario") -> "Scenario":
        """The requirements and controls of both."""
        controls = {**self.controls, **other.controls}
        return Scenario((*self.requirements, *other.requirements), controls, self.style)


def hidden_relations(
    graph: Graph, roles: Mapping[Value, Role], batches: Set[str]
) -> list[Requirements]:
    """Alternative guesses at the length of a mask or a table that no type rule ties down.

    A decoder's mask covers the past and the new tokens, but only an index out of range says so.
    """
    values = (value for node in graph.find(ops.Range) for value in node.outputs)
    counted = [size for value in values for size in value.shape or () if _is_over(size, graph)]
    lengths = [Dim(symbol) for symbol in graph.symbols if symbol not in batches]
    likely, possible = list[Requirements](), list[Requirements]()
    for value, role in roles.items():
        length = value.shape[-1] if (role.is_mask or role.is_table) and value.shape else None
        if not isinstance(length, Dim) or not length.name:
            continue
        sums = (a + b for a, b in islice(combinations(lengths, 2), 32))
        for size in dict.fromkeys((*counted, *sums, *lengths[:2])):
            if length.name not in symbols_of(size):
                is_likely = size in counted and len(symbols_of(size)) > 1
                (likely if is_likely else possible).append((Requirement(length, "==", size),))
    return [*likely[:_MOST_RELATIONS], (), *possible[:_MOST_RELATIONS]]


def branch_requirements(graph: Graph) -> Requirements:
    """What subgraphs require of the sizes of the graph's inputs."""
    bodies = (body for node in graph.walk() for body in node.op.bodies.values())
    needs = (need for body in bodies for need in body.constraints)
    return tuple(dict.fromkeys(n for n in needs if n.symbols and n.symbols <= set(graph.symbols)))


def size_choices(graphs: Sequence[Graph]) -> Iterator[list[Scenario]]:
    """For each comparison of sizes, the three ways that it can come out."""
    nodes = (node for graph in graphs for node in graph.walk())
    compared = (node.inputs for node in nodes if standard_name(node.op) in COMPARISONS)
    sides = (zip(a.as_sizes() or (), b.as_sizes() or (), strict=False) for a, b in compared)
    for a, b in dict.fromkeys(pair for pairs in sides for pair in pairs):
        if _is_over(a - b, graphs[0]) and all(isinstance(x, Dim) or x >= 0 for x in (a, b)):
            ways = Requirement(a, "==", b), Requirement(a + 1, "<=", b), Requirement(b + 1, "<=", a)
            yield [Scenario((way,)) for way in ways]


def control_choices(value: Value, thresholds: Sequence[float]) -> list[Scenario]:
    """The values of a small input that may lead to different branches."""
    numbers: Sequence[float] = ()
    if value.dtype == BOOL:
        numbers = (0, 1)
    elif value.dtype in NUMBERS and (thresholds or value.dtype in INTEGERS):
        nearest = thresholds[:_MOST_VALUES]
        numbers = [*nearest, *(x + step for step in (1, -1) for x in nearest), 0, 1]
        numbers = [x for x in dict.fromkeys(numbers) if fits(np.array(x), value.dtype)]
    shape: Any = value.shape
    return [Scenario(controls={value.name: np.full(shape, x).astype(value.dtype)}) for x in numbers]


def has_branches(graph: Graph) -> bool:
    """Whether some feeds may leave nodes of `graph` unused."""
    return any(is_a(node.op, ops.If, ops.Loop) for node in graph.walk())


def _is_over(size: Size, graph: Graph) -> bool:
    """Whether `size` varies, and only with the sizes of the inputs."""
    return isinstance(size, Dim) and size.symbols <= set(graph.symbols)
