"""The types of values: tensors, and the sequences, optionals and maps that hold them."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np
from attrs import evolve, frozen
from numpy.typing import DTypeLike

from irfront import symbolic
from irfront.errors import Error, printable
from irfront.ir.dtypes import ALL, DType, as_dtype, dtype_name

Shape: TypeAlias = tuple[symbolic.Size, ...]

MAX_RANK = 32
"""NumPy can hold an array with more axes, but cannot iterate over it or broadcast it."""

MAX_SIZE = 2**63 - 1


@frozen(init=False, repr=False)
class TensorType:
    """An element type and a shape."""

    dtype: DType
    """The element type, as a NumPy dtype."""
    shape: Shape | None
    """An `int` or a `Dim` for each axis, or `None` if the rank cannot be known."""

    def __init__(self, dtype: DTypeLike, shape: Iterable[symbolic.Size | str] | None) -> None:
        """A string in `shape` names a symbol."""
        if not (isinstance(dtype, np.dtype) and dtype in ALL):
            dtype = as_dtype(dtype)
        object.__setattr__(self, "dtype", dtype)
        object.__setattr__(self, "shape", None if shape is None else as_shape(shape))

    def __repr__(self) -> str:
        sizes = "..." if self.shape is None else printable(", ".join(map(str, self.shape)))
        return f"{dtype_name(self.dtype)}[{sizes}]"


@frozen(repr=False)
class SequenceType:
    """A list whose items all have the type `element`."""

    element: "Type"
    """The type of each item."""
    ragged: frozenset[int] = frozenset()
    """The axes along which items may differ in size. There, `element` has a placeholder symbol."""
    length: symbolic.Size | None = None
    """The number of items, or `None` if it is unknown."""

    def __repr__(self) -> str:
        element = self.element
        if isinstance(element, TensorType) and element.shape:
            sizes = ["?" if axis in self.ragged else n for axis, n in enumerate(element.shape)]
            element = TensorType(element.dtype, sizes)
        length = "" if self.length is None else f"{printable(str(self.length))} x "
        return f"sequence<{length}{element}>"


@frozen(repr=False)
class OptionalType:
    """A value of the type `element`, or `None`."""

    element: "Type"
    """The type of the value, if there is one."""

    def __repr__(self) -> str:
        return f"optional<{self.element}>"


@frozen(repr=False)
class MapType:
    """A dict from integers or strings to values of the type `element`."""

    key: DType
    """The element type of the keys."""
    element: "Type"
    """The type of each value."""

    def __repr__(self) -> str:
        return f"map<{dtype_name(self.key)}, {self.element}>"


Type: TypeAlias = TensorType | SequenceType | OptionalType | MapType


def as_shape(sizes: Iterable[symbolic.Size | str]) -> Shape:
    """`sizes` as plain integers and `Dim`s."""
    if isinstance(sizes, str) or not isinstance(sizes, Iterable):
        raise Error(f"a shape is a sequence of sizes, not {sizes!r}")
    shape = tuple([n if type(n) is int and 0 <= n <= MAX_SIZE else _as_size(n) for n in sizes])
    if len(shape) > MAX_RANK:
        raise symbolic.SizeOverflow(f"a tensor may have at most {MAX_RANK} axes, not {len(shape)}")
    return shape


def _as_size(size: object) -> symbolic.Size:
    if isinstance(size, symbolic.Dim):
        return size
    if isinstance(size, str) and size:
        return symbolic.Dim(size)
    if isinstance(size, int | np.integer) and size > MAX_SIZE:
        raise symbolic.SizeOverflow(f"a size may be at most {MAX_SIZE}, the limit of int64")
    if isinstance(size, np.integer) and size >= 0:
        return int(size)
    raise Error(f"a size is an integer >= 0, a name or a Dim, not {size!r}")


def map_sizes(type_: Type, change: Callable[[symbolic.Size], symbolic.Size]) -> Type:
    """`type_` with `change` applied to each of its symbolic sizes."""
    if not isinstance(type_, TensorType):
        if isinstance(type_, SequenceType) and isinstance(type_.length, symbolic.Dim):
            type_ = evolve(type_, length=change(type_.length))
        return evolve(type_, element=map_sizes(type_.element, change))
    if type_.shape is None:
        return type_
    shape = tuple([size if type(size) is int else change(size) for size in type_.shape])
    return type_ if shape == type_.shape else TensorType(type_.dtype, shape)


def element_type(type_: Type) -> DType:
    """The element type of a tensor, or of the tensors that a container holds."""
    return type_.dtype if isinstance(type_, TensorType) else element_type(type_.element)


def sizes_in(type_: Type) -> Iterator[symbolic.Size]:
    """Every size that `type_` states."""
    while not isinstance(type_, TensorType):
        if isinstance(type_, SequenceType) and type_.length is not None:
            yield type_.length
        type_ = type_.element
    yield from type_.shape or ()


def symbols_in(type_: Type) -> frozenset[str]:
    """The names of the symbols that `type_` mentions."""
    return frozenset().union(*map(symbolic.symbols_of, sizes_in(type_)))
