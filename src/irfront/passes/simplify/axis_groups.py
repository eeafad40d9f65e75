"""Which axes a Reshape splits or merges, and so which Transposes can cross it."""

from collections.abc import Sequence
from itertools import product
from typing import TypeAlias

from irfront import ir, symbolic

Group: TypeAlias = tuple[list[int], list[int]]
"""Neighboring axes of a Reshape's input, and the axes of its result that hold their elements."""


def axis_groups(source: ir.Shape, target: ir.Shape) -> list[Group]:
    """The smallest groups that are known, for a Reshape. Axes of size 1 belong to none."""
    old, new = _long_axes(source), _long_axes(target)

    def take(step: int) -> Group | None:
        """Remove a group from the front, or with a step of -1 from the back."""
        for m, n in sorted(product(range(1, len(old) + 1), range(1, len(new) + 1)), key=sum):
            first, second = sorted(old[::step][:m]), sorted(new[::step][:n])
            if symbolic.is_equal(_volume(source, first), _volume(target, second)):
                old[:], new[:] = old[::step][m:][::step], new[::step][n:][::step]
                return first, second
        return None

    groups = [*iter(lambda: take(1), None), *iter(lambda: take(-1), None)]
    # What is left needs no proof, since a Reshape keeps the number of elements.
    return [*groups, (old, new)] if old or new else groups


def crossed(groups: Sequence[Group], perm: ir.Perm, rank: int) -> ir.Perm | None:
    """The order of the result's `rank` axes if the input's is `perm`, unless that parts a group."""
    if not all(old for old, _ in groups):
        return None
    order = [axis for axis in perm if any(axis in old for old, _ in groups)]
    moved = sorted(groups, key=lambda group: order.index(group[0][0]))
    if order != [axis for old, _ in moved for axis in old]:
        return None
    axes = [axis for _, new in moved for axis in new]
    for axis in range(rank):
        if axis not in axes:
            axes.insert(axis, axis)
    return tuple(axes)


def _long_axes(shape: ir.Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _volume(shape: ir.Shape, axes: Sequence[int]) -> symbolic.Size:
    return symbolic.product(shape[axis] for axis in axes)
