"""Gives offsets to buffers of known lifetimes, so that no two live ones overlap."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from irfront import ir


def place(buffers: Sequence[tuple[int, int, int]]) -> list[int]:
    """An offset for each `(size, first step, last step)`, given in order of their first steps.

    The problem is NP-hard. This tries a few greedy orders, until one reaches the largest live set.
    """
    sizes, firsts, lasts = np.array(buffers, np.int64).reshape(-1, 3).T.copy()
    least = largest_live_set(buffers)
    attempts = [
        (-sizes, False),
        (-sizes, True),
        (-sizes * (lasts - firsts + 1.0), False),
        (firsts, False),
        (-lasts, False),
    ]
    found = []
    for priorities, is_tight in attempts:
        offsets = _greedy(sizes, firsts, lasts, np.argsort(priorities, kind="stable"), is_tight)
        found.append((int((offsets + sizes).max(initial=0)), offsets.tolist()))
        if found[-1][0] == least:
            break
    best: list[int] = min(found)[1]
    return best


def largest_live_set(buffers: Sequence[tuple[int, int, int]]) -> int:
    """The most bytes that are live at one step. No placement needs fewer."""
    changes = [(first, size) for size, first, _ in buffers]
    changes += [(last + 1, -size) for size, _, last in buffers]
    return max(accumulate((change for _, change in sorted(changes)), initial=0))


def _greedy(
    sizes: ir.Array, firsts: ir.Array, lasts: ir.Array, order: ir.Array, is_tight: bool
) -> ir.Array:
    """Put each buffer in the lowest gap that holds it, or in the smallest if `is_tight`."""
    offsets = np.zeros_like(sizes)
    placed_until = np.full_like(lasts, -2)
    # Only the buffers between these two positions can be live at the same time as a given one.
    lows = np.searchsorted(np.maximum.accumulate(lasts), firsts)
    highs = np.searchsorted(firsts, lasts, "right")
    for k in order[sizes[order] > 0]:
        others = lows[k] + np.flatnonzero(placed_until[lows[k] : highs[k]] >= firsts[k])
        others = others[np.argsort(offsets[others], kind="stable")]
        tops = np.maximum.accumulate(np.append(0, offsets[others] + sizes[others]))
        gaps = np.append(offsets[others], np.iinfo(np.int64).max) - tops
        fitting = np.flatnonzero(gaps >= sizes[k])
        offsets[k] = tops[fitting[gaps[fitting].argmin() if is_tight else 0]]
        placed_until[k] = lasts[k]
    return offsets
