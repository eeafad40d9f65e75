"""Recognizes attention masks, which are special wherever numbers are converted or judged.

A mask enters a model as zeros and ones, and is turned into a huge or infinite bias such as -1e9.
That bias means "ignore this position". Its exact value does not matter, and it is no overflow.
"""

import re
from collections.abc import Iterable, Sequence

import ml_dtypes
import numpy as np

from irfront import ir, ops

MIN_MASK = 1e3
"""A number this large may be a mask, if its use or the numbers around it suggest so."""
CERTAIN_MASK = 1e9
"""A number this large is taken for a mask by its magnitude alone."""
LEAST_OFFSET, ABSORBING_MASK = 100, 1e12
"""In a sum with a number between these, scores survive in float32, but hardly in 16 bits."""
_FLOAT16_MASK = 30_000.0
"""Two such masks and the scores still add up to a finite float16."""


def largest_mask(dtype: ir.DType) -> float:
    """The magnitude to which a conversion to `dtype` shrinks a mask."""
    return _FLOAT16_MASK if dtype == ir.FLOAT16 else float(ml_dtypes.finfo(dtype).max)


def least_mask(dtype: ir.DType) -> float:
    """The magnitude from which a number of type `dtype` is taken for a mask."""
    return min(CERTAIN_MASK, largest_mask(dtype))


def is_masked(mask: ir.Term) -> ir.Term:
    """Where a mask that a conversion has shrunk hides the scores."""
    return abs(mask) > largest_mask(mask.dtype) / 2


def without_blind_queries(q: ir.Term, mask: ir.Term) -> ir.Term:
    """Attention's queries, with 0 for those that a shrunk mask lets see no key.

    They then weigh all keys alike, as they do under a mask so huge that it absorbs the scores.
    """
    return is_masked(mask.max([-1], keepdims=True)).where(0, q)


def masked_in_both(expected: ir.Array, got: ir.Array, limit: float) -> ir.Array:
    """Where `expected` is a mask and `got` is too, though perhaps clamped to near `limit`."""
    is_mask = np.abs(expected) >= max(limit, CERTAIN_MASK)
    # A clamped mask may leave room to add scores to it.
    return np.asarray(is_mask & (got * np.sign(expected) >= limit / 8))


def is_constant_mask(value: ir.Value) -> bool:
    """Whether an infinity in `value` was written into the model, rather than computed."""
    node = value.producer
    return value.data is not None or (node is not None and ir.is_a(node.op, ops.ConstantOfShape))


def is_named_as_mask(value: ir.Value) -> bool:
    """Whether the name of an input says that it is a mask."""
    return bool(re.search("mask(?!ed|_?pos)", value.name, re.IGNORECASE))


def is_used_as_mask(graph: ir.Graph, node: ir.Node, position: int) -> bool:
    """Whether an operand of `node` is the mask in `(1 - mask) * -10000` or `(mask - 1) * 10000`."""
    is_operand = complemented(node) is node.inputs[position]
    return is_operand and complemented_mask(node, graph.users(node.outputs[0])) is not None


def complemented(node: ir.Node) -> ir.Value | None:
    """The `x`, if `node` is `1 - x` or `x - 1`."""
    if not ir.is_a(node.op, ops.Sub):
        return None
    a, b = node.inputs
    return b if number(a) == 1 else a if number(b) == 1 else None


def complemented_mask(node: ir.Node, readers: Iterable[ir.Node]) -> ir.Value | None:
    """As `complemented`, if one of the `readers` of the result multiplies it by a huge number."""
    factors = (v for reader in readers if ir.is_a(reader.op, ops.Mul) for v in reader.inputs)
    mask = complemented(node)
    return mask if mask and any(abs(number(value)) >= MIN_MASK for value in factors) else None


def may_mask_scores(nodes: Iterable[ir.Node]) -> list[ir.Node]:
    """The Where, Add and Sub nodes that a Softmax reads, directly or through more of them."""
    sources = [node.inputs[0] for node in nodes if ir.is_a(node.op, ops.Softmax, ops.LogSoftmax)]
    found: dict[ir.Node, None] = {}
    for value in sources:
        node = value.producer
        if node is None or node in found:
            continue
        if ir.is_a(node.op, ops.Where, ops.Add, ops.Sub):
            found[node] = None
            sources += node.inputs[-2:]
        elif ir.is_a(node.op, ops.Cast) or ir.Trait.RESHAPE in node.op.traits:
            sources.append(node.inputs[0])
    return list(found)


def is_outweighed(_: ir.Node, arguments: Sequence[ir.Array]) -> bool:
    """Whether one of the last two operands is a mask, and the other too large for it to hide."""
    one, other = (each.astype(float) for each in arguments[-2:])
    least = least_mask(arguments[-1].dtype)
    for mask, scores in ((one, other), (other, one)):
        fill = mask.min(initial=0)
        if -np.inf < fill <= -least and np.all((mask == fill) | (mask == 0)):
            return bool(np.abs(scores).max(initial=0) >= -fill / 2)
    return False


def number(value: ir.Value) -> float:
    """The number that all elements of a small constant have, or NaN."""
    numbers = np.unique([] if value.known is None else value.known.astype(float))
    return float(numbers[0]) if len(numbers) == 1 else np.nan
