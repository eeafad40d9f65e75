"""Codes that are packed more tightly than any element type holds them."""

import math

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from irfront import ir, ops, symbolic
from irfront.errors import Error, UnknownNameError
from irfront.ops.bases import AlongAxis
from irfront.ops.kernels.gguf import FORMATS, Blocks
from irfront.ops.type_rules.checks import normal_axis, require_dtype, require_rank, with_size
from irfront.ops.type_rules.operands import as_size, new_tensor, scalar_entry

__all__ = ["DequantizePacked", "Pack", "Unpack"]

_WORDS: frozenset[ir.DType] = frozenset({ir.UINT8, np.dtype(np.uint32)})
_ELEMENTS_AT_ONCE = 2**16


@frozen(kw_only=True)
class _Packing(AlongAxis):
    """Groups of codes are the digits of numbers, which follow each other bit by bit."""

    traits = ir.Trait.CONVERSION
    family = ir.Family.CONVERSION

    axis: int = -1
    bits: int | None = None
    radix: int | None = None
    group_size: int | None = None

    @property
    def grouping(self) -> tuple[int, int, int]:
        """The radix, the codes in a group and the bits of a group."""
        radix, count = self.radix, self.group_size
        if self.bits is not None and radix is None and count is None:
            if not 1 <= self.bits <= 8:
                raise Error(f"bits must be from 1 to 8, not {self.bits}")
            return 2**self.bits, 1, self.bits
        if self.bits is not None or radix is None or count is None:
            raise Error("it needs either bits, or both radix and group_size")
        if not (2 <= radix <= 256 and 1 <= count < 63 and radix**count < 2**63):
            raise Error(
                "radix must be from 2 to 256, and group_size at least 1 with "
                f"radix ** group_size below 2 ** 63; they are {radix} and {count}"
            )
        return radix, count, (radix**count - 1).bit_length()

    def _word_count(self, codes: symbolic.Size, word: ir.DType) -> symbolic.Size:
        _, count, width = self.grouping
        return symbolic.ceil_div(symbolic.ceil_div(codes, count) * width, 8 * word.itemsize)


@frozen(kw_only=True)
class Pack(_Packing):
    """The codes along `axis`, packed into words from the lowest bit up.

    A code that is not below the radix is an error.
    """

    output_type: ir.DType = ir.UINT8

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, [ir.UINT8])
        if self.output_type not in _WORDS:
            raise Error(f"output_type must be u8 or u32, not {ir.dtype_name(self.output_type)}")
        words = self._word_count(0 if x.shape is None else _along(self, x), self.output_type)
        return ir.TensorType(self.output_type, x.shape and with_size(x.shape, self.axis, words))

    def compute(self, x: ir.Array) -> ir.Array:
        radix, count, width = self.grouping
        if int(x.max(initial=0)) >= radix:
            raise Error(f"the code {x.max()} is not below {radix}")
        numbers = _in_groups(np.moveaxis(x, self.axis, -1), count) @ radix ** np.arange(count)
        octets = numbers.astype("<i8")[..., None].view(ir.UINT8)
        bits = _joined(np.unpackbits(octets, -1, width, "little"))
        words = np.packbits(_in_groups(bits, 8 * self.output_type.itemsize), -1, "little")
        packed = np.ascontiguousarray(words).view(self.output_type.newbyteorder("<"))[..., 0]
        return np.moveaxis(packed.astype(self.output_type), -1, self.axis)

    def formula(self, x: ir.Term) -> ir.Term:
        radix, count, width = self.grouping
        numbers = _from_digits(x.move_axis(self.axis, -1).cast(ir.INT64), radix, count)
        words = _from_digits(_to_digits(numbers, 2, width), 2, 8 * self.output_type.itemsize)
        return words.cast(self.output_type).move_axis(-1, self.axis)


@frozen(kw_only=True)
class Unpack(_Packing):
    """The first `count` codes of each row of words along `axis`: the inverse of `Pack`."""

    def infer(self, x: ir.Value, count: ir.Value) -> ir.TensorType:
        require_dtype(count, [ir.INT64])
        codes = as_size(scalar_entry(count), "count")
        words = self._word_count(codes, require_dtype(x, _WORDS))
        if x.shape is None:
            return ir.TensorType(ir.UINT8, None)
        symbolic.require_equal(_along(self, x), words, f"{codes} codes take {words} words")
        return new_tensor(ir.UINT8, with_size(x.shape, self.axis, codes))

    def compute(self, x: ir.Array, count: ir.Array) -> ir.Array:
        radix, group_size, width = self.grouping
        codes, rows = count.item(), np.moveaxis(x, self.axis, -1)
        if codes < 0 or rows.shape[-1] != self._word_count(codes, x.dtype):
            raise Error(f"{rows.shape[-1]} words do not hold {codes} codes")
        octets = rows.astype(x.dtype.newbyteorder("<"))[..., None].view(ir.UINT8)
        bits = _joined(np.unpackbits(octets, -1, bitorder="little"))
        used = bits[..., : -(-codes // group_size) * width]
        numbers = _in_groups(used, width) @ (1 << np.arange(width))
        digits = numbers[..., None] // radix ** np.arange(group_size) % radix
        return np.moveaxis(_joined(digits.astype(ir.UINT8))[..., :codes], -1, self.axis)

    def formula(self, x: ir.Term, count: ir.Term) -> ir.Term:
        radix, group_size, width = self.grouping
        bits = _to_digits(x.move_axis(self.axis, -1).cast(ir.INT64), 2, 8 * x.dtype.itemsize)
        codes = _to_digits(_from_digits(bits, 2, width), radix, group_size).cast(ir.UINT8)
        wanted = codes.apply(ops.Slice(), x.sizes([0]), count.reshape([1]), x.sizes([-1]))
        return wanted.move_axis(-1, self.axis)


def _along(op: AlongAxis, x: ir.Value) -> symbolic.Size:
    return x.dims[normal_axis(op.axis, len(x.dims))]


def _in_groups(rows: ir.Array, size: int) -> ir.Array:
    """`rows` with the last axis cut into groups, of which the last is filled up with zeros."""
    padded = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % size)])
    return padded.reshape(*rows.shape[:-1], padded.shape[-1] // size, size)


def _joined(groups: ir.Array) -> ir.Array:
    return groups.reshape(*groups.shape[:-2], math.prod(groups.shape[-2:]))


@frozen
class DequantizePacked(ir.Op):
    """The tensor of this `shape` that bytes in one of the GGUF block formats stand for."""

    traits = ir.Trait.CONVERSION
    family = ir.Family.CONVERSION

    format: str
    shape: tuple[int, ...]
    output_dtype: ir.DType = ir.FLOAT32

    def infer(self, x: ir.Value) -> ir.TensorType:
        require_dtype(x, [ir.UINT8])
        if self.format not in FORMATS:
            raise UnknownNameError("format", self.format, FORMATS)
        block = FORMATS[self.format]
        if not self.shape or min(self.shape) < 0 or self.shape[-1] % block.elements:
            raise Error(f"shape must be sizes that end in a multiple of {block.elements}")
        if self.output_dtype not in ir.FLOATS:
            raise Error(f"it cannot dequantize to {ir.dtype_name(self.output_dtype)}")
        nbytes = math.prod(self.shape) // block.elements * block.nbytes
        symbolic.require_equal(
            require_rank(x, 1)[0], nbytes, f"this shape and format take {nbytes} bytes"
        )
        return new_tensor(self.output_dtype, self.shape)

    def compute(self, x: ir.Array) -> ir.Array:
        block = FORMATS[self.format]
        rows = x.reshape(-1, block.nbytes)
        y = np.empty((len(rows), block.elements), self.output_dtype)
        step = _ELEMENTS_AT_ONCE // block.elements
        for start in range(0, len(rows), step):
            y[start : start + step] = block.decode(_ArrayBlocks(rows[start : start + step]))
        return y.reshape(self.shape)

    def formula(self, x: ir.Term) -> ir.Term:
        block = FORMATS[self.format]
        rows = x.reshape([math.prod(self.shape) // block.elements, block.nbytes])
        y: ir.Term = block.decode(_TermBlocks(rows))
        return y.reshape(self.shape).cast(self.output_dtype)


class _ArrayBlocks(Blocks):
    def __init__(self, rows: ir.Array) -> None:
        self._pairs = rows.astype(np.uint16)
        self._pairs[:, :-1] |= self._pairs[:, 1:] << 8

    def bits(self, start: ir.Array, width: int) -> ir.Array:
        fields: ir.Array = self._pairs.take(start // 8, 1) >> (start % 8).astype(np.uint16)
        fields &= 2**width - 1
        return fields.astype(ir.FLOAT32)

    def lookup(self, table: ArrayLike, index: ir.Array) -> ir.Array:
        return np.asarray(table, ir.FLOAT32).take(index.astype(np.intp))

    def as_float(self, low: ir.Array, high: ir.Array | None = None) -> ir.Array:
        if high is None:
            return low.astype(np.uint16).view(ir.FLOAT16).astype(ir.FLOAT32)
        word: ir.Array = high.astype(np.uint32) << 16 | low.astype(np.uint32)
        return word.view(ir.FLOAT32)


def _from_digits(digits: ir.Term, radix: int, count: int) -> ir.Term:
    """Each `count` digits along the last axis as one number, the lowest digit first."""
    if count == 1:
        return digits
    *outer, size = digits.shape
    numbers = symbolic.ceil_div(size, count)
    padded = digits.pad([0] * digits.rank, [*[0] * len(outer), numbers * count - size])
    return padded.reshape([*outer, numbers, count]) @ radix ** np.arange(count)


def _to_digits(numbers: ir.Term, radix: int, count: int) -> ir.Term:
    """The inverse of `_from_digits`."""
    if count == 1:
        return numbers
    *outer, size = numbers.shape
    digits = numbers.unsqueeze(-1) / radix ** np.arange(count) % radix
    return digits.reshape([*outer, size * count])


class _TermBlocks(Blocks):
    def __init__(self, rows: ir.Term) -> None:
        octets = rows.cast(ir.INT32)
        following = ir.concat([octets.slice(1, 1, None), octets.slice(1, 0, 1)], axis=1)
        self._pairs = octets + 256 * following

    def bits(self, start: ir.Array, width: int) -> ir.Term:
        shifted: ir.Term = self._pairs.gather(start // 8, 1) / (1 << start % 8)
        return (shifted % (1 << width)).cast(ir.FLOAT32)

    def lookup(self, table: ArrayLike, index: ir.Term) -> ir.Term:
        return index.constant(table, ir.FLOAT32).gather(index.cast(ir.INT32))

    def as_float(self, low: ir.Term, high: ir.Term | None = None) -> ir.Term:
        if high is None:
            return low.cast(np.uint16).apply(ops.BitCast(ir.FLOAT16)).widen()
        word = high.cast(ir.INT64) * 2**16 + low.cast(ir.INT64)
        return word.cast(np.uint32).apply(ops.BitCast(ir.FLOAT32))
