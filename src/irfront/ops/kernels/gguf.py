"""Where each GGUF block format keeps its scales and codes, and what they mean.

A layout is a function of a `Blocks`, for the positions `j` of a block's elements. So it describes
the format to the kernel, which reads arrays, and to the formula, which emits nodes.
"""

import tomllib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from irfront import ir

Numbers: TypeAlias = Any
"""A float32 matrix with a row for each block, or a term that stands for one."""


class Blocks(ABC):
    """The bytes of many blocks. Offsets count bytes, and starts count bits, lowest first."""

    @abstractmethod
    def bits(self, start: ir.Array, width: int) -> Numbers:
        """The unsigned fields that begin at `start`. None may touch more than two bytes."""

    @abstractmethod
    def lookup(self, table: ArrayLike, index: Numbers) -> Numbers:
        """`table[index]`."""

    @abstractmethod
    def as_float(self, low: Numbers, high: Numbers | None = None) -> Numbers:
        """The float16 with the 16 bits `low`, or the float32 that has `high` above them."""

    def run(self, offset: int, width: int, j: ir.Array | int = 0) -> Numbers:
        """Field `j` of those that follow each other from `offset` on."""
        return self.bits(np.atleast_1d(8 * offset + width * j), width)

    def planes(self, offset: int, width: int, group: int, j: ir.Array) -> Numbers:
        """Field `j`, where the lowest bits of `group` bytes come first, then the next higher."""
        stripe, plane = np.divmod(j // group, 8 // width)
        return self.bits(8 * (offset + stripe * group + j % group) + plane * width, width)

    def signed(self, offset: int, j: ir.Array) -> Numbers:
        """Byte `j` from `offset` on, in two's complement."""
        return self.lookup(np.arange(256).astype(np.int8), self.run(offset, 8, j))

    def half(self, offset: int) -> Numbers:
        """The float16 at `offset`."""
        return self.as_float(self.run(offset, 16))

    def row(self, table: ir.Array, index: Numbers, j: ir.Array) -> Numbers:
        """Element `j` of the chosen rows of `table`, laid end to end."""
        width = table.shape[1]
        return self.lookup(table.ravel(), index * width + (j % width).astype(ir.FLOAT32))


Layout: TypeAlias = Callable[[Blocks, ir.Array], Numbers]


@frozen
class Format:
    """A block holds `elements` numbers in `nbytes` bytes."""

    elements: int
    nbytes: int
    layout: Layout

    def decode(self, blocks: Blocks) -> Numbers:
        """The elements of each block."""
        return self.layout(blocks, np.arange(self.elements))


FORMATS: dict[str, Format] = {}
"""The formats by their identifiers in ONNX."""


def _format(elements: int, nbytes: int) -> Callable[[Layout], Layout]:
    def add(layout: Layout) -> Layout:
        FORMATS[f"gguf:{layout.__name__.removeprefix('_')}"] = Format(elements, nbytes, layout)
        return layout

    return add


_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@cache
def _codebook(name: str) -> ir.Array:
    text = resources.files(__package__).joinpath("gguf_codebooks.toml").read_text("utf-8")
    book = tomllib.loads(text)[name]
    return np.take(book["levels"], [list(map(int, row)) for row in book["rows"].split()])


def _even_signs() -> ir.Array:
    """For seven sign bits, the eight factors of which an even number are -1."""
    codes = np.arange(128)
    codes += 128 * (np.bitwise_count(codes) % 2)
    signs: ir.Array = 1 - 2 * (codes[:, None] >> np.arange(8) & 1)
    return signs


@_format(128, 18)
def _q1_0(b: Blocks, j: ir.Array) -> Numbers:
    return b.half(0) * (2 * b.run(2, 1, j) - 1)


@_format(64, 18)
def _q2_0(b: Blocks, j: ir.Array) -> Numbers:
    return b.half(0) * (b.run(2, 2, j) - 1)


@_format(32, 18)
def _q4_0(b: Blocks, j: ir.Array) -> Numbers:
    return b.half(0) * (b.planes(2, 4, 16, j) - 8)


@_format(32, 20)
def _q4_1(b: Blocks, j: ir.Array) -> Numbers:
    return b.half(0) * b.planes(4, 4, 16, j) + b.half(2)


@_format(32, 22)
def _q5_0(b: Blocks, j: ir.Array) -> Numbers:
    return b.half(0) * (b.planes(6, 4, 16, j) + 16 * b.run(2, 1, j) - 16)


@_format(32, 24)
def _q5_1(b: Blocks, j: ir.Array) -> Numbers:
    return b.half(0) * (b.planes(8, 4, 16, j) + 16 * b.run(4, 1, j)) + b.half(2)


@_format(32, 34)
def _q8_0(b: Blocks, j: ir.Array) -> Numbers:
    return b.half(0) * b.signed(2, j)


@_format(32, 36)
def _q8_1(b: Blocks, j: ir.Array) -> Numbers:
    return b.half(0) * b.signed(4, j)


@_format(256, 84)
def _q2_k(b: Blocks, j: ir.Array) -> Numbers:
    scale, least = b.run(0, 4, j // 16 * 2), b.run(0, 4, j // 16 * 2 + 1)
    return b.half(80) * scale * b.planes(16, 2, 32, j) - b.half(82) * least


@_format(256, 110)
def _q3_k(b: Blocks, j: ir.Array) -> Numbers:
    scale = b.planes(96, 4, 8, j // 16) + 16 * b.planes(104, 2, 4, j // 16) - 32
    return b.half(108) * scale * (b.planes(32, 2, 32, j) + 4 * b.planes(0, 1, 32, j) - 4)


@_format(256, 144)
def _q4_k(b: Blocks, j: ir.Array) -> Numbers:
    return _with_six_bit_scales(b, j // 32, b.planes(16, 4, 32, j))


@_format(256, 176)
def _q5_k(b: Blocks, j: ir.Array) -> Numbers:
    return _with_six_bit_scales(b, j // 32, b.planes(48, 4, 32, j) + 16 * b.planes(16, 1, 32, j))


def _with_six_bit_scales(b: Blocks, group: ir.Array, codes: Numbers) -> Numbers:
    def field(offset: int, nibble: int) -> Numbers:
        # The last four groups borrow the top two bits of the first four groups' bytes.
        home = 8 * (offset + group % 4)
        low = np.where(group < 4, home, 8 * (8 + group) + 4 * nibble)
        return b.bits(low, 4) + 16 * b.bits(home + np.where(group < 4, 4, 6), 2)

    return b.half(0) * field(4, 0) * codes - b.half(2) * field(8, 1)


@_format(256, 210)
def _q6_k(b: Blocks, j: ir.Array) -> Numbers:
    codes = b.planes(0, 4, 64, j) + 16 * b.planes(128, 2, 32, j) - 32
    return b.half(208) * b.signed(192, j // 16) * codes


@_format(256, 292)
def _q8_k(b: Blocks, j: ir.Array) -> Numbers:
    return b.as_float(b.run(0, 16), b.run(2, 16)) * b.signed(4, j)


@_format(256, 50)
def _iq1_s(b: Blocks, j: ir.Array) -> Numbers:
    word = 8 * 34 + 16 * (j // 32)
    index = b.run(2, 8, j // 8) + 256 * b.bits(word + 3 * (j // 8 % 4), 3)
    scale = b.half(0) * (2 * b.bits(word + 12, 3) + 1)
    return scale * _shifted_trits(b, index, b.bits(word + 15, 1), j)


@_format(256, 56)
def _iq1_m(b: Blocks, j: ir.Array) -> Numbers:
    overall = b.as_float(sum(16**k * b.run(48, 4, 4 * k + 3) for k in range(4)))
    scale = overall * (2 * b.bits(8 * 48 + 16 * (j // 64) + 3 * (j // 16 % 4), 3) + 1)
    nibble = 8 * 32 + 4 * (j // 8)
    index = b.run(0, 8, j // 8) + 256 * b.bits(nibble, 3)
    return scale * _shifted_trits(b, index, b.bits(nibble + 3, 1), j)


def _shifted_trits(b: Blocks, index: Numbers, is_lowered: Numbers, j: ir.Array) -> Numbers:
    return b.row(_codebook("iq1_s"), index, j) + (0.125 - 0.25 * is_lowered)


@_format(256, 66)
def _iq2_xxs(b: Blocks, j: ir.Array) -> Numbers:
    codes = b.row(_codebook("iq2_xxs"), b.run(2, 8, j // 32 * 8 + j // 8 % 4), j)
    return _with_scale_word(b, 8 * 6 + 64 * (j // 32), 0.25, codes, j)


@_format(256, 98)
def _iq3_xxs(b: Blocks, j: ir.Array) -> Numbers:
    codes = b.row(_codebook("iq3_xxs"), b.run(2, 8, j // 4), j)
    return _with_scale_word(b, 8 * 66 + 32 * (j // 32), 0.5, codes, j)


def _with_scale_word(
    b: Blocks, word: ir.Array, step: float, codes: Numbers, j: ir.Array
) -> Numbers:
    signs = b.row(_even_signs(), b.bits(word + 7 * (j // 8 % 4), 7), j)
    return b.half(0) * (b.bits(word + 28, 4) + 0.5) * step * codes * signs


@_format(256, 74)
def _iq2_xs(b: Blocks, j: ir.Array) -> Numbers:
    word = 8 * 2 + 16 * (j // 8)
    codes = b.row(_codebook("iq2_xs"), b.bits(word, 9), j)
    signs = b.row(_even_signs(), b.bits(word + 9, 7), j)
    return b.half(0) * (b.run(66, 4, j // 16) + 0.5) * 0.25 * codes * signs


@_format(256, 82)
def _iq2_s(b: Blocks, j: ir.Array) -> Numbers:
    codes = b.row(_codebook("iq2_s"), b.run(2, 8, j // 8) + 256 * b.run(66, 2, j // 8), j)
    return b.half(0) * (b.run(74, 4, j // 16) + 0.5) * 0.25 * codes * (1 - 2 * b.run(34, 1, j))


@_format(256, 110)
def _iq3_s(b: Blocks, j: ir.Array) -> Numbers:
    codes = b.row(_codebook("iq3_s"), b.run(2, 8, j // 4) + 256 * b.run(66, 1, j // 4), j)
    return b.half(0) * (2 * b.run(106, 4, j // 32) + 1) * codes * (1 - 2 * b.run(74, 1, j))


@_format(32, 18)
def _iq4_nl(b: Blocks, j: ir.Array) -> Numbers:
    return b.half(0) * b.lookup(_NONLINEAR, b.planes(2, 4, 16, j))


@_format(256, 136)
def _iq4_xs(b: Blocks, j: ir.Array) -> Numbers:
    scale = b.run(4, 4, j // 32) + 16 * b.run(2, 2, j // 32) - 32
    return b.half(0) * scale * b.lookup(_NONLINEAR, b.planes(8, 4, 16, j))


@_format(256, 54)
def _tq1_0(b: Blocks, j: ir.Array) -> Numbers:
    # A byte is a fraction of 256 whose base-3 digits are codes, in stripes of 32, 16 and 4 bytes.
    stripe = np.searchsorted([160, 240], j, side="right")
    first, offset, width = np.array([[0, 0, 32], [160, 32, 16], [240, 48, 4]])[stripe].T
    digit, byte = np.divmod(j - first, width)
    digits = np.outer(np.arange(256), 3 ** np.arange(5)) % 256 * 3 // 256
    return b.half(52) * (b.row(digits, b.run(0, 8, offset + byte), digit) - 1)


@_format(256, 66)
def _tq2_0(b: Blocks, j: ir.Array) -> Numbers:
    return b.half(64) * (b.planes(0, 2, 32, j) - 1)


@_format(32, 17)
def _mxfp4(b: Blocks, j: ir.Array) -> Numbers:
    scale = b.lookup(2.0 ** np.arange(-128, 128), b.run(0, 8))
    return scale * b.lookup(_DOUBLED_FLOAT4, b.planes(1, 4, 16, j))


@_format(64, 36)
def _nvfp4(b: Blocks, j: ir.Array) -> Numbers:
    # The scales are float8 without a sign. Of its two NaN codes, one means 0 and the other 480.
    finite = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(ir.FLOAT32)
    scale = b.lookup(np.concatenate([finite, [0], finite, [480]]) / 2, b.run(0, 8, j // 16))
    return scale * b.lookup(_DOUBLED_FLOAT4, b.planes(4, 4, 8, j))
