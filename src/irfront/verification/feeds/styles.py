"""The kinds of numbers that generated feeds hold."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, Literal, TypeAlias

import numpy as np
from attrs import evolve, field, frozen

from irfront.ir.dtypes import Array

Floats: TypeAlias = Callable[[np.random.Generator, tuple[int, ...], Any], Array]
"""Draws an array of a shape, for a type with this `finfo`."""
Integers: TypeAlias = Literal[
    "small", "positive", "zero", "edges", "medium", "large", "wide", "repeated"
]
Padding: TypeAlias = Literal["right", "none", "left", "holes", "empty row"]


def normal(scale: float = 1) -> Floats:
    """Around 0. The scale is kept within what the type can hold."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> Array:
        bounded = min(max(scale, 16 * float(info.smallest_normal)), float(info.max) / 32)
        return rng.standard_normal(shape) * bounded

    return draw


def uniform(low: float, high: float) -> Floats:
    """Between two bounds."""
    return lambda rng, shape, _: rng.uniform(low, high, shape)


def chosen_from(points: Sequence[float]) -> Floats:
    """Those of `points` that the type can hold, each about equally often."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> Array:
        held = [x for x in points if not np.inf > abs(x) > float(info.max)] or [0]
        return rng.permutation(np.resize(rng.permutation(held), math.prod(shape))).reshape(shape)

    return draw


def _offset(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> Array:
    """So far from 0 that the spread takes up only half of the digits."""
    return rng.normal(float(info.eps) ** -0.5, 1, shape)


def _sparse(rng: np.random.Generator, shape: tuple[int, ...], _: Any) -> Array:
    """Half of the elements are zero, and so is the first row."""
    x = np.asarray(rng.standard_normal(shape) * (rng.random(shape) < 0.5))
    if x.ndim > 1 and x.size > x.shape[-1]:
        x.flat[: x.shape[-1]] = 0
    return x


def _any_magnitude(rng: np.random.Generator, shape: tuple[int, ...], _: Any) -> Array:
    return np.asarray(rng.choice([-1, 1], shape) * 10 ** rng.uniform(-3, 3, shape))


@frozen
class Style:
    """How to draw each kind of input."""

    floats: Floats = field(factory=normal)
    integers: Integers = "small"
    padding: Padding = "right"
    is_extreme: bool = False
    is_positive: bool = False
    """Whether floats lose their sign."""
    share: float = 1
    """The chance that an input follows this style and not the ordinary one."""


ORDINARY = (
    Style(),
    Style(normal(0.1)),
    Style(uniform(0.1, 1), "positive", "none"),
    Style(uniform(0.1, 1), "zero", "none"),
    Style(uniform(1, 3), "positive", "none"),
)
"""From the one that tests the most to those that the most graphs accept."""


def hard_styles(base: Style, limits: Sequence[float], ties: Sequence[float]) -> Iterator[Style]:
    """Variations of an ordinary style, with those first that expose the most faults."""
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


def nonfinite(base: Style) -> Style:
    """NaN and both infinities among ordinary numbers."""
    points = [np.nan, np.inf, -np.inf, *np.linspace(-2, 2, 9)]
    return evolve(base, floats=chosen_from(points), is_extreme=True)


def _by_magnitude(limits: Sequence[float]) -> list[list[float]]:
    """Numbers of very different size go to separate trials, or the large would hide the small."""

    def magnitude(x: float) -> int:
        return round(math.log10(abs(x)) / 2) if x else 0

    groups = [list(group) for _, group in groupby(sorted(limits, key=magnitude), magnitude)]
    return [group for group in groups if any(group)]
