"""A small case on which a backend or a rewrite fails."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import frozen

from irfront import ir
from irfront.errors import printable, quote
from irfront.interpreter import run
from irfront.onnx.test_case import save_test_case

_LISTED = 8


@frozen(eq=False, repr=False)
class Reproducer:
    """The fewest nodes and the smallest inputs found on which a backend or a rewrite fails."""

    graph: ir.Graph
    """Its nodes and values keep their names. It has no doc strings or metadata."""
    feeds: Mapping[str, Any]
    """The feeds on which the backend fails."""
    problem: str
    """What the backend does wrong on this case."""
    private: tuple[str, ...] = ()
    """The names of the weights, feeds and attributes that still hold the original numbers, because
    seeded ones did not show the fault. If it is empty, the case holds only seeded numbers."""
    after: ir.Graph | None = None
    """For a changed region that `verify` found wrong: what `graph` has become."""

    def save(self, folder: str | os.PathLike[str], *, for_onnxruntime: bool = False) -> None:
        """Write `model.onnx` and `test_data_set_0/`, with the interpreter's outputs.

        If there is an `after`, it becomes `after.onnx`. The rewrites for ONNX Runtime could hide
        the fault, so ask for them only if the backend ran what `to_onnx` gives.
        """
        inputs = [self.feeds[value.name] for value in self.graph.inputs]
        outputs = run(self.graph, self.feeds)
        save_test_case(
            self.graph, inputs, outputs, Path(folder), self.after, for_onnxruntime=for_onnxruntime
        )

    def __str__(self) -> str:
        nodes = self.graph.nodes
        lines = [f"The smallest failing case has {len(nodes):,} node{'s' * (len(nodes) != 1)}"]
        for node in nodes[:_LISTED]:
            lines += [f"{node.label}, {node.origin}", f"  {ir.format_node(node)}"]
        if self.after:
            lines += ["It became", *(f"  {ir.format_node(n)}" for n in self.after.nodes[:_LISTED])]
        lines += map(printable, self.problem.splitlines())
        if not self.private:
            return "\n  ".join([*lines, "It holds seeded numbers, not your weights or feeds"])
        names = ", ".join(map(quote, self.private[:_LISTED]))
        more = f" and {len(self.private) - _LISTED:,} more" if self.private[_LISTED:] else ""
        held = f"It holds your own numbers in {names}{more}: seeded ones did not show the fault"
        return "\n  ".join([*lines, held])

    def __repr__(self) -> str:
        return f"<Reproducer: {', '.join(node.label for node in self.graph.nodes)[:200]}>"
