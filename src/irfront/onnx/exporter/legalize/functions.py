"""Turns composites into calls of functions, whose bodies are then legalized as subgraphs."""

from typing import Any

from attrs import frozen

from irfront.ir.composite import Composite, expansion
from irfront.ir.domain import domain_of
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Slot, amend
from irfront.ir.op import Op
from irfront.ir.types import Type
from irfront.onnx.composites import function_domain
from irfront.ops.control.flow import RunBody
from irfront.passes.rewriter.rewriting import Extension, Rewriter
from irfront.passes.rewriter.rules import RuleIndex


@frozen
class FunctionCall(Op):
    """A composite with its formula for the operands of one node."""

    composite: Composite
    body: Graph
    positions: tuple[int, ...]
    """The operands that are inputs of the body. It reads constant ones directly."""
    types: tuple[Type, ...]

    @property
    def domain(self) -> str:  # type: ignore[override]
        return function_domain(self.composite.domain)

    @property
    def op_type(self) -> str:
        return self.composite.op_type

    @property
    def bodies(self) -> dict[str, Graph]:
        return {"body": self.body}

    def infer(self, *inputs: Slot | None) -> tuple[Type, ...]:
        return self.types

    def compute(self, *inputs: Any, run_body: RunBody) -> tuple[Any, ...]:
        return tuple(run_body(self.body, [inputs[k] for k in self.positions]))


def is_runtime_operator(op: Op) -> bool:
    """Whether `op` is one of ONNX Runtime's own, which needs no function."""
    domain = domain_of(type(op))
    return domain is not None and domain.name == "com.microsoft"


def needs_function(op: Op) -> bool:
    """Whether a file has to say what `op` computes."""
    return isinstance(op, Composite) and not is_runtime_operator(op)


def with_function_calls(graph: Graph) -> Graph:
    """`graph` with a `FunctionCall` for each composite that needs one, at any depth."""
    if not any(needs_function(node.op) for node in graph.walk()):
        return graph
    return Rewriter(graph, RuleIndex(()), _Outliner).run()


class _Outliner(Extension):
    def place(self, node: Node[Any]) -> None:
        if needs_function(node.op):
            body = expansion(node)
            positions = tuple(k for k, v in enumerate(node.inputs) if v and v.data is None)
            types = [
                (own or made).type for own, made in zip(node.outputs, body.outputs, strict=True)
            ]
            amend(node, op=FunctionCall(node.op, body, positions, tuple(types)))
