"""Applies the `shapes` and `dims` that a user gives to the types of a graph's inputs."""

from collections.abc import Iterable, Mapping

import numpy as np
from attrs import evolve

from irfront import symbolic
from irfront.errors import Error, UnknownNameError, quote
from irfront.ir.types import SequenceType, TensorType, Type, map_sizes, symbols_in


def require_names(option: str, given: object) -> None:
    """Guard an argument that maps names to something."""
    if not (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
        raise Error(f"{option} must be a dict with names as its keys, not {given!r}")


def with_shapes(
    types: Mapping[str, Type], shapes: Mapping[str, Iterable[symbolic.Size | str]]
) -> dict[str, Type]:
    """The type of each input, with the shape that `shapes` gives it, if any."""
    require_names("shapes", shapes)
    replaced = dict(types)
    for name, shape in shapes.items():
        if name not in types:
            raise UnknownNameError("input", name, types)
        if not isinstance(declared := types[name], TensorType):
            raise Error(f"input {quote(name)} is {declared}, which has no shape to replace")
        try:
            replaced[name] = TensorType(declared.dtype, shape)
        except Error as error:
            raise Error(f"the shape given for input {quote(name)} is wrong: {error}") from None
    return replaced


def pins_of(
    dims: Mapping[str, symbolic.Size | str], types: Iterable[Type]
) -> dict[str, symbolic.Size]:
    """The size to which `dims` pins each of its symbols, which must all occur in `types`."""
    require_names("dims", dims)
    symbolic.require_symbols(dims, set[str]().union(*map(symbols_in, types)))
    return {name: _as_size(name, size) for name, size in dims.items()}


def with_pins(type_: Type, pins: Mapping[str, symbolic.Size]) -> Type:
    """`type_` with some symbols replaced. Items of a sequence cannot differ in a pinned size."""
    pinned = map_sizes(type_, lambda size: symbolic.substitute(size, pins))
    if isinstance(type_, TensorType) or isinstance(pinned, TensorType):
        return pinned
    element = with_pins(type_.element, pins)
    if isinstance(pinned, SequenceType) and isinstance(element, TensorType) and element.shape:
        ragged = (axis for axis in pinned.ragged if isinstance(element.shape[axis], symbolic.Dim))
        pinned = evolve(pinned, ragged=frozenset(ragged))
    return evolve(pinned, element=element)


def _as_size(name: str, size: symbolic.Size | str) -> symbolic.Size:
    if isinstance(size, str | symbolic.Dim):
        return symbolic.Dim(size) if isinstance(size, str) else size
    if isinstance(size, int | np.integer) and size >= 0:
        return int(size)
    raise Error(f"{quote(name)} must be pinned to an integer >= 0 or a name, not {size!r}")
