"""A bounded cache that belongs to one object, and is freed with it."""

from typing import TypeVar

_CAPACITY = 8192

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """A dict that forgets everything when it is full. Threads can share it: read it with `get`."""

    def keep(self, key: K, value: V) -> V:
        """Store `value`, and return it."""
        if len(self) >= _CAPACITY:
            self.clear()
        self[key] = value
        return value
