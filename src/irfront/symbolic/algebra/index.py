"""Finds what mentions a symbol, so that learning of one symbol does not visit all the others."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class SymbolIndex(Generic[T]):
    """An immutable map from each symbol to some items, oldest first."""

    def __init__(self, items: dict[str, dict[T, None]] | None = None) -> None:
        self._items = items or {}

    def __getitem__(self, name: str) -> Collection[T]:
        return self._items.get(name, ())

    def adding(self, item: T, names: Iterable[str]) -> SymbolIndex[T]:
        """This index with `item` under each of `names`."""
        items = self._items.copy()
        for name in names:
            items[name] = items.get(name, {}) | {item: None}
        return SymbolIndex(items)

    def removing(self, item: T, names: Iterable[str]) -> SymbolIndex[T]:
        """This index without `item`, which it has under each of `names`."""
        items = self._items.copy()
        for name in names:
            items[name] = items[name].copy()
            del items[name][item]
        return SymbolIndex(items)
