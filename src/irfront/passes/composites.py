"""Opens the composites that hold something which a pass has to reach."""

from collections.abc import Callable

from irfront import ir, ops
from irfront.ops.accelerator import ChannelsLast
from irfront.passes.matching import is_dequantize, is_quantize
from irfront.passes.rewriter.rules import Rule, rule


def expanding(is_wanted: Callable[[ir.Node], bool]) -> Rule:
    """A rule that replaces a composite by its formula if that has a wanted node.

    One that quantizes or dequantizes is always replaced, so that the standard operators show.
    """

    @rule(ir.Op)
    def expand_composite(b: ir.Builder, node: ir.Node) -> list[ir.Value] | None:
        if not node.op.is_composite or isinstance(node.op, ChannelsLast):
            return None
        is_quantizer = is_quantize(node) or is_dequantize(node)
        if is_quantizer or any(map(is_wanted, ir.expansion(node).nodes)):
            return ir.expand(node.op, b, node.inputs, len(node.outputs))
        return None

    return expand_composite


def is_static_quantizer(node: ir.Node) -> bool:
    """Whether `node` quantizes or dequantizes an activation with a constant scale."""
    if not ir.is_a(node.op, ops.QuantizeLinear, ops.DequantizeLinear):
        return False
    x, scale = node.inputs[:2]
    return x.data is None and (scale.data is not None or scale.known is not None)
