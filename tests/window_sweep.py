"""Seeded window configurations, and the plain loops over windows that judge them."""

import itertools
import math
import random
from fractions import Fraction
from functools import cache, cached_property

import numpy as np

from tests.support import node_model, normal

POOLS = ("AveragePool", "MaxPool", "LpPool")
FAMILY = (*POOLS, "Conv", "ConvTranspose")
AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
INTEGER_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


class Invalid(Exception):
    """The configuration breaks a rule of docs/reference/windows.md."""


class Case:
    """One node with its inputs. What it should give is worked out without irfront."""

    def __init__(self, op_type, *inputs, outputs=1, **attributes):
        self.op_type, self.inputs, self.outputs = op_type, inputs, outputs
        self.attributes = attributes
        self.sizes = inputs[0].shape[2:]
        self.kernel = attributes.get("kernel_shape") or inputs[1].shape[2:]
        rank = len(self.sizes)
        self.strides = attributes.get("strides", [1] * rank)
        self.dilations = attributes.get("dilations", [1] * rank)
        self.auto_pad = attributes.get("auto_pad", "NOTSET")
        self.extents = [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def __repr__(self):
        shapes = [f"{array.dtype}{list(array.shape)}" for array in self.inputs]
        return f"{self.op_type}({shapes}, {self.attributes}, outputs={self.outputs})"

    def model(self, **options):
        return node_model(
            self.op_type, *self.inputs, outputs=self.outputs, **self.attributes, **options
        )

    def with_input(self, x):
        return Case(self.op_type, x, *self.inputs[1:], outputs=self.outputs, **self.attributes)

    @cached_property
    def expected(self):
        """The outputs, or None if the configuration is invalid."""
        loops = {"Conv": self._convolved, "ConvTranspose": self._transposed}
        try:
            return loops.get(self.op_type, self._pooled)()
        except Invalid:
            return None

    def same_total(self, axis):
        n, s = self.sizes[axis], self.strides[axis]
        return (math.ceil(n / s) - 1) * s + self.extents[axis] - n

    def pads(self, axis):
        if "SAME" in self.auto_pad:
            return self._split(self.same_total(axis))
        return self._explicit_pads(axis)

    def _explicit_pads(self, axis):
        pads = self.attributes.get("pads")
        return (pads[axis], pads[len(self.sizes) + axis]) if pads else (0, 0)

    def _split(self, total):
        total = max(total, 0)
        begin = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return begin, total - begin

    def _positions(self, axis):
        """For each window along an axis, the position of each tap."""
        n, s, d = self.sizes[axis], self.strides[axis], self.dilations[axis]
        (b, e), ceil = self.pads(axis), self.attributes.get("ceil_mode")
        out = (n + b + e - self.extents[axis] + (s - 1 if ceil else 0)) // s + 1
        if ceil and (out - 1) * s >= n + b:
            out -= 1
        if out < 1:
            raise Invalid
        return [[o * s - b + j * d for j in range(self.kernel[axis])] for o in range(out)]

    def _windows(self):
        """The output's sizes, and for each window its index and the positions of its taps."""
        per_axis = [self._positions(axis) for axis in range(len(self.sizes))]
        counts = tuple(map(len, per_axis))
        taps = [list(itertools.product(*window)) for window in itertools.product(*per_axis)]
        return counts, zip(np.ndindex(counts), taps, strict=True)

    def _pooled(self):
        (x,), (counts, windows) = self.inputs, self._windows()
        y = np.zeros(x.shape[:2] + counts, x.dtype)
        indices = np.zeros(y.shape, np.int64)
        order = "F" if self.attributes.get("storage_order") else "C"
        for window, taps in windows:
            real = [at for at in taps if _inside(at, self.sizes)]
            divisor = self._divisor(taps, real)
            for number, plane in enumerate(np.ndindex(x.shape[:2])):
                values = [x[plane + at].item() for at in real]
                if self.op_type == "MaxPool":
                    best = int(np.argmax(np.array(values, x.dtype)))
                    y[plane + window] = values[best]
                    position = np.ravel_multi_index(real[best], self.sizes, order=order)
                    indices[plane + window] = number * math.prod(self.sizes) + position
                elif self.op_type == "LpPool":
                    p = self.attributes.get("p", 2)
                    y[plane + window] = sum(abs(value) ** p for value in values) ** (1 / p)
                elif x.dtype.kind in "iu":
                    y[plane + window] = round(Fraction(sum(values), divisor))
                else:
                    y[plane + window] = sum(values) / divisor
        return [y, indices][: self.outputs]

    def _divisor(self, taps, real):
        if self.attributes.get("count_include_pad"):
            ends = [n + self.pads(axis)[1] for axis, n in enumerate(self.sizes)]
            return sum(all(p < end for p, end in zip(at, ends, strict=True)) for at in taps)
        if not real and self.op_type != "LpPool":
            raise Invalid
        return len(real)

    def _convolved(self):
        (x, w, *_), (counts, windows) = self.inputs, self._windows()
        y, dense = np.zeros((len(x), len(w), *counts)), self._dense_weights()
        for window, taps in windows:
            for tap, at in zip(np.ndindex(*self.kernel), taps, strict=True):
                if _inside(at, self.sizes):
                    y[..., *window] += x[..., *at] @ dense[..., *tap].T
        return self._biased(y)

    def _transposed(self):
        x, dense = self.inputs[0], self._dense_weights()
        begins, sizes = zip(*map(self._transposed_axis, range(len(self.sizes))), strict=True)
        y = np.zeros((len(x), dense.shape[1], *sizes))
        for window, tap in itertools.product(np.ndindex(self.sizes), np.ndindex(*self.kernel)):
            per_axis = zip(window, self.strides, begins, tap, self.dilations, strict=True)
            at = [o * s - b + j * d for o, s, b, j, d in per_axis]
            if _inside(at, sizes):
                y[..., *at] += x[..., *window] @ dense[..., *tap]
        return self._biased(y)

    def _transposed_axis(self, axis):
        n, s, d = self.sizes[axis], self.strides[axis], self.dilations[axis]
        extra = self.attributes.get("output_padding", [0] * len(self.sizes))[axis]
        full = s * (n - 1) + self.extents[axis] + extra
        if "output_shape" in self.attributes:
            out = self.attributes["output_shape"][axis]
            b, _ = self._split(full - out)
            extra += max(out - full, 0)
        else:
            same = "SAME" in self.auto_pad
            b, e = self._split(full - n * s) if same else self._explicit_pads(axis)
            out = full - b - e
        if out < 1 or extra >= max(s, d):
            raise Invalid
        return b, out

    def _dense_weights(self):
        """The weights of all groups as one block-diagonal matrix for each tap."""
        w, groups = self.inputs[1], self.attributes.get("group", 1)
        rows, columns = len(w) // groups, w.shape[1]
        dense = np.zeros((len(w), groups * columns, *self.kernel))
        for g in range(groups):
            block = slice(g * rows, (g + 1) * rows)
            dense[block, g * columns : (g + 1) * columns] = w[block]
        return dense

    def _biased(self, y):
        x, _, *bias = self.inputs
        if bias:
            y += bias[0].reshape(-1, *[1] * len(self.sizes))
        return [y.astype(x.dtype)]


def _inside(position, sizes):
    return all(0 <= p < n for p, n in zip(position, sizes, strict=True))


@cache
def sweep(op_type, count=500):
    """Small configurations in 1 to 3 dimensions, some of them invalid."""
    rng = random.Random(op_type)
    return [_draw(op_type, rng, seed) for seed in range(count)]


def valid(op_type, count):
    """The first `count` valid cases of the sweep."""
    return list(itertools.islice((case for case in sweep(op_type) if case.expected), count))


def extreme_integers(shape, dtype, seed=0):
    """Half of them from the whole range, and half next to its ends."""
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    anywhere = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    ends = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max], dtype)
    return np.where(rng.random(shape) < 0.5, anywhere, rng.choice(ends, shape))


def quantized_conv_inputs():
    """The inputs of a 1-D QLinearConv with a scale for each filter, and a bias."""
    x = extreme_integers((2, 3, 10), np.uint8), np.float32(0.02), np.uint8(120)
    w = extreme_integers((2, 3, 3), np.uint8), np.float32([0.01, 0.003]), np.uint8(130)
    return [*x, *w, np.float32(0.07), np.uint8(101), np.int32([900, -4000])]


def _draw(op_type, rng, seed):
    rank = rng.choice([1, 1, 1, 2, 2, 3])

    def each(*choices, times=1):
        return [rng.choice(choices) for _ in range(rank * times)]

    sizes = each(*range(1, (11, 8, 5)[rank - 1]))
    kernel = [1] * rank if rng.random() < 0.1 else each(1, 2, 2, 3, 3, *[4, 5][: 3 - rank])
    attributes = {"auto_pad": rng.choice(("NOTSET", "NOTSET", *AUTO_PADS))}
    attributes["strides"] = each(1, 1, 2, 2, 3, 4)
    if rng.random() < 0.4:
        attributes["dilations"] = each(1, 2, 3)
    if attributes["auto_pad"] == "NOTSET":
        attributes["pads"] = each(0, 0, 0, 1, 1, 2, 3, times=2)
    if op_type in POOLS:
        attributes |= {"kernel_shape": kernel, "ceil_mode": rng.randrange(2)}
        return _pool(op_type, normal(2, 2, *sizes, seed=seed), rng, attributes)
    groups, channels, filters = (rng.randint(1, 3) for _ in range(3))
    rows, columns = (filters, channels) if op_type == "Conv" else (channels, filters)
    inputs = [normal(2, groups * channels, *sizes), normal(groups * rows, columns, *kernel, seed=1)]
    inputs += [normal(groups * filters)] * rng.randrange(2)
    if op_type == "ConvTranspose":
        if rng.random() < 0.4:
            attributes["output_padding"] = each(0, 0, 1, 1, 2)
        if rng.random() < 0.4:
            scaled = zip(sizes, attributes["strides"], strict=True)
            attributes["output_shape"] = [max(n * s + rng.randint(-4, 2), 1) for n, s in scaled]
    return Case(op_type, *inputs, group=groups, **attributes)


def _pool(op_type, x, rng, attributes):
    if op_type == "AveragePool":
        return Case(op_type, x, count_include_pad=rng.randrange(2), **attributes)
    if op_type == "LpPool":
        return Case(op_type, x, p=rng.randint(1, 3), **attributes)
    ties = np.round(x * 2) - 2  # mostly negative, so that a padding of 0 would win
    outputs, order = rng.choice([(1, 0), (1, 0), (2, 0), (2, 1)])
    return Case(op_type, ties, outputs=outputs, storage_order=order, **attributes)
