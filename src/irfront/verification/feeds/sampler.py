"""Draws the numbers of generated feeds: valid indices, plausible masks, and hard floats."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np
from attrs import evolve, field, frozen

from irfront import ir, symbolic
from irfront.errors import Error, quote
from irfront.interpreter.limits import limit_elements
from irfront.ops.kernels.arrays import require_room
from irfront.verification.feeds.roles import Role, role_of
from irfront.verification.feeds.thresholds import thresholds
from irfront.verification.narrowing import decisive_integers, has_new_narrow_type
from irfront.verification.tolerance import is_conversion

Floats: TypeAlias = Callable[[np.random.Generator, tuple[int, ...], Any], ir.Array]
"""Draws an array of the given shape, for the float type with the given `finfo`."""
Integers: TypeAlias = Literal[
    "small", "positive", "zero", "edges", "medium", "large", "wide", "repeated"
]
Padding: TypeAlias = Literal["right", "none", "left", "holes", "empty row"]


def normal(scale: float = 1) -> Floats:
    """A normal distribution, with `scale` limited to what the element type can hold."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> ir.Array:
        bounded = min(max(scale, 16 * float(info.smallest_normal)), float(info.max) / 32)
        return rng.standard_normal(shape) * bounded

    return draw


def uniform(low: float, high: float) -> Floats:
    """A uniform distribution."""
    return lambda rng, shape, _: rng.uniform(low, high, shape)


def chosen_from(points: Sequence[float]) -> Floats:
    """Those of `points` that the type can hold, each about equally often."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> ir.Array:
        held = [x for x in points if not np.inf > abs(x) > float(info.max)] or [0]
        size = math.prod(shape)
        repeated = np.tile(rng.permutation(held), size // len(held) + 1)
        return rng.permutation(repeated[:size]).reshape(shape)

    return draw


def _offset(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> ir.Array:
    """Numbers far from 0 with a small spread, which expose catastrophic cancellation."""
    return rng.normal(float(info.eps) ** -0.5, 1, shape)


def _sparse(rng: np.random.Generator, shape: tuple[int, ...], _: Any) -> ir.Array:
    """Half of the elements are zero, and so is the first row."""
    x = np.asarray(rng.standard_normal(shape) * (rng.random(shape) < 0.5))
    if x.ndim > 1 and x.size > x.shape[-1]:
        x.flat[: x.shape[-1]] = 0
    return x


def _any_magnitude(rng: np.random.Generator, shape: tuple[int, ...], _: Any) -> ir.Array:
    return np.asarray(rng.choice([-1, 1], shape) * 10 ** rng.uniform(-3, 3, shape))


@frozen
class Style:
    """The distribution for each kind of input in one trial."""

    floats: Floats = field(factory=normal)
    integers: Integers = "small"
    padding: Padding = "right"
    is_extreme: bool = False
    is_positive: bool = False
    """Whether to take the absolute value of floats."""
    last_position: int = 0
    """How far positions go, or 0 to draw them like other integers."""
    share: float = 1
    """The probability that an input uses this style rather than the ordinary one."""


ORDINARY = (
    Style(),
    Style(normal(0.1)),
    Style(uniform(0.1, 1), "positive", "none"),
    Style(uniform(0.1, 1), "zero", "none"),
    Style(uniform(1, 3), "positive", "none"),
)
"""The styles to try for the first trial. Later ones test less, but more graphs accept them."""


def hard_styles(base: Style, limits: Sequence[float], ties: Sequence[float]) -> Iterator[Style]:
    """Extreme variations of an ordinary style, starting with those that expose the most faults."""
    hard = evolve(base, is_extreme=True)
    yield evolve(hard, floats=normal(10), integers="edges", padding="holes")
    yield evolve(hard, floats=normal(1e-3), integers="wide", padding="left")
    yield evolve(hard, padding="empty row", integers="repeated")
    yield evolve(hard, floats=normal(300), integers="medium")
    yield evolve(base, padding="holes")
    yield evolve(base, padding="left")
    if ties:
        yield evolve(hard, floats=chosen_from(ties))
    yield evolve(hard, floats=chosen_from([0]), integers="zero")
    yield evolve(hard, floats=_offset, padding="none")
    yield evolve(hard, floats=chosen_from([k / 2 for k in range(-6, 7)]), integers="edges")
    for group in _by_magnitude(limits):
        factors = (1, 1, 1, -1, 0.5, 0.999, 1.001, 2, -2)
        yield evolve(hard, floats=chosen_from([x * f for x in group for f in factors]))
    yield evolve(hard, floats=normal(1e-6), integers="medium")
    yield evolve(hard, floats=uniform(-400, -100))
    yield evolve(hard, floats=uniform(1000, 4000))
    yield evolve(hard, floats=_sparse, integers="repeated")
    yield evolve(hard, floats=_any_magnitude, integers="large")
    yield evolve(hard, floats=normal(1e-9))
    yield evolve(hard, floats=normal(1e6))
    yield evolve(hard, integers="wide")
    for floats in (chosen_from([0]), normal(1e-4), normal(100)):
        yield evolve(hard, floats=floats, integers="wide", share=0.5)


def late_positions(base: Style) -> list[Style]:
    """Ordinary styles for long contexts. Some graphs refuse all but the shortest."""
    return [evolve(base, last_position=last) for last in (20_000, 4_000, 500)]


def nonfinite(base: Style, numbers: Sequence[float]) -> Style:
    """These `numbers` in a quarter of the elements, or one at least, among ordinary ones."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> ir.Array:
        x = np.array(base.floats(rng, shape, info), float)
        x.flat[rng.permutation(x.size)[: x.size // 4 + 1]] = numbers
        return x

    return evolve(base, floats=draw, is_extreme=True)


def _by_magnitude(limits: Sequence[float]) -> list[list[float]]:
    """Group numbers by order of magnitude, since in one trial large ones would hide small ones."""

    def magnitude(x: float) -> int:
        return round(math.log10(abs(x)) / 2) if x else 0

    groups = [list(group) for _, group in groupby(sorted(limits, key=magnitude), magnitude)]
    return [group for group in groups if any(group)]


_WORDS = ("a", "b", "the cat", "1", "Monday")


class Sampler:
    """Draws feeds for the first of `graphs`, with numbers that fit the last one's types too."""

    def __init__(self, graphs: Sequence[ir.Graph], seed: int) -> None:
        self.rng = np.random.default_rng(abs(seed))
        self.roles = {value: role_of(graphs[0], value) for value in graphs[0].inputs}
        self.is_narrowed = has_new_narrow_type(graphs)
        """Whether the feeds should also aim at what 16-bit floats are bad at."""
        for value in self.roles.keys() & (decisive_integers(graphs[0]) if self.is_narrowed else ()):
            self.roles[value] = evolve(self.roles[value], is_position=True)
        self.thresholds = thresholds(graphs)
        self._other_types = {value.name: value.type for value in graphs[-1].inputs}

    def draw(self, value: ir.Value, sizes: Mapping[str, int], style: Style, base: Style) -> Any:
        """A feed for `value` in `style`, or in the ordinary `base` if its role demands that."""
        role = self.roles[value]
        if role.is_parameter or self.rng.random() >= style.share:
            style = evolve(base, last_position=style.last_position)
        return self._draw(value, value.type, role, sizes, style)

    def _draw(
        self, value: ir.Value, type_: ir.Type, role: Role, sizes: Mapping[str, int], style: Style
    ) -> Any:
        match type_:
            case ir.OptionalType(element):
                is_empty = style.integers == "zero" and style.is_extreme
                return None if is_empty else self._draw(value, element, role, sizes, style)
            case ir.SequenceType(element):
                return [self._draw(value, element, role, sizes, style) for _ in range(3)]
            case ir.MapType(key, element):
                keys = _WORDS if key == ir.STRING else range(5)
                return {key: self._draw(value, element, role, sizes, style) for key in keys}
        shape = (
            (2, 3)
            if type_.shape is None
            else tuple(symbolic.evaluate(s, sizes) for s in type_.shape)
        )
        dtype = self._narrowest(value, type_.dtype)
        limit_elements(f"a feed for {quote(value.name)}", shape)
        try:
            require_room(shape)
            with np.errstate(all="ignore"):
                elements = self._elements(dtype, shape, role, sizes, style)
                return np.asarray(elements).astype(dtype).astype(type_.dtype, copy=False)
        except MemoryError as error:
            raise Error(f"a feed for {quote(value.name)} does not fit in memory: {error}") from None

    def _narrowest(self, value: ir.Value, dtype: ir.DType) -> ir.DType:
        other = self._other_types.get(value.name)
        if isinstance(other, ir.TensorType) and is_conversion(dtype, other.dtype):
            return min(dtype, other.dtype, key=lambda each: each.itemsize)
        return dtype

    def _elements(
        self,
        dtype: ir.DType,
        shape: tuple[int, ...],
        role: Role,
        sizes: Mapping[str, int],
        style: Style,
    ) -> ir.Array:
        rng = self.rng
        if dtype == ir.STRING:
            return rng.choice(_WORDS, shape)
        if role.is_mask or (dtype == ir.BOOL and shape and style.padding in ("empty row", "none")):
            return _mask(rng, shape, style.padding)
        if dtype == ir.BOOL:
            return rng.random(shape) < 0.5
        if ir.is_integer(dtype):
            known = [
                size for size in role.index_limits if symbolic.symbols_of(size) <= sizes.keys()
            ]
            if known:
                limit = min(symbolic.evaluate(size, sizes) for size in known)
                return _indices(rng, shape, max(limit, 1), dtype, style)
            if role.is_position and style.last_position:
                last = min(style.last_position, int(ml_dtypes.iinfo(dtype).max))
                return rng.integers(last // 2, last + 1, shape)
            if role.is_length:
                longest = max(sizes.values(), default=1) if style.padding != "none" else 1
                lengths = np.asarray(rng.integers((longest + 1) // 2, longest + 1, shape))
                if style.padding == "empty row":
                    lengths.flat[-1:] = 0
                return lengths
            if style.padding == "empty row" and len(shape) > 1:  # It may be a mask.
                return _mask(rng, shape, style.padding)
            return self._integers(shape, dtype, style)
        if role.is_scale and not style.is_extreme:
            return rng.uniform(0.7, 1.6, shape)
        info = ml_dtypes.finfo(dtype)
        real = style.floats(rng, shape, info)
        real = np.abs(real) if style.is_positive else real
        return real + 1j * style.floats(rng, shape, info) if dtype in ir.COMPLEX else real

    def _integers(self, shape: tuple[int, ...], dtype: ir.DType, style: Style) -> ir.Array:
        """Integers with no known role. Most styles avoid 0, in case they are divisors."""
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
                # Leave room to add two wide numbers, add many large ones or multiply two medium.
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
    rng: np.random.Generator, shape: tuple[int, ...], limit: int, dtype: ir.DType, style: Style
) -> ir.Array:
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


def _mask(rng: np.random.Generator, shape: tuple[int, ...], padding: Padding) -> ir.Array:
    """A padding mask, true for the real tokens. If there are several rows, the first is full."""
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
