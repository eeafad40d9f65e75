"""A way to watch or alter a run, node by node."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from irfront.ir.graph import Graph
from irfront.ir.node import Node

Kernel: TypeAlias = Callable[[list[Any]], list[Any]]
"""From the arguments of a node to its results."""


class Hook(Protocol):
    """Takes part in every node of a run, also in subgraphs and the formulas of composites.

    Such a run overwrites no array, and keeps no weight that it had to read from a file.
    """

    def compute(self, node: Node, arguments: list[Any], kernel: Kernel) -> list[Any]:
        """The results of `node`, usually `kernel(arguments)`."""

    def enter(self, body: Graph, arguments: Sequence[Any]) -> Sequence[Any]:
        """The arguments that a subgraph runs on, usually `arguments`."""
