"""The symbols of one graph: their order, and which of them depend on data."""

from collections import Counter
from collections.abc import Iterable, KeysView, Set
from itertools import islice, product

from irfront.symbolic.algebra.polynomials import Poly

_CHOICES_CHECKED = 64


class SymbolTable:
    """A growing pool of symbol names."""

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._next_suffix: dict[str, int] = {}
        self.data_dependent: set[str] = set()
        self._input_axes: dict[str, dict[tuple[str, ...], Counter[str]]] = {}

    @property
    def taken(self) -> KeysView[str]:
        """A live view of all names, oldest first."""
        return self._positions.keys()

    def reserve(self, names: Iterable[str], *, data_dependent: bool = False) -> None:
        """Mark names as in use. A set is sorted first, as its order differs between processes."""
        is_unordered = isinstance(names, Set) and not isinstance(names, KeysView)
        for name in sorted(names) if is_unordered else names:
            if name not in self._positions:
                self._positions[name] = len(self._positions)
                if data_dependent:
                    self.data_dependent.add(name)

    def note_input(self, axes: Iterable[Poly]) -> None:
        """Remember which symbols are the axes of one input."""
        names = tuple(name for axis in axes if len(axis.symbols) == 1 for name in axis.symbols)
        for name in names:
            self._input_axes.setdefault(name, {})[names] = Counter(names)

    def is_volume(self, poly: Poly) -> bool:
        """Whether each product in `poly` multiplies only different axes of one input."""
        for monomial, _ in poly.terms:
            choices = product(*(sorted(atom.symbols) for atom in monomial))
            for names in islice(choices, _CHOICES_CHECKED) if len(monomial) > 1 else ():
                inputs = min((self._input_axes.get(name, {}) for name in names), key=len)
                if not any(Counter(names) <= axes for axes in inputs.values()):
                    return False
        return True

    def fresh(self, hint: str) -> str:
        """An unused name for a size that depends on data."""
        name, suffix = hint, self._next_suffix.get(hint, 1)
        while name in self._positions:
            name, suffix = f"{hint}_{suffix}", suffix + 1
        self._next_suffix[hint] = suffix
        self.reserve([name], data_dependent=True)
        return name

    def cost(self, poly: Poly) -> tuple[int, int, int]:
        """Lower for the better way to write a size: without data-dependent symbols, then short."""
        return len(poly.symbols & self.data_dependent), poly.length, len(poly.variable_terms)

    def age(self, name: str) -> tuple[int, str]:
        """A sort key that puts earlier symbols first."""
        return self._positions.get(name, len(self._positions)), name
