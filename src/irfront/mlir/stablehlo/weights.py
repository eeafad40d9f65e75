"""Large constants, which go into the text as hexadecimal digits or into an .npz archive."""

import numpy as np
from attrs import frozen

from irfront.ir.data import TensorData
from irfront.ir.dtypes import BOOL, FLOAT16, INT8, Array, DType, is_float
from irfront.mlir.stablehlo.tensor import Tensor
from irfront.ops.kernels.conversion import bit_width


@frozen
class Weight:
    """A constant and its name in the model."""

    name: str
    data: TensorData

    def stored(self) -> Array:
        """Its array in the storage type. Nothing else keeps that in memory."""
        array, storage = self.data.peek(), storage_dtype(self.data.dtype)
        return array.view(storage) if _keeps_bits(array.dtype) else array.astype(storage)


def storage_dtype(dtype: DType) -> DType:
    """A type that both .npy and MLIR's hexadecimal form hold as NumPy does."""
    if not _keeps_bits(dtype):
        return FLOAT16 if is_float(dtype) else INT8
    return dtype if dtype.isbuiltin == 1 else np.dtype(f"u{dtype.itemsize}")


def restored(stored: Tensor, dtype: DType) -> Tensor:
    """A weight in its own element type again."""
    if stored.dtype != dtype and _keeps_bits(dtype):
        return stored.apply("bitcast_convert", dtype=dtype)
    return stored.cast(dtype)


def _keeps_bits(dtype: DType) -> bool:
    return dtype != BOOL and bit_width(dtype) >= 8
