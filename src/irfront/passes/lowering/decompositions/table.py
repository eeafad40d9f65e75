"""The decompositions of each domain, in order of precedence.

`lower` tries an operator's rules in this order, and within a module from the top, until one leads
wholly to kept operators. So rules may lead in circles, such as Sub to Add and Neg, and Neg to Sub.
"""

from irfront.ir.builder import Builder
from irfront.ir.composite import Composite, expand
from irfront.ir.domain import domains
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ops.domains import ML, ONNX
from irfront.passes.lowering.decompositions import (
    activations,
    arithmetic,
    attention,
    control,
    convolution,
    cumulative,
    einsum,
    indexing,
    interpolation,
    linear_algebra,
    logic,
    ml,
    normalization,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    shapes,
    signal,
    softmax,
    transcendental,
    unpooling,
)
from irfront.passes.rewriter.rules import Rule, rules_in

_FAMILIES = (
    activations, arithmetic, attention, control, convolution, cumulative, einsum, indexing,
    interpolation, linear_algebra, logic, normalization, pooling, quantization, random, recurrent,
    reductions, resize, sampling, shapes, signal, softmax, transcendental, unpooling,
)  # fmt: skip

ONNX.rules.extend(rules_in(*_FAMILIES))
ML.rules.extend(rules_in(ml))


def built_in_rules() -> tuple[Rule, ...]:
    """The rules of every domain."""
    return tuple(rule for domain in domains() for rule in domain.rules)


def expansion_rules(op: Op) -> list[Rule]:
    """For a composite, a rule that emits its formula. Each is new, so that composites can nest."""

    def emit(b: Builder, node: Node[Composite]) -> list[Value]:
        return expand(node.op, b, node.inputs, len(node.outputs))

    return [Rule(f"expand_{op.op_type}", (type(op),), emit)] if isinstance(op, Composite) else []
