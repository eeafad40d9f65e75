"""Sparse tensors, which become dense only when their elements are needed."""

import math
from collections.abc import Sequence

import numpy as np

from irfront import ir
from irfront.errors import RunError
from irfront.onnx.protos.tensors import checked_shape, tensor_error


class SparseData(ir.LazyData):
    """A tensor that is zero, or the empty string, everywhere but at a few positions."""

    def __init__(
        self, name: str, dims: Sequence[int], values: ir.TensorData, indices: ir.TensorData
    ) -> None:
        """Check the parts of the sparse tensor `name`. Indices are flat, or rows of coordinates."""
        super().__init__(values.dtype, checked_shape(name, dims, values.dtype))
        if len(values.shape) != 1:
            raise tensor_error(name, f"its sparse values have shape {list(values.shape)}, not 1-D")
        if indices.dtype not in ir.SIGNED:
            raise tensor_error(name, f"its indices are {ir.dtype_name(indices.dtype)}, not i64")
        if indices.shape not in ((values.size,), (values.size, len(self.shape))):
            raise tensor_error(
                name,
                f"indices of shape {list(indices.shape)} cannot place {values.size} values "
                f"in dims {list(self.shape)}",
            )
        self._values = values
        self._positions = _flat_positions(name, indices.peek().astype(np.int64), self.shape)

    def produce(self) -> ir.Array:
        try:
            dense = np.zeros(self.size, self.dtype)
        except MemoryError:
            raise RunError(
                f"a sparse tensor of shape {list(self.shape)} needs {self.nbytes:,} bytes "
                "in dense form, which is more memory than there is"
            ) from None
        if self.dtype == ir.STRING:
            dense[:] = ""
        dense[self._positions] = self._values.peek()
        return dense.reshape(self.shape)

    def __repr__(self) -> str:
        return f"<sparse, {self._values.size} of {self.size} set>"


def _flat_positions(name: str, indices: ir.Array, shape: tuple[int, ...]) -> ir.Array:
    coordinates, sizes = indices, shape
    if indices.ndim == 1:
        coordinates, sizes = indices[:, None], (math.prod(shape),)
    outside = ((coordinates < 0) | (coordinates >= np.array(sizes, np.int64))).any(axis=1)
    if outside.any():
        index = indices[outside.argmax()].tolist()
        raise tensor_error(name, f"its sparse index {index} is outside its dims {list(shape)}")
    strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)
    positions: ir.Array = coordinates @ strides
    if np.unique(positions).size != positions.size:
        raise tensor_error(name, "its sparse indices name the same element twice")
    return positions
