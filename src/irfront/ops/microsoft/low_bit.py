"""Operators whose weights are quantized in blocks, with several codes to a byte.

No formula widens a weight before the model runs, so a lowered file stays as small.
"""

import math
from typing import Literal

import ml_dtypes
import numpy as np
from attrs import frozen

from irfront import ir, ops, symbolic
from irfront.errors import Error
from irfront.ops.kernels.conversion import FLOAT8S
from irfront.ops.kernels.products import matmul
from irfront.ops.microsoft.base import Contrib, plus, refuse, require_shape
from irfront.ops.type_rules.checks import normal_axis, require_dtype, same_dtype, with_size

__all__ = ["GatherBlockQuantized", "MatMulBnb4", "MatMulNBits"]

_CHUNK = 2**20
"""How many weights the kernel of MatMulNBits dequantizes at a time."""

# The numbers that the codes of bitsandbytes stand for: FP4, and QLoRA's NormalFloat4.
_FP4 = np.outer([1, -1], [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]).ravel()
_NF4 = np.array([
    -1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
])  # fmt: skip


def byte_codes(bits: int, *, centered: bool = False) -> ir.Array:
    """For each byte a row of its codes, lowest first. `centered` subtracts the middle code."""
    codes: ir.Array = np.arange(256)[:, None] >> np.arange(0, 8, bits) & 2**bits - 1
    return (codes - 2 ** (bits - 1)).astype(ir.INT8) if centered else codes.astype(ir.UINT8)


def decoded(packed: ir.Term, table: ir.Array) -> ir.Term:
    """Each byte along the last axis replaced by its row of `table`."""
    require_dtype(packed.value, [ir.UINT8])
    *outer, size = packed.shape
    rows = packed.constant(table, table.dtype).gather(packed.cast(ir.INT32))
    return rows.reshape([*outer, size * table.shape[1]])


def _decoded_rows(packed: ir.Array, table: ir.Array, rows: int, columns: int) -> ir.Array:
    codes: ir.Array = table.take(packed, axis=0).reshape(rows, -1)[:, :columns]
    return codes


class _Transposed(ir.LazyData):
    """The transpose of a matrix whose rows are packed, in an element type as narrow as a code."""

    def __init__(self, packed: ir.TensorData, table: ir.Array, bits: int, rows: int, columns: int):
        name = f"{'int' if table.dtype == ir.INT8 else 'uint'}{bits}"
        super().__init__(np.dtype(getattr(ml_dtypes, name, name)), (columns, rows))
        self._packed = packed
        self._table = table

    def produce(self) -> ir.Array:
        table = self._table.astype(self.dtype)
        return np.ascontiguousarray(_decoded_rows(self._packed.peek(), table, *self.shape[::-1]).T)


@frozen(kw_only=True)
class _Product(Contrib):
    """Has a weight matrix of `N` rows and `K` columns."""

    traits = ir.Trait.CONTRACTION
    family = ir.Family.PRODUCT

    K: int
    N: int
    block_size: int

    def _check_sizes(self) -> None:
        if min(self.K, self.N) < 1:
            raise Error(f"K and N must be positive, but are {self.K} and {self.N}")
        _check_block_size(self.block_size)


def _check_block_size(size: int) -> None:
    if size < 16 or size.bit_count() > 1:
        raise Error(f"block_size must be a power of 2 and at least 16, not {size}")


def _require_count(x: ir.Term | None, *sizes: symbolic.Size) -> None:
    """If `x` is given, it must have these sizes, or be a vector of as many elements."""
    require_shape(x, *([math.prod(sizes)] if x and x.rank == 1 else sizes))


@frozen(kw_only=True)
class MatMulNBits(_Product):
    """`a` times the transpose of weights of 2, 4 or 8 bits, plus a bias.

    `accuracy_level` permits a runtime to round `a`; irfront computes in floats at every level.
    With both `g_idx` and packed zero points, it follows the schema, which ONNX Runtime does not.
    """

    accuracy_level: int = 0
    bits: Literal[2, 4, 8] = 4
    weight_prepacked: int = 0

    def formula(
        self,
        a: ir.Term,
        b: ir.Term,
        scales: ir.Term,
        zero_points: ir.Term | None = None,
        g_idx: ir.Term | None = None,
        bias: ir.Term | None = None,
    ) -> ir.Term:
        refuse(weight_prepacked=self.weight_prepacked)
        self._check_sizes()
        same_dtype(a.value, scales.value)
        if 0 in b.shape:  # an omitted projection
            require_shape(a, *a.shape[:-1], self.K)
            return plus(a.constant(0).expand([*a.shape[:-1], self.N]), bias)
        blocks = symbolic.ceil_div(self.K, self.block_size)
        require_dtype(b.value, [ir.UINT8])
        _require_count(b, self.N, blocks, self.block_size * self.bits // 8)
        _require_count(scales, self.N, blocks)
        is_packed = zero_points and zero_points.dtype == ir.UINT8
        _require_count(
            zero_points, self.N, symbolic.ceil_div(blocks * self.bits, 8) if is_packed else blocks
        )
        return plus(a @ self._weights(b, scales, zero_points, g_idx), bias)

    def _weights(
        self, b: ir.Term, scales: ir.Term, zero_points: ir.Term | None, g_idx: ir.Term | None
    ) -> ir.Term:
        """The real matrix of `K` rows and `N` columns."""
        # Weights that are tied to the embedding keep their layout, or the file would hold both.
        axis = int(b.value.data is None or b.b.is_shared(b.value))
        blocks = -(-self.K // self.block_size)

        def matrix(x: ir.Term, columns: int, *, centered: bool = False) -> ir.Term:
            """The numbers in `x`, with `columns` of them along `axis`."""
            if x.dtype == ir.UINT8:
                table = byte_codes(self.bits, centered=centered)
                if not axis and x.value.data is not None:
                    codes = _Transposed(x.value.data, table, self.bits, self.N, columns)
                    return ir.Term(x.b, x.b.constant(codes))
                x = decoded(x, table)
            rows = x.reshape([self.N, math.prod(x.shape) // self.N])
            rows = rows if rows.shape[1] == columns else rows.slice(1, 0, columns)
            return rows.transpose(1 - axis, axis)

        codes, scales = matrix(b, self.K, centered=zero_points is None), matrix(scales, blocks)
        offsets = zero_points and matrix(zero_points, blocks)
        if g_idx is None and (offsets is None or offsets.dtype == codes.dtype):
            blocked = ops.DequantizeLinear(axis=axis, block_size=self.block_size)
            weights = codes.apply(blocked, scales, offsets)
        else:
            groups = g_idx.slice(0, 0, self.K) if g_idx else b.arange(self.K) / self.block_size
            require_shape(groups, self.K)
            weights = codes.cast(scales.dtype)
            if offsets:
                weights -= offsets.cast(scales.dtype).gather(groups, axis)
            weights *= scales.gather(groups, axis)
        return weights.transpose(axis, 1 - axis)

    def compute(
        self,
        a: ir.Array,
        b: ir.Array,
        scales: ir.Array,
        zero_points: ir.Array | None = None,
        g_idx: ir.Array | None = None,
        bias: ir.Array | None = None,
    ) -> ir.Array:
        """Dequantizes a few rows at a time, since a whole vocabulary in floats may not fit."""
        if g_idx is not None or not b.size:
            y: ir.Array = super().compute(a, b, scales, zero_points, g_idx, bias)
            return y
        table = byte_codes(self.bits, centered=zero_points is None).astype(ir.FLOAT32)
        factors = ir.widen(scales).reshape(self.N, -1, 1)
        b = b.reshape(self.N, factors.shape[1], -1)
        if zero_points is not None and zero_points.dtype == ir.UINT8:
            zero_points = _decoded_rows(zero_points, byte_codes(self.bits), *factors.shape[:2])
        y = np.empty((*a.shape[:-1], self.N), ir.FLOAT32)
        step = max(_CHUNK // self.K, 1)
        for rows in (slice(start, start + step) for start in range(0, self.N, step)):
            weights = table.take(b[rows], axis=0).reshape(-1, b.shape[1], self.block_size)
            if zero_points is not None:
                weights -= zero_points.reshape(factors.shape)[rows]
            weights *= factors[rows]
            y[..., rows] = matmul(ir.widen(a), weights.reshape(len(weights), -1)[:, : self.K].T)
        return (y if bias is None else y + ir.widen(bias)).astype(a.dtype, copy=False)


@frozen(kw_only=True)
class MatMulBnb4(_Product):
    """`a` times the transpose of 4-bit weights from bitsandbytes: FP4 (0) or NF4 (1).

    With `transB=0` it follows the schema, which ONNX Runtime's kernel does not.
    """

    quant_type: Literal[0, 1]
    training_mode: bool = False
    transB: bool = True

    def formula(self, a: ir.Term, b: ir.Term, absmax: ir.Term) -> ir.Term:
        self._check_sizes()
        count = self.N * self.K
        blocks = symbolic.ceil_div(count, self.block_size)
        require_shape(b, symbolic.ceil_div(count, 2))
        require_shape(absmax, blocks)
        table = (_FP4, _NF4)[self.quant_type][byte_codes(4)[:, ::-1]].astype(a.dtype)
        numbers = decoded(b, table)
        if excess := blocks * self.block_size - numbers.shape[0]:
            numbers = numbers.pad([0], [excess])
        weights = numbers.reshape([blocks, self.block_size]) * absmax.unsqueeze(1)
        if count % self.block_size:
            weights = weights.reshape([blocks * self.block_size]).slice(0, 0, count)
        weights = weights.reshape([self.N, self.K])
        return a @ (weights.transpose(1, 0) if self.transB else weights)


@frozen(kw_only=True)
class GatherBlockQuantized(Contrib):
    """Gather from a tensor that is quantized in blocks. An index that is out of range gives 0.

    uint8 data packs codes of `bits` bits along its last axis, and its default zero point is the
    middle code. Other types hold one code in each element, and their default is 0.
    """

    family = ir.Family.MOVEMENT

    bits: Literal[2, 4, 8] = 4
    block_size: int = 128
    gather_axis: int = 0
    quantize_axis: int = 1

    def formula(
        self, data: ir.Term, indices: ir.Term, scales: ir.Term, zero_points: ir.Term | None = None
    ) -> ir.Term:
        same_dtype(data.value, zero_points.value if zero_points else None)
        axis, blocked = (normal_axis(k, data.rank) for k in (self.gather_axis, self.quantize_axis))
        shape, is_packed = data.shape, data.dtype == ir.UINT8
        if is_packed:
            if axis == data.rank - 1 and self.bits < 8:
                raise Error("it cannot gather along the axis in which the codes are packed")
            shape = (*shape[:-1], shape[-1] * 8 // self.bits)
        block = self._block_size(data.dtype, shape[blocked])
        grid = with_size(shape, blocked, symbolic.ceil_div(shape[blocked], block))
        if ir.is_float(data.dtype) and scales.shape != grid:
            scales = scales.expand(grid)
        require_shape(scales, *grid)

        is_valid = (indices < shape[axis]) & (indices >= -shape[axis])
        positions = is_valid.where(indices, 0)
        codes = self._gathered(data, positions, axis, centered=zero_points is None)
        if axis == blocked:
            positions = positions % shape[axis] / block
            dequantize = ops.DequantizeLinear(axis=0, block_size=min(codes.rank, 1))
        else:
            moved = blocked if blocked < axis else blocked + indices.rank - 1
            dequantize = ops.DequantizeLinear(axis=moved, block_size=block)
        scales = scales.gather(positions, axis)
        if zero_points:
            zero_points = self._gathered(zero_points, positions, axis)
            zero_points = zero_points.slice(-1, 0, grid[-1]) if is_packed else zero_points
        y = codes.apply(dequantize, scales, zero_points)
        return is_valid.unsqueeze(*range(axis + 1 - data.rank, 0)).where(y, 0)

    def quantized_operands(self, node: ir.Node) -> list[ir.Quantization]:
        data, _, scales = node.inputs[:3]
        if data.dtype == ir.UINT8 or ir.is_float(data.dtype):  # Packed, or with broadcast scales.
            return []
        return [ir.Quantization(data, scales, node.input(3), self.quantize_axis, self.block_size)]

    def _block_size(self, dtype: ir.DType, length: object) -> int:
        if self.block_size == 0 and ir.is_float(dtype) and isinstance(length, int):
            return max(length, 1)
        _check_block_size(self.block_size)
        return self.block_size

    def _gathered(
        self, codes: ir.Term, positions: ir.Term, axis: int, *, centered: bool = False
    ) -> ir.Term:
        """The codes at `positions`, one in each element."""
        if codes.dtype == ir.UINT8:
            return decoded(codes.gather(positions, axis), byte_codes(self.bits, centered=centered))
        # ONNX's Gather takes no narrow types.
        if ir.is_float(codes.dtype):
            byte = codes.dtype if codes.dtype in FLOAT8S else ml_dtypes.float8_e4m3fn
            return codes.cast(ir.FLOAT16).gather(positions, axis).cast(byte)
        return codes.cast(ir.INT8).gather(positions, axis)
