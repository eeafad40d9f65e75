"""How GroupQueryAttention adds new keys or values to a cache, for sequences of unequal length."""

from irfront import ops
from irfront.ir.term import Term, concat
from irfront.symbolic.dims import Size
from irfront.symbolic.facts import is_equal


def resized(x: Term, axis: int, size: Size) -> Term:
    """`x` cut or padded with zeros at the end of `axis`."""
    if is_equal(x.shape[axis], size):
        return x
    growth = x.sizes([size]) - x.sizes([x.shape[axis]])
    return x.apply(ops.Pad(), concat([x.sizes([0]), growth]), None, x.sizes([axis]))


class FullCache:
    """Row `i` of `capacity` holds position `i`. Each sequence has `held` tokens before the step."""

    def __init__(self, capacity: Size, held: Term) -> None:
        self._held = held
        self.positions = held.arange(capacity)
        """The position of the token in each row that the queries read."""
        self._is_past = self.positions.unsqueeze(1) < held.unsqueeze(1, 2, 3)

    def update(self, past: Term, new: Term) -> tuple[Term, Term]:
        """The rows that the queries read, and the present cache."""
        present = self._is_past.where(resized(past, 2, self.positions.shape[0]), 0)
        if not is_equal(new.shape[2], 0):
            present = present.apply(ops.TensorScatter(axis=2), new, self._held)
        return present, present

    def columns(self, x: Term) -> Term:
        """From a column for each position to one for each row that the queries read."""
        return resized(x, 3, self.positions.shape[0])


class SlidingCache:
    """Holds the latest tokens from row 0 on. When it is full, it drops all but the last window."""

    def __init__(self, capacity: Size, window: int, held: Term, news: Size, ends: Term) -> None:
        stride = capacity - window + 1

        def dropped(count: Term) -> Term:
            return ((count - capacity).maximum(0) + (stride - 1)) / stride * stride

        held, ends, rows = held.unsqueeze(1), ends.unsqueeze(1), held.arange(capacity)
        before, after = dropped(held) + rows, dropped(ends) + rows
        # Unused rows get a position that no query sees.
        positions = concat([(before < held).where(before, ends), held + held.arange(news)], 1)
        self.positions = positions.unsqueeze(1, 2)
        self._was_used = (before < held).unsqueeze(1, 3)
        self._is_used = (after < ends).unsqueeze(1, 3)
        sources = (after < held).where(after - dropped(held), after - held + capacity)
        self._sources = self._is_used.where(sources.unsqueeze(1, 3), 0)

    def update(self, past: Term, new: Term) -> tuple[Term, Term]:
        """The rows that the queries read, and the present cache."""
        rows = concat([self._was_used.where(past, 0), new], 2)  # Unused rows may hold NaN.
        sources = self._sources.expand([new.shape[1], 1, new.shape[3]])
        return rows, self._is_used.where(rows.apply(ops.GatherElements(axis=2), sources), 0)

    def columns(self, x: Term) -> Term:
        """From a column for each position to one for each row that the queries read."""
        indices = self.positions.minimum(x.size(x.shape[3] - 1)).expand([*x.shape[1:3], 1])
        return x.expand([indices.shape[0], 1, 1, 1]).apply(ops.GatherElements(axis=3), indices)
