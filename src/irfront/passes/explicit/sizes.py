"""Computes each tensor of sizes once, from its formulas."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable, quote
from irfront.passes.rewriter.rewriting import Extension, Rewriter
from irfront.passes.rewriter.rules import rule


class SizesOnce(Extension):
    """Rebuilds the nodes that compute sizes, and reuses any value that holds the same sizes."""

    def __init__(self, b: Rewriter) -> None:
        super().__init__(b)
        self._values: dict[Hashable, ir.Value] = {}
        self._latest: tuple[ir.Slot, ...] = ()

    def constant(self, value: ir.Value, *, is_named: bool) -> ir.Value:
        if is_named or value.as_sizes() is None:
            return value
        return self._values.setdefault(_key(value), value)

    def place(self, node: ir.Node) -> tuple[ir.Slot, ...] | None:
        # `emit_sizes` may have given the last result a shorter formula since it was placed.
        self._values.update((_key(value), value) for value in filter(None, self._latest))
        self._latest = ()
        if not node.computes_sizes or _expands_a_constant(node):
            return None
        keys = [value and _key(value) for value in node.outputs]
        earlier = tuple(map(self._values.get, keys))
        if all(map(self.b.is_operand, earlier)):
            return earlier
        results = self.b.keep(node) if self.b.in_rule else self._rebuilt(node)
        self._values.update((key, value) for key, value in zip(keys, results, strict=True) if key)
        self._latest = results
        return results

    def _rebuilt(self, node: ir.Node) -> tuple[ir.Slot, ...]:
        with suppress(NotApplicable):
            if results := self.b.attempt(sizes_from_formulas, node):
                return results
        return self.b.apply_rules(node)


@rule(ir.Op)
def sizes_from_formulas(b: ir.Builder, node: ir.Node) -> list[ir.Value | None]:
    """This drops the floats and booleans that a model may compute its sizes with."""
    return [y and tensor_of(b, sizes_in(y), y.dims, y.dtype) for y in node.outputs]


def tensor_of(
    b: ir.Builder, sizes: Sequence[symbolic.Size], shape: ir.Shape, dtype: ir.DType = ir.INT64
) -> ir.Value:
    """A tensor that holds `sizes`, in row-major order."""
    if symbolic.is_static(sizes) and symbolic.is_static(shape):
        return b.constant(np.array(sizes, dtype).reshape(shape))
    return ir.Term(b, reshaped(b, ir.emit_sizes(b, sizes), shape)).cast(dtype).value


def reshaped(b: ir.Builder, x: ir.Value, shape: ir.Shape) -> ir.Value:
    """`x` in `shape`, by a Reshape that states every size."""
    if x.shape == shape:
        return x
    if x.data is not None and x.known is not None and symbolic.is_static(shape):
        return b.constant(x.known.reshape(shape))
    may_be_empty = not all(symbolic.is_at_most(1, size) for size in shape)
    return b.emit(ops.Reshape(allowzero=may_be_empty), x, ir.emit_sizes(b, shape, near=[x]))


@contextmanager
def attempt(b: ir.Builder) -> Iterator[None]:
    """If the block needs a size that cannot be computed here, undo it and go on."""
    checkpoint = b.checkpoint()
    try:
        yield
    except (NotApplicable, symbolic.SizeOverflow):
        b.rollback(checkpoint)


def sizes_in(operand: ir.Value) -> tuple[symbolic.Size, ...]:
    """The elements of `operand`. Raises `NotApplicable` if they depend on data."""
    sizes = operand.as_sizes()
    if sizes is None:
        raise NotApplicable(f"its input {quote(operand.name)} is known only at run time")
    return sizes


def _key(value: ir.Value) -> Hashable:
    return value.type, *map(symbolic.simplified, sizes_in(value))


def _expands_a_constant(node: ir.Node) -> bool:
    return ir.is_a(node.op, ops.Expand) and node.outputs[0].known is not None
