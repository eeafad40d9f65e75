"""Finds blocks that follow one another and are alike."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

import numpy as np

from irfront import ir

_MAX_PERIOD = 2048
_MAX_CANDIDATES = 8


class Repeat(NamedTuple):
    """`times` blocks of `period` items each, from the item at `start`."""

    start: int
    period: int
    times: int

    @property
    def stop(self) -> int:
        """The position after the last block."""
        return self.start + self.period * self.times


def node_key(node: ir.Node) -> Hashable:
    """Equal for matching nodes of two layers: the operator, strides and shapes of weights."""
    weights = tuple(value.data.shape for value in node.inputs if value and value.data is not None)
    strides = getattr(node.op, "strides", None)
    return node.op.domain, node.op.op_type, strides, tuple(filter(None, weights))


def has_matrix(node: ir.Node) -> bool:
    """Whether a node reads a weight with several axes, as opposed to a bias or a scale."""
    shapes = (value.data.shape for value in node.inputs if value and value.data is not None)
    return any(sum(size > 1 for size in shape) > 1 for shape in shapes)


def counterparts(blocks: Sequence[Sequence[ir.Node]]) -> dict[ir.Node, list[ir.Node]]:
    """For each node of the first block, the nodes at its place in the others."""
    first, *others = blocks
    found: dict[ir.Node, list[ir.Node]] = {node: [] for node in first}
    keys = list(map(node_key, first))
    for block in others:
        own = list(map(node_key, block))
        spans = [(0, len(keys), 0, len(own))]
        if own != keys:
            matcher = SequenceMatcher(None, keys, own, autojunk=False)
            spans = [opcode[1:] for opcode in matcher.get_opcodes()]
        for start, stop, own_start, own_stop in spans:
            for k, node in enumerate(block[own_start:own_stop]):
                found[first[max(0, min(start + k, stop - 1))]].append(node)
    return found


def block_key(nodes: Sequence[ir.Node]) -> Hashable:
    """Equal for blocks of the same nodes that are wired in the same way."""
    positions: dict[ir.Node | None, int] = {node: k for k, node in enumerate(nodes)}
    return tuple(
        (node_key(node), tuple(positions.get(value.producer) for value in node.inputs if value))
        for node in nodes
    )


def find_repeats(
    keys: Sequence[Hashable],
    offsets: Sequence[int],
    widths: Sequence[int],
    key_of: Callable[[int, int], Hashable],
    at_least: float,
) -> list[Repeat]:
    """The repeats of `at_least` nodes, in order. Where they overlap, the one that hides most wins.

    For each position, `offsets` has the nodes before it and `widths` the values that cross it.
    The items' `keys` propose a repeat, and `key_of(start, stop)` of each block confirms it.
    """
    numbers: dict[Hashable, int] = {}
    tokens = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    totals = np.array(offsets)

    def size(repeat: Repeat) -> int:
        return offsets[repeat.stop] - offsets[repeat.start]

    def saving(repeat: Repeat) -> float:
        return size(repeat) * (1 - 1 / repeat.times)

    def periodic(start: int, stop: int) -> Iterator[tuple[float, int, int, int]]:
        """The longest stretch for each period, as (nodes hidden, start, stop, period)."""
        for period in range(1, min((stop - start) // 2, _MAX_PERIOD) + 1):
            differing = np.flatnonzero(
                tokens[start + period : stop] != tokens[start : stop - period]
            )
            edges = np.concatenate([[-1], differing, [stop - start - period]]) + start
            longest = int(np.argmax(totals[edges[1:]] - totals[edges[:-1] + 1]))
            first, last = int(edges[longest]) + 1, int(edges[longest + 1]) + period
            if (times := (last - first) // period) > 1:
                whole = Repeat(first, period, times)
                if size(whole) >= at_least:
                    yield saving(whole), first, last, period

    def confirmed(first: int, last: int, period: int) -> Repeat:
        """The repeat in a stretch. Blocks begin where fewest values cross, then fit most often."""
        starts = range(first, min(first + period, last - 2 * period + 1))
        start = min(starts, key=lambda s: (widths[s + period], -((last - s) // period), -s))
        blocks = range(start, last - period + 1, period)
        alike = (list(run) for _, run in groupby(blocks, lambda s: key_of(s, s + period)))
        longest = max(alike, key=len)
        return Repeat(longest[0], period, len(longest))

    found, pending = [], [(0, len(keys))]
    while pending:
        start, stop = pending.pop()
        if offsets[stop] - offsets[start] < at_least:
            continue
        candidates = sorted(periodic(start, stop), key=lambda c: -c[0])[:_MAX_CANDIDATES]
        repeats = (confirmed(*candidate[1:]) for candidate in candidates)
        large = (repeat for repeat in repeats if repeat.times > 1 and size(repeat) >= at_least)
        if best := max(large, key=saving, default=None):
            found.append(best)
            pending += [(start, best.start), (best.stop, stop)]
    return sorted(found)
