"""Fourier transforms, and the windows and filter banks that go with them.

A signal's last axis holds the real part, or the real and the imaginary part. The formula of a
transform of length n multiplies by an n by n matrix, in float64 since its sums are long.
"""

import math
from typing import Any

import numpy as np
from attrs import frozen
from numpy.lib.stride_tricks import sliding_window_view

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.ops.kernels.arrays import allocate
from irfront.ops.terms.idioms import volume
from irfront.ops.type_rules.checks import (
    normal_axis,
    require_dtype,
    require_min_rank,
    require_rank,
    require_single,
    same_dtype,
)
from irfront.ops.type_rules.operands import Unknown, scalar_entry

__all__ = ["DFT", "STFT", "BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"]

_FRAME_PROBLEM = "a frame must hold at least one sample, and no more than the signal"
_WINDOW_PROBLEM = "the size of the window must equal frame_length"


@frozen(kw_only=True)
class DFT(ir.Op):
    """The discrete Fourier transform along one axis, or its inverse.

    The one-sided inverse reads the first `dft_length // 2 + 1` bins, as NumPy does. ONNX Runtime
    differs if the input has another number of bins.
    """

    inverse: bool = False
    onesided: bool = False

    @property
    def output_parts(self) -> int:
        """1 if the output is real, 2 if it is complex."""
        return 1 if self.inverse and self.onesided else 2

    def infer(
        self, x: ir.Value, dft_length: ir.Value | None = None, axis: ir.Value | None = None
    ) -> ir.TensorType:
        require_dtype(x, ir.FLOATS)
        length = None if dft_length is None else _count(dft_length, "dft_length", least=1)
        require_single(axis)
        if axis is not None:
            require_dtype(axis, {ir.INT64})
        shape = require_min_rank(x, 2)
        if shape is None:
            return ir.TensorType(x.dtype, None)
        _check_parts(shape[-1])
        if self.onesided:
            kind, parts = ("complex", 2) if self.inverse else ("real", 1)
            symbolic.require_equal(shape[-1], parts, f"this one-sided transform needs {kind} input")
        shape = (*shape[:-1], self.output_parts)
        sizes: list[symbolic.Size] = []
        fixed = axis is None or axis.known is not None or len(shape) == 2
        at = signal_axis(axis.known if axis else None, len(shape)) if fixed else None
        for position, size in enumerate(shape[:-1]):
            if at not in (None, position):
                sizes.append(size)
            elif dft_length is not None and length is None:
                sizes.append(symbolic.fresh("bins"))
            else:
                after = self._output_size(size, length)
                sizes.append(
                    after if fixed or symbolic.is_equal(size, after) else symbolic.fresh("bins")
                )
        return ir.TensorType(x.dtype, (*sizes, shape[-1]))

    def _length(self, size: symbolic.Size) -> symbolic.Size:
        """The length of the transform if none is given."""
        return 2 * symbolic.maximum(size - 1, 0) if self.inverse and self.onesided else size

    def _output_size(self, size: symbolic.Size, length: symbolic.Size | None) -> symbolic.Size:
        length = self._length(size) if length is None else length
        return length // 2 + 1 if self.onesided and not self.inverse else length

    def compute(
        self, x: ir.Array, dft_length: ir.Array | None = None, axis: ir.Array | None = None
    ) -> ir.Array:
        at = signal_axis(axis, x.ndim)
        if dft_length is None:
            length = symbolic.evaluate(self._length(x.shape[at]), {})
        else:
            length = _checked(dft_length, "dft_length", least=1)
        size = symbolic.evaluate(self._output_size(x.shape[at], length), {})
        y = allocate((*x.shape[:at], size, *x.shape[at + 1 : -1], self.output_parts), x.dtype, 0)
        if length and x.size:
            transforms = (np.fft.rfft, np.fft.irfft) if self.onesided else (np.fft.fft, np.fft.ifft)
            signal = _join_parts(x, ir.working_dtype(x.dtype) if self.inverse else ir.FLOAT64)
            y[...] = _split_parts(transforms[self.inverse](signal, length, at))
        return y

    def formula(
        self, x: ir.Term, dft_length: ir.Term | None = None, axis: ir.Term | None = None
    ) -> ir.Term:
        length = None if dft_length is None else _integer(dft_length)
        if axis is None or axis.known is not None:
            at = signal_axis(axis.known if axis else None, x.rank)
            return _transform(self, x.move_axis(at, -2), length).move_axis(-2, at).cast(x.dtype)
        # If the axis is known only at run time, reshape so that it is the middle one of three.
        chosen, places = _integer(axis) % x.rank, x.arange(x.rank - 1)
        sizes = x.sizes(x.shape[:-1])
        groups = [places < chosen, places.equals(chosen), places > chosen]
        merged = [volume(group.where(sizes, 1)) for group in groups]
        lines = x.reshape(ir.concat([*merged, x.sizes(x.shape[-1:])])).move_axis(1, 2)
        y = _transform(self, lines, length).move_axis(2, 1)
        shape = ir.concat(
            [groups[1].where(y.sizes([y.shape[1]]), sizes), y.sizes([self.output_parts])]
        )
        return y.reshape(shape).cast(x.dtype)


@frozen
class STFT(ir.Op):
    """The Fourier transforms of overlapping, windowed frames of a signal.

    As in ONNX Runtime, a signal of rank 2 is real, which is how PyTorch exports it.
    """

    onesided: bool = True

    def infer(
        self,
        signal: ir.Value,
        frame_step: ir.Value,
        window: ir.Value | None = None,
        frame_length: ir.Value | None = None,
    ) -> ir.TensorType:
        require_dtype(signal, ir.FLOATS)
        real = signal.shape is not None and len(signal.shape) == 2
        batch, samples, parts = (*signal.dims, 1) if real else require_rank(signal, 3)
        _check_parts(parts)
        step = _count(frame_step, "frame_step", least=1)
        length = samples if frame_length is None else _count(frame_length, "frame_length", least=1)
        if window is not None:
            (width,) = require_rank(window, 1)
            stated = width if frame_length is None or length is None else length
            length = symbolic.require_equal(width, stated, _WINDOW_PROBLEM)
        frames = None
        if length is not None:
            symbolic.require_at_most(1, length, _FRAME_PROBLEM)
            symbolic.require_at_most(length, samples, _FRAME_PROBLEM)
            frames = None if step is None else (samples - length) // step + 1
        shape = (batch, _or_fresh(frames, "frames"), _bins(length, self.onesided), 2)
        return ir.TensorType(same_dtype(signal, window), shape)

    def compute(
        self,
        signal: ir.Array,
        frame_step: ir.Array,
        window: ir.Array | None = None,
        frame_length: ir.Array | None = None,
    ) -> ir.Array:
        samples = _join_parts(np.atleast_3d(signal))
        length = samples.shape[1] if window is None else len(window)
        if frame_length is not None:
            length = frame_length.item()
        if not 1 <= length <= samples.shape[1]:
            raise Error(_FRAME_PROBLEM)
        step = _checked(frame_step, "frame_step", least=1)
        frames = sliding_window_view(samples, length, axis=1)[:, ::step]
        if window is not None:
            if len(window) != length:
                raise Error(_WINDOW_PROBLEM)
            frames = frames * ir.widen(window)
        transform = np.fft.rfft if self.onesided and np.isrealobj(frames) else np.fft.fft
        spectra = transform(frames)[..., : _bins(length, self.onesided)]
        return _split_parts(spectra).astype(signal.dtype)

    def formula(
        self,
        signal: ir.Term,
        frame_step: ir.Term,
        window: ir.Term | None = None,
        frame_length: ir.Term | None = None,
    ) -> ir.Term:
        x = signal.cast(ir.FLOAT64)
        x = x.unsqueeze(2) if x.rank == 2 else x
        samples, step = x.size(x.shape[1]), _integer(frame_step)
        if window is not None:
            length = x.size(window.shape[0])
        else:
            length = samples if frame_length is None else _integer(frame_length)
        starts = x.arange((samples - length) / step + 1).unsqueeze(1) * step
        frames = x.gather(starts + x.arange(length), 1)
        if window is not None:
            frames = frames * window.cast(ir.FLOAT64).unsqueeze(1)
        return _transform(DFT(onesided=self.onesided), frames, None).cast(signal.dtype)


@frozen(kw_only=True)
class CosineWindow(ir.Op):
    """A window that is a sum of cosines over one period."""

    output_datatype: ir.DType = ir.FLOAT32
    periodic: bool = True

    @property
    def coefficients(self) -> tuple[float, ...]:
        """The weights of the cosines of 0, 1, 2... times the angle."""
        raise NotImplementedError

    def infer(self, size: ir.Value) -> ir.TensorType:
        length = _or_fresh(_count(size, "size", least=0), "window")
        return ir.TensorType(_output_dtype(self.output_datatype), (length,))

    def formula(self, size: ir.Term) -> ir.Term:
        length = _integer(size)
        period = (length if self.periodic else length - 1).cast(ir.FLOAT64)
        angles = size.arange(length).cast(ir.FLOAT64) * (2 * math.pi) / period
        mean, *others = self.coefficients
        window = angles.constant(mean)
        for k, weight in enumerate(others, start=1):
            window = window + weight * (k * angles).apply(ops.Cos())
        if self.output_datatype.kind in "iu":
            # A peak that rounding leaves just short of 1 must not be truncated to 0.
            window = window.cast(ir.FLOAT32)
        return window.cast(self.output_datatype)


@frozen(kw_only=True)
class HannWindow(CosineWindow):
    """A raised cosine that falls to 0 at its ends."""

    @property
    def coefficients(self) -> tuple[float, ...]:
        return 0.5, -0.5


@frozen(kw_only=True)
class HammingWindow(CosineWindow):
    """A raised cosine that falls to `alpha - beta` at its ends."""

    alpha: float = 0.54
    beta: float = 0.46

    @property
    def coefficients(self) -> tuple[float, ...]:
        return self.alpha, -self.beta


@frozen(kw_only=True)
class BlackmanWindow(CosineWindow):
    """A window of two cosines, with low side lobes."""

    @property
    def coefficients(self) -> tuple[float, ...]:
        return 0.42, -0.5, 0.08


@frozen
class MelWeightMatrix(ir.Op):
    """Triangular filters [frequency bins, mel bins] that are evenly spaced on the mel scale.

    Filters that reach beyond the last frequency bin are cut off, where ONNX Runtime refuses.
    """

    output_datatype: ir.DType = ir.FLOAT32

    def infer(
        self,
        num_mel_bins: ir.Value,
        dft_length: ir.Value,
        sample_rate: ir.Value,
        lower_edge_hertz: ir.Value,
        upper_edge_hertz: ir.Value,
    ) -> ir.TensorType:
        mels = _or_fresh(_count(num_mel_bins, "num_mel_bins", least=0), "mels")
        bins = _bins(_count(dft_length, "dft_length", least=0), onesided=True)
        _count(sample_rate, "sample_rate", least=1)
        for edge in (lower_edge_hertz, upper_edge_hertz):
            require_dtype(edge, ir.FLOATS)
            require_single(edge)
        return ir.TensorType(_output_dtype(self.output_datatype), (bins, mels))

    def compute(self, *inputs: ir.Array) -> Any:
        low, high = (float(edge.item()) for edge in inputs[3:])
        if not 0 <= low <= high < math.inf:
            raise Error(f"the edges must rise from 0 Hz or more, not go from {low:g} to {high:g}")
        return super().compute(*inputs)

    def formula(
        self, mels: ir.Term, dft_length: ir.Term, rate: ir.Term, low: ir.Term, high: ir.Term
    ) -> ir.Term:
        count, length = _integer(mels), _integer(dft_length)
        rate, low, high = (scalar.reshape(()).cast(ir.FLOAT64) for scalar in (rate, low, high))
        filters = count.arange(count).cast(ir.FLOAT64)

        def edge(step: int) -> ir.Term:
            share = (filters + step) / (count.cast(ir.FLOAT64) + 2)
            # Even steps in mels are equal ratios of 700 + hertz.
            hertz = (700 + low) * ((700 + high) / (700 + low)) ** share - 700
            return ((length.cast(ir.FLOAT64) + 1) * hertz / rate).floor()

        left, peak, right = map(edge, range(3))
        bins = count.arange(length / 2 + 1).cast(ir.FLOAT64).unsqueeze(1)
        slopes = (bins < peak).where((bins - left) / (peak - left), (right - bins) / (right - peak))
        return bins.equals(peak).where(1, slopes.maximum(0)).cast(self.output_datatype)


def signal_axis(axis: ir.Array | None, rank: int) -> int:
    """The axis that a DFT runs along, counted from the front."""
    position = normal_axis(-2 if axis is None else axis.item(), rank)
    if position == rank - 1:
        raise Error("the last axis holds real and imaginary parts, so it cannot be transformed")
    return position


def _count(scalar: ir.Value, name: str, *, least: int) -> symbolic.Size | None:
    """What an integer operand holds, or `None` if that is known only at run time."""
    require_dtype(scalar, ir.INDICES)
    count = scalar_entry(scalar)
    if isinstance(count, Unknown):
        return None
    symbolic.require_at_most(least, count, f"{name} must be at least {least}, not {count}")
    return count


def _checked(scalar: ir.Array, name: str, *, least: int) -> int:
    count = int(scalar.item())
    if count < least:
        raise Error(f"{name} must be at least {least}, not {count}")
    return count


def _or_fresh(size: symbolic.Size | None, hint: str) -> symbolic.Size:
    return symbolic.fresh(hint) if size is None else size


def _bins(length: symbolic.Size | None, onesided: bool) -> symbolic.Size:
    if length is None:
        return symbolic.fresh("bins")
    return length // 2 + 1 if onesided else length


def _check_parts(parts: symbolic.Size) -> None:
    problem = "a signal's last axis must have size 1 (real) or 2 (complex)"
    symbolic.require_at_most(1, parts, problem)
    symbolic.require_at_most(parts, 2, problem)


def _output_dtype(dtype: ir.DType) -> ir.DType:
    if dtype not in ir.NUMBERS:
        raise Error(f"output_datatype cannot be {ir.dtype_name(dtype)}")
    return dtype


def _join_parts(x: ir.Array, dtype: ir.DType = ir.FLOAT64) -> ir.Array:
    """A signal as real or complex numbers, without its last axis.

    A spectrum is taken in float64, since float32 can round a small bin to exactly 0.
    """
    wide = np.ascontiguousarray(x, dtype)
    if x.shape[-1] == 2:
        wide = wide.view(np.promote_types(dtype, np.complex64))
    return wide[..., 0]


def _split_parts(x: ir.Array) -> ir.Array:
    """The inverse of `_join_parts`."""
    return np.ascontiguousarray(x)[..., None].view(x.real.dtype)


def _transform(op: DFT, x: ir.Term, length: ir.Term | None) -> ir.Term:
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
    basis = (turns.cast(ir.FLOAT64) * (math.pi / 2) / period.cast(ir.FLOAT64)).apply(ops.Cos())
    if to_real:
        # In a one-sided spectrum, each bin but the DC and Nyquist ones counts twice.
        basis = (2 * rows % period).equals(0).where(basis, 2 * basis)
    if op.inverse:
        basis = basis / period.cast(ir.FLOAT64)
    depth, (bins,) = n.shape[0] * parts, k.shape
    y = x.cast(ir.FLOAT64).reshape((*batch, depth)) @ basis.reshape((depth, bins * op.output_parts))
    return y.reshape((*batch, bins, op.output_parts))


def _integer(scalar: ir.Term) -> ir.Term:
    return scalar.reshape(()).cast(ir.INT64)
