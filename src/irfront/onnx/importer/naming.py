"""Hands out the names of values and nodes, so that each is used once in the whole graph."""

from collections.abc import Iterable

from irfront.ir.names import Names


class NameAllocator:
    """Hands out each of the model's own names once, and invents only other names."""

    def __init__(self, pool: Names, own: Iterable[str], *, reserved: Iterable[str] = ()) -> None:
        """The `reserved` names are not handed out at all."""
        self._pool = pool
        self._own = frozenset(own)
        self._unclaimed = set(self._own).difference(reserved)
        self._claimed: list[str] = []
        pool.taken.update(self._unclaimed, reserved)

    def claim(self, wanted: str) -> str:
        """`wanted`, or else a name like it."""
        if wanted in self._unclaimed:
            self._unclaimed.remove(wanted)
        else:
            wanted = self._pool.fresh(wanted)
        self._claimed.append(wanted)
        return wanted

    def invent(self, hint: str) -> str:
        """A name like `hint` for something that has none in the model."""
        return self._pool.fresh(hint) if hint in self._own else self.claim(hint)

    def mark(self) -> int:
        """A token for `release`."""
        return len(self._claimed)

    def release(self, mark: int) -> None:
        """Take back what was claimed since `mark`, for a subgraph that is imported again."""
        self._unclaimed.update(self._claimed[mark:])
        del self._claimed[mark:]
