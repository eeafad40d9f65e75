"""Computes each vector of sizes once, directly from the shapes that have them."""

from collections.abc import Hashable

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.passes.rewriter.replacement import derived_origin
from irfront.passes.rewriter.rewriting import Extension, Rewriter

SIZES_FROM_SHAPES = "sizes_from_shapes"
_LONGEST_CHAIN = 64


class ShapeComputations(Extension):
    """Rebuilds each operand that holds sizes, such as the shape of a Reshape, with fewer nodes."""

    def __init__(self, b: Rewriter) -> None:
        super().__init__(b)
        self._by_contents: dict[Hashable, ir.Value] = {}

    def operands(self, node: ir.Node, inputs: tuple[ir.Slot, ...]) -> tuple[ir.Slot, ...]:
        if all(map(_holds_sizes, node.outputs)):
            return inputs
        return tuple(self._shortcut(v) if _holds_sizes(v) else v for v in inputs)

    def _shortcut(self, value: ir.Value) -> ir.Value:
        key = (value.shape, *map(symbolic.simplified, value.as_sizes() or ()))
        if key not in self._by_contents:
            self._by_contents[key] = self._rebuilt(value)
        return self._by_contents[key]

    def _rebuilt(self, value: ir.Value) -> ir.Value:
        if value.producer is None:
            return value
        b = self.b
        checkpoint, origin = b.checkpoint(), b.origin
        b.origin = derived_origin(value.producer.origin, SIZES_FROM_SHAPES)
        try:
            rebuilt = ir.emit_sizes(b, value.as_sizes() or ())
            if rebuilt.shape != value.shape:
                rebuilt = b.emit(ops.Reshape(), rebuilt, ir.emit_sizes(b, value.dims))
            if len(b.nodes_since(checkpoint)) <= _chain_length(value):
                if rebuilt is not value:
                    b.remark(value.producer, SIZES_FROM_SHAPES)
                return rebuilt
        except (NotApplicable, symbolic.SizeOverflow):
            pass
        finally:
            b.origin = origin
        b.rollback(checkpoint)
        return value


def _holds_sizes(value: ir.Value | None) -> bool:
    if value is None or value.contents is None or value.dtype != ir.INT64:
        return False
    return value.as_sizes() is not None


def _chain_length(value: ir.Value) -> int:
    """How many nodes of size arithmetic compute `value` now."""
    chain = [value.producer]
    for node in chain:
        if node is not None and len(chain) < _LONGEST_CHAIN and not ir.is_a(node.op, ops.Shape):
            producers = (v.producer for v in node.inputs if v and v.contents is not None)
            chain += [p for p in dict.fromkeys(producers) if p and p not in chain]
    return len(chain)
