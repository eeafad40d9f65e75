"""Moves attention heads between the last axis and an axis of their own."""

from irfront.errors import quote
from irfront.ir.term import Term
from irfront.symbolic.dims import Size
from irfront.symbolic.facts import is_equal, require_at_most, require_divisible


def unpacked(x: Term, heads: Size) -> Term:
    """`x`, of rank 3, with the axes batch, position, head and feature."""
    batch, length, width = x.shape
    require_at_most(1, heads, f"the number of heads must be positive, not {heads}")
    require_divisible(width, heads, f"{quote(x.value.name)} does not divide into {heads} heads")
    return x.reshape([batch, length, heads, width // heads])


def by_head(x: Term, heads: Size) -> Term:
    """`x` with the axes batch, head, position and feature, unless it has them already."""
    return unpacked(x, heads).transpose(0, 2, 1, 3) if x.rank == 3 else x


def packed(x: Term) -> Term:
    """The reverse of `by_head`, to rank 3."""
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape([batch, length, heads * size])


def repeat_heads(x: Term, axis: int, heads: Size) -> Term:
    """`x` with each head repeated in place, so that `axis` has `heads` of them."""
    before, own, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if is_equal(own, heads):
        return x
    copies = x.unsqueeze(axis + 1).expand([heads // own, *[1] * len(after)])
    return copies.reshape([*before, heads, *after])


def scaled_queries(q: Term, scale: float | None) -> Term:
    if scale is not None:
        return q * scale
    size = q.shape[-1]
    return q * max(size, 1) ** -0.5 if isinstance(size, int) else q / q.like(size).sqrt()
