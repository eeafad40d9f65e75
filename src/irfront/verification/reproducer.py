"""A small case on which a backend fails."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import frozen

from irfront.errors import printable
from irfront.interpreter import run
from irfront.ir.graph import Graph
from irfront.ir.printer import format_node
from irfront.onnx.test_case import save_test_case

_LISTED = 8


@frozen(eq=False, repr=False)
class Reproducer:
    """The fewest nodes and the smallest inputs found on which a backend still fails."""

    graph: Graph
    """Its nodes keep their names and origins. It has no other weights, and no metadata."""
    feeds: Mapping[str, Any]
    """What those nodes read in the whole model's run, cut down to smaller sizes."""
    problem: str
    """What the backend does wrong on this case."""

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `model.onnx` and `test_data_set_0/`, with the interpreter's outputs."""
        inputs = [self.feeds[value.name] for value in self.graph.inputs]
        save_test_case(self.graph, inputs, run(self.graph, self.feeds), Path(folder))

    def __str__(self) -> str:
        nodes = self.graph.nodes
        lines = [f"The smallest failing case has {len(nodes):,} node{'s' * (len(nodes) != 1)}"]
        for node in nodes[:_LISTED]:
            lines += [f"{node.label}, {node.origin}", f"  {format_node(node)}"]
        return "\n  ".join([*lines, *map(printable, self.problem.splitlines())])

    def __repr__(self) -> str:
        return f"<Reproducer: {', '.join(node.label for node in self.graph.nodes)[:200]}>"
