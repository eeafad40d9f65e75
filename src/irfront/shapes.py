"""Functions of sizes, for backends, rules and type rules.

A question (`is_equal`, `is_at_most`, `is_divisible`) answers True, False or None for unknown.
Within a type rule, a rule or a condition of `keep`, it takes the graph's requirements into account.
Anywhere else, pass the graph as `graph=`.

A demand (`require_...`) raises `Error` with its `problem` if it cannot hold. Within a type rule or
a rule, one that may or may not hold becomes a requirement of the graph.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from irfront.interpreter import Execution
from irfront.interpreter.feeds import arguments_for
from irfront.ir.graph import Graph, facts_of, require_graphs
from irfront.ir.sizes import emit_sizes
from irfront.ops.type_rules.checks import broadcast_shapes, require_rank
from irfront.symbolic import facts
from irfront.symbolic.dims import Size, ceil_div, evaluate, is_static, maximum, minimum, product
from irfront.symbolic.facts import (
    fresh,
    require_at_most,
    require_divisible,
    require_equal,
)

__all__ = [
    "bind",
    "broadcast_shapes",
    "ceil_div",
    "emit_sizes",
    "evaluate",
    "fresh",
    "is_at_most",
    "is_divisible",
    "is_equal",
    "is_static",
    "maximum",
    "minimum",
    "product",
    "require_at_most",
    "require_divisible",
    "require_equal",
    "require_rank",
]


def bind(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, int]:
    """The number that `feeds` give each of `graph.symbols`. It computes no node.

    Like `run`, it raises `RunError` if the feeds break an input's type or a requirement.
    """
    sizes = Execution(graph, arguments_for(graph, feeds), wanted=()).sizes
    return {name: sizes[name] for name in graph.symbols if name in sizes}


def is_equal(a: Size, b: Size, *, graph: Graph | None = None) -> bool | None:
    """Whether `a == b`."""
    with _knowing(graph):
        return facts.is_equal(a, b)


def is_at_most(a: Size, b: Size, *, graph: Graph | None = None) -> bool | None:
    """Whether `a <= b`."""
    with _knowing(graph):
        return facts.is_at_most(a, b)


def is_divisible(a: Size, b: Size, *, graph: Graph | None = None) -> bool | None:
    """Whether `a % b == 0`. Only 0 is divisible by the constant 0."""
    with _knowing(graph):
        return facts.is_divisible(a, b)


def _knowing(graph: Graph | None) -> AbstractContextManager[None]:
    if graph is None:
        return nullcontext()
    require_graphs(graph)
    return facts.using(facts_of(graph))
