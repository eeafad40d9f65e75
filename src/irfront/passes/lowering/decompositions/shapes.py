"""Rules for the operators that measure, make, reshape, split and repeat tensors."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from irfront import ops
from irfront.errors import NotApplicable
from irfront.ir.builder import Builder
from irfront.ir.dtypes import FLOAT32, INT64, NARROW_FLOATS, NARROW_INTEGERS
from irfront.ir.node import Node, Value
from irfront.ops.terms.idioms import clamp, volume
from irfront.ops.terms.term import Term, concat
from irfront.passes.rewriter.rules import formula, rule
from irfront.symbolic.dims import Size, ceil_div, is_static, product


@rule(ops.Identity)
def identity_away(b: Builder, node: Node) -> Value:
    x: Value = node.inputs[0]
    return x


@rule(ops.Constant)
def constant_as_value(b: Builder, node: Node[ops.Constant]) -> Value:
    return b.constant(node.op.data)


@formula(ops.Size)
def size_from_shape(op: ops.Size, x: Term) -> Term:
    if is_static(x.value.shape):
        return x.size(product(x.shape))
    return x.shape_term().reduce(ops.ReduceProd, [0])


@formula(ops.ConstantOfShape)
def constant_of_shape_as_expand(op: ops.ConstantOfShape, shape: Term) -> Term:
    fill = np.zeros((), FLOAT32) if op.value is None else op.value.read().reshape(())
    if fill.dtype in NARROW_FLOATS | NARROW_INTEGERS:  # ONNX's Expand does not take these.
        filled = shape.constant(fill, FLOAT32).expand(shape)
        return filled.apply(ops.Cast(to=fill.dtype, saturate=False))
    return shape.constant(fill, fill.dtype).expand(shape)


@formula(ops.Flatten)
def flatten_as_reshape(op: ops.Flatten, x: Term, *, node: Node) -> Term:
    if x.value.shape is not None:
        return x.reshape(node.outputs[0].dims)
    halves = x.apply(ops.Shape(end=op.axis)), x.apply(ops.Shape(start=op.axis))
    return x.reshape(concat([volume(half) for half in halves]))


@formula(ops.Squeeze, ops.Unsqueeze)
def axes_as_reshape(
    op: ops.Squeeze | ops.Unsqueeze, x: Term, axes: Term | None = None, *, node: Node
) -> Term:
    if axes is not None and axes.known is None:
        raise NotApplicable("its axes are known only at run time")
    return x.reshape(node.outputs[0].dims)


@formula(ops.Split)
def split_as_slices(
    op: ops.Split, x: Term, split: Term | None = None, *, outputs: int
) -> list[Term]:
    axis, edges = x.sizes([op.axis]), _split_edges(x, op.axis, split, outputs)
    return [x.apply(ops.Slice(), start, end, axis) for start, end in pairwise(edges)]


def _split_edges(x: Term, axis: int, split: Term | None, parts: int) -> list[Term]:
    """Where each part starts, and where the last one ends."""
    start = x.sizes([0])
    if split is not None and split.known is not None:
        return [start, *(x.sizes([edge]) for edge in accumulate(split.known.tolist()))]
    if split is not None:
        return [start, *accumulate(split.gather([part]) for part in range(parts))]
    if x.value.shape is not None:
        size = ceil_div(x.shape[axis], parts)
        inner = [x.sizes([size * part]) for part in range(1, parts)]
    else:
        length = (x.shape_term().gather([axis]) + (parts - 1)) / parts
        inner = [length * part for part in range(1, parts)]
    return [start, *inner, x.sizes([np.iinfo(INT64).max])]


@formula(ops.Tile)
def tile_as_expand(op: ops.Tile, x: Term, repeats: Term, *, node: Node) -> Term:
    """Each repeated axis gets a new axis before it, which is expanded and then merged into it."""
    if repeats.known is None or x.value.shape is None:
        rank = len(node.outputs[0].dims)
        spaced = x.unsqueeze(*range(0, 2 * rank, 2))
        counts = repeats.unsqueeze(1).pad([0, 0], [0, 1], 1).reshape([2 * rank])
        return spaced.expand(counts).reshape(x.shape_term() * repeats)
    new_axes: list[int] = []
    target: list[Size] = []
    for size, count in zip(x.shape, repeats.known.tolist(), strict=True):
        if size == 1 or count == 1:
            target.append(count)
        else:
            new_axes.append(len(target))
            target += [count, 1]
    return x.unsqueeze(*new_axes).expand(target).reshape(node.outputs[0].dims)


@formula(ops.CenterCropPad)
def center_crop_as_pad(op: ops.CenterCropPad, x: Term, shape: Term) -> Term:
    axes: Sequence[int] = range(x.rank) if op.axes is None else op.axes
    if x.value.shape is None:
        current = x.shape_term().gather(axes)
    else:
        current = x.sizes(x.shape[axis] for axis in axes)
    growth = shape.cast(INT64) - current
    before = growth / 2
    return x.apply(ops.Pad(), concat([before, growth - before]), None, x.sizes(axes))


@formula(ops.Pad)
def pad_as_gather(
    op: ops.Pad, x: Term, pads: Term, fill: Term | None = None, axes: Term | None = None
) -> Term | None:
    if op.mode == "constant":
        return None
    if pads.known is None or (axes is not None and axes.known is None):
        raise NotApplicable("its pads or axes are known only at run time")
    chosen = range(x.rank) if axes is None or axes.known is None else axes.known.tolist()
    for axis, before, after in zip(chosen, *pads.known.reshape(2, -1).tolist(), strict=True):
        if before or after:
            first, size = max(-before, 0), x.shape[axis]
            last = x.size(size + min(after, 0) - first - 1)
            offsets = x.arange(size + before + after) - max(before, 0)
            x = x.gather(_fold_into(offsets, last, op.mode) + first, axis)
    return x


def _fold_into(offsets: Term, last: Term, mode: str) -> Term:
    """The index from 0 to `last` that each offset reads under this padding mode."""
    if mode == "edge":
        return clamp(offsets, 0, last)
    if mode == "wrap":
        return offsets % (last + 1).maximum(1)
    return last - abs(offsets % (2 * last).maximum(1) - last)


@formula(ops.DepthToSpace)
def depth_to_space(op: ops.DepthToSpace, x: Term) -> Term:
    batch, channels, height, width = x.shape
    side, depth = op.blocksize, channels // op.blocksize**2
    if op.mode == "DCR":
        pixels = x.reshape([batch, side, side, depth, height, width]).transpose(0, 3, 4, 1, 5, 2)
    else:
        pixels = x.reshape([batch, depth, side, side, height, width]).transpose(0, 1, 4, 2, 5, 3)
    return pixels.reshape([batch, depth, height * side, width * side])


@formula(ops.SpaceToDepth)
def space_to_depth(op: ops.SpaceToDepth, x: Term) -> Term:
    batch, channels, height, width = x.shape
    side = op.blocksize
    rows, columns = height // side, width // side
    order = (0, 3, 5, 1, 2, 4) if op.mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape([batch, channels, rows, side, columns, side]).transpose(*order)
    return blocks.reshape([batch, channels * side**2, rows, columns])
