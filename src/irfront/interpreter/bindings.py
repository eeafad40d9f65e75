"""Checks run-time values against their types, and learns the sizes of symbols from them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from irfront import ir, symbolic
from irfront.errors import Error, printable, quote


class SymbolConflict(Error):
    """One symbol would have to stand for two sizes."""


class Bindings:
    """The size of each symbol that a run has bound so far."""

    def __init__(self, outer: "Bindings | None" = None) -> None:
        self.sizes: dict[str, int] = dict(outer.sizes) if outer else {}
        self._sources: dict[str, str] = dict(outer._sources) if outer else {}

    def forget(self, symbols: Iterable[str]) -> None:
        """Let `symbols` take new sizes."""
        for symbol in symbols:
            self.sizes.pop(symbol, None)

    def match(
        self,
        name: str,
        type_: ir.Type,
        item: Any,
        skip: frozenset[int] = frozenset(),
        *,
        every_item: bool = True,
    ) -> None:
        """Bind the new symbols in `type_` to the sizes of `item`, or raise if it does not fit.

        Without `every_item`, one item stands for a sequence, which may grow in a loop.
        """
        if isinstance(type_, ir.TensorType):
            self._match_tensor(name, type_, item, skip)
        elif isinstance(type_, ir.OptionalType):
            if item is not None:
                self.match(name, type_.element, item)
        elif isinstance(type_, ir.SequenceType) and isinstance(item, list):
            if type_.length is not None:
                self._bind(type_.length, len(item), f"the length of {quote(name)}")
                if self.value_of(type_.length) not in (None, len(item)):
                    raise Error(f"{quote(name)} must be {type_}, but has {len(item)} item(s)")
            for element in item if every_item else item[-1:]:
                self.match(name, type_.element, element, type_.ragged)
        elif not (isinstance(type_, ir.MapType) and isinstance(item, Mapping)):
            raise Error(f"{quote(name)} must be {type_}, not {describe(item)}")

    def check(self, requirements: Iterable[symbolic.Requirement]) -> list[symbolic.Requirement]:
        """Raise if one of `requirements` is broken. Return those that cannot be decided yet."""
        pending = []
        for requirement in requirements:
            if not requirement.symbols <= self.sizes.keys():
                pending.append(requirement)
            elif not requirement.holds(self.sizes):
                needer = requirement.reason or "the graph"
                found = self._explain(requirement.symbols)
                raise Error(f"{needer} requires {printable(str(requirement))}, but {found}")
        return pending

    def value_of(self, size: symbolic.Size) -> int | None:
        """What `size` is in this run, if all its symbols are bound."""
        if isinstance(size, int):
            return size
        return size.evaluate(self.sizes) if size.symbols <= self.sizes.keys() else None

    def _match_tensor(
        self, name: str, type_: ir.TensorType, item: Any, skip: frozenset[int]
    ) -> None:
        def problem(why: str = "") -> Error:
            return Error(f"{quote(name)} must be {type_}, not {describe(item)}{why}")

        if not isinstance(item, np.ndarray) or item.dtype != type_.dtype:
            raise problem()
        if type_.shape is None:
            return
        if len(type_.shape) != item.ndim:
            raise problem()
        axes = [(axis, size) for axis, size in enumerate(type_.shape) if axis not in skip]
        for axis, size in axes:
            if isinstance(size, symbolic.Dim):
                self._bind(size, item.shape[axis], f"axis {axis} of {quote(name)}")
        for axis, size in axes:
            if self.value_of(size) not in (None, item.shape[axis]):
                if isinstance(size, int):
                    raise problem()
                raise SymbolConflict(*problem(f", as {self._explain(size.symbols)}").args)

    def _bind(self, size: symbolic.Size, actual: int, source: str) -> None:
        """Learn the symbol of a size such as `n` or `8 * n + 1`. The caller checks the fit."""
        for symbol, found in symbolic.unify([(size, actual)], known=self.sizes).items():
            self.sizes[symbol], self._sources[symbol] = symbolic.evaluate(found, {}), source

    def _explain(self, symbols: Iterable[str]) -> str:
        return " and ".join(
            f"{printable(symbol)} is {self.sizes[symbol]} ({self._sources[symbol]})"
            for symbol in sorted(symbols)
        )


def own_symbols(body: ir.Graph) -> frozenset[str]:
    """The symbols that each run of a body binds anew. It takes the others from outside."""
    taken = [size for value in body.inputs for size in ir.sizes_in(value.type)]
    taken += [size for v in body.inputs if v.contents is not None for size in v.contents.flat]
    mentioned = frozenset[str]().union(
        *(size.symbols for size in taken if isinstance(size, symbolic.Dim))
    )
    computed = (value for node in body.nodes for value in node.outputs if value is not None)
    return _lone_symbols(body.inputs) | (_lone_symbols(computed) - mentioned)


def _lone_symbols(values: Iterable[ir.Value]) -> frozenset[str]:
    sizes = (size for type_ in {value.type for value in values} for size in ir.sizes_in(type_))
    return frozenset(size.name for size in sizes if isinstance(size, symbolic.Dim) and size.name)


def describe(item: object) -> str:
    """The type of a run-time value, for a message."""
    if isinstance(item, np.ndarray):
        return f"{ir.dtype_name(item.dtype)}[{', '.join(map(str, item.shape))}]"
    return "None" if item is None else f"a {type(item).__name__}"
