"""The numbers behind a constant: held in memory, or produced when they are first needed."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from irfront.errors import Error
from irfront.ir.dtypes import STRING, Array, DType, as_dtype


class TensorData(ABC):
    """An immutable tensor whose type is known without reading it."""

    dtype: DType
    """The element type."""
    shape: tuple[int, ...]
    """The sizes."""

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the array takes in memory."""
        return self.size * self.dtype.itemsize

    @abstractmethod
    def read(self) -> Array:
        """The read-only array, which stays in memory from then on."""

    def peek(self) -> Array:
        """The read-only array, without keeping it if it is not in memory already."""
        return self.read()


class ArrayData(TensorData):
    """A tensor in memory. Two are equal when they hold the same bits."""

    def __init__(self, array: Array) -> None:
        """Take `array` over without a copy; nothing may write to it afterwards."""
        self._array = read_only(array)
        self.dtype = array.dtype
        self.shape = array.shape

    @classmethod
    def copy_of(cls, values: ArrayLike, dtype: DTypeLike | None = None) -> "ArrayData":
        """A private copy of `values`, safe from later changes to them."""
        try:
            with np.errstate(over="ignore"):
                array = np.asarray(values, dtype)
        except (OverflowError, ValueError) as error:
            raise Error(f"{values!r:.60} cannot be a constant of this type: {error}") from None
        if array.dtype == STRING and not all(isinstance(item, str) for item in array.ravel()):
            raise Error(f"{values!r:.60} cannot be a constant of strings")
        return cls(array.astype(as_dtype(array.dtype), order="C"))

    def read(self) -> Array:
        return self._array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArrayData) and same_bits(self._array, other._array)

    def __hash__(self) -> int:
        sample = self._array.flat[:: max(1, self.size // 64)]
        return hash((self.shape, tuple(sample) if self.dtype == STRING else sample.tobytes()))

    def __repr__(self) -> str:
        return np.array2string(self._array.ravel(), threshold=8, separator=", ")

    def __reduce__(self) -> tuple[type["ArrayData"], tuple[Array]]:
        return ArrayData, (self._array,)


class LazyData(TensorData):
    """A tensor that is read from a file or computed on first use. It equals only itself."""

    def __init__(self, dtype: DType, shape: tuple[int, ...]) -> None:
        self.dtype = dtype
        self.shape = shape
        self._kept: Array | None = None

    @abstractmethod
    def produce(self) -> Array:
        """Read or compute the array. Racing threads may each call this."""

    def read(self) -> Array:
        self._kept = self.peek()
        return self._kept

    def peek(self) -> Array:
        return read_only(self.produce() if self._kept is None else self._kept)


def read_only(array: Array) -> Array:
    """`array`, or a view of it, that refuses writes."""
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


def same_bits(a: Array, b: Array) -> bool:
    """Whether two arrays are interchangeable: NaN equals itself, and 0.0 is not -0.0."""
    if a is b:
        return True
    if a.dtype != b.dtype or a.shape != b.shape:
        return False
    if a.dtype == STRING:
        return bool(np.array_equal(a, b))
    return bool(np.array_equal(np.ravel(a).view(np.uint8), np.ravel(b).view(np.uint8)))
