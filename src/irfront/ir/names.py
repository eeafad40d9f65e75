"""Makes names that are not in use yet."""

from collections.abc import Iterable


class Names:
    """A pool of taken names."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._last_suffix: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        """Take `hint`, or else the first free one of `hint_1`, `hint_2`, ..."""
        name = hint
        while name in self.taken:
            suffix = self._last_suffix[hint] = self._last_suffix.get(hint, 0) + 1
            name = f"{hint}_{suffix}"
        self.taken.add(name)
        return name
