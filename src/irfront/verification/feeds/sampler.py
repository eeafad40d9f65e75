"""Draws feeds of given sizes in a given style: indices in range, plausible masks and lengths."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from irfront.errors import Error, quote
from irfront.ir.dtypes import BOOL, COMPLEX, STRING, Array, DType, is_integer
from irfront.ir.graph import Graph
from irfront.ir.node import Value
from irfront.ir.types import MapType, OptionalType, SequenceType, TensorType, Type
from irfront.ops.kernels.allocation import require_room
from irfront.symbolic.dims import evaluate, symbols_of
from irfront.verification.comparison import is_conversion
from irfront.verification.feeds.roles import Role, role_of
from irfront.verification.feeds.styles import Padding, Style
from irfront.verification.feeds.thresholds import thresholds

_WORDS = ("a", "b", "the cat", "1", "Monday")


class Sampler:
    """Draws feeds for the first of `graphs`, with numbers that the types of the others can hold."""

    def __init__(self, graphs: Sequence[Graph], seed: int) -> None:
        self.rng = np.random.default_rng(abs(seed))
        self.roles = {value: role_of(graphs[0], value) for value in graphs[0].inputs}
        self.thresholds = thresholds(graphs)
        self._other_types = {value.name: value.type for value in graphs[-1].inputs}

    def draw(self, value: Value, sizes: Mapping[str, int], style: Style, base: Style) -> Any:
        """A feed for `value`. It follows `base` if it must be ordinary, and else `style`."""
        role = self.roles[value]
        if role.is_parameter or self.rng.random() >= style.share:
            style = base
        return self._draw(value, value.type, role, sizes, style)

    def _draw(
        self, value: Value, type_: Type, role: Role, sizes: Mapping[str, int], style: Style
    ) -> Any:
        match type_:
            case OptionalType(element):
                is_empty = style.integers == "zero" and style.is_extreme
                return None if is_empty else self._draw(value, element, role, sizes, style)
            case SequenceType(element):
                return [self._draw(value, element, role, sizes, style) for _ in range(3)]
            case MapType(key, element):
                keys = _WORDS if key == STRING else range(5)
                return {key: self._draw(value, element, role, sizes, style) for key in keys}
        shape = (2, 3) if type_.shape is None else tuple(evaluate(s, sizes) for s in type_.shape)
        dtype = self._narrowest(value, type_.dtype)
        try:
            require_room(shape)
            with np.errstate(all="ignore"):
                elements = self._elements(dtype, shape, role, sizes, style)
                return np.asarray(elements).astype(dtype).astype(type_.dtype, copy=False)
        except MemoryError as error:
            raise Error(f"a feed for {quote(value.name)} does not fit in memory: {error}") from None

    def _narrowest(self, value: Value, dtype: DType) -> DType:
        other = self._other_types.get(value.name)
        if isinstance(other, TensorType) and is_conversion(dtype, other.dtype):
            return min(dtype, other.dtype, key=lambda each: each.itemsize)
        return dtype

    def _elements(
        self,
        dtype: DType,
        shape: tuple[int, ...],
        role: Role,
        sizes: Mapping[str, int],
        style: Style,
    ) -> Array:
        rng = self.rng
        if dtype == STRING:
            return rng.choice(_WORDS, shape)
        if role.is_mask or (dtype == BOOL and shape and style.padding in ("empty row", "none")):
            return _mask(rng, shape, style.padding)
        if dtype == BOOL:
            return rng.random(shape) < 0.5
        if is_integer(dtype):
            known = [size for size in role.index_limits if symbols_of(size) <= sizes.keys()]
            if known:
                limit = min(evaluate(size, sizes) for size in known)
                return _indices(rng, shape, max(limit, 1), dtype, style)
            if role.is_length:
                longest = max(sizes.values(), default=1) if style.padding != "none" else 1
                lengths = np.asarray(rng.integers((longest + 1) // 2, longest + 1, shape))
                if style.padding == "empty row":
                    lengths.flat[-1:] = 0
                return lengths
            if style.padding == "empty row" and len(shape) > 1:  # It may be a mask after all.
                return _mask(rng, shape, style.padding)
            return self._integers(shape, dtype, style)
        if role.is_scale and not style.is_extreme:
            return rng.uniform(0.7, 1.6, shape)
        info = ml_dtypes.finfo(dtype)
        real = style.floats(rng, shape, info)
        real = np.abs(real) if style.is_positive else real
        return real + 1j * style.floats(rng, shape, info) if dtype in COMPLEX else real

    def _integers(self, shape: tuple[int, ...], dtype: DType, style: Style) -> Array:
        """Integers that nothing restricts. Most styles leave out 0, which a divisor cannot be."""
        rng, info = self.rng, ml_dtypes.iinfo(dtype)
        low, high = int(info.min), int(info.max)
        signs = rng.choice([-1, 1], shape) if low else np.ones(shape, int)
        match style.integers:
            case "zero":
                return np.zeros(shape, int)
            case "positive":
                return rng.integers(1, 3, shape)
            case "edges":
                near = {round(x) + step for x in self.thresholds for step in (-1, 0, 1)}
                points = [x for x in sorted(near | {*range(-2, 4)}) if low <= x <= high]
                return rng.choice(points, shape)
            case "wide" | "large" | "medium" if info.bits > 8:
                # Two wide ones can be added, many large ones, and two medium ones multiplied.
                spare = {
                    "wide": 2 * bool(low),
                    "large": 7,
                    "medium": info.bits // 2 + int(rng.integers(2, 4)),
                }
                bits = info.bits - spare[style.integers]
                lengths = np.where(rng.random(shape) < 0.3, bits, rng.integers(1, bits, shape))
                drawn = rng.integers(2**63, 2**64, shape, np.uint64) >> (64 - lengths).astype("u8")
                return np.asarray(drawn.astype(dtype) * signs.astype(dtype))
            case "wide" | "large" | "medium":
                return rng.choice([x for x in (*range(low, high), *[low, high] * 9) if x], shape)
        if info.bits <= 8:
            return rng.choice([x for x in range(low, high + 1) if x], shape)
        return np.asarray(rng.integers(1, 10, shape) * signs)


def _indices(
    rng: np.random.Generator, shape: tuple[int, ...], limit: int, dtype: DType, style: Style
) -> Array:
    info = ml_dtypes.iinfo(dtype)
    last = min(limit - 1, int(info.max))
    first = -limit if -limit >= info.min else 0
    match style.integers:
        case "zero":
            return np.zeros(shape, int)
        case "edges":
            return rng.choice([first, -1 if first else 0, 0, last], shape)
        case "wide":
            return rng.integers(first, last + 1, shape)
        case "repeated":
            return rng.choice(rng.integers(0, last + 1, 2), shape)
    return rng.integers(0, last + 1, shape)


def _mask(rng: np.random.Generator, shape: tuple[int, ...], padding: Padding) -> Array:
    """True for what counts. Of several rows, the first is whole."""
    *rows, width = shape or (1,)
    if padding == "none" or not math.prod(shape):
        return np.ones(shape, bool)
    shortest = (width + 1) // 2
    lengths = rng.integers(shortest, max(width, shortest + 1), (*rows, 1))
    if lengths.size > 1:
        lengths.flat[0] = width
    if padding == "empty row":
        lengths.flat[-1] = 0
    mask = np.arange(width) < lengths
    if padding == "holes":
        mask = rng.permuted(mask, axis=-1)
    return (mask[..., ::-1] if padding == "left" else mask).reshape(shape)
