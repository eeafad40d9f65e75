"""Decision trees as flat arrays, and the walk that takes many samples down all of them at once."""

from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from attrs import frozen

from irfront import ir
from irfront.errors import Error
from irfront.ops.kernels.arrays import first_outside, require_room

Aggregate: TypeAlias = Literal["AVERAGE", "SUM", "MIN", "MAX"]

COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
"""By ONNX's code for the mode of a branch."""
MEMBER = len(COMPARISONS)

_NOTHING = np.empty(0, ir.INT64)
_WALKS_AT_ONCE = 2**16
_FOLDS = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}


@frozen(eq=False, kw_only=True)
class Branches:
    """The tests of all trees. A link is the position of a branch, or `~n` for the leaf `n`."""

    roots: ir.Array
    features: ir.Array
    modes: ir.Array
    thresholds: ir.Array
    passes_nan: ir.Array
    links: ir.Array
    """For each branch, where a sample goes that fails its test, and where one that passes."""
    member_of: ir.Array = _NOTHING
    members: ir.Array = _NOTHING
    """The values that pass MEMBER tests, each of them at the branch in `member_of`."""

    def __attrs_post_init__(self) -> None:
        if self.features.min(initial=0) < 0:
            raise Error("nodes_featureids must not be negative")
        if _has_cycle(self.links):
            raise Error("its nodes form a cycle")

    def leaves_for(self, x: ir.Array) -> ir.Array:
        """The leaf that each row of `x` reaches in each tree, row by row in a flat list."""
        cells, may_miss = x.ravel(), self._passes_any_nan and np.isnan(x).any()
        row_starts = np.repeat(np.arange(len(x)) * x.shape[1], len(self.roots))
        at = np.tile(self.roots, len(x))
        walks, leaves = np.arange(len(at)), np.empty_like(at)
        while len(at):
            if (has_arrived := at < 0).any():
                leaves[walks[has_arrived]] = ~at[has_arrived]
                going = np.flatnonzero(~has_arrived)
                at, walks, row_starts = at[going], walks[going], row_starts[going]
            values = cells[row_starts + self.features[at]]
            passes = self._passes(at, values)
            if may_miss:
                passes |= self.passes_nan[at] & np.isnan(values)
            at = self.links.take(2 * at + passes)
        return leaves

    @cached_property
    def _passes_any_nan(self) -> bool:
        return bool(self.passes_nan.any())

    @cached_property
    def _modes_in_use(self) -> list[int]:
        return np.flatnonzero(np.bincount(self.modes)).tolist()

    def _passes(self, at: ir.Array, values: ir.Array) -> ir.Array:
        if len(self._modes_in_use) == 1:
            return self._test(self._modes_in_use[0], at, values)
        passes, modes = np.empty(len(at), ir.BOOL), self.modes[at]
        for mode in self._modes_in_use:
            chosen = modes == mode
            passes[chosen] = self._test(mode, at[chosen], values[chosen])
        return passes

    def _test(self, mode: int, at: ir.Array, values: ir.Array) -> ir.Array:
        if mode == MEMBER:
            return np.isin(_pairs(at, values), _pairs(self.member_of, self.members))
        passes: ir.Array = COMPARISONS[mode](values, self.thresholds[at])
        return passes


@frozen(eq=False, kw_only=True)
class Forest:
    """Trees whose leaves vote: leaf `n` casts the votes from `starts[n]` to `starts[n + 1]`."""

    branches: Branches
    starts: ir.Array
    targets: ir.Array
    weights: ir.Array
    target_count: int

    def __attrs_post_init__(self) -> None:
        if self.target_count < 1:
            raise Error(f"it needs at least one target, not {self.target_count}")
        require_in_range("a leaf's target", self.targets, self.target_count)

    @cached_property
    def feature_count(self) -> int:
        """How many features a sample needs at least."""
        return int(self.branches.features.max(initial=-1)) + 1

    def scores(self, x: ir.Array, aggregate: Aggregate) -> tuple[ir.Array, ir.Array]:
        """For each row of `x` and each target: the score, and whether any leaf voted for it.

        Votes are added tree by tree, in float64 only if `x` is, since rounding decides ties.
        """
        if x.shape[1] < self.feature_count:
            raise Error(f"it needs {self.feature_count} feature(s), not {x.shape[1]}")
        x = x.astype(ir.FLOAT64 if x.dtype == ir.FLOAT64 else ir.FLOAT32, copy=False)
        shape, trees = (len(x), self.target_count), max(len(self.branches.roots), 1)
        require_room(shape)
        fold, neutral = _FOLDS.get(aggregate, (np.add, 0))
        scores, has_vote = np.full(shape, neutral, x.dtype), np.zeros(shape, ir.BOOL)
        step = max(_WALKS_AT_ONCE // trees, 1)
        for start in range(0, len(x), step):
            walks, votes = self._votes(self.branches.leaves_for(x[start : start + step]))
            cells = (start + walks // trees) * self.target_count + self.targets[votes]
            fold.at(scores.reshape(-1), cells, self.weights[votes].astype(x.dtype, copy=False))
            has_vote.put(cells, True)
        scores[~has_vote] = 0
        return (scores / trees if aggregate == "AVERAGE" else scores), has_vote

    def _votes(self, leaves: ir.Array) -> tuple[ir.Array, ir.Array]:
        """For every vote of these leaves: its leaf's position among them, and its own position."""
        first = self.starts[leaves]
        counts = self.starts[leaves + 1] - first
        walks = np.repeat(np.arange(len(leaves)), counts)
        return walks, np.arange(len(walks)) + (first + counts - np.cumsum(counts))[walks]


def require_in_range(what: str, positions: ir.Array, count: int) -> None:
    """Each of `positions` must be that of one of `count` things."""
    if (invalid := first_outside(positions, count)) is not None:
        raise Error(f"{what} is {invalid}, but must be at least 0 and below {count}")


def _pairs(branches: ir.Array, values: ir.Array) -> ir.Array:
    """One number for each branch and value, so that pairs can be looked up at once."""
    pairs = branches.astype(np.complex128)
    pairs.imag = values
    return pairs


def _has_cycle(links: ir.Array) -> bool:
    """Removes the branches that nothing links to, repeatedly. Any that remain form a cycle."""
    incoming = np.bincount(links[links >= 0], minlength=len(links))
    free = np.flatnonzero(incoming == 0)
    while free.size:
        children = links[free].ravel()
        children = children[children >= 0]
        np.subtract.at(incoming, children, 1)
        free = np.unique(children[incoming[children] == 0])
    return bool(incoming.any())
