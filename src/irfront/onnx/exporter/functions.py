"""Turns operators that ONNX lacks into function calls, whose bodies are legalized as subgraphs."""

from typing import Any

from attrs import frozen

from irfront import ops
from irfront.ir.domain import domain_of
from irfront.ir.dtypes import FLOAT32, FLOAT64, INTEGERS
from irfront.ir.formulas import expansion
from irfront.ir.graph import Graph
from irfront.ir.node import Node, Slot, set_fields
from irfront.ir.op import Op
from irfront.ir.term import Term
from irfront.ir.types import Type
from irfront.onnx.composites import function_domain
from irfront.ops.control.flow import RunBody
from irfront.ops.nn.pooling import GlobalPool
from irfront.ops.windows.bases import Windowed
from irfront.passes.lowering.global_pools import reduced
from irfront.passes.lowering.windows.padding import axes_of
from irfront.passes.lowering.windows.pools import (
    pool_by_slices,
)
from irfront.passes.rewriter.rewriting import Extension, Rewriter
from irfront.passes.rewriter.rules import RuleIndex, formula


@frozen
class FunctionCall(Op):
    """A composite with its formula for the operands of one node."""

    composite: Op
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
    return op.is_composite and not is_runtime_operator(op)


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
            set_fields(node, op=FunctionCall(node.op, body, positions, tuple(types)))


@formula(ops.GlobalAveragePool, ops.GlobalMaxPool)
def integer_global_pool(op: GlobalPool, x: Term) -> Term | None:
    """ONNX's global pools take no integers."""
    return reduced(op, x) if x.dtype in INTEGERS else None


@formula(ops.AveragePool)
def integer_average_pool(op: ops.AveragePool, x: Term) -> list[Term] | None:
    """ONNX's AveragePool takes no integers, and a mean in floats is not exact."""
    if x.dtype not in INTEGERS:
        return None
    x = with_known_rank(op, x)
    if all(a.kernel == a.extent == a.size and a.begin == a.end == 0 for a in axes_of(op, x)):
        return [reduced(ops.GlobalAveragePool(), x)]
    return pool_by_slices(op, x, 1)


@formula(ops.MaxPool)
def integer_max_pool(op: ops.MaxPool, x: Term, *, outputs: int) -> list[Term] | None:
    """The only integers that ONNX's MaxPool takes are bytes."""
    if x.dtype not in INTEGERS or x.dtype.itemsize == 1:
        return None
    x = with_known_rank(op, x)
    return (pool_by_slices if x.dtype.itemsize == 8 else max_pool_in_floats)(op, x, outputs)


def max_pool_in_floats(op: ops.MaxPool, x: Term, outputs: int) -> list[Term]:
    """A pool of integers of up to 32 bits, in a float type that holds them exactly."""
    floats = x.cast(FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
    maxima, *indices = floats.apply_many(op, outputs=outputs)
    return [maxima.cast(x.dtype), *indices]


def with_known_rank(op: Windowed, x: Term) -> Term:
    """`x`, reshaped to the rank that the strides of `op` imply if its own is unknown."""
    if x.value.shape is not None or not op.strides:
        return x
    return x.apply(ops.Reshape(), x.sizes([0] * (2 + len(op.strides))))


INTEGER_POOL_RULES = (integer_global_pool, integer_average_pool, integer_max_pool)
