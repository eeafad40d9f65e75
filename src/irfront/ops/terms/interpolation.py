"""Reads a term between its elements, for the formulas of the resampling operators."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

from irfront import ir, ops, symbolic
from irfront.errors import NotApplicable
from irfront.ops.kernels.interpolation import FAR, RADIUS, SNAP, Mode, convertible_floats
from irfront.ops.terms.idioms import clamp, floating


class Taps(NamedTuple):
    """Along one axis, the elements to read and their weights. The last axis lists the taps."""

    indices: ir.Term
    weights: ir.Term


def blendable(x: ir.Term) -> ir.Term:
    """`x` in a type in which weighted sums are accurate."""
    if x.dtype in ir.COMPLEX:
        raise NotApplicable("ONNX has no arithmetic on complex numbers")
    return floating(x)


def restored(x: ir.Term, dtype: ir.DType, *, rounds: bool) -> ir.Term:
    """A blend as `dtype`. Integers are rounded or truncated, and saturate."""
    if dtype in ir.INTEGERS:
        x = (x * SNAP).apply(ops.Round()) / SNAP
        x = clamp(x.apply(ops.Round()) if rounds else x, *convertible_floats(dtype))
    return x.cast(dtype)


def untracked_cast(x: ir.Term, dtype: ir.DType) -> ir.Term:
    """A cast that drops symbolic contents. Tracking them would add requirements on the sizes."""
    cast = x.cast(dtype)
    if cast is not x and cast.value.contents is not None:
        ir.set_fields(cast.value, contents=None)
    return cast


def bounded(positions: ir.Term) -> ir.Term:
    """`positions` within what an integer holds, where NaN counts as far before the start."""
    return (positions > -FAR).where(positions, -FAR).minimum(FAR)


def taps_around(
    positions: ir.Term,
    mode: Mode,
    *,
    cubic_a: float = -0.75,
    steps: ir.Term | None = None,
    shrink: ir.Term | None = None,
) -> Taps:
    """The taps of a filter, `steps` from the element before each position.

    A `shrink` below 1 widens the filter by its inverse.
    """
    if steps is None:
        steps = positions.sizes(range(1 - RADIUS[mode], RADIUS[mode] + 1))
    positions = positions.unsqueeze(-1)
    before = positions.floor()
    d = abs(steps.cast(positions.dtype) - (positions - before))
    d = d if shrink is None else d * shrink
    if mode == "linear":
        weights = (1 - d).maximum(0)
    else:
        near = ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1
        far = cubic_a * (((d - 5) * d + 8) * d - 4)
        weights = (d < 1).where(near, (d < 2).where(far, 0))
    return Taps(before.cast(ir.INT64) + steps, weights)


def read_pixels(x: ir.Term, images: ir.Term, indices: Sequence[ir.Term]) -> ir.Term:
    """The channels [..., channels] of pixels of `x`, and zeros for those outside."""
    batch, channels, *sizes = x.shape
    # Each axis is padded with one zero, which every position outside reads.
    padded = x.pad([0] * x.rank, [0, 0, *[1] * len(sizes)]).move_axis(1, -1)
    table = padded.reshape((batch * symbolic.product(size + 1 for size in sizes), channels))
    rows = images
    for index, size in zip(indices, sizes, strict=True):
        length = x.size(size)
        rows = rows * (length + 1) + (index < 0).where(length, index.minimum(length))
    return table.gather(rows)


def crossed(taps: Sequence[ir.Term]) -> list[ir.Term]:
    """Moves the last axis of each term to a different position, so they broadcast to a grid."""
    places = range(-len(taps), 0)
    return [
        term.unsqueeze(*(place for place in places if place != own))
        for own, term in zip(places, taps, strict=True)
    ]


def blend_pixels(
    x: ir.Term, images: ir.Term, taps: Sequence[Taps], pool: Callable[..., ir.Term] = ir.Term.sum
) -> ir.Term:
    """Like `read_pixels`, but pools the weighted pixels at every combination of the axes' taps."""
    corners = range(images.rank, images.rank + len(taps))
    pixels = read_pixels(x, images.unsqueeze(*corners), crossed([tap.indices for tap in taps]))
    weights = reduce(mul, crossed([tap.weights for tap in taps]))
    return pool(pixels * weights.cast(x.dtype).unsqueeze(-1), corners)


def counting_along(like: ir.Term, size: symbolic.Size, axis: int, rank: int) -> ir.Term:
    """0, 1... below `size` along one of `rank` axes; the others have size 1."""
    return like.arange(size).unsqueeze(*(other for other in range(rank) if other != axis))
