"""Matrix products for kernels: always through BLAS, and exact for integers."""

import math

import numpy as np

from irfront import ir

# Up to these magnitudes the two types hold every integer.
_EXACT_FLOAT32 = 2**24
_EXACT_FLOAT64 = 2**53
_SHORTEST_CHUNK = 128


def matmul(a: ir.Array, b: ir.Array) -> ir.Array:
    """`a @ b` as a new array of `a`'s type. Half precision sums in float32; integers wrap."""
    if a.dtype == b.dtype == ir.FLOAT32:
        return _blas(a, b)
    if a.dtype.kind in "iu":
        return exact_matmul(a, b, dtype=a.dtype)
    return _blas(ir.widen(a), ir.widen(b)).astype(a.dtype, copy=False)


def exact_matmul(a: ir.Array, b: ir.Array, *, dtype: ir.DType = ir.INT64) -> ir.Array:
    """`a @ b` for any integer arrays, as a new array. Only what `dtype` cannot hold wraps."""
    largest_term = max(_magnitude(a) * _magnitude(b), 1)
    depth = a.shape[-1]
    chunk = _EXACT_FLOAT32 // largest_term
    if chunk >= max(min(depth, _SHORTEST_CHUNK), 1):
        return _in_float32_chunks(a, b, chunk, dtype)
    if largest_term * depth <= _EXACT_FLOAT64:
        return (
            _blas(a.astype(ir.FLOAT64), b.astype(ir.FLOAT64))
            .astype(ir.INT64)
            .astype(dtype, copy=False)
        )
    return np.asarray(a.astype(np.uint64) @ b.astype(np.uint64)).astype(dtype)


def _magnitude(x: ir.Array) -> int:
    """A bound on `abs(x)`. For 8-bit types it is the type's limit, which avoids reading `x`."""
    if x.itemsize == 1:
        return 255 if x.dtype.kind == "u" else 128
    return max(int(x.max(initial=0)), -int(x.min(initial=0)))


def _in_float32_chunks(a: ir.Array, b: ir.Array, chunk: int, dtype: ir.DType) -> ir.Array:
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"cannot multiply the shapes {a.shape} and {b.shape}")

    def partial(start: int) -> ir.Array:
        terms = slice(start, start + chunk)
        rows = b[terms] if b.ndim == 1 else b[..., terms, :]
        product = _blas(a[..., terms].astype(ir.FLOAT32), rows.astype(ir.FLOAT32))
        return product.astype(np.int32).astype(dtype, copy=False)

    total = partial(0)
    for start in range(chunk, a.shape[-1], chunk):
        total += partial(start)
    return total


def _blas(a: ir.Array, b: ir.Array) -> ir.Array:
    if a.ndim > 2 and 2 <= b.ndim <= a.ndim and math.prod(b.shape[:-2]) == 1:
        # One tall product is faster than one for each matrix of the batch.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        product = _for_blas(rows) @ _for_blas(b.reshape(b.shape[-2:]))
        return product.reshape(*a.shape[:-1], b.shape[-1])
    return np.asarray(_for_blas(a) @ _for_blas(b))


def _for_blas(x: ir.Array) -> ir.Array:
    """`x`, copied only if its matrices lie neither row by row nor column by column."""
    if x.flags.forc:
        return x
    if x.ndim >= 2:
        (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
        by_rows = across == x.itemsize and down >= columns * x.itemsize
        if by_rows or (down == x.itemsize and across >= rows * x.itemsize):
            return x
    return np.ascontiguousarray(x)
