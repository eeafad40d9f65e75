"""Fourier transforms, and the windows and filter banks that go with them.

A signal's last axis holds the real part, or the real and the imaginary part. The formula of a
transform of length n multiplies by an n by n matrix, in float64 since its sums are long.
"""

import math
from typing import Any

import numpy as np
from attrs import frozen
from numpy.lib.stride_tricks import sliding_window_view

from irfront import ops
from irfront.errors import Error
from irfront.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    FLOATS,
    INDICES,
    INT64,
    NUMBERS,
    Array,
    DType,
    dtype_name,
    widen,
    working_dtype,
)
from irfront.ir.node import Value
from irfront.ir.op import Op
from irfront.ir.term import Term, concat
from irfront.ir.types import TensorType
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
from irfront.symbolic.dims import Size, evaluate, maximum
from irfront.symbolic.facts import fresh, is_equal, require_at_most, require_equal

__all__ = ["DFT", "STFT", "BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"]

_FRAME_PROBLEM = "a frame must hold at least one sample, and no more than the signal"
_WINDOW_PROBLEM = "the size of the window must equal frame_length"


@frozen(kw_only=True)
class DFT(Op):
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
        self, x: Value, dft_length: Value | None = None, axis: Value | None = None
    ) -> TensorType:
        require_dtype(x, FLOATS)
        length = None if dft_length is None else _count(dft_length, "dft_length", least=1)
        require_single(axis)
        if axis is not None:
            require_dtype(axis, {INT64})
        shape = require_min_rank(x, 2)
        if shape is None:
            return TensorType(x.dtype, None)
        _check_parts(shape[-1])
        if self.onesided:
            kind, parts = ("complex", 2) if self.inverse else ("real", 1)
            require_equal(shape[-1], parts, f"this one-sided transform needs {kind} input")
        shape = (*shape[:-1], self.output_parts)
        sizes: list[Size] = []
        fixed = axis is None or axis.known is not None or len(shape) == 2
        at = signal_axis(axis.known if axis else None, len(shape)) if fixed else None
        for position, size in enumerate(shape[:-1]):
            if at not in (None, position):
                sizes.append(size)
            elif dft_length is not None and length is None:
                sizes.append(fresh("bins"))
            else:
                after = self._output_size(size, length)
                sizes.append(after if fixed or is_equal(size, after) else fresh("bins"))
        return TensorType(x.dtype, (*sizes, shape[-1]))

    def _length(self, size: Size) -> Size:
        """The length of the transform if none is given."""
        return 2 * maximum(size - 1, 0) if self.inverse and self.onesided else size

    def _output_size(self, size: Size, length: Size | None) -> Size:
        length = self._length(size) if length is None else length
        return length // 2 + 1 if self.onesided and not self.inverse else length

    def compute(
        self, x: Array, dft_length: Array | None = None, axis: Array | None = None
    ) -> Array:
        at = signal_axis(axis, x.ndim)
        if dft_length is None:
            length = evaluate(self._length(x.shape[at]), {})
        else:
            length = _checked(dft_length, "dft_length", least=1)
        size = evaluate(self._output_size(x.shape[at], length), {})
        y = allocate((*x.shape[:at], size, *x.shape[at + 1 : -1], self.output_parts), x.dtype, 0)
        if length and x.size:
            transforms = (np.fft.rfft, np.fft.irfft) if self.onesided else (np.fft.fft, np.fft.ifft)
            signal = _join_parts(x, working_dtype(x.dtype) if self.inverse else FLOAT64)
            y[...] = _split_parts(transforms[self.inverse](signal, length, at))
        return y

    def formula(self, x: Term, dft_length: Term | None = None, axis: Term | None = None) -> Term:
        length = None if dft_length is None else _integer(dft_length)
        if axis is None or axis.known is not None:
            at = signal_axis(axis.known if axis else None, x.rank)
            return _transform(self, x.move_axis(at, -2), length).move_axis(-2, at).cast(x.dtype)
        # If the axis is known only at run time, reshape so that it is the middle one of three.
        chosen, places = _integer(axis) % x.rank, x.arange(x.rank - 1)
        sizes = x.sizes(x.shape[:-1])
        groups = [places < chosen, places.equals(chosen), places > chosen]
        merged = [volume(group.where(sizes, 1)) for group in groups]
        lines = x.reshape(concat([*merged, x.sizes(x.shape[-1:])])).move_axis(1, 2)
        y = _transform(self, lines, length).move_axis(2, 1)
        shape = concat(
            [groups[1].where(y.sizes([y.shape[1]]), sizes), y.sizes([self.output_parts])]
        )
        return y.reshape(shape).cast(x.dtype)


@frozen
class STFT(Op):
    """The Fourier transforms of overlapping, windowed frames of a signal.

    As in ONNX Runtime, a signal of rank 2 is real, which is how PyTorch exports it.
    """

    onesided: bool = True

    def infer(
        self,
        signal: Value,
        frame_step: Value,
        window: Value | None = None,
        frame_length: Value | None = None,
    ) -> TensorType:
        require_dtype(signal, FLOATS)
        real = signal.shape is not None and len(signal.shape) == 2
        batch, samples, parts = (*signal.dims, 1) if real else require_rank(signal, 3)
        _check_parts(parts)
        step = _count(frame_step, "frame_step", least=1)
        length = samples if frame_length is None else _count(frame_length, "frame_length", least=1)
        if window is not None:
            (width,) = require_rank(window, 1)
            stated = width if frame_length is None or length is None else length
            length = require_equal(width, stated, _WINDOW_PROBLEM)
        frames = None
        if length is not None:
            require_at_most(1, length, _FRAME_PROBLEM)
            require_at_most(length, samples, _FRAME_PROBLEM)
            frames = None if step is None else (samples - length) // step + 1
        shape = (batch, _or_fresh(frames, "frames"), _bins(length, self.onesided), 2)
        return TensorType(same_dtype(signal, window), shape)

    def compute(
        self,
        signal: Array,
        frame_step: Array,
        window: Array | None = None,
        frame_length: Array | None = None,
    ) -> Array:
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
            frames = frames * widen(window)
        transform = np.fft.rfft if self.onesided and np.isrealobj(frames) else np.fft.fft
        spectra = transform(frames)[..., : _bins(length, self.onesided)]
        return _split_parts(spectra).astype(signal.dtype)

    def formula(
        self,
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
        return _transform(DFT(onesided=self.onesided), frames, None).cast(signal.dtype)


@frozen(kw_only=True)
class CosineWindow(Op):
    """A window that is a sum of cosines over one period."""

    output_datatype: DType = FLOAT32
    periodic: bool = True

    @property
    def coefficients(self) -> tuple[float, ...]:
        """The weights of the cosines of 0, 1, 2... times the angle."""
        raise NotImplementedError

    def infer(self, size: Value) -> TensorType:
        length = _or_fresh(_count(size, "size", least=0), "window")
        return TensorType(_output_dtype(self.output_datatype), (length,))

    def formula(self, size: Term) -> Term:
        length = _integer(size)
        period = (length if self.periodic else length - 1).cast(FLOAT64)
        angles = size.arange(length).cast(FLOAT64) * (2 * math.pi) / period
        mean, *others = self.coefficients
        window = angles.constant(mean)
        for k, weight in enumerate(others, start=1):
            window = window + weight * (k * angles).apply(ops.Cos())
        if self.output_datatype.kind in "iu":
            # A peak that rounding leaves just short of 1 must not be truncated to 0.
            window = window.cast(FLOAT32)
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
class MelWeightMatrix(Op):
    """Triangular filters [frequency bins, mel bins] that are evenly spaced on the mel scale.

    Filters that reach beyond the last frequency bin are cut off, where ONNX Runtime refuses.
    """

    output_datatype: DType = FLOAT32

    def infer(
        self,
        num_mel_bins: Value,
        dft_length: Value,
        sample_rate: Value,
        lower_edge_hertz: Value,
        upper_edge_hertz: Value,
    ) -> TensorType:
        mels = _or_fresh(_count(num_mel_bins, "num_mel_bins", least=0), "mels")
        bins = _bins(_count(dft_length, "dft_length", least=0), onesided=True)
        _count(sample_rate, "sample_rate", least=1)
        for edge in (lower_edge_hertz, upper_edge_hertz):
            require_dtype(edge, FLOATS)
            require_single(edge)
        return TensorType(_output_dtype(self.output_datatype), (bins, mels))

    def compute(self, *inputs: Array) -> Any:
        low, high = (float(edge.item()) for edge in inputs[3:])
        if not 0 <= low <= high < math.inf:
            raise Error(f"the edges must rise from 0 Hz or more, not go from {low:g} to {high:g}")
        return super().compute(*inputs)

    def formula(self, mels: Term, dft_length: Term, rate: Term, low: Term, high: Term) -> Term:
        count, length = _integer(mels), _integer(dft_length)
        rate, low, high = (scalar.reshape(()).cast(FLOAT64) for scalar in (rate, low, high))
        filters = count.arange(count).cast(FLOAT64)

        def edge(step: int) -> Term:
            share = (filters + step) / (count.cast(FLOAT64) + 2)
            # Even steps in mels are equal ratios of 700 + hertz.
            hertz = (700 + low) * ((700 + high) / (700 + low)) ** share - 700
            return ((length.cast(FLOAT64) + 1) * hertz / rate).floor()

        left, peak, right = map(edge, range(3))
        bins = count.arange(length / 2 + 1).cast(FLOAT64).unsqueeze(1)
        slopes = (bins < peak).where((bins - left) / (peak - left), (right - bins) / (right - peak))
        return bins.equals(peak).where(1, slopes.maximum(0)).cast(self.output_datatype)


def signal_axis(axis: Array | None, rank: int) -> int:
    """The axis that a DFT runs along, counted from the front."""
    position = normal_axis(-2 if axis is None else axis.item(), rank)
    if position == rank - 1:
        raise Error("the last axis holds real and imaginary parts, so it cannot be transformed")
    return position


def _count(scalar: Value, name: str, *, least: int) -> Size | None:
    """What an integer operand holds, or `None` if that is known only at run time."""
    require_dtype(scalar, INDICES)
    count = scalar_entry(scalar)
    if isinstance(count, Unknown):
        return None
    require_at_most(least, count, f"{name} must be at least {least}, not {count}")
    return count


def _checked(scalar: Array, name: str, *, least: int) -> int:
    count = int(scalar.item())
    if count < least:
        raise Error(f"{name} must be at least {least}, not {count}")
    return count


def _or_fresh(size: Size | None, hint: str) -> Size:
    return fresh(hint) if size is None else size


def _bins(length: Size | None, onesided: bool) -> Size:
    if length is None:
        return fresh("bins")
    return length // 2 + 1 if onesided else length


def _check_parts(parts: Size) -> None:
    problem = "a signal's last axis must have size 1 (real) or 2 (complex)"
    require_at_most(1, parts, problem)
    require_at_most(parts, 2, problem)


def _output_dtype(dtype: DType) -> DType:
    if dtype not in NUMBERS:
        raise Error(f"output_datatype cannot be {dtype_name(dtype)}")
    return dtype


def _join_parts(x: Array, dtype: DType = FLOAT64) -> Array:
    """A signal as real or complex numbers, without its last axis.

    A spectrum is taken in float64, since float32 can round a small bin to exactly 0.
    """
    wide = np.ascontiguousarray(x, dtype)
    if x.shape[-1] == 2:
        wide = wide.view(np.promote_types(dtype, np.complex64))
    return wide[..., 0]


def _split_parts(x: Array) -> Array:
    """The inverse of `_join_parts`."""
    return np.ascontiguousarray(x)[..., None].view(x.real.dtype)


def _transform(op: DFT, x: Term, length: Term | None) -> Term:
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


def _integer(scalar: Term) -> Term:
    return scalar.reshape(()).cast(INT64)
