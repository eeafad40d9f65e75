"""Fourier transforms as matrix products, and windows and filter banks as their formulas.

They calculate in float64, since the long sums of a product lose more than a fast transform does.
A transform of length n takes an n by n matrix.
"""

import math

from irfront import ops
from irfront.ir.dtypes import FLOAT32, FLOAT64, INT64
from irfront.ops.math.signal import CosineWindow, signal_axis
from irfront.ops.terms.idioms import volume
from irfront.ops.terms.term import Term, concat
from irfront.passes.rewriter.rules import formula


@formula(ops.DFT)
def dft_as_product(
    op: ops.DFT, x: Term, dft_length: Term | None = None, axis: Term | None = None
) -> Term:
    length = None if dft_length is None else _integer(dft_length)
    if axis is None or axis.known is not None:
        at = signal_axis(axis.known if axis else None, x.rank)
        return _transform(op, x.move_axis(at, -2), length).move_axis(-2, at).cast(x.dtype)
    # If the axis is known only at run time, reshape so that it is the middle one of three.
    chosen, places = _integer(axis) % x.rank, x.arange(x.rank - 1)
    sizes = x.sizes(x.shape[:-1])
    groups = [places < chosen, places.equals(chosen), places > chosen]
    merged = [volume(group.where(sizes, 1)) for group in groups]
    lines = x.reshape(concat([*merged, x.sizes(x.shape[-1:])])).move_axis(1, 2)
    y = _transform(op, lines, length).move_axis(2, 1)
    shape = concat([groups[1].where(y.sizes([y.shape[1]]), sizes), y.sizes([op.output_parts])])
    return y.reshape(shape).cast(x.dtype)


@formula(ops.STFT)
def stft_as_product(
    op: ops.STFT,
    signal: Term,
    frame_step: Term,
    window: Term | None = None,
    frame_length: Term | None = None,
) -> Term:
    x = signal.cast(FLOAT64)
    x = x.unsqueeze(2) if x.rank == 2 else x
    samples, step = x.size(x.shape[1]), _integer(frame_step)
    if window is not None:
        length = x.size(window.shape[0])
    else:
        length = samples if frame_length is None else _integer(frame_length)
    starts = x.arange((samples - length) / step + 1).unsqueeze(1) * step
    frames = x.gather(starts + x.arange(length), 1)
    if window is not None:
        frames = frames * window.cast(FLOAT64).unsqueeze(1)
    return _transform(ops.DFT(onesided=op.onesided), frames, None).cast(signal.dtype)


def _transform(op: ops.DFT, x: Term, length: Term | None) -> Term:
    """The transform of [..., samples, parts] along its samples, in float64."""
    *batch, samples, parts = x.shape
    given, to_real = x.size(samples), op.output_parts == 1
    if length is None:
        length = 2 * (given - 1).maximum(0) if to_real else given
    # Missing samples are zeros, so they need no rows.
    used = given.minimum(length / 2 + 1 if to_real else length)
    n = x.arange(used)
    k = x.arange(length / 2 + 1 if op.onesided and not op.inverse else length)
    if n.shape[0] != samples:
        x = x.gather(n, x.rank - 2)
    # Multiplying by i, and taking the imaginary part, are quarter turns in opposite directions.
    # Counting in integers keeps the angles exact.
    quarters = x.arange(parts).unsqueeze(1, 2) - x.arange(op.output_parts)
    period, rows = length.maximum(1), n.unsqueeze(1, 2, 3)
    turns = ((4 if op.inverse else -4) * rows * k.unsqueeze(1) + quarters * period) % (4 * period)
    basis = (turns.cast(FLOAT64) * (math.pi / 2) / period.cast(FLOAT64)).apply(ops.Cos())
    if to_real:
        # In a one-sided spectrum, each bin but the DC and Nyquist ones counts twice.
        basis = (2 * rows % period).equals(0).where(basis, 2 * basis)
    if op.inverse:
        basis = basis / period.cast(FLOAT64)
    depth, (bins,) = n.shape[0] * parts, k.shape
    y = x.cast(FLOAT64).reshape((*batch, depth)) @ basis.reshape((depth, bins * op.output_parts))
    return y.reshape((*batch, bins, op.output_parts))


@formula(ops.HannWindow, ops.HammingWindow, ops.BlackmanWindow)
def window_as_cosines(op: CosineWindow, size: Term) -> Term:
    length = _integer(size)
    period = (length if op.periodic else length - 1).cast(FLOAT64)
    angles = size.arange(length).cast(FLOAT64) * (2 * math.pi) / period
    mean, *others = op.coefficients
    window = angles.constant(mean)
    for k, weight in enumerate(others, start=1):
        window = window + weight * (k * angles).apply(ops.Cos())
    if op.output_datatype.kind in "iu":
        window = window.cast(FLOAT32)
    return window.cast(op.output_datatype)


@formula(ops.MelWeightMatrix)
def mel_weights_as_triangles(
    op: ops.MelWeightMatrix, mels: Term, dft_length: Term, rate: Term, low: Term, high: Term
) -> Term:
    count, length = _integer(mels), _integer(dft_length)
    rate, low, high = (scalar.reshape(()).cast(FLOAT64) for scalar in (rate, low, high))
    filters = count.arange(count).cast(FLOAT64)

    def edge(step: int) -> Term:
        share = (filters + step) / (count.cast(FLOAT64) + 2)
        hertz = (700 + low) * ((700 + high) / (700 + low)) ** share - 700
        return ((length.cast(FLOAT64) + 1) * hertz / rate).floor()

    left, peak, right = map(edge, range(3))
    bins = count.arange(length / 2 + 1).cast(FLOAT64).unsqueeze(1)
    slopes = (bins < peak).where((bins - left) / (peak - left), (right - bins) / (right - peak))
    return bins.equals(peak).where(1, slopes.maximum(0)).cast(op.output_datatype)


def _integer(scalar: Term) -> Term:
    return scalar.reshape(()).cast(INT64)
