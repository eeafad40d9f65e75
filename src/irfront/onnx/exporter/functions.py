"""Turns operators that ONNX lacks into function calls, whose bodies are legalized as subgraphs."""

from contextlib import suppress
from typing import Any

from attrs import frozen

from irfront import ir
from irfront.errors import NotApplicable
from irfront.onnx.composites import function_body, function_domain, is_integer_pool, needs_function
from irfront.ops.control.flow import RunBody
from irfront.passes.rewriter.rewriting import Extension, Rewriter
from irfront.passes.rewriter.rules import RuleIndex


@frozen
class FunctionCall(ir.Op):
    """An operator that ONNX lacks, with its formula for the operands of one node."""

    callee: ir.Op
    body: ir.Graph
    positions: tuple[int, ...]
    """The operands that are inputs of the body. It reads constant ones directly."""
    types: tuple[ir.Type, ...]

    @property
    def domain(self) -> str:  # type: ignore[override]
        return function_domain(self.callee)

    @property
    def op_type(self) -> str:
        return self.callee.op_type

    @property
    def bodies(self) -> dict[str, ir.Graph]:
        return {"body": self.body}

    def infer(self, *inputs: ir.Slot | None) -> tuple[ir.Type, ...]:
        return self.types

    def compute(self, *inputs: Any, run_body: RunBody) -> tuple[Any, ...]:
        return tuple(run_body(self.body, [inputs[k] for k in self.positions]))


def with_function_calls(graph: ir.Graph) -> ir.Graph:
    """`graph` with a `FunctionCall` for each composite and integer pool, at any depth."""
    if not any(map(_is_outlined, graph.walk())):
        return graph
    return Rewriter(graph, RuleIndex(()), _Outliner).run()


def _is_outlined(node: ir.Node) -> bool:
    return needs_function(node.op) or is_integer_pool(node)


class _Outliner(Extension):
    def place(self, node: ir.Node[Any]) -> None:
        if not _is_outlined(node):
            return
        with suppress(NotApplicable):  # The node stays, and legalization reports it.
            body = function_body(node)
            positions = tuple(k for k, v in enumerate(node.inputs) if v and v.data is None)
            pairs = zip(node.outputs, body.outputs, strict=True)
            types = tuple((own or made).type for own, made in pairs)
            ir.set_fields(node, op=FunctionCall(node.op, body, positions, types))
