"""Attention heads, which lie in the last axis or in one of their own: shapes, arrays and terms."""

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.ops.type_rules.checks import require_rank


def head_shape(x: ir.Value, rank: int, heads: int | None, attribute: str) -> ir.Shape:
    """The batch size, heads, length and head size of `x`. At rank 3 it packs `heads` heads."""
    if rank not in (3, 4):
        raise Error(f"{quote(x.name)} must have rank 3 or 4, not {rank}")
    shape = require_rank(x, rank)
    if rank == 4:
        if heads:
            problem = f"{attribute} is {heads}, but {quote(x.name)} has {shape[1]} heads"
            symbolic.require_equal(shape[1], heads, problem)
        return shape
    if heads is None or heads < 1:
        raise Error(f"inputs of rank 3 need a positive {attribute}, not {heads}")
    batch, length, width = shape
    symbolic.require_divisible(width, heads, f"{quote(x.name)} does not divide into {heads} heads")
    return batch, heads, length, width // heads


def require_heads(x: ir.Value, actual: ir.Shape, expected: ir.Shape) -> None:
    """The `head_shape` of `x` must be as expected."""
    for own, size in zip(actual, expected, strict=True):
        symbolic.require_equal(own, size, lambda: _mismatch(x, actual, expected))


def _mismatch(x: ir.Value, actual: ir.Shape, expected: ir.Shape) -> str:
    return (
        f"{quote(x.name)} must have the batch size, heads, length and head size "
        f"{list(expected)}, not {list(actual)}"
    )


def split_heads(x: ir.Array, heads: int | None) -> ir.Array:
    """A view of `x` with the axes batch, head, position and feature."""
    if x.ndim == 4 or not heads:
        return x
    batch, length, width = x.shape
    return x.reshape(batch, length, heads, width // heads).swapaxes(1, 2)


def pack_heads(x: ir.Array) -> ir.Array:
    """The reverse of `split_heads`, to rank 3."""
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


def unpacked(x: ir.Term, heads: symbolic.Size) -> ir.Term:
    """`x`, of rank 3, with the axes batch, position, head and feature."""
    batch, length, width = x.shape
    symbolic.require_at_most(1, heads, f"the number of heads must be positive, not {heads}")
    symbolic.require_divisible(
        width, heads, f"{quote(x.value.name)} does not divide into {heads} heads"
    )
    return x.reshape([batch, length, heads, width // heads])


def by_head(x: ir.Term, heads: symbolic.Size) -> ir.Term:
    """`x` with the axes batch, head, position and feature, unless it has them already."""
    return unpacked(x, heads).transpose(0, 2, 1, 3) if x.rank == 3 else x


def packed(x: ir.Term) -> ir.Term:
    """The reverse of `by_head`, to rank 3."""
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape([batch, length, heads * size])


def repeat_heads(x: ir.Term, axis: int, heads: symbolic.Size) -> ir.Term:
    """`x` with each head repeated in place, so that `axis` has `heads` of them."""
    before, own, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if symbolic.is_equal(own, heads):
        return x
    copies = x.unsqueeze(axis + 1).expand([heads // own, *[1] * len(after)])
    return copies.reshape([*before, heads, *after])


def scaled_queries(q: ir.Term, scale: float | None) -> ir.Term:
    if scale is not None:
        return q * scale
    size = q.shape[-1]
    return q * max(size, 1) ** -0.5 if isinstance(size, int) else q / q.like(size).sqrt()
