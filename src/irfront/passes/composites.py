"""Opens the composites that hold something which a pass has to reach."""

from collections.abc import Callable

from irfront import ops
from irfront.ir.builder import Builder
from irfront.ir.domain import is_a
from irfront.ir.formulas import expand, expansion
from irfront.ir.node import Node, Value
from irfront.ir.op import Op
from irfront.ops.accelerator import ChannelsLast
from irfront.passes.rewriter.rules import Rule, rule

_ALIASES = (ops.microsoft.QuantizeLinear, ops.microsoft.DequantizeLinear)


def expanding(is_wanted: Callable[[Node], bool]) -> Rule:
    """A rule that replaces a composite by its formula if that has a wanted node.

    ONNX Runtime's QuantizeLinear and DequantizeLinear always become the standard ones.
    """

    @rule(Op)
    def expand_composite(b: Builder, node: Node) -> list[Value] | None:
        if not node.op.is_composite or isinstance(node.op, ChannelsLast):
            return None
        if is_a(node.op, *_ALIASES) or any(map(is_wanted, expansion(node).nodes)):
            return expand(node.op, b, node.inputs, len(node.outputs))
        return None

    return expand_composite


def is_static_quantizer(node: Node) -> bool:
    """Whether `node` quantizes or dequantizes an activation with a constant scale."""
    if not is_a(node.op, ops.QuantizeLinear, ops.DequantizeLinear):
        return False
    x, scale = node.inputs[:2]
    return x.data is None and (scale.data is not None or scale.known is not None)
