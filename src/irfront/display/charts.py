"""Small charts, as SVG documents that suit light and dark pages."""

import html
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from irfront.display.colours import AMBER, BLUE, GREY, RED

_WIDTH, _HEIGHT, _LEFT, _MARGIN = 680, 170, 46, 16
_DECADES = 10
"""Masks such as -3.4e38 would flatten the rest, so a logarithmic axis ends this far from 1."""


class Point(NamedTuple):
    """A point of a line chart. One that is out of range is an arrowhead at the edge."""

    number: float
    is_marked: bool


def line_chart(
    points: Sequence[Point], *, logarithmic: bool = False, limit: tuple[float, str] | None = None
) -> str:
    """The points from left to right, with a labelled line at `limit`. Empty if none is finite."""

    def scaled(number: float) -> float:
        if not logarithmic or math.isnan(number):
            return number
        return math.log10(number) if number else -math.inf

    numbers = [scaled(point.number) for point in points]
    bound = _DECADES if logarithmic else math.inf
    clipped = (min(max(each, -bound), bound) for each in numbers)
    finite = [each for each in clipped if math.isfinite(each)]
    if not finite:
        return ""
    finite += [scaled(limit[0])] if limit else []
    step = max(math.ceil((max(finite) - min(finite)) / (4 if logarithmic else 40)), 1)
    step *= 1 if logarithmic else 10
    ticks = range(
        math.floor(min(finite) / step) * step, math.ceil(max(finite) / step) * step + 1, step
    )
    low, high = ticks[0], max(ticks[-1], ticks[0] + step)

    def y(number: float) -> float:
        share = 1 if math.isnan(number) else min(max((number - low) / (high - low), 0), 1)
        return round(_HEIGHT - _MARGIN - share * (_HEIGHT - 2 * _MARGIN + 8), 1)

    def parts() -> Iterator[str]:
        for tick in ticks:
            yield _rule(y(tick), f"{GREY}50")
            yield _label(_LEFT - 6, y(tick) + 4, f"1e{tick}" if logarithmic else str(tick), GREY)
        if limit:
            yield _rule(y(scaled(limit[0])), AMBER)
            yield _label(_WIDTH, y(scaled(limit[0])) + 13, limit[1], AMBER)
        pitch = (_WIDTH - _LEFT - 8) / max(len(points) - 1, 1)
        spots = [f"{_LEFT + 4 + k * pitch:.1f},{y(number)}" for k, number in enumerate(numbers)]
        yield f'<polyline points="{" ".join(spots)}" fill="none" stroke="{BLUE}"/>'
        marks = (f"M{spot}h0" for spot, point in zip(spots, points, strict=True) if point.is_marked)
        yield f'<path d="{"".join(marks)}" stroke="{RED}" stroke-width="6" stroke-linecap="round"/>'
        above = [k for k, number in enumerate(numbers) if number > high]
        below = [k for k, number in enumerate(numbers) if number < low]
        arrows = [f"M{spots[k]}m-4,0l4,-7l4,7z" for k in above]
        arrows += [f"M{spots[k]}m-4,-2l4,7l4,-7z" for k in below]
        yield f'<path d="{"".join(arrows)}" fill="{AMBER}"/>'
        ends = [f"up to {max(points[k].number for k in above):.2g}"] if above else []
        ends += [f"down to {min(points[k].number for k in below):.2g}"] if below else []
        if ends:
            text = f"Arrowheads are off the scale: {', '.join(ends)}"
            yield _label(_LEFT, _HEIGHT - 2, text, AMBER, anchor="start")
        yield _label(_WIDTH, _HEIGHT - 2, f"{len(points):,} values, in the order of the run", GREY)

    return _document(_WIDTH, _HEIGHT, parts())


class Block(NamedTuple):
    """The range from `low` to `high`, from step `first` to step `last`."""

    first: int
    last: int
    low: int
    high: int
    colour: str


def block_chart(blocks: Sequence[Block], label: Callable[[int], str], caption: str) -> str:
    """The blocks, with steps from left to right. `label` writes a height. Empty if all are flat."""
    top = max((block.high for block in blocks), default=0)
    if not top:
        return ""
    start, left, height = min(block.first for block in blocks), _LEFT + 16, _HEIGHT + 70
    pitch = (_WIDTH - left) / (max(block.last for block in blocks) + 1 - start)

    def y(number: float) -> float:
        return round(height - _MARGIN - number / top * (height - 2 * _MARGIN + 8), 1)

    def parts() -> Iterator[str]:
        for tick in (0, top // 2, top):
            yield _label(left - 6, y(tick) + 4, label(tick), GREY)
        for first, last, low, high, colour in blocks:
            x, width = left + (first - start) * pitch, (last + 1 - first) * pitch
            outline = f"M{x:.1f},{y(low)}V{y(high)}h{width:.2f}V{y(low)}z"
            paint = f'fill="{colour}" fill-opacity=".5" stroke="{colour}" stroke-width=".6"'
            yield f'<path d="{outline}" {paint}/>'
        yield _label(_WIDTH, height - 2, caption, GREY)

    return _document(_WIDTH, height, parts())


def histogram(counts: Sequence[int]) -> str:
    """A column for each count. Any count above 0 is visible."""
    heights = (count and max(1, round(48 * count / max(counts))) for count in counts)
    columns = "".join(f"M{7 * k + 3},48v-{height}" for k, height in enumerate(heights))
    axis = f'<path d="M0,48.5H{7 * len(counts)}" stroke="{GREY}"/>'
    bars = f'<path d="{columns}" stroke="{BLUE}" stroke-width="6"/>'
    return _document(7 * len(counts), 49, [bars, axis])


def _document(width: int, height: int, parts: Iterable[str]) -> str:
    size = f'width="{width}" height="{height}" font-family="sans-serif" font-size="11"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>{"".join(parts)}</svg>'


def _rule(y: float, colour: str) -> str:
    return f'<path d="M{_LEFT},{y}H{_WIDTH}" stroke="{colour}"/>'


def _label(x: float, y: float, text: str, colour: str, anchor: str = "end") -> str:
    place = f'x="{x}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{html.escape(text)}</text>'
