"""MaxUnpool and Col2Im as scatters into a flattened image."""

from irfront import ops
from irfront.ir.node import Node
from irfront.ops.terms.idioms import volume
from irfront.ops.terms.term import Term, concat
from irfront.passes.rewriter.rules import formula
from irfront.symbolic.dims import product


@formula(ops.MaxUnpool)
def max_unpool(
    op: ops.MaxUnpool, x: Term, indices: Term, output_shape: Term | None = None, *, node: Node
) -> Term:
    shape = output_shape or x.sizes(node.outputs[0].dims)
    zeros = x.constant(0).expand(volume(shape))
    flat = (product(x.shape),)
    return zeros.apply(ops.ScatterElements(), indices.reshape(flat), x.reshape(flat)).reshape(shape)


@formula(ops.Col2Im)
def col2im(op: ops.Col2Im, x: Term, image_shape: Term, block_shape: Term) -> Term:
    """Adds each element at its position in the padded image, and then cuts the padding off."""
    # An attribute is absent only where the number of axes is unknown. Its default broadcasts.
    strides, dilations = x.sizes(op.strides or [1]), x.sizes(op.dilations or [1])
    pads = op.pads or (0, 0)
    begins, ends = x.sizes(pads[: len(pads) // 2]), x.sizes(pads[len(pads) // 2 :])
    padded_shape = image_shape + begins + ends
    counts = (padded_shape - (block_shape - 1) * dilations - 1) / strides + 1
    steps = _row_major_steps(padded_shape)
    positions = _grid(block_shape, dilations * steps).unsqueeze(1) + _grid(counts, strides * steps)

    taps = volume(block_shape)
    planes = concat([x.sizes(x.shape[:1]), x.sizes(x.shape[1:2]) / taps])
    terms = x.widen().reshape(concat([planes, taps * x.sizes(x.shape[2:])]))
    zeros = terms.constant(0).expand(concat([planes, volume(padded_shape)]))
    indices = positions.reshape(x.sizes([-1])).expand(terms.shape_term())
    image = zeros.apply(ops.ScatterElements(axis=2, reduction="add"), indices, terms)
    image = image.reshape(concat([planes, padded_shape])).cast(x.dtype)
    if not any(pads):
        return image
    spatial = x.sizes(range(2, 2 + len(pads) // 2))
    return image.apply(ops.Slice(), begins, begins + image_shape, spatial)


def _row_major_steps(shape: Term) -> Term:
    """For each axis, the product of the later sizes."""
    axes = shape.arange(shape.shape_term().reshape(()))
    return (axes.unsqueeze(1) < axes).where(shape, 1).reduce(ops.ReduceProd, [1])


def _grid(shape: Term, steps: Term) -> Term:
    """The offset of each point of a grid in row-major order, given the step along each axis."""
    points = shape.arange(volume(shape).reshape(())).unsqueeze(1)
    return (points / _row_major_steps(shape) % shape * steps).sum([1])
