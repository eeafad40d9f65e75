"""Draws other sizes, elements and attribute values, favoring those that rules tend to forget."""

import math
import typing
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any, Literal, TypeVar

import numpy as np

from irfront import ir
from irfront.errors import NotApplicable
from irfront.ir.fields import alternatives
from irfront.verification.rules.draft import Sizes
from irfront.verification.rules.hints import Hints

T = TypeVar("T")

DTYPES = (
    *(ir.FLOAT16, ir.FLOAT32, ir.FLOAT64),
    *(ir.INT8, ir.UINT8, ir.INT32, ir.INT32, ir.INT64, ir.BOOL),
)
_ENDS = (2**63 - 1, -(2**63), 2**31 - 1)
"""What exporters write for "to the end"."""


class Chooser(Random):
    """A seeded source of choices."""

    def __init__(self, seed: int, hints: Hints) -> None:
        super().__init__(int(seed))
        self.hints = hints
        self._arrays = np.random.default_rng(abs(seed))

    def pick(self, items: Iterable[T]) -> T:
        """One of `items`. Raises `NotApplicable` if there is none."""
        if not (options := list(items)):
            raise NotApplicable("there is nothing to choose from")
        return self.choice(options)

    def one_of(self, *items: T) -> T:
        """One of the arguments."""
        return self.choice(items)

    def chance(self, probability: float) -> bool:
        """True with this probability."""
        return self.random() < probability

    def size(self, old: int, others: Sequence[int]) -> int:
        """A size in place of `old`, in a graph that also has the sizes `others`."""
        if self.hints.integers and self.chance(0.15):
            return self.pick(self.hints.integers) + self.one_of(-1, 0, 1, 1)
        if self.chance(0.06):
            return self.one_of(0, 0, 0, 16, 17, 33, 67, 130, 300)
        return self.one_of(1, 1, 1, 2, 3, 5, old + 1, max(old - 1, 1), 2 * old, *others[:4])

    def factors(self, product: int, count: int) -> list[int]:
        """`count` sizes with this product."""
        sizes = [1] * count
        for prime in (2, 3, 5, 7) if count else ():
            while product > 1 and product % prime == 0:
                sizes[self.randrange(count)] *= prime
                product //= prime
        if count:
            sizes[self.randrange(count)] *= product
        return sizes

    def integer(self, old: int, shape: Sizes) -> int:
        """An axis, index or count in place of `old`, for an operand of this shape."""
        rank, size = len(shape), self.pick(shape or (2,))
        if self.hints.integers and self.chance(0.1):
            return self.pick(self.hints.integers) + self.one_of(-1, 0, 1)
        near = (old + 1, old - 1, -old, 2 * old)
        axes = (old - rank, self.randint(-rank, rank))
        extents = (size, size - 1, -size, old - size, self.one_of(size + 1, -size - 1))
        return self.one_of(0, 0, 1, 1, -1, -1, 2, 2, 3, -2, *near, *axes, *extents)

    def integers(self, old: Sequence[int], shape: Sizes, *, may_be_huge: bool = False) -> list[int]:
        """A list of axes, sizes or pads in place of `old`."""
        new, rank = list(old), len(shape)
        k = self.randrange(len(new) or 1)
        match self.randrange(16) if new else 0:
            case 0:
                new.insert(self.one_of(k, len(new)), self.integer(1, shape))
            case 1:
                del new[k]
            case 2 | 3:
                self.shuffle(new)
            case 4:
                new = self.one_of(sorted(new), new[::-1])
            case 5:
                new = [self.integer(new[k], shape)] * len(new)
            case 6:
                axes = self.sample(range(rank), min(rank, max(len(new) + self.randint(-1, 1), 0)))
                new = [axis - rank * self.chance(0.3) for axis in axes]
            case 7:
                new = self.factors(math.prod(shape), len(new) + self.one_of(-1, 0, 0, 1))
            case 8:  # As Reshape spells sizes.
                new = [
                    0 if shape[i : i + 1] == (n,) and self.chance(0.7) else n
                    for i, n in enumerate(new)
                ]
            case 9 if may_be_huge:
                new[k] = self.pick(_ENDS)
            case 10:
                new = [self.integer(n, shape) if self.chance(0.5) else n for n in new]
            case _:
                new[k] = self.integer(new[k], shape)
        return new

    def number(self, old: float, dtype: ir.DType) -> float:
        """A number to compute with, in place of `old`."""
        if dtype == ir.BOOL:
            return not old
        if ir.is_integer(dtype):
            low, high = ir.value_range(dtype)
            large = self.one_of(100, min(high, 2**24 + 1), max(low, -128))
            return min(max(self.one_of(0, 1, -1, 2, 3, -3, 4, -old, old + 1, large), low), high)
        if self.hints.floats and self.chance(0.1):
            return self.pick(self.hints.floats)
        # Products of extreme constants would overflow float16 under any rule that folds them.
        if dtype.itemsize > 2 and self.chance(0.25):
            return self.one_of(1e-9, 1e-6, 1e-4, 1e3, -1e4, old * 1.0005, old * 1.003, old + 1e-7)
        return self.one_of(0, 0, 1, 1, -1, -1, 2, 3, 0.5, -0.5, -2, 2.5, 7, -old, -old, old * 1.03)

    def array(self, dtype: ir.DType, shape: Sizes) -> ir.Array:
        """Ordinary numbers with few digits, which are all positive half of the time."""
        if dtype == ir.BOOL:
            return np.asarray(self._arrays.random(shape) < 0.5)
        step = 1 if ir.is_integer(dtype) else 0.25
        numbers = self._arrays.integers(1, 10, shape) * step
        if dtype not in ir.UNSIGNED and self.chance(0.5):
            numbers = numbers * self._arrays.choice([-1, 1], shape)
        return np.asarray(numbers).astype(dtype)

    def elements(self, old: ir.Array) -> ir.Array:
        """Numbers to compute with, in place of `old`: all of them changed, or only one."""
        if not old.size or self.chance(0.2):
            return self.array(old.dtype, old.shape)
        k = self.one_of(0, old.size - 1, self.randrange(old.size))
        number, new = self.number(old.flat[k].item(), old.dtype), old.copy()
        new.flat[k if self.chance(0.4) else slice(None)] = np.asarray(number).astype(old.dtype)
        return new

    def attribute(self, annotation: Any, old: Any, shape: Sizes) -> Any:
        """A value for a field with this annotation, in place of `old`."""
        options = [each for each in alternatives(annotation) if each is not type(None)]
        if old is not None and options != list(alternatives(annotation)) and self.chance(0.1):
            return None
        kind = self.pick(options)
        if typing.get_origin(kind) is Literal:
            return self.pick(each for each in typing.get_args(kind) if each != old)
        if ir.is_dtype_field(kind):
            return self.pick(DTYPES)
        if kind is bool:
            return not old
        if kind is int:
            return self.integer(old or 0, shape)
        if kind is float:
            return self.number(1.0 if old is None else old, ir.FLOAT16)
        if kind == tuple[int, ...]:
            return tuple(self.integers(old or [1] * self.one_of(1, len(shape) - 2), shape))
        if isinstance(old, ir.TensorData) and old.dtype in ir.NUMBERS:
            return self.elements(old.peek())
        if isinstance(old, str) and "->" in old:
            return self._equation(old)
        raise NotApplicable("this attribute is not varied")

    def _equation(self, old: str) -> str:
        """An Einsum equation with two letters swapped, or with one replaced or dropped."""
        new = list(old)
        places = [k for k, letter in enumerate(old) if letter.isalpha()]
        i = self.pick(places)
        j = i + 1 if i + 1 in places and self.chance(0.6) else self.pick(places)
        new[i], new[j] = old[j], self.one_of(old[i], old[i], old[j], "")
        return "".join(new)
